"""A run's entries, folded into its effects."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from surefoot.errors import JournalError
from surefoot.journal.codec import PICO
from surefoot.journal.log.address import ROOT, Address
from surefoot.journal.log.entries import (
    Answer,
    BudgetSet,
    CodeChanged,
    Decision,
    EffectEntry,
    EffectKind,
    End,
    Entry,
    Failure,
    Input,
    Result,
    Returned,
    ScopeOpened,
    StepTaken,
    StoredRequest,
)
from surefoot.types import Json, Origin, Sealed, Usage, digests

HISTORY = "history"  # In a stored list of messages, this stands for all that the conversation held at the start.
STANDS_FOR = "stands_for"  # In the `provider_data` of a result that was sent shortened: the whole one's digest.
DELETED_AT_START = "The run's conversation was deleted just as the run began. Delete the run too."


@dataclass(slots=True)
class Spend:
    """Money in picodollars. `charged` counts against the ceiling; it exceeds `cost` when a bill is unknown."""

    charged: int = 0
    cost: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    estimates: int = 0

    def add(self, other: "Spend", sign: int = 1) -> None:
        self.charged += sign * other.charged
        self.cost += sign * other.cost
        self.input_tokens += sign * other.input_tokens
        self.output_tokens += sign * other.output_tokens
        self.estimates += sign * other.estimates

    @classmethod
    def total(cls, rows: Iterable[list[int]]) -> "Spend":
        """The sum of some amounts, each in the form that `row` gives."""
        return cls(*map(sum, zip(*rows, strict=True)))

    @property
    def dollars(self) -> float:
        return self.cost / PICO

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def usage(self) -> Json:
        return {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens, "cost": self.dollars}

    def row(self) -> list[int]:
        return [self.charged, self.cost, self.input_tokens, self.output_tokens, self.estimates]


class Charges:
    """The amounts that one effect counts at, as its entries give them.

    An attempt counts at its reservation from its start, until a later entry says what it came to.
    """

    __slots__ = ("is_reserved", "rows")

    def __init__(self) -> None:
        self.rows: list[list[int]] = []
        self.is_reserved = False  # The last of the rows is a reservation that no entry has settled yet.

    def add(self, entry: EffectEntry) -> None:
        """Take in an entry that has a `spend`."""
        step = entry["type"]
        if step == "started":
            self.rows.append(entry["spend"])
            self.is_reserved = True
        elif step != "billed" and self.is_reserved:
            self.rows[-1] = entry["spend"]
            self.is_reserved = False
        else:  # A bill corrects an attempt that has ended, and holds only the difference.
            self.rows.insert(0, entry["spend"])


def usage_row(usage: Usage) -> list[int]:
    return [usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens, usage.estimated]


def cached_tokens_of(result: Result) -> int:
    """The part of a model call's input that the provider read from its cache."""
    return result["usage"][2]


def usage_of(result: Result) -> Usage:
    input_tokens, output_tokens, cached, written, estimated = result["usage"]
    return Usage(input_tokens, output_tokens, cached, written, bool(estimated))


@dataclass(slots=True)
class DoubtRecord:
    """What an effect's entries say about attempts that gave no outcome."""

    count: int = 0  # How many ended in doubt.
    ended_at: float | None = None  # When the latest attempt ended. None if no entry says so.
    threads: dict[str, float] = field(default_factory=dict)  # Those in which an attempt goes on, each since when.
    repeats: int = 0  # How many of the latest attempts were repeats under the same key.
    answers: dict[int, bool] = field(default_factory=dict)  # By attempt, whether its own answer was a success.


