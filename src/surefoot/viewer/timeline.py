"""A run's effects as the rows of a timeline, nested by their addresses, and the plans among them."""

import json
from typing import Any

from surefoot.journal.tree import CALLBACKS, Node
from surefoot.journal.view import EffectView, RunView
from surefoot.types import Json

_PREVIEW = 200
_IDLE = 0.01  # The most seconds that the bars give to a stretch in which nothing ran, such as a pause.
_KINDS = {"ask": "model", "call": "tool", "record": "record"}
_BOOKKEEPING = ("step_intro", "step_iteration", "step_leave")


class Timeline:
    def __init__(self, run: RunView) -> None:
        self.run = run
        self.rows: list[Json] = []
        self.plans: list[Json] = []
        self._waiting = {  # For a decision, or for the resume after one; there or beneath.
            address
            for item in run.items.values()
            if run.status != "done" and not item.void and (not item.decision or run.status == "paused")
            if not ((effect := run.tree[item.address].effect) and effect.status != "started")
            for address in item.address.lineage()
        }
        self._busy: list[tuple[float, float]] = []
        self._walk(run.tree.root, 0)
        self.seconds = self._place()

    def _walk(self, parent: Node, depth: int, steps: list[Json] | None = None) -> list[Json]:
        """Add the rows beneath a node, and return those directly beneath it."""
        found: list[Json] = []
        for node in parent.children.values():
            row: Json
            effect, plan = node.effect, None
            if effect and effect.kind == "record" and (steps is not None or effect.name in _BOOKKEEPING):
                effect = None  # The plan's graph shows what these records say.
            if effect:
                row = self._effect(node, EffectView(effect, self.run.log))
            elif node.items:
                row = {"kind": "tool", "name": node.items[-1].tool, "text": _compact(node.items[-1].arguments)}
            elif node.role == "plan":
                plan = self._plan(node)
                row = {"kind": "plan", "name": f"{len(plan)} step{'s' * (len(plan) != 1)}"}
            elif node.role == "scope":
                row = self._scope(node, steps or [])
            elif node.role == "aside" and node.address.word != CALLBACKS:
                row = {"kind": "hook", "name": "guard or handler"}
            else:
                found += self._walk(node, depth)
                continue
            if node.items and node.address in self._waiting:
                row["status"] = node.items[-1].verdict or "pending"
            row = {"address": node.address, "depth": depth, "cost": 0.0, "span": None, **row}
            row["text"] = " ".join(row.get("text", "")[: 2 * _PREVIEW].split())[:_PREVIEW]
            self.rows.append(row)
            found.append(row)
            beneath = self._walk(node, depth + 1, plan)
            row["cost"] += sum(child["cost"] for child in beneath)
            if spans := [each["span"] for each in (row, *beneath) if each["span"]]:
                row["span"] = (min(start for start, _ in spans), max(end for _, end in spans))
                if not any(child["span"] for child in beneath):
                    self._busy.append(row["span"])
        return found

    def _effect(self, node: Node, view: EffectView) -> Json:
        effect, called = view.effect, ", ".join(view.tools_called)
        if effect.kind == "ask":
            text = view.result or (called and f"calls {called}")
        else:
            text = _compact(view.arguments if effect.kind == "call" else view.result if effect.result else "")
        status = "failed" if view.status == "failed" else "" if effect.result else self._unended(node)
        if effect.decision and (status != "failed" or effect.decision["verdict"] == "denied") and effect.result:
            status = effect.decision["verdict"]
        end = effect.finished_at or (self.run.row.updated if status == "running" else effect.started_at)
        # A call that a person had to settle lasted as long as they took, which says nothing about the tool.
        start = end if node.items and node.items[-1].kind != "approval" else effect.started_at
        return {
            "kind": "hook" if view.is_on_complete else _KINDS[effect.kind],
            "name": "on_complete" if view.is_on_complete else effect.name,
            "text": effect.error["message"] if effect.error else "" if view.is_on_complete else text,
            "status": status or ("inherited" if effect.inherited else ""),
            "cost": effect.cost,
            "span": (start, max(start, end)) if effect.started_at else None,
        }

    def _unended(self, node: Node) -> str:
        return (
            "paused" if node.address in self._waiting else "running" if self.run.status == "running" else "unfinished"
        )

    def _scope(self, node: Node, steps: list[Json]) -> Json:
        name = node.address.name
        if step := next((step for step in steps if step["address"] == node.address), None):
            return {"kind": "step", "name": name, "text": step["description"], "status": step["status"]}
        return {"kind": "agent" if self.run.is_agent(node) else "step", "name": name}

    def _plan(self, node: Node) -> list[Json]:
        plan = self.run.plan(node)
        steps: list[Json] = [
            {
                "id": step.id,
                "description": step.description,
                "depends_on": step.depends_on,
                "status": step.status or self._unended(step.node or node),
                "address": step.node and step.node.address,
            }
            for step in plan.steps
        ]
        owner = node.effects("record")[0].scope
        self.plans.append({"address": node.address, "scope": owner, "edits": plan.edits, "steps": steps})
        return steps

    def _place(self) -> float:
        """Turn each row's span into its working time, and its bar's ends from 0 to 1. Returns the run's total."""
        changes = dict.fromkeys((moment for row in self.rows for moment in row["span"] or ()), 0)
        for start, end in self._busy:
            changes[start] += 1
            changes[end] -= 1
        clock: dict[float, float] = {}
        total, under_way, last = 0.0, 0, min(changes, default=0.0)
        for moment in sorted(changes):
            total += moment - last if under_way else min(moment - last, _IDLE)
            clock[moment], under_way, last = total, under_way + changes[moment], moment
        for row in self.rows:
            if span := row.pop("span"):
                row["seconds"] = round(clock[span[1]] - clock[span[0]], 4)
                row["bar"] = [round(clock[moment] / (total or 1), 4) for moment in span]
        return total


def _compact(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {json.dumps(item, ensure_ascii=False)}" for name, item in value.items())
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
