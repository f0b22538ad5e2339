"""What a run has read, and from whom.

It is rebuilt on each pass from the run's messages and calls. Noting one costs next to nothing: none is read until an
outsider's text has come in and a call's targets have to be checked.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from surefoot.guardrails.guards import UNTRUSTED
from surefoot.guardrails.outsiders import GIVEN_WITH_TASK, Mark, halves, mark_of
from surefoot.guardrails.provenance import Evidence, hashed_words, parsed, under
from surefoot.guardrails.vault import Vault
from surefoot.journal.conversations import covered_by
from surefoot.journal.log.address import Address
from surefoot.tools import Tool, mechanics_of
from surefoot.types import PLANNING_TOOLS, Json, Origin, Sealed, text_of

Said = Mapping[str, Any]  # A message, masked or not.
Tools = Callable[[str], Tool | None]


@dataclass(slots=True)
class Answered:
    """A tool call and its result."""

    name: str
    tool: Tool | None
    arguments: object
    result: Said
    origin: Origin | None
    has_run: bool
    is_as_asked: bool = True  # No rule or person has changed its arguments.

    @property
    def delegates(self) -> bool:
        return self.name in PLANNING_TOOLS or bool(self.tool and mechanics_of(self.tool).wraps)

    @property
    def may_keep_arguments(self) -> bool:
        return self.has_run and not (self.delegates or (self.tool and self.tool.readonly))


def mark_for(tool: Tool) -> Mark:
    """For a result of an untrusted tool."""
    mark: Mark = {"by": "outsider", "since": f"the result of {tool.name}"}
    if tool.trusted_fields:
        mark["trusted_fields"] = list(tool.trusted_fields)
    return mark


class Provenance:
    """All the scopes of a run share one, so handing a task on does not clean it."""

    def __init__(self, vault: Vault, recorded: Iterable[object] = ()) -> None:
        """`recorded` are the contents of a resumed run, which has read them even if today's code would not."""
        self._vault = vault
        marks = (mark_of(body) for body in recorded if isinstance(body, dict) and "role" in body)
        self.outsider = next((mark["since"] for mark in marks if "since" in mark), None)  # Where it first read one.
        self.summarised: str | None = None  # The run's conversation, if a summary stands for its first messages.
        self._delegating: set[Address] = set()
        self._given: dict[int, Said] = {}  # The messages that agents started from, by identity.
        self._calls: list[tuple[str, Answered]] = []  # This run's, in order, each with its result's digest.
        self._unread: list[Callable[[Evidence], None]] = []
        self._evidence = Evidence(vault.key)

    def note_instructions(self, message: Said) -> None:
        self._unread.append(partial(_read_message, message, "instructions", self._vault))

    def note_start(self, messages: list[Said], origins: list[Origin | None], tools: Mapping[str, Tool]) -> None:
        """The history and the task that an agent starts from. An origin of None is unknown, and goes by the role."""
        self._given.update(zip(map(id, messages), messages, strict=True))
        marks = filter(None, map(mark_of, messages))
        self.outsider = self.outsider or next((mark["since"] for mark in marks if "since" in mark), None)
        named = {name: tool for tool in tools.values() for name in (*tool.formerly, tool.name)}
        if not self.outsider and any(tool.untrusted for tool in tools.values()):  # The marks may have been dropped.
            calls = (call for message in messages for call in message.get("tool_calls") or ())
            used = (named.get(call["function"]["name"]) for call in calls)
            self.outsider = next((mark_for(tool)["since"] for tool in used if tool and tool.untrusted), None)
        self._unread.append(partial(_read_history, messages, origins, named.get, self._vault))

    def note_summarised(self, messages: list[Sealed], tools: Tools, vault: Vault) -> None:
        """The messages of the run's conversation, which came before all else."""
        self.summarised = None
        self._unread.insert(0, partial(_read_history, messages, [m.origin for m in messages], tools, vault))

    def note_delegation(self, address: Address) -> None:
        """An agent or a skill starts here, so a tool that this lies beneath may return what a model wrote."""
        self._delegating.update(address.lineage())

    def has_delegated(self, address: Address) -> bool:
        return address in self._delegating

    def note_call(self, digest: str, call: Answered) -> None:
        self.outsider = self.outsider or _mark_of(call).get("since")
        self._calls.append((digest, call))
        self._unread.append(partial(_read_call, call, self._vault))

    def marks_for_later(self, exchange: list[tuple[Said, Sealed]], task: Said | None) -> list[Mark]:
        """For each message that an agent leaves behind, what a later turn could not tell from the messages alone."""
        marks: list[Mark] = [{} for _ in exchange]
        if not self.outsider:
            return marks
        # A later turn sees only the arguments that were asked for, and could not tell an echo of others.
        results = {digest for digest, call in self._calls if call.is_as_asked}
        places: dict[str, Mark] = {}
        for mark, (message, sealed) in zip(marks, exchange, strict=True):
            if sealed["role"] == "assistant":
                continue
            places[sealed.digest] = mark
            if message is task:
                mark["since"], is_own = self.outsider, sealed.origin == "user"
            else:
                is_own = id(message) in self._given or (sealed.origin == "tool" and sealed.digest in results)
            if not is_own:
                mark["by"] = "model"
        # The calls of sub-agents and plan steps are not among the messages. What they stored goes with the next one.
        following = next(reversed(places.values()), Mark())
        for digest, call in reversed(self._calls):
            following = places.get(digest, following)
            if call.may_keep_arguments and not (digest in places and call.is_as_asked):
                hashes = hashed_words(self._vault.key, self._vault.unmask(call.arguments))
                following["stored"] = [hashes, *following.get("stored", ())]
        return marks

    def evidence(self) -> Evidence:
        unread, self._unread = self._unread, []
        for read in unread:
            read(self._evidence)
        return self._evidence