@dataclass(slots=True)
class RecordedEffect:
    """One thing that a run did, as the journal has it. Its text is masked.

    Attributes:
        address: Its place in the run.
        kind: "ask" for a model call, "call" for a tool call or a recorded step, or "record" for a stored value.
        name: The model, the tool, or the record's name.
        scope: The path of plan steps and sub-agents that it lies in.
        agent: The agent that it belongs to.
        request: What was asked.
        result: What came of it, if it has finished.
        error: What it failed with, if it did.
        decision: What a person decided about it, if anything.
        started_at: When it began, as a Unix time.
        finished_at: When it ended, if it has.
        attempts: How often it was started.
    """

    address: Address
    kind: EffectKind
    name: str
    scope: str = ""
    agent: str = ""
    request: StoredRequest = field(default_factory=StoredRequest)
    result: Result | None = None
    error: Failure | None = None
    decision: Decision | None = None
    started_at: float = 0.0
    finished_at: float | None = None
    attempts: int = 0
    spend: Spend = field(default_factory=Spend)
    rewritten: Json | None = None  # A tool's arguments, if a handler or a person changed them.
    returned: Returned | None = None
    reopened: bool = False  # Its failure ended the run, so a resume tries it again.
    inherited: bool = False  # Copied from the run that this one was forked from.
    source: str | None = None
    repeats: Address | None = None
    side_effect: bool | None = None  # Format 1 does not say.
    again: bool = False  # It was asked because the request before it failed, or its reply was sent back.
    is_approximate: bool = False  # The guards of its day missed some values, and its request lacks some descriptions.
    delegates: bool = False
    cancelled_at: float | None = None  # When an attempt at it was first cancelled.
    key: str | None = None  # A call's idempotency key. Formats 1 and 2 did not store it.
    implied_key: str | None = None  # The one that it had in those formats: see `format_2.fill_in`.
    key_lasts: float = 0.0  # The seconds for which its tool said that a repeat under that key is safe.
    doubt: DoubtRecord = field(default_factory=DoubtRecord, repr=False, compare=False)

    @property
    def doubted_attempt(self) -> int:
        """The attempt that a doubt would be about. Repeats under the same key count as the one that they repeat."""
        return self.attempts - self.doubt.repeats

    @property
    def status(self) -> str:
        """One of "started", "finished" and "failed"."""
        if self.error:
            return "failed"
        return "started" if self.result is None else "finished"

    @property
    def arguments(self) -> Json | None:
        """Those that a call ran with."""
        return self.request.get("arguments") if self.rewritten is None else self.rewritten

    @property
    def cost(self) -> float:
        """What it has cost, in dollars."""
        return self.spend.dollars

    @property
    def stands(self) -> bool:
        """Whether a resume takes its outcome as it is."""
        return self.status != "started" and not self.reopened

    @property
    def was_cut_off(self) -> bool:
        """It was started, and nothing says how it ended."""
        return self.attempts > 0 and self.status == "started" and self.returned is None


