"""A run's effects as the rows of a timeline, nested by their addresses, and the plans among them."""

import json
from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from surefoot.journal.log.address import Address
from surefoot.journal.pending import PendingItem, is_open
from surefoot.journal.reading.tree import CALLBACKS, Node
from surefoot.journal.reading.view import EffectView, RunView
from surefoot.strategies.handoffs import is_transfer_result
from surefoot.types import Json

RowKind = Literal["model", "tool", "handoff", "record", "guard", "hook", "plan", "step", "skill", "agent"]
Interval = tuple[float, float]

_PREVIEW = 200
_IDLE = 0.01  # The most seconds that the bars give to a stretch in which nothing ran, such as a pause.
_KINDS: dict[str, RowKind] = {"ask": "model", "call": "tool", "record": "record"}
_BOOKKEEPING = ("step_intro", "step_iteration", "step_leave")
_SHOWN = "shown"  # The aside in which the context policy records what it leaves out of a request.
_UNDECIDED = {"approval": "pending", "unknown_outcome": "outcome unknown", "input": "waiting", "held": "on hold"}


class TimelineRow(TypedDict):
    """One line of the timeline: an effect, or a step or an agent with effects beneath it."""

    address: Address
    depth: int
    kind: RowKind
    name: str
    text: str
    status: str
    cost: float
    result: NotRequired[str]  # Of a call.
    agent: NotRequired[str]  # Of a model call that follows a handoff.
    cause: NotRequired[str]  # Why it failed, was blocked or was sent back.
    changed: NotRequired[list[str]]  # What differed in the code that took over here.
    seconds: NotRequired[float]
    bar: NotRequired[list[float]]  # Its start and its end, from 0 to 1.


class PlanStep(TypedDict):
    """One box in a plan's graph."""

    id: str
    description: str
    depends_on: list[str]
    status: str
    address: str | None


class ShownPlan(TypedDict):
    """The last revision of a plan, after `edits` changes."""

    address: str
    scope: str
    edits: int
    steps: list[PlanStep]


