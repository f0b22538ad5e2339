"""A run's entries, folded into its effects. docs/journal.md describes the entries."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from surefoot.journal.codec import PICO
from surefoot.types import Json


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

    @property
    def dollars(self) -> float:
        return self.cost / PICO

    def usage(self) -> Json:
        return {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens, "cost": self.dollars}

    def row(self) -> list[int]:
        return [self.charged, self.cost, self.input_tokens, self.output_tokens, self.estimates]


@dataclass(slots=True)
class Effect:
    """One `ask`, `call` or `record` of a run. Its text is masked."""

    address: str
    kind: str
    name: str  # The model, the tool, or the record's name.
    scope: str = ""
    agent: str = ""
    request: Json = field(default_factory=dict)
    result: Json | None = None
    error: Json | None = None
    decision: Json | None = None  # What a person decided, with `by` and `at`.
    started_at: float = 0.0
    finished_at: float | None = None
    attempts: int = 0
    spend: Spend = field(default_factory=Spend)
    rewritten: Json | None = None  # A tool's arguments, if a handler or a person changed them.
    returned: Json | None = None  # A tool's result that has yet to pass the handlers and guards.
    reopened: bool = False  # Its failure ended the run, so a resume tries it again.
    inherited: bool = False  # Copied from the run that this one was forked from.

    @property
    def status(self) -> str:
        return "failed" if self.error else "started" if self.result is None else "finished"

    @property
    def cost(self) -> float:
        return self.spend.dollars


@dataclass(slots=True)
class Log:
    input: Json = field(default_factory=dict)
    effects: dict[str, Effect] = field(default_factory=dict)  # By address, in order of first appearance.
    contents: Json = field(default_factory=dict)  # Messages and tool lists, by digest.
    end: Json = field(default_factory=dict)  # How the last execution ended.
    budget: float | None = None  # Set by `resume(cost_budget=)`.
    _unsettled: dict[str, Spend] = field(default_factory=dict)

    def add(self, entry: Json) -> None:
        match entry["type"]:
            case "input":
                self.input = entry
            case "content":
                self.contents[entry["id"]] = entry["body"]
            case "budget":
                self.budget = float(entry["dollars"])
            case "diverged":
                for address in entry["dropped"]:
                    self.effects.pop(address, None)
            case "end":
                self.end = entry
                for address in self.effects.keys() & entry.get("reopen", ()):
                    self.effects[address].reopened = True
            case step:
                self._advance(step, entry)

    def _advance(self, step: str, entry: Json) -> None:
        address = entry["address"]
        if (effect := self.effects.get(address)) is None:
            if "kind" not in entry:
                return  # A fork has dropped it.
            effect = self.effects[address] = Effect(address, "", "", started_at=entry.get("at", 0.0))
        if "kind" in entry:
            effect.kind, effect.name, effect.request = entry["kind"], entry["name"], entry["request"]
            effect.scope, effect.agent = entry.get("scope", ""), entry.get("agent", "")
            effect.reopened, effect.inherited = False, entry.get("inherited", False)
            effect.rewritten, effect.attempts = entry.get("rewritten"), entry.get("attempts", effect.attempts)
            effect.decision = entry.get("decision", effect.decision)
        if "spend" in entry:
            # An attempt counts at its reservation from its start, until a later entry says what it came to.
            effect.spend.add(spend := Spend(*entry["spend"]))
            if step == "started":
                self._unsettled[address] = spend
            elif reserved := self._unsettled.pop(address, None):
                effect.spend.add(reserved, -1)
        if step == "started":
            effect.attempts += 1
            effect.result = effect.error = effect.returned = effect.finished_at = None
        elif step == "withdrawn":
            effect.attempts -= 1
        elif step == "returned":
            effect.returned = entry["returned"]
        elif step == "finished":
            effect.result, effect.error, effect.finished_at = entry.get("result"), entry.get("error"), entry.get("at")

    def spend(self, path: str = "") -> Spend:
        total = Spend()
        for address, effect in self.effects.items():
            if address.startswith(path):
                total.add(effect.spend)
        return total

    def message_ids(self, request: Json) -> list[str]:
        """A request keeps the first `keep` messages of the request `after`, and names only those that it adds."""
        chain = [request]
        while chain[-1].get("keep"):
            chain.append(self.effects[chain[-1]["after"]].request)
        ids: list[str] = []
        for link in reversed(chain):
            ids[link.get("keep", 0) :] = link["add"]
        return ids

    def messages(self, request: Json) -> list[Json]:
        return [self.contents[name] for name in self.message_ids(request)]


def content_ids(part: Json | None) -> list[str]:
    """The contents that a request, a result, a run's input or its end names itself."""
    part = part or {}
    return [*part.get("add", ()), *(part[key] for key in ("tools", "message") if part.get(key))]


def in_order(address: str) -> list[str]:
    """A sort key under which 2 comes before 10."""
    return [part.zfill(12) if part.isdigit() else part for part in address.split("/")]


def fold(entries: Iterable[Json]) -> Log:
    log = Log()
    for entry in entries:
        log.add(entry)
    return log


def budget_entry(dollars: float) -> Json:
    return {"type": "budget", "dollars": str(dollars)}  # As text, because JSON has no infinity.


def whole_entry(effect: Effect) -> Json:
    """One entry that says all that an effect did, but not when or at what cost."""
    names = ("scope", "agent", "rewritten", "decision", "attempts", "returned", "error")
    entry = {"type": "finished", "address": effect.address, "kind": effect.kind, "name": effect.name}
    rest = {name: value for name in names if (value := getattr(effect, name))}
    return entry | {"request": effect.request, "result": effect.result} | rest
