"""A scope's messages. Users' code holds them with real values; each is guarded, hashed and stored once."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from surefoot.conversation.view.state import View
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.scrubbing import scrub_message
from surefoot.guardrails.vault import unmasked
from surefoot.journal.log.folding import STANDS_FOR
from surefoot.kernel import Run, SentRequest
from surefoot.types import Message, Origin, Sealed, copied


@dataclass(slots=True)
class _Guarded:
    """A message that the guards have seen, and what they made of it."""

    message: Message  # Held so that no other object can come to have its id.
    as_guarded: object  # A copy, to notice if it has been edited since.
    sealed: Sealed


@dataclass(slots=True, eq=False)
class Transcript:
    """The messages of one conversation with a model, in two forms.

    Users' code holds plain dicts with real values, and may edit or rearrange them. A model and the journal get each as
    a `Sealed`: guarded and masked. This class keeps the pairs, so that only a new or edited message is guarded.
    """

    run: Run
    guards: GuardrailPipeline
    messages: list[Message] = field(default_factory=list)
    task: Message | None = None  # The message that a summary must not replace.
    system: Message | None = None  # The first message, for which `instructions` is sent: a fallback has its own.
    instructions: Sealed | None = None
    last: SentRequest = field(default_factory=SentRequest)
    view: View = field(default_factory=View)  # What the model is shown of it.
    # Users' code may pass any list of plain dicts, so a message is known by its identity.
    _guarded: dict[int, _Guarded] = field(default_factory=dict)
    _provisional: tuple[int, ...] = ()  # The ids of those that `follow` has only masked.
    # The list that was last sealed, as copies and sealed. Neither is ever changed in place.
    _seen: list[object] = field(default_factory=list)
    _sealed: list[Sealed] = field(default_factory=list)

    def branch(self, messages: list[Message]) -> "Transcript":
        """A transcript for a plan step, which goes on by itself from these messages."""
        return replace(self, messages=messages, view=self.view.branch())

    def aside(self, guards: GuardrailPipeline) -> "Transcript":
        """A transcript for a question of Surefoot's own, which may quote messages that have been guarded here."""
        return Transcript(self.run, guards, _guarded=self._guarded)

    def with_real_values(self, sealed: Sealed, sent_as: Sealed | None = None) -> Message:
        """A guarded message for users' code. As long as it is not edited, it will be sent as it is, or as `sent_as`."""
        vault = self.run.vault
        message = unmasked(vault, sealed)
        self._guarded[id(message)] = _Guarded(message, copied(message) if vault.values else sealed, sent_as or sealed)
        return message

    def masked(self, message: Any, origin: Origin | None) -> Sealed:
        """Store a message, masked as the privacy guards would mask it. No guard judges it."""
        return self.run.recorder.seal(scrub_message(self.guards, self.run.vault, copied(message)), origin)

    def already_judged(self, message: Any, origin: Origin | None = "engine") -> Message:
        """A message that no guard will judge, since it is made of our own words and of text that has passed them."""
        return self.with_real_values(self.masked(message, origin))

    def recorded(self, sealed: Sealed) -> Message:
        """A stored message for users' code, with the values that it had then. Its calls must run as they were asked."""
        return self.with_real_values(sealed, self.masked_for_todays_guards(sealed))

    def masked_for_todays_guards(self, stored: Sealed) -> Sealed:
        """A stored message as it may be sent now: a deploy may have added a privacy guard since it was stored."""
        return self.masked_again(stored) if self.run.mode.past_stands else stored

    def masked_again(self, sealed: Sealed) -> Sealed:
        """A stored message, with anything more hidden that today's guards would hide."""
        is_reply = sealed["role"] == "assistant"
        masked: Mapping[str, object] = scrub_message(
            self.guards, self.run.vault, cast(Message, sealed), is_reply=is_reply
        )
        return sealed if masked == sealed else self.run.recorder.seal(masked, sealed.origin)

    def sealed_form(self, message: Message | None) -> Sealed | None:
        """A message as the guards left it, if they have seen it as it is now."""
        entry = self._guarded.get(id(message))
        return entry.sealed if entry and entry.as_guarded == message else None

    def sealed_prefix(self) -> list[Sealed]:
        """The sealed forms of the messages that were last sent, if the transcript still starts with just those."""
        return self._sealed[: self._known_start(self.messages)]

    def unguarded(self, messages: list[Message]) -> list[Message]:
        """Those of the messages that the guards have yet to see."""
        return [message for message in messages[self._known_start(messages) :] if self.sealed_form(message) is None]

    def note_guarded(self, message: Message, sealed: Sealed) -> None:
        """Remember that the guards have seen this message, and have left it as `sealed`."""
        self._guarded[id(message)] = _Guarded(message, copied(message), sealed)

    def sealed(self, messages: list[Message]) -> list[Sealed] | None:
        """What is sent for these messages. None if any of them is `unguarded`."""
        known = self._known_start(messages)
        seen = self._seen[:known]
        sealed = self._sealed[:known]
        for message in messages[known:]:
            entry = self._guarded.get(id(message))
            if entry is None or entry.as_guarded != message:
                return None
            seen.append(entry.as_guarded)
            sealed.append(entry.sealed)
        self._seen = seen
        self._sealed = sealed
        if self.instructions and messages and messages[0] == self.system:
            self._sealed[0] = self.instructions
        return self._sealed

    def _known_start(self, messages: list[Message]) -> int:
        """How many of the first messages are just as they were when a list was last sealed."""
        return len(self._seen) if messages[: len(self._seen)] == self._seen else 0

    def follow(self, messages: list[Message], ids: list[str]) -> None:
        """On a resume, pair these messages with the recorded ones that have the `ids`, which no guard judges again."""
        sent = {id(message): name for message, name in zip(reversed(messages), reversed(ids), strict=False)}
        for message in self.unguarded(messages):
            recorded = self._whole_message(sent[id(message)]) if id(message) in sent else None
            if recorded and _could_be(message, unmasked(self.run.vault, recorded)):
                self.note_guarded(message, self.masked_for_todays_guards(recorded))
            else:  # Changed code has put it there. The guards see it if it is ever sent.
                self.note_guarded(message, self.masked(message, "code"))
                self._provisional += (id(message),)

    def _whole_message(self, digest: str) -> Sealed | None:
        """A message that was sent. If only a result's start or its handle was, the result itself."""
        message = self.run.recorder.stored_message(digest)
        original = (message.get("provider_data") or {}).get(STANDS_FOR)
        if original is None:
            return message
        return self.run.recorder.stored_message(original) if original in self.run.log.contents else None

    def stop_following(self) -> None:
        """The next request is live, so the guards must see the messages for which `follow` found no recorded one."""
        if self._provisional:
            for key in self._provisional:
                self._guarded.pop(key, None)
            self._provisional = ()
            self._seen = []

    def change_guards(self, guards: GuardrailPipeline) -> None:
        """Use other guards from now on. They have to see every message before it is sent again."""
        if guards is not self.guards:
            self._guarded = {key: entry for key, entry in self._guarded.items() if entry.message is self.system}
            self.guards = guards
            self._seen = []


def _could_be(message: Message, recorded: Message) -> bool:
    """Whether a recorded message may be this one. Its text may differ, as a guard may have rewritten that."""
    if not isinstance(message, dict) or message.get("role") == "system":
        return message == recorded
    same_calls = bool(message.get("tool_calls")) == bool(recorded.get("tool_calls"))
    return same_calls and all(message.get(key) == recorded.get(key) for key in ("role", "tool_call_id"))