class Timeline:
    """The `rows` and `plans` of a run, and its working time in `seconds`."""

    def __init__(self, run: RunView) -> None:
        self.run = run
        self.rows: list[TimelineRow] = []
        self.plans: list[ShownPlan] = []
        self._waiting = _waiting_addresses(run)
        self._handed_over: set[Address] = set()  # The scopes in which that has happened, so far.
        self._spans: dict[Address, Interval] = {}  # When each row began and ended.
        self._busy: list[Interval] = []  # Those of the innermost rows, during which something was really running.
        self._walk(run.outline.root, 0)
        self.seconds = self._place()
        self._mark_changes()

    def _walk(self, parent: Node, depth: int, steps: list[PlanStep] | None = None) -> list[TimelineRow]:
        """Add the rows beneath a node, and return those directly beneath it. `steps` are given beneath a plan."""
        found: list[TimelineRow] = []
        for outer in parent.children.values():
            node = outer if steps is not None else self._innermost(outer)
            plan = self._plan(node) if node.role == "plan" else None
            if (row := self._row(node, plan, steps)) is None:
                found += self._walk(node, depth)
                continue
            if node is not outer and row["kind"] == "tool":
                row["kind"] = "step"
            if not row["status"] and "cause" not in row:  # A step may fail after all that it started has succeeded.
                self._mark_step(row, node, outer)
            row["depth"] = depth
            self.rows.append(row)
            found.append(row)
            self._add_up(row, self._walk(node, depth + 1, plan))
        return found

    def _innermost(self, node: Node) -> Node:
        """The node that stands for a chain of nodes with one name, which get a single row.

        A branch of `parallel`, its step, and the step's record or agent are such a chain.
        """
        while node.role == "scope" and len(node.children) == 1 and not self.run.is_agent(node):
            (child,) = node.children.values()
            if node.address.name != _name_of(child):
                break
            node = child
        return node

    def _row(self, node: Node, plan: list[PlanStep] | None, steps: list[PlanStep] | None) -> TimelineRow | None:
        """The row for a node, or None if the node gets none and only what is beneath it does."""
        effect = node.effect
        if effect and effect.kind == "record" and (steps is not None or effect.name in _BOOKKEEPING):
            return None  # The plan's graph shows what these records say.
        if effect:
            return self._effect(node, EffectView(effect, self.run.log))
        if node.items:
            item = node.items[-1]
            arguments = item.arguments if item.void else item.current_arguments
            return _row(node, "tool", item.tool, compact(arguments), self._standing(item))
        if plan is not None:
            return _row(node, "plan", f"{len(plan)} step{'s' * (len(plan) != 1)}")
        if node.role == "scope":
            return self._scope(node, steps or [])
        if node.role == "aside" and node.address.word not in (CALLBACKS, _SHOWN):
            return _row(node, "hook", "guard or handler")
        return None

    def _effect(self, node: Node, view: EffectView) -> TimelineRow:
        effect = view.effect
        called = ", ".join(view.tools_called)
        if effect.kind == "ask":
            text = str(view.result or (called and f"calls {called}"))
        elif effect.kind == "call":
            text = compact(effect.arguments)
        else:
            text = compact(view.result) if effect.result else ""
        row = _row(node, _KINDS[effect.kind], effect.name, text, self._status(node, view))
        if view.is_on_complete:
            row["kind"] = "hook"
            row["name"] = "on_complete"
            row["text"] = ""
        if node.address.parent.word == _SHOWN and isinstance(view.result, dict):
            row["text"] = _left_out(view.result)
        if effect.kind == "call" and view.status == "finished":
            result = compact(_value_of(view.result) if view.message is None else view.result)
            if is_transfer_result(effect.name, result):
                row["kind"] = "handoff"
                self._handed_over.add(node.address.parent)
            else:
                row["result"] = _preview(result)
        if effect.kind == "ask" and node.address.parent in self._handed_over:
            row["agent"] = effect.agent
        cause = view.cause or self.run.sent_back.get(node.address)
        if view.guard and effect.error:
            cause = f"By the guard {view.guard}: {effect.error['message']}"
            if effect.kind == "record":  # It stands for the check of the task.
                row["kind"] = "guard"
                row["name"] = view.guard
                cause = effect.error["message"]
        if cause:
            row["cause"] = _preview(cause)
        row["cost"] = effect.cost
        if effect.started_at:
            end = effect.finished_at or (self.run.row.updated if row["status"] == "running" else effect.started_at)
            # A call that a person had to settle lasted as long as they took, which says nothing about the tool.
            start = end if node.items and node.items[-1].kind != "approval" else effect.started_at
            self._spans[node.address] = (start, max(start, end))
        return row

    def _status(self, node: Node, view: EffectView) -> str:
        effect = view.effect
        verdict = effect.decision["verdict"] if effect.decision else None
        if view.status == "failed" and view.guard:
            return "blocked"
        if view.status == "failed":
            return "denied" if verdict == "denied" else "failed"
        if effect.result is None:
            is_asked = node.items and node.items[-1].kind != "approval" and node.address in self._waiting
            return self._standing(node.items[-1]) if is_asked else self._unended(node)
        if node.address in self.run.sent_back:
            return "sent back"
        return verdict or ("inherited" if effect.inherited else "")

    def _standing(self, item: PendingItem) -> str:
        """The status of a call that has been put to a person, or that waits."""
        if item.void and item.verdict != "denied":
            return "cancelled"
        if is_open(item, self.run.log):
            return _UNDECIDED[item.kind]
        return item.verdict or ("expired" if item.expires_at else "returned")

    def _unended(self, node: Node) -> str:
        """The status of something that has begun and not ended."""
        if node.address in self._waiting and self.run.status in ("paused", "running"):
            return "paused"
        return "running" if self.run.status == "running" else "unfinished"

    def _scope(self, node: Node, steps: Sequence[PlanStep]) -> TimelineRow:
        name = node.address.name or ""
        taken = self.run.log.steps.get(node.address)
        if step := next((step for step in steps if step["address"] == node.address), None):
            return _row(node, "step", name, step["description"], step["status"])
        is_skill = taken["status"] is None if taken else any(each in self.run.log.steps for each in node.children)
        if self.run.is_agent(node):
            return _row(node, "agent", name)
        return _row(node, "skill" if is_skill else "step", name)

    def _mark_step(self, row: TimelineRow, node: Node, outer: Node) -> None:
        """How the skill's step that a row stands for has ended."""
        steps = self.run.log.steps
        within = (each for each in node.address.lineage() if not outer.address.is_beneath(each))
        if (address := next((each for each in within if each in steps and steps[each]["status"]), None)) is None:
            return
        status = steps[address]["status"]
        if status == "failed":
            row["status"] = "failed"
        elif status == "started":
            row["status"] = self._unended(node)
        elif status == "resolved":
            row["text"] = row["text"] or "Gave the answer, so the steps after it were skipped"
        if error := self.run.step_error(address):
            row["cause"] = _preview(error)

    def _plan(self, node: Node) -> list[PlanStep]:
        """Add a plan's graph, and return its steps."""
        plan = self.run.plan(node)
        steps: list[PlanStep] = [
            {
                "id": step.id,
                "description": step.description,
                "depends_on": step.depends_on,
                "status": step.status or self._unended(step.node or node),
                "address": step.node.address if step.node else None,
            }
            for step in plan.steps
        ]
        owner = node.effects("record")[0].scope
        self.plans.append({"address": node.address, "scope": owner, "edits": plan.edits, "steps": steps})
        return steps

    def _add_up(self, row: TimelineRow, beneath: list[TimelineRow]) -> None:
        """A row's cost and time include the rows beneath it."""
        row["cost"] += sum(child["cost"] for child in beneath)
        inner = [span for child in beneath if (span := self._spans.get(child["address"]))]
        if spans := [*inner, *filter(None, [self._spans.get(row["address"])])]:
            self._spans[row["address"]] = span = (min(start for start, _ in spans), max(end for _, end in spans))
            if not inner:
                self._busy.append(span)

    def _place(self) -> float:
        """Turn each row's span into its working time, and its bar. Returns the run's total."""
        changes = dict.fromkeys((moment for span in self._spans.values() for moment in span), 0)
        for start, end in self._busy:
            changes[start] += 1
            changes[end] -= 1
        clock: dict[float, float] = {}
        total = 0.0
        under_way = 0
        last = min(changes, default=0.0)
        for moment in sorted(changes):
            total += moment - last if under_way else min(moment - last, _IDLE)
            clock[moment] = total
            under_way = under_way + changes[moment]
            last = moment
        for row in self.rows:
            if span := self._spans.get(row["address"]):
                row["seconds"] = round(clock[span[1]] - clock[span[0]], 4)
                row["bar"] = [round(clock[moment] / (total or 1), 4) for moment in span]
        return total

    def _mark_changes(self) -> None:
        """Mark where new code took over: on the row of that address, or else on the nearest that there is."""
        for change in self.run.log.changes:
            around = Address(change["address"]).lineage()
            near = (row for at in around for row in self.rows if row["address"] == at or row["address"].is_beneath(at))
            if row := next(near, self.rows[-1] if self.rows else None):
                row["changed"] = list(dict.fromkeys([*row.get("changed", ()), *change["what"]]))