@dataclass(slots=True)
class Log:
    """The state of a run: all its entries, folded together by `add`.

    A pass does not fold in the entries that it writes, so `effects` holds what was recorded before the pass began.
    """

    input: Input = field(default_factory=Input)
    effects: dict[Address, RecordedEffect] = field(default_factory=dict)  # In order of first appearance.
    contents: Json = field(default_factory=dict)  # Messages and tool lists, by digest.
    origins: dict[str, Origin] = field(default_factory=dict)  # Who wrote each message. Format 1 does not say.
    history: list[str] = field(default_factory=list)  # The conversation's messages, which the run only names.
    scopes: dict[Address, ScopeOpened] = field(default_factory=dict)
    steps: dict[Address, StepTaken] = field(default_factory=dict)
    changes: list[CodeChanged] = field(default_factory=list)
    end: End = field(default_factory=End)
    budget: float | None = None  # Given to this run, in place of its agent's.
    restored_at: float | None = None  # Set if it has come back from a backup, and may have gone further than this says.
    lost_keys: set[str] = field(default_factory=set)  # Of calls that may have acted, though they are stored as failed.
    # Effects of format 1, until `format_1.fill_in` has seen them.
    unexplained: set[Address] = field(default_factory=set)
    _charges: dict[Address, Charges] = field(default_factory=lambda: defaultdict(Charges))

    @property
    def was_submitted(self) -> bool:
        return "submission" in self.input

    def add(self, entry: Entry) -> None:
        match entry["type"]:
            case "input":
                self._begin(entry)
            case "content":
                self.contents[entry["id"]] = entry["body"]
                if origin := entry.get("origin"):
                    self.origins[entry["id"]] = origin
            case "budget":
                self.budget = float(entry["dollars"])
            case "scope":
                self.scopes[Address(entry["address"])] = entry
            case "step":
                self.steps[Address(entry["address"])] = entry
            case "changed":
                self.changes.append(entry)
            case "restored":
                self.restored_at = entry["at"]
            case "diverged":
                for address in entry["dropped"]:
                    self.effects.pop(Address(address), None)
                    self._charges.pop(Address(address), None)
            case "end":
                self.end = entry
                self._spell_out(entry.get("result"))
                for address in self.effects.keys() & entry.get("reopen", ()):
                    self.effects[address].reopened = True
            case _:
                self._advance(entry)

    def _begin(self, entry: Input) -> None:
        self.input = entry
        if "labels" in entry:  # Format 1's name for it.
            entry["launch"] = entry.pop("labels")  # type: ignore[typeddict-item]
        if HISTORY in entry.get("add", ()) and len(self.history) != entry["history"]:
            raise JournalError(DELETED_AT_START)
        self._spell_out(entry)

    def _advance(self, entry: EffectEntry) -> None:
        address = Address(entry["address"])
        step = entry["type"]
        if (effect := self.effects.get(address)) is None:
            if "kind" not in entry:
                return  # A fork has dropped it.
            effect = RecordedEffect(address, entry["kind"], "", started_at=entry.get("at", 0.0))
            self.effects[address] = effect
        if "kind" in entry:
            effect.kind = entry["kind"]
            effect.name = entry["name"]
            effect.request = entry["request"]
            effect.scope = entry.get("scope", "")
            effect.agent = entry.get("agent", "")
            effect.reopened = False
            effect.inherited = entry.get("inherited", False)
            effect.rewritten = entry.get("rewritten")
            effect.attempts = entry.get("attempts", effect.attempts)
            effect.decision = entry.get("decision", effect.decision)
            effect.source = entry.get("source")
            effect.side_effect = entry.get("side_effect", effect.side_effect)
            effect.again = entry.get("again", False)
            effect.delegates = entry.get("delegates", False)
            effect.repeats = Address(entry["repeats"]) if "repeats" in entry else effect.repeats
            effect.key = entry.get("key", effect.key)
            effect.is_approximate = entry.get("is_approximate", False)
            if _is_of_format_1(entry):
                self.unexplained.add(address)
            elif self.unexplained:
                self.unexplained.discard(address)
            self._spell_out(effect.request)
        if "spend" in entry:
            charges = self._charges[address]
            charges.add(entry)
            effect.spend = Spend.total(charges.rows)
        if step == "started":
            effect.attempts += 1
            effect.result = effect.error = effect.returned = effect.finished_at = None
            effect.key_lasts = float(entry.get("key_lasts", 0))
        elif step == "withdrawn":
            effect.attempts -= 1
        elif step == "lost" and entry["error"]["type"] == "CancelledError":
            effect.cancelled_at = effect.cancelled_at or entry["at"]
        elif step == "returned":
            effect.returned = entry["returned"]
        elif step == "finished":
            effect.result = entry.get("result")
            effect.error = entry.get("error")
            effect.finished_at = entry.get("at")
            self._spell_out(effect.result)
        if effect.kind == "call":
            self._advance_doubt(effect, entry)

    def _advance_doubt(self, effect: RecordedEffect, entry: EffectEntry) -> None:
        doubt = effect.doubt
        match entry["type"]:
            case "started":
                doubt.ended_at = None
                doubt.repeats = doubt.repeats + 1 if entry.get("is_repeat") else 0
            case "withdrawn":
                doubt.ended_at = entry["at"]
                doubt.repeats = max(doubt.repeats - 1, 0)
            case "lost":
                doubt.count += not entry.get("was_refused")
                doubt.ended_at = entry["at"]
                if "thread" in entry:
                    doubt.threads[entry["thread"]] = entry["at"]
            case "stopped":
                doubt.threads.pop(entry["thread"], None)
                doubt.ended_at = doubt.ended_at and max(doubt.ended_at, entry["at"])
            case "returned":
                doubt.answers[effect.doubted_attempt] = not entry["returned"]["failed"]
            case "finished" if "kind" not in entry:
                message = self.contents.get((effect.result or {}).get("message", ""), {})
                doubt.answers.setdefault(effect.doubted_attempt, not (effect.error or "is_error" in message))

    def _spell_out(self, part: StoredRequest | Result | Input | Answer | None) -> None:
        if self.history and part and "add" in part:
            part["add"] = self.spelled_out(part["add"])

    def spelled_out(self, ids: list[str]) -> list[str]:
        """Undo `abbreviate`: put the conversation's messages where HISTORY stands for them."""
        if not self.history or HISTORY not in ids[:2]:
            return ids
        at = ids.index(HISTORY)
        return [*ids[:at], *self.history, *ids[at + 1 :]]

    def name_history(self, messages: list[Sealed]) -> None:
        """Make a conversation's messages known, which are stored with the conversation and not with the run."""
        self.history = digests(messages)
        self.contents.update(zip(self.history, messages, strict=True))

    def abbreviate(self, ids: list[str]) -> list[str]:
        """A list of messages as it is stored, so that a turn's entries do not grow with its conversation."""
        count = len(self.history)
        for at in (0, 1) if count else ():  # The instructions may come first.
            if ids[at : at + count] == self.history:
                return [*ids[:at], HISTORY, *ids[at + count :]]
        return ids

    def spend(self, scope: Address = ROOT) -> Spend:
        """What the recorded effects inside a scope have spent."""
        total = Spend()
        for address, effect in self.effects.items():
            if address.is_beneath(scope):
                total.add(effect.spend)
        return total

    def message_ids(self, request: StoredRequest) -> list[str]:
        """The digests of all of a request's messages. It stores only those that it adds to the request before it."""
        chain = [request]
        while chain[-1].get("keep"):
            chain.append(self.effects[Address(chain[-1]["after"])].request)
        ids: list[str] = []
        for link in reversed(chain):
            ids[link.get("keep", 0) :] = link["add"]
        return ids

    def messages(self, request: StoredRequest) -> list[Json]:
        return [self.contents[name] for name in self.message_ids(request)]

    def tools(self, request: StoredRequest) -> list[Json]:
        """The specs of the tools that a model request offered."""
        specs: list[Json] = self.contents[request["tools"]] if "tools" in request else []
        return specs


