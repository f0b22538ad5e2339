"""A plan as data: its steps, what makes it valid, and how it may be edited."""

from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from surefoot.types import Json, Sealed

MOST_STEPS = 50  # Over all the revisions of one plan.
LONGEST_ID = 100

_TEXT: Json = {"type": "string"}
_STEP_FIELDS: Json = {"id": _TEXT, "description": _TEXT, "depends_on": {"type": "array", "items": _TEXT}}
_STEP: Json = {"type": "object", "properties": _STEP_FIELDS}

# Nearly every request carries one of these two tools, so they say as little as they can. What they leave out, such as
# which fields a step needs, is told to a model that gets it wrong. They can be reworded freely: a recorded request
# keeps the wording that it had.
DECOMPOSE: Json = Sealed(
    name="decompose",
    description="Split a task into steps. Only for large tasks.",
    parameters={"type": "object", "properties": {"dag": {"type": "array", "items": _STEP}, "reason": _TEXT}},
)
UPDATE_STEP: Json = Sealed(
    name="update_step",
    description="Revise the plan. dag, a list of nodes, replaces the steps not yet started.",
    parameters={
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["replan", "add_step", "remove_step", "mark_done"]},
            "dag": {"type": "array", "items": {"type": "object"}},
            "node": _STEP,
            "node_id": _TEXT,
        },
    },
)
# The answer that `planning="always"` asks for. Unlike the tools, it is compared with the record in a replay.
DECISION: Json = {
    "type": "object",
    "properties": {
        "needs_decomposition": {"type": "boolean"},
        "dag": {"type": "array", "items": {**_STEP, "required": list(_STEP_FIELDS)}},
        "reason": _TEXT,
    },
    "required": ["needs_decomposition", "dag", "reason"],
}


class BadPlan(Exception):
    """A plan, or an edit of one, that is not valid. The message tells the model what is wrong."""


@dataclass(slots=True)
class Step:
    """One step of a plan. Its `status` ends as done, skipped, stalled, incomplete or failed."""

    id: str
    description: str
    depends_on: list[str]
    status: str = "waiting"
    result: str = ""
    summary: str = ""

    def node(self) -> Json:
        """The step as the model wrote it, without its progress."""
        return {"id": self.id, "description": self.description, "depends_on": list(self.depends_on)}