def _left_out(decision: Json) -> str:
    """A decision of the context policy, in words."""
    parts = []
    if count := len(decision.get("shortened", ())):
        parts.append(f"{count} result{'s' * (count != 1)} set aside")
    if "searcher" in decision:
        parts.append("tools are found by search" if decision["searcher"] else "all tools are offered again")
    return "; ".join(parts) or compact(decision)


def _name_of(node: Node) -> str | None:
    """The name of a call's tool, or else the one in the node's address."""
    if node.role != "call":
        return node.address.name
    if node.effect:
        return node.effect.name
    return node.items[0].tool if node.items else None


def _waiting_addresses(run: RunView) -> set[Address]:
    """The calls that wait for a decision, or for the resume after one, and everything that they lie beneath."""
    addresses: set[Address] = set()
    for item in run.items.values() if run.status != "done" else ():
        effect = run.tree[item.address].effect
        has_ended = effect and effect.status != "started"
        is_being_acted_on = item.decision and run.status == "running"
        if not (item.void or has_ended or is_being_acted_on):
            addresses.update(item.address.lineage())
    return addresses


def _row(node: Node, kind: RowKind, name: str, text: str = "", status: str = "") -> TimelineRow:
    return TimelineRow(
        address=node.address, depth=0, kind=kind, name=name, text=_preview(text), status=status, cost=0.0
    )


def _value_of(step_result: object) -> object:
    """A skill's recorded step stores all the fields of its StepResult."""
    return step_result.get("value") if isinstance(step_result, dict) else step_result


def _preview(text: str) -> str:
    start = text.lstrip()[:_PREVIEW]
    return start.rstrip() + "…" * (len(start) < len(text.strip()))


def compact(value: object) -> str:
    """A value on one line: `amount: 5, order: "A"` for a dict, and text as it is."""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {json.dumps(item, ensure_ascii=False)}" for name, item in value.items())
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