def _is_of_format_1(entry: EffectEntry) -> bool:
    """Later formats say of each model call whether it is asked `again`, and of each attempt if it has a side effect."""
    if entry["kind"] == "ask":
        return "again" not in entry
    is_attempt = entry["type"] == "started" or "attempts" in entry
    return entry["kind"] == "call" and is_attempt and "side_effect" not in entry and "is_approximate" not in entry


def content_ids(part: StoredRequest | Result | Input | None) -> list[str]:
    """The contents that a request, a result or a run's input names itself."""
    given: Json = dict(part or {})
    return [*given.get("add", ()), *(given[key] for key in ("tools", "message") if given.get(key))]


def fold(entries: Iterable[Entry], log: Log | None = None) -> Log:
    log = log or Log()
    for entry in entries:
        log.add(entry)
    return log


def budget_entry(dollars: float) -> BudgetSet:
    return {"type": "budget", "dollars": str(dollars)}


def whole_entry(effect: RecordedEffect) -> EffectEntry:
    """One entry that says all that an effect did, but not when or at what cost."""
    entry: EffectEntry = {"type": "finished", "address": effect.address, "kind": effect.kind, "name": effect.name}
    entry["request"] = effect.request
    entry["result"] = effect.result
    for name in ("scope", "agent", "decision", "attempts", "returned", "error", "source", "delegates", "key"):
        if value := getattr(effect, name):
            entry[name] = value
    if effect.repeats:
        entry["repeats"] = effect.repeats
    if effect.kind == "ask":
        entry["again"] = effect.again
    if effect.is_approximate:
        entry["is_approximate"] = True
    for key in ("side_effect", "rewritten"):  # False and empty say something too.
        if (value := getattr(effect, key)) is not None:
            entry[key] = value
    return entry