@dataclass(slots=True)
class Plan:
    """Steps that depend on each other. Those that have not started may be revised."""

    steps: dict[str, Step] = field(default_factory=dict)
    started: dict[str, int] = field(default_factory=dict)  # The order in which steps started, by id.
    made: int = 0  # How many steps it has had, over all its revisions.
    revision: int = 0

    @classmethod
    def decide(cls, arguments: Any) -> "Plan | None":
        """The plan in the arguments of `decompose`, or None if the model wants none. Raises BadPlan."""
        needed = None
        if type(arguments) is dict:
            needed = arguments.get("needs_decomposition", bool(arguments.get("dag")))
        if not isinstance(needed, bool):
            raise BadPlan("It must be a JSON object in which needs_decomposition is true or false.")
        if not needed:
            return None
        if not (steps := _read(arguments.get("dag"))):
            raise BadPlan("dag has no steps.")
        plan = cls()
        plan._adopt(steps, len(steps))
        return plan

    def dag(self) -> list[Json]:
        """The steps as events carry them."""
        return [step.node() for step in self.steps.values()]

    def outline(self) -> str:
        """The plan as the model is told of it, a step to a line."""
        lines = []
        for step in self.steps.values():
            after = f" (after {', '.join(step.depends_on)})" if step.depends_on else ""
            lines.append(f"- {step.id}: {step.description}{after}")
        return "\n".join(lines)

    def snapshot(self) -> Json:
        """This revision as the journal stores it."""
        skipped = [step.id for step in self.steps.values() if step.status == "skipped"]
        return {"revision": self.revision, "made": self.made, "dag": self.dag(), "skipped": skipped}

    def restore(self, snapshot: Json) -> None:
        """Become the revision that `snapshot` gave."""
        self.revision = snapshot["revision"]
        self.made = snapshot["made"]
        self.steps = _read(snapshot["dag"])
        for name in snapshot["skipped"]:
            self.steps[name].status = "skipped"

    def edit(self, arguments: Json) -> None:
        """Apply the arguments of `update_step`. Raises BadPlan, and changes nothing, if they are not valid."""
        action = arguments.get("action")
        if action == "replan":
            self._replan(_read(arguments.get("dag")))
        elif action == "add_step":
            new = _read([arguments.get("node")])
            if taken := new.keys() & self.steps.keys():
                raise BadPlan(f"Duplicate id: there already is a step {taken.pop()}.")
            self._adopt(self.steps | new, 1)
        elif action in ("remove_step", "mark_done"):
            self._skip(_id(arguments.get("node_id")), removes=action == "remove_step")
        else:
            raise BadPlan("action must be replan, add_step, remove_step or mark_done.")

    def _replan(self, given: dict[str, Step]) -> None:
        fixed = {name: step for name, step in self.steps.items() if name in self.started or step.status == "skipped"}
        for name in given.keys() & fixed.keys():
            if given[name].node() != fixed[name].node():
                raise BadPlan(f"Step {name} has started, and cannot be changed.")
        others = {name: step for name, step in given.items() if name not in fixed}
        self._adopt(fixed | others, len(given.keys() - self.steps.keys()))

    def _skip(self, name: str, *, removes: bool) -> None:
        if name not in self.steps:
            raise BadPlan(f"There is no step {name}. The steps are: {', '.join(self.steps)}.")
        if name in self.started or (removes and self.steps[name].status == "skipped"):
            raise BadPlan(f"Step {name} has started, and cannot be changed.")
        steps = self.steps | {name: replace(self.steps[name], status="skipped")}
        if removes:
            self._bypass(steps, steps.pop(name))
        self._adopt(steps, 0)

    def _bypass(self, steps: dict[str, Step], removed: Step) -> None:
        """Steps that waited for a removed one wait for what it waited for."""
        for step in list(steps.values()):
            if removed.id in step.depends_on:
                needs = [name for name in (*step.depends_on, *removed.depends_on) if name != removed.id]
                steps[step.id] = replace(step, depends_on=list(dict.fromkeys(needs)))

    def _adopt(self, steps: dict[str, Step], added: int) -> None:
        """Make these the steps, of which `added` are new. Raises BadPlan if they are no valid plan."""
        if self.made + added > MOST_STEPS:
            raise BadPlan(f"Too many steps: a plan may have {MOST_STEPS} over all its revisions.")
        for step in steps.values():
            if unknown := [name for name in step.depends_on if name not in steps]:
                raise BadPlan(f"Step {step.id} has an unknown dependency: {unknown[0]}.")
        try:
            TopologicalSorter({step.id: step.depends_on for step in steps.values()}).prepare()
        except CycleError as error:
            raise BadPlan(f"The steps form a cycle: {' -> '.join(error.args[1])}.") from None
        self.steps = steps
        self.made += added
        self.revision += 1


def _id(value: Any) -> str:
    if type(value) not in (str, int) or not 0 < len(str(value)) <= LONGEST_ID:
        raise BadPlan(f"A step's id must be text of 1 to {LONGEST_ID} characters.")
    return str(value)


def _read(dag: Any) -> dict[str, Step]:
    if not isinstance(dag, list) or not all(isinstance(node, dict) for node in dag):
        raise BadPlan("Give each step as an object with id, description and depends_on.")
    if len(dag) > MOST_STEPS:
        raise BadPlan(f"Too many steps: a plan may have {MOST_STEPS}.")
    steps: dict[str, Step] = {}
    for node in dag:
        name = _id(node.get("id"))
        description = node.get("description")
        needs = node.get("depends_on") or []
        if not isinstance(description, str) or not description.strip() or not isinstance(needs, list):
            raise BadPlan(f"Step {name} needs a description, and a list as depends_on.")
        if name in steps:
            raise BadPlan(f"Duplicate id: two steps are called {name}.")
        steps[name] = Step(name, description, list(dict.fromkeys(map(_id, needs))))
    return steps