def _read_history(
    messages: Sequence[Said], origins: list[Origin | None], tools: Tools, vault: Vault, evidence: Evidence
) -> None:
    calls: dict[str, Json] = {}
    for message, origin in zip(messages, origins, strict=True):
        calls |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
        for hashes in mark_of(message).get("stored", ()):
            evidence.add_stored(hashes)
        if message["role"] != "tool":
            _read_message(message, origin, vault, evidence)
        elif function := calls.get(message["tool_call_id"]):
            tool = tools(function["name"])
            # Of a result that an application hands in, only a tool of this agent says whether it can be trusted.
            written_by = origin if origin != "user" else "tool" if tool else "code"
            arguments, has_run = parsed(function["arguments"]), not message.get("is_error")
            _read_call(Answered(function["name"], tool, arguments, message, written_by, has_run), vault, evidence)


def _read_message(message: Said, origin: Origin | None, vault: Vault, evidence: Evidence) -> None:
    if message["role"] == "assistant":
        return
    own, outsiders = vault.unmask(halves(message))
    by_model = mark_of(message).get("by") == "model" or covered_by(dict(message))
    if origin in ("user", "instructions", None) and not by_model:
        evidence.add("trusted", "", parsed(own))
    elif own:
        evidence.add("unvouched", "text that a model or a step wrote", own)
    if outsiders:
        evidence.add("unvouched", GIVEN_WITH_TASK, outsiders)


def _read_call(call: Answered, vault: Vault, evidence: Evidence) -> None:
    text = vault.unmask(text_of(call.result)).removeprefix(UNTRUSTED).lstrip()
    whole, _, note = text.rpartition("\n[cut: ")
    data = parsed(whole, partly=True) if whole and "\n" not in note else parsed(text)
    arguments, mark, where = vault.unmask(call.arguments), _mark_of(call), f"the result of {call.name}"
    is_own = call.origin in ("tool", None) and not (call.delegates or call.result.get("is_error"))
    if is_own and "by" not in mark:
        evidence.add("result", where, data, arguments)
    elif call.has_run:
        evidence.add("unvouched", where, data)
        if is_own and mark["by"] == "outsider" and (fields := mark.get("trusted_fields")):
            evidence.add("result", where, list(under(data, fields)), arguments)
    if call.may_keep_arguments:
        evidence.add("stored", where, arguments)


def _mark_of(call: Answered) -> Mark:
    """A tool that is untrusted today was so too before anybody said it."""
    mark = mark_of(call.result)
    return mark_for(call.tool) if "by" not in mark and call.tool and call.tool.untrusted and call.has_run else mark
