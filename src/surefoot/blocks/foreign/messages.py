"""A framework sends all its messages with each request. Each is guarded, masked, measured and stored only once."""

from collections.abc import Hashable
from dataclasses import dataclass

from pydantic_core import to_json

from surefoot.blocks.foreign.request import ForeignRequest
from surefoot.blocks.foreign.vouching import note_earlier_outsiders, vouch
from surefoot.errors import GuardrailBlockedError
from surefoot.guardrails.scrubbing import read_ahead, scrub_message
from surefoot.journal.codec import encode
from surefoot.journal.log.address import Address
from surefoot.kernel import Scope, guard_input
from surefoot.types import Message, Origin, Sealed, copied, result_message, text_of

_ORIGINS: dict[str, Origin] = {"assistant": "model", "tool": "tool"}  # Any other message is the user's code's.


@dataclass(slots=True)
class _Seen:
    """A message that the block has come upon before."""

    stored: Sealed
    size: int  # Its bytes with real values, as the provider gets it.


class SeenMessages:
    """The messages of one block's requests."""

    def __init__(self, block: Scope) -> None:
        self._block = block
        self._seen: dict[Hashable, _Seen] = {}
        self._unguarded: set[Hashable] = set()  # The user's messages that no request, live or recorded, has had yet.

    def note_result(self, scope: Scope, result: Sealed) -> None:
        """A tool's result has been masked and stored already. The next request is likely to have it as it is."""
        if result.keys() == {"role", "tool_call_id", "content"} and isinstance(result["content"], str):
            real = result_message(result["tool_call_id"], scope.unmask(result["content"]))
            self._seen[_identity(real)] = _Seen(result, _size(real))

    def note_reply(self, scope: Scope, reply: Sealed) -> None:
        """The same for a model's reply."""
        real: Message = {"role": "assistant", "content": scope.unmask(text_of(reply))}
        if calls := reply.get("tool_calls"):
            real["tool_calls"] = scope.unmask(copied(calls))
        self._seen[_identity(real)] = _Seen(reply, _size(real))

    async def take_in(self, scope: Scope, address: Address, prompt: ForeignRequest, *, is_live: bool) -> list[Sealed]:
        """The prompt's messages as they are stored. It also sets their size in the prompt.

        In a live request, the user's new messages pass the input guards, and vouch.
        """
        run = scope.run
        identities = [_identity(message) for message in prompt.messages]
        new = {name: each for name, each in zip(identities, prompt.messages, strict=True) if name not in self._seen}
        await read_ahead(scope.setup.guards, run.vault, new.values())
        users = [name for name, message in new.items() if message["role"] not in _ORIGINS]
        self._unguarded.update(users)

        if is_live and self._unguarded:
            listed = zip(identities, prompt.messages, strict=True)
            if unguarded := {name: message for name, message in listed if name in self._unguarded}:
                await self._guard(scope, address, prompt, list(unguarded.values()))
                self._unguarded -= unguarded.keys()

        for name, message in new.items():
            masked = scrub_message(scope.setup.guards, run.vault, message)
            self._seen[name] = _Seen(run.recorder.seal(masked, _ORIGINS.get(message["role"], "code")), _size(message))

        if users and (recorded := run.replay.standing(address)):
            sent_then = set(run.log.message_ids(recorded.request))
            self._unguarded -= {name for name in users if self._seen[name].stored.digest in sent_then}

        seen = [self._seen[name] for name in identities]
        prompt.message_bytes = sum(each.size for each in seen)
        prompt.masked_bytes = sum(max(0, each.size - each.stored.size) for each in seen)
        return [each.stored for each in seen]

    async def _guard(self, scope: Scope, address: Address, prompt: ForeignRequest, users: list[Message]) -> None:
        guarded = await guard_input(scope, address, "in", copied(users))
        for given, left in zip(users, guarded, strict=True):
            masked = scrub_message(scope.setup.guards, scope.run.vault, given)
            if scope.unmask(text_of(left)) != scope.unmask(text_of(masked)):
                raise cannot_rewrite("prompt")
        if prompt.vouches:
            vouch(self._block, users, is_nested=bool(scope.address))
        note_earlier_outsiders(self._block, prompt)


def cannot_rewrite(what: str) -> GuardrailBlockedError:
    """The error for a guard that has changed a prompt or a reply."""
    return GuardrailBlockedError(
        f"Blocked: a guard rewrote the {what}, but under an adapter the framework keeps its own. Have the guard block "
        "instead, or rewrite the text in one of the framework's hooks."
    )


def _identity(message: Message) -> Hashable:
    """What a message is known by. Each request looks all its messages up, so a long text is not encoded or copied."""
    return message["role"], str(message["content"]), message.get("tool_call_id"), encode(message.get("tool_calls"))


def _size(message: Message) -> int:
    return len(to_json(message, fallback=str)) + 1  # With its comma.
