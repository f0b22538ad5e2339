"""The one typed reading of a stored run, for `runs.get`, the viewer, the command line and tracing. It is masked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Failure, Result
from surefoot.journal.log.folding import STANDS_FOR, Log, RecordedEffect, Spend, usage_of
from surefoot.journal.pending import PendingItem
from surefoot.journal.privacy.values import SUBMITTED
from surefoot.journal.reading.tree import CALLBACKS, Node, Tree
from surefoot.journal.store import StoredRun
from surefoot.types import Finish, Json, StopReason, Usage, text_of


@dataclass(frozen=True, slots=True)
class EffectView:
    """One recorded effect, with the messages that it names looked up in its run's log."""

    effect: RecordedEffect
    log: Log

    @property
    def _result(self) -> Result:
        return self.effect.result or {}

    @property
    def message(self) -> Json | None:
        """A model's reply, or a tool's result."""
        message: Json | None = self.log.contents.get(self._result.get("message", ""))
        return message

    @property
    def result(self) -> object:
        """The text of its message, or the value that it recorded."""
        return text_of(self.message) if self.message else self._result.get("value")

    @property
    def tools_called(self) -> list[str]:
        return [call["function"]["name"] for call in (self.message or {}).get("tool_calls") or ()]

    @property
    def tools_offered(self) -> list[str]:
        return [spec["name"] for spec in self.log.tools(self.effect.request)]

    @property
    def usage(self) -> Usage | None:
        return usage_of(self._result) if "usage" in self._result else None

    @property
    def finish(self) -> Finish | None:
        return self._result.get("finish")

    @property
    def discarded(self) -> str | None:
        return self._result.get("discarded")

    @property
    def status(self) -> str:
        """Like the effect's, but a call whose result is an error for the model has failed too."""
        return "failed" if self.message and self.message.get("is_error") else self.effect.status

    @property
    def error(self) -> str | None:
        return _described(self.effect.error)

    @property
    def guard(self) -> str | None:
        """The name of the guard that blocked it."""
        return _guard_of(self.effect.error)

    @property
    def cause(self) -> str | None:
        """Why it failed: its own error, or the one that the model was given as the call's result."""
        if self.error or self.status != "failed":
            return self.error
        return str(self.result).removeprefix("Error: ")

    @property
    def seconds(self) -> float | None:
        effect = self.effect
        return effect.finished_at - effect.started_at if effect.finished_at and effect.started_at else None

    @property
    def is_on_complete(self) -> bool:
        """Whether it is the record which says that a sub-agent's callbacks were called."""
        return self.effect.address.parent.word == CALLBACKS


@dataclass(frozen=True, slots=True)
class StepView:
    """One step of a plan, and how far it has got."""

    id: str
    description: str
    depends_on: list[str]
    node: Node | None  # Set once it has started.
    status: str | None  # None while it is under way.


@dataclass(frozen=True, slots=True)
class PlanView:
    """A plan's last revision."""

    steps: list[StepView]
    edits: int


