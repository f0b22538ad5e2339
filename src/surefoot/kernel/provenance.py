"""What a run has read, and from whom. The rule on outsiders' text (checks/provenance.py) judges calls by this.

It is rebuilt on each pass from the run's messages and calls. Noting one costs next to nothing: none is looked into
until an outsider's text has come in, and a call's targets have to be checked.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from surefoot.guardrails.guards import UNTRUSTED
from surefoot.guardrails.outsiders import GIVEN_WITH_TASK, Mark, halves, mark_of
from surefoot.guardrails.provenance import Evidence, hashed_words, parsed, under
from surefoot.guardrails.vault import Vault
from surefoot.journal.conversations import covered_by
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import RecordedEffect
from surefoot.tools import Tool, mechanics_of
from surefoot.types import Json, Origin, Sealed, text_of

Said = Mapping[str, Any]  # A message, masked or not.


@dataclass(slots=True)
class EarlierMessages:
    """Messages from before an agent's first step, with what it takes to read them."""

    messages: Sequence[Said]
    origins: list[Origin | None]  # For each message. None is unknown, and goes by the role.
    find_tool: Callable[[str], Tool | None]
    relays: Collection[str]  # The names of calls that no tool answers: see `AnsweredCall.is_relay`.
    vault: Vault  # It has the values of their placeholders.


@dataclass(slots=True)
class AnsweredCall:
    """A tool call together with its result."""

    name: str
    tool: Tool | None  # None if it is not known today.
    arguments: object
    result: Said
    origin: Origin | None  # Who wrote the result.
    has_run: bool
    is_as_asked: bool = True  # No rule or person has changed its arguments.
    was_readonly: bool = False  # Its record says so.
    is_relay: bool = False  # The client itself has answered it, with what a model wrote.

    @property
    def delegates(self) -> bool:
        """Whether its result is what a model wrote, because the tool only ran an agent or a skill."""
        return self.is_relay or bool(self.tool and mechanics_of(self.tool).wraps)

    @property
    def may_keep_arguments(self) -> bool:
        """Whether it may have stored its arguments somewhere, from where a trusted tool could later return them."""
        is_readonly = self.was_readonly or (self.tool is not None and self.tool.readonly)
        return self.has_run and not (self.delegates or is_readonly)


def mark_for(tool: Tool) -> Mark:
    """The mark for a result of an `untrusted` tool."""
    mark: Mark = {"by": "outsider", "since": f"the result of {tool.name}"}
    if tool.trusted_fields:
        mark["trusted_fields"] = list(tool.trusted_fields)
    return mark


class Provenance:
    """The texts that a run has read, each with who wrote it. All scopes share one, so delegating cleans nothing."""

    def __init__(self, vault: Vault, recorded: Iterable[object] = ()) -> None:
        """`recorded` are the contents of a resumed run, which has read them even if today's code would not."""
        self.outsider: str | None = None  # Where the run first read an outsider's text, in words. None if it has not.
        self.load_earliest: Callable[[], Awaitable[EarlierMessages]] | None = None  # If some are not at hand.
        self._vault = vault
        self._delegating: set[Address] = set()
        self._given: dict[int, Said] = {}  # The messages that agents started from, by identity.
        self._calls: list[tuple[str, AnsweredCall]] = []  # This run's, in order, each with its result's digest.
        self._unread: list[Callable[[Evidence], None]] = []  # Each adds one text to the evidence, when that is needed.
        self._evidence: Evidence | None = None  # Most runs never need it.
        self.note_marks([body for body in recorded if isinstance(body, dict) and "role" in body])

    def note_marks(self, messages: Iterable[Said]) -> None:
        """Note whether any of these messages says that an outsider's text has been read."""
        for message in messages:
            # A user's message may have its mark in its text alone.
            if not self.outsider and ("provider_data" in message or message["role"] == "user"):
                self.outsider = mark_of(message).get("since")

    def note_instructions(self, message: Said) -> None:
        """An agent's instructions, which vouch for what they name."""
        self._unread.append(partial(_read_message, message, "instructions", self._vault))

    def note_read(self, message: Sealed) -> None:
        """A text that `run.read` was given. It vouches for what it names if its origin is the user."""
        self.note_marks([message])
        text = self._vault.unmask(text_of(message))
        if message.origin == "user":
            self._unread.append(lambda evidence: evidence.add("trusted", "", parsed(text)))
        else:
            self._unread.append(lambda evidence: evidence.add("unvouched", mark_of(message)["since"], text))

    def note_start(self, start: EarlierMessages) -> None:
        """The history and the task that an agent starts from."""
        messages = start.messages
        self._given.update(zip(map(id, messages), messages, strict=True))
        self.note_marks(messages)
        for message in messages:  # The marks may have been dropped, so the calls are looked at too.
            for call in message.get("tool_calls") or ():
                if not self.outsider and (tool := start.find_tool(call["function"]["name"])) and tool.untrusted:
                    self.outsider = mark_for(tool)["since"]
        self._unread.append(partial(_read_history, start))

    def note_delegation(self, address: Address) -> None:
        """An agent or a skill starts here, so a tool that this lies beneath may return what a model wrote."""
        self._delegating.update(address.lineage())

    def has_delegated(self, address: Address) -> bool:
        """Whether an agent or a skill has started inside the call at this address, in this pass."""
        return address in self._delegating

    def note_call(self, digest: str, call: AnsweredCall) -> None:
        """A call that has ended. `digest` is that of its result."""
        self.outsider = self.outsider or _mark_of(call).get("since")
        self._calls.append((digest, call))
        self._unread.append(partial(_read_call, call, self._vault))

    def note_recorded_call(self, effect: RecordedEffect, result: Sealed) -> None:
        """A call of an earlier pass that the code does not come to, so that only its record is known."""
        arguments = [effect.request["arguments"], effect.rewritten]
        call = AnsweredCall(effect.name, None, arguments, result, result.origin, has_run=effect.attempts > 0)
        call.was_readonly = effect.key is not None and not effect.side_effect
        self.note_call(result.digest, call)

    def marks_for_later(self, exchange: list[tuple[Said, Sealed]], task: Said | None) -> list[Mark]:
        """For each message that an agent leaves behind, what a later turn could not tell from the messages alone."""
        marks: list[Mark] = [{} for _ in exchange]
        if not self.outsider:
            return marks
        # A later turn sees only the arguments that were asked for, and could not tell an echo of others.
        plain_results = {digest for digest, call in self._calls if call.is_as_asked}
        by_digest: dict[str, Mark] = {}
        for mark, (message, sealed) in zip(marks, exchange, strict=True):
            if sealed["role"] == "assistant":
                continue
            by_digest[sealed.digest] = mark
            if message is task:
                mark["since"] = self.outsider
                is_what_it_seems = sealed.origin == "user"
            else:
                is_plain_result = sealed.origin == "tool" and sealed.digest in plain_results
                is_what_it_seems = is_plain_result or id(message) in self._given
            if not is_what_it_seems:
                mark["by"] = "model"

        # The calls of sub-agents and plan steps are not among the messages. What they stored goes with the next one.
        following = next(reversed(by_digest.values()), Mark())
        for digest, call in reversed(self._calls):
            following = by_digest.get(digest, following)
            if call.may_keep_arguments and not (digest in by_digest and call.is_as_asked):
                hashes = hashed_words(self._vault.key, self._vault.unmask(call.arguments))
                following["stored"] = [hashes, *following.get("stored", ())]
        return marks

    async def evidence(self) -> Evidence:
        """All that has been noted, in the form that can say whether a target is vouched for."""
        if self.load_earliest:
            earliest = await self.load_earliest()
            self.load_earliest = None
            self._unread.insert(0, partial(_read_history, earliest))
        if self._evidence is None:
            self._evidence = Evidence(self._vault.key)
        unread = self._unread
        self._unread = []
        for read in unread:
            read(self._evidence)
        return self._evidence


