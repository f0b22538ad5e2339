"""A run's effects as the rows of a timeline, nested by their addresses, and the plans among them."""

import json
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from surefoot.cli.stored import is_on_complete
from surefoot.journal.log import Effect
from surefoot.journal.store import StoredRun
from surefoot.types import Json, text_of

_PREVIEW = 200
_IDLE = 0.01  # The most seconds that the bars give to a stretch in which nothing ran, such as a pause.
_KINDS = {"ask": "model", "call": "tool", "record": "record"}
_BOOKKEEPING = ("step_intro", "step_iteration", "step_leave")


@dataclass(slots=True)
class _Node:
    """One part of an address: a number is an effect or a plan, `@name` a step or sub-agent, a word a hook's scope."""

    address: str
    part: str
    effect: Effect | None = None
    item: Json | None = None  # What was last put to a person about it.
    children: dict[str, "_Node"] = field(default_factory=dict)
    waits: bool = False  # For a decision, or for the resume after one; here or beneath.

    def effects(self, kind: str) -> list[Effect]:
        return [child.effect for child in self.children.values() if child.effect and child.effect.kind == kind]

    def values(self, name: str) -> list[Any]:
        return [e.result["value"] for e in self.effects("record") if e.name == name and e.result]


class Timeline:
    def __init__(self, stored: StoredRun, status: str) -> None:
        self.log, self.status, self.now = stored.log, status, stored.row.updated
        self.rows: list[Json] = []
        self.plans: list[Json] = []
        self.root = _Node("", "")
        for address, effect in self.log.effects.items():
            self._path(address)[-1].effect = effect
        for item in stored.pending.values():
            path = self._path(item["address"])
            path[-1].item = item
            if status != "done" and not (path[-1].effect and path[-1].effect.status != "started"):
                for node in path:
                    node.waits = node.waits or not item["decision"] or status == "paused"
        self._busy: list[tuple[float, float]] = []
        self._walk(self.root, 0)
        self.seconds = self._place()

    def _path(self, address: str) -> list[_Node]:
        path = [self.root]
        for part in address.split("/"):
            parent = path[-1]
            if part not in parent.children:
                parent.children[part] = _Node(f"{parent.address}/{part}".lstrip("/"), part)
            path.append(parent.children[part])
        return path

    def _walk(self, parent: _Node, depth: int, steps: Json | None = None) -> list[Json]:
        """Add the rows beneath a node, and return those directly beneath it."""
        found: list[Json] = []
        for node in parent.children.values():
            row: Json
            effect, plan = node.effect, None
            if effect and effect.kind == "record" and (steps is not None or effect.name in _BOOKKEEPING):
                node.effect = effect = None  # The plan's graph shows what these records say.
            if effect:
                row = self._effect(node, effect)
                if is_on_complete(node.address):
                    row |= {"kind": "hook", "name": "on_complete", "text": row["text"] if effect.error else ""}
            elif node.item:
                row = {"kind": "tool", "name": node.item["tool"], "text": _compact(node.item["arguments"])}
            elif node.part.isdigit() and node.values("plan"):
                plan = self._plan(node)
                row = {"kind": "plan", "name": f"{len(plan)} step{'s' * (len(plan) != 1)}"}
            elif node.part.startswith("@"):
                row = self._scope(node, steps)
            elif node.part.isdigit() or node.part == "end" or node.part.startswith("try"):
                found += self._walk(node, depth)
                continue
            else:
                row = {"kind": "hook", "name": "guard or handler"}
            if node.item and node.waits:
                row["status"] = (node.item["decision"] or {"verdict": "pending"})["verdict"]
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

    def _effect(self, node: _Node, effect: Effect) -> Json:
        result = effect.result or {}
        message = self.log.contents.get(result.get("message", ""), {})
        if effect.kind == "ask":
            called = ", ".join(call["function"]["name"] for call in message.get("tool_calls") or ())
            text = text_of(message) or (called and f"calls {called}")
        else:
            text = _compact(effect.rewritten or effect.request.get("arguments", result.get("value", "")))
        status = "failed" if effect.error or message.get("is_error") else "" if effect.result else self._unended(node)
        if effect.decision and (status != "failed" or effect.decision["verdict"] == "denied") and effect.result:
            status = effect.decision["verdict"]
        end = effect.finished_at or (self.now if status == "running" else effect.started_at)
        # A call that a person had to settle lasted as long as they took, which says nothing about the tool.
        start = end if node.item and node.item["kind"] != "approval" else effect.started_at
        return {
            "kind": _KINDS[effect.kind],
            "name": effect.name,
            "text": effect.error["message"] if effect.error else text,
            "status": status or ("inherited" if effect.inherited else ""),
            "cost": effect.cost,
            "span": (start, max(start, end)) if effect.started_at else None,
        }

    def _unended(self, node: _Node) -> str:
        return "paused" if node.waits else "running" if self.status == "running" else "unfinished"

    def _scope(self, node: _Node, steps: Json | None) -> Json:
        name = unquote(node.part[1:].partition("#")[0])
        if steps and (step := next((s for s in steps.values() if s["address"] == node.address), None)):
            return {"kind": "step", "name": name, "text": step["description"], "status": step["status"]}
        is_agent = "start" in node.children or any(e.agent == name for e in node.effects("ask"))  # Its task's guards.
        return {"kind": "agent" if is_agent else "step", "name": name}

    def _plan(self, node: _Node) -> Json:
        """The steps of the plan's last revision, by id."""
        begun = {start["id"]: child for child in node.children.values() for start in child.values("step_intro")[:1]}
        edits = [edit["plan"] for child in begun.values() for edit in child.values("plan_update") if edit["plan"]]
        plan = max([*node.values("plan"), *edits], key=lambda snapshot: snapshot["revision"])
        steps: Json = {}
        for step in plan["dag"]:
            status, scope = "skipped" if step["id"] in plan["skipped"] else "not started", begun.get(step["id"])
            if scope:
                status = left[-1][2] if (left := scope.values("step_leave")) else self._unended(scope)
            steps[step["id"]] = step | {"status": status, "address": scope and scope.address}
        owner = node.effects("record")[0].scope
        self.plans.append({"address": node.address, "scope": owner, "edits": len(edits), "steps": [*steps.values()]})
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