class RunView:
    """A stored run as people are shown it: its effects, their tree, what it waits for and how it ended."""

    def __init__(self, stored: StoredRun) -> None:
        self.stored = stored
        self.row = stored.row
        self.log = stored.log
        self.id = stored.row.id
        self.status = stored.row.state()

    @cached_property
    def effects(self) -> list[EffectView]:
        return [EffectView(effect, self.log) for effect in self.log.effects.values()]

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.log, self.items.values())

    @cached_property
    def outline(self) -> Tree:
        """`tree` with a skill's plain steps too. Steps stand in their skill's order, whatever they left behind."""
        steps = self.log.steps
        tree = Tree(self.log, self.items.values(), steps)
        for parent in {address.parent for address in steps}:
            node = tree[parent]
            its_steps = [address for address in node.children if address in steps]
            in_order = iter(sorted(its_steps, key=lambda address: steps[address]["number"]))
            order = [next(in_order) if address in steps else address for address in node.children]
            node.children = {address: node.children[address] for address in order}
        return tree

    @cached_property
    def sent_back(self) -> dict[Address, str]:
        """The replies that the model was asked to give again, each with what it was told."""
        told: dict[Address, str] = {}
        latest: dict[Address, RecordedEffect] = {}  # The last model call of each scope.
        for address, effect in self.log.effects.items():
            if effect.kind == "record" and effect.name == "invalid" and address.parent.word and effect.result:
                told[address.parent.parent] = str(effect.result["value"])  # A validator's verdict.
            elif effect.kind == "ask":
                before = latest.get(address.parent)
                latest[address.parent] = effect
                if effect.again and before and before.result and effect.request["add"]:
                    told[before.address] = text_of(self.log.contents[effect.request["add"][-1]])
                if effect.result and "discarded" in effect.result:
                    told[address] = effect.result["discarded"]
        return told

    @cached_property
    def items(self) -> dict[str, PendingItem]:
        """All that was ever put to a person, and the side effects that a crash cut off."""
        return self.stored.all_items()

    @cached_property
    def open_items(self) -> list[PendingItem]:
        return self.stored.open_items()

    @cached_property
    def spend(self) -> Spend:
        return self.log.spend()

    @property
    def cached_share(self) -> float:
        """How much of the models' input came from a provider's cache, from 0 to 1."""
        cached_tokens = sum(view.usage.cached_tokens for view in self.effects if view.usage)
        return cached_tokens / self.spend.input_tokens if self.spend.input_tokens else 0.0

    @property
    def task(self) -> str:
        given = self.log.input.get("add")
        return text_of(self.log.contents[given[-1]]) if given else self.row.task

    @property
    def answer(self) -> str | None:
        result = self.log.end.get("result") if self.status == "done" else None
        return result["text"] if result else None

    @property
    def stop_reason(self) -> StopReason | None:
        return (self.log.end.get("result") or {}).get("stop_reason") if self.status == "done" else None

    @property
    def error(self) -> str | None:
        return _described(self.log.end.get("error")) if self.status == "failed" else None

    @property
    def failed_step(self) -> str | None:
        """The path of the skill's step that raised its error."""
        return self.log.end["error"].get("step") if self.error else None

    @property
    def guard(self) -> str | None:
        """The name of the guard that ended it."""
        return _guard_of(self.log.end["error"]) if self.error else None

    def step_error(self, address: Address) -> str | None:
        """What a skill's step raised. Its message is stored only if it ended the run."""
        kind = self.log.steps[address].get("error") if address in self.log.steps else None
        return self.error if kind and address == self._last_to_fail(kind) else kind

    def _last_to_fail(self, kind: str) -> Address | None:
        """The step that raised the run's error, if that is of this class."""
        path = self.failed_step
        if not path or self.log.end["error"]["type"] != kind:
            return None
        for address, step in reversed(self.log.steps.items()):
            if step.get("error") == kind and path.endswith(address.name or ""):
                return address
        return None

    def schema_of(self, item: PendingItem) -> Json | None:
        """The parameters of a pending call's tool, as the model was last shown them."""
        scope = item.address.parent
        asks = (
            each for each in reversed(self.log.effects.values()) if each.kind == "ask" and each.address.parent == scope
        )
        specs = (spec for ask in asks for spec in self.log.tools(ask.request) if spec["name"] == item.tool)
        return next((spec["parameters"] for spec in specs), None)

    @property
    def forked_from(self) -> str | None:
        return self.log.input["forked_from"][0] if "forked_from" in self.log.input else None

    @property
    def awaits_worker(self) -> bool:
        """It was submitted, and has not started."""
        return self.log.input.get("kind") == SUBMITTED

    @property
    def awaits_budget(self) -> bool:
        """A run that was submitted with no budget has none on record until a worker starts it."""
        return self.awaits_worker and self.log.budget is None

    @property
    def launch(self) -> Json:
        """How the command line found the code, if it started the run."""
        return self.log.input.get("launch", {})

    @property
    def transcript(self) -> list[Json]:
        """The run's messages so far, without the instructions."""
        if self.status == "done" and (final := (self.log.end.get("result") or {}).get("add")):
            return [self.log.contents[name] for name in final]
        messages = self.messages(self.tree.root)
        return messages[1:] if messages and messages[0]["role"] == "system" else messages

    def messages(self, scope: Node) -> list[Json]:
        """A scope's last request, with its reply and the tool results that came after."""
        # A skill's step keeps each of its model calls in a group of its own.
        nodes = (node for child in scope.children.values() for node in _ungrouped(child))
        effects = [EffectView(node.effect, self.log) for node in nodes if node.effect]
        last = max((n for n, view in enumerate(effects) if view.effect.kind == "ask"), default=None)
        if last is None:
            given = self.log.input.get("add", []) if not scope.address else []
            return [self.log.contents[name] for name in given]
        after = [view.message for view in effects[last:] if view.message]
        return [*map(self._whole, self.log.messages(effects[last].effect.request)), *after]

    def _whole(self, sent: Json) -> Json:
        """A message of a request, or the result that it stands for if that was set aside."""
        whole: Json = self.log.contents.get((sent.get("provider_data") or {}).get(STANDS_FOR, ""), sent)
        return whole

    def plan(self, node: Node) -> PlanView:
        """The plan at a node whose role is `plan`, as its records leave it."""
        begun = {_data(start)["id"]: child for child in node.children.values() for start in child.values("step_intro")}
        updates = [_data(update) for child in begun.values() for update in child.values("plan_update")]
        edits = [update["plan"] for update in updates if update["plan"]]
        latest = max([*map(_data, node.values("plan")), *edits], key=lambda snapshot: snapshot["revision"])
        steps = []
        for step in latest["dag"]:
            scope = begun.get(step["id"])
            status: str | None = "skipped" if step["id"] in latest["skipped"] else "not started"
            if scope:
                endings = scope.values("step_leave")
                status = _data(endings[-1])[2] if endings else None
            steps.append(StepView(step["id"], step["description"], step["depends_on"], scope, status))
        return PlanView(steps, len(edits))

    def is_agent(self, scope: Node) -> bool:
        """Whether a named scope is a sub-agent's, and not a step's."""
        if opened := self.log.scopes.get(scope.address):
            return opened["kind"] == "agent"
        return any(effect.agent == scope.address.name for effect in scope.effects("ask"))  # Format 1.


def _ungrouped(node: Node) -> list[Node]:
    """The node itself or, if it only groups the attempts at one thing, those."""
    return list(node.children.values()) if node.role in ("question", "stall") else [node]


def _data(value: object) -> Any:
    """A value that Surefoot recorded for itself, and so has a known shape."""
    return value


def _guard_of(failure: Failure | None) -> str | None:
    return failure.get("fields", {}).get("guard_type") if failure else None


def _described(failure: Failure | None) -> str | None:
    return f"{failure['type']}: {failure['message']}" if failure else None