def _read_history(earlier: EarlierMessages, evidence: Evidence) -> None:
    vault = earlier.vault
    functions: dict[str, Json] = {}  # What was asked for, by the id of the call.
    for message, origin in zip(earlier.messages, earlier.origins, strict=True):
        functions |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
        for hashes in mark_of(message).get("stored", ()):
            evidence.add_stored(hashes)
        if message["role"] != "tool":
            _read_message(message, origin, vault, evidence)
        elif function := functions.get(message["tool_call_id"]):
            tool = earlier.find_tool(function["name"])
            if origin == "user":  # An application handed the result in. Only a tool of this agent can be trusted.
                origin = "tool" if tool else "code"
            has_run = not message.get("is_error")
            call = AnsweredCall(function["name"], tool, parsed(function["arguments"]), message, origin, has_run)
            call.is_relay = call.name in earlier.relays
            _read_call(call, vault, evidence)


def _read_message(message: Said, origin: Origin | None, vault: Vault, evidence: Evidence) -> None:
    if message["role"] == "assistant":
        return
    own, outsiders = vault.unmask(halves(message))
    is_by_model = mark_of(message).get("by") == "model" or covered_by(dict(message))
    if origin in ("user", "instructions", None) and not is_by_model:
        evidence.add("trusted", "", parsed(own))
    elif own:
        evidence.add("unvouched", "text that a model or a step wrote", own)
    if outsiders:
        evidence.add("unvouched", GIVEN_WITH_TASK, outsiders)


def _read_call(call: AnsweredCall, vault: Vault, evidence: Evidence) -> None:
    data = _as_data(vault.unmask(text_of(call.result)))
    arguments = vault.unmask(call.arguments)
    mark = _mark_of(call)
    where = f"the result of {call.name}"
    is_tools_own = call.origin in ("tool", None) and not (call.delegates or call.result.get("is_error"))
    if is_tools_own and "by" not in mark:
        evidence.add("result", where, data, arguments)
    elif call.has_run:
        evidence.add("unvouched", where, data)
        if is_tools_own and mark["by"] == "outsider" and (fields := mark.get("trusted_fields")):
            evidence.add("result", where, list(under(data, fields)), arguments)
    if call.may_keep_arguments:
        evidence.add("stored", where, arguments)


def _as_data(result: str) -> object:
    """A result's text without what Surefoot has put around it, and parsed if it is JSON, or was before it was cut."""
    text = result.removeprefix(UNTRUSTED).lstrip()
    before_cut, _, note = text.rpartition("\n[cut: ")
    was_cut = bool(before_cut) and "\n" not in note
    return parsed(before_cut, partly=True) if was_cut else parsed(text)


def _mark_of(call: AnsweredCall) -> Mark:
    """Who wrote a result. A tool that is declared `untrusted` today was so too before anybody said it."""
    mark = mark_of(call.result)
    if "by" not in mark and call.tool and call.tool.untrusted and call.has_run:
        return mark_for(call.tool)
    return mark
