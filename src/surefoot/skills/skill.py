"""A skill, what its steps are given and return, and the order that they run in."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn

from surefoot.engine.tape import Tape
from surefoot.errors import UsageError
from surefoot.tools import Tool
from surefoot.tools.signature import innermost

DEEPEST = 100


@dataclass
class StepResult:
    """What a step returns. `resolved=True` skips the steps after it."""

    value: Any
    metadata: dict[str, Any] = field(default_factory=dict)
    resolved: bool = False
    resolved_by: tuple[str, ...] = ()  # An orchestrator says here which of its children answered.


ROOT = StepResult(None)  # `ctx.prev` in the first step.


class Trace(dict[str, StepResult]):
    def __missing__(self, key: str) -> NoReturn:
        raise KeyError(f"{key!r} not in trace (available: {', '.join(map(str, self)) or '(none)'})")


@dataclass
class SkillContext:
    """What a step is given: the skill's input, the results so far by step name, and the latest of them."""

    entry: Any
    trace: dict[str, StepResult] = field(default_factory=Trace)
    prev: StepResult = field(default_factory=lambda: ROOT)


@dataclass
class SkillResult:
    """The last step's answer. `run_id` is None if nothing needed the journal."""

    skill: str
    resolved_by: tuple[str, ...]
    value: Any
    metadata: dict[str, Any] = field(default_factory=dict)
    trace: dict[str, StepResult] = field(default_factory=dict)
    cost: float = 0.0
    run_id: str | None = None


@dataclass
class Skill:
    """A step (`fn`), a sequence (`steps`), or an orchestrator (both), whose `fn` decides how its steps run.

    `record=True` is for a step with a side effect: like a tool call, it never runs twice by itself.
    """

    _kind: ClassVar[str] = "skill"

    name: str
    fn: Callable[..., StepResult | Awaitable[StepResult]] | None = None
    steps: list["Skill"] = field(default_factory=list)
    description: str = ""
    record: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise UsageError(f"A skill's name must be text, not {self.name!r:.80}.")
        if not isinstance(self.steps, list | tuple):
            raise UsageError(f"The steps of {self.name!r} must be a list of skills, not {self.steps!r:.80}.")
        if self.fn is None:
            if self.record:
                raise UsageError(f"{self.name!r} has no fn to record. Set record=True on the steps with side effects.")
        elif not callable(self.fn):
            raise UsageError(f"The fn of {self.name!r} must be a function. Children go in steps=[...].")
        elif not self.description:
            self.description = inspect.getdoc(innermost(self.fn)) or ""

    def as_tool(self, input_type: Any = str, *, name: str | None = None, description: str | None = None) -> Tool:
        """This skill as a tool with one argument, `entry`. It spends from the caller's budget."""
        from surefoot.skills.agents import skill_tool

        return skill_tool(self, input_type, name, description)

    async def resume(self, run_id: str, *, cost_budget: float | None = None, take_over: bool = False) -> SkillResult:
        """Go on with a run from its stored entry, even if it was cancelled."""
        return await self._resume(run_id, None, None, cost_budget, take_over)

    async def _resume(
        self, run_id: str, deps: Any, response_model: Any, cost_budget: float | None, take_over: bool
    ) -> SkillResult:
        from surefoot.skills.runner import resume

        return await resume(self, run_id, deps, cost_budget, take_over)

    async def _replay(self, tape: Tape, deps: Any, response_model: Any) -> SkillResult:
        from surefoot.skills.runner import replay

        return await replay(self, tape, deps)


def flatten(steps: Sequence[Skill], depth: int = 0) -> list[Skill]:
    """The steps that share one trace, in running order. Sequences dissolve; an orchestrator keeps its children."""
    if depth > DEEPEST:
        raise UsageError(f"A skill may be nested {DEEPEST} deep. Does this one contain itself?")
    flat = []
    for step in steps:
        if not isinstance(step, Skill):
            advice = "Wrap a function as Skill(name, fn=function), and an agent with agent.as_skill()."
            raise UsageError(f"{step!r:.80} is not a Skill. {advice}")
        if step.fn is None:
            flat += flatten(step.steps, depth + 1)
        else:
            flat.append(step)
    return flat


def groups(orchestrator: Skill) -> list[list[Skill]]:
    """Its children, by the trace that they share."""
    apart = hasattr(orchestrator.fn, "_apart")
    return [[step] for step in orchestrator.steps] if apart else [orchestrator.steps]


def repeated(steps: Sequence[Skill]) -> list[str]:
    return [name for name, count in Counter(step.name for step in steps).items() if count > 1]


def path_to(step: Skill, top: Skill) -> list[str]:
    if step is top:
        return [top.name]
    below = (path_to(step, child) for child in top.steps if top.fn is None)
    return next(([top.name, *path] for path in below if path), [])


def is_async(fn: Any) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
