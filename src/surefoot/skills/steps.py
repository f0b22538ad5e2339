"""What a skill's steps are given and return, and the order that they run in."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NoReturn

from surefoot.errors import UsageError
from surefoot.tools import Wait
from surefoot.tools.context import step_key
from surefoot.tools.options import name_in_use
from surefoot.tools.reconciling import Reconcile

DEEPEST = 100  # How far skills may be nested.

# The names of attributes that mark a step's function.
NEEDS_RUN = "_needs_run"  # It is sure to open the run, as a model step is.
BUILT_IN = "_built_in"  # It is `retry` or `parallel`, whose children have the same addresses on every resume.
SEPARATE_TRACES = "_separate_traces"  # Each of its children has a trace of its own.


@dataclass
class StepResult:
    """What a step returns.

    Args:
        value: The step's answer. The next step finds it at `ctx.prev.value`.
        metadata: Anything else worth passing on, such as a confidence.
        resolved: True ends the skill with this answer, and skips the later steps.
        resolved_by: From an orchestrator, the path of the child that answered.
    """

    value: Any
    metadata: dict[str, Any] = field(default_factory=dict)
    resolved: bool = False
    resolved_by: tuple[str, ...] = ()


ROOT = StepResult(None)
"""What the first step finds at `ctx.prev`. Its value is None."""


class Trace(dict[str, StepResult]):
    """The results of the steps so far, by name. A miss lists the names that are there."""

    def __missing__(self, key: str) -> NoReturn:
        available = ", ".join(map(str, self)) or "(none)"
        raise KeyError(f"{key!r} not in trace (available: {available})")


@dataclass
class SkillContext:
    """What a step is given.

    Attributes:
        entry: The skill's input.
        trace: The results so far, by step name.
        prev: The latest of them. In the first step it is `ROOT`, whose value is None.
    """

    entry: Any
    trace: dict[str, StepResult] = field(default_factory=Trace)
    prev: StepResult = field(default_factory=lambda: ROOT)

    @property
    def idempotency_key(self) -> str:
        """A key that is the same on every attempt at this step, and that no other step has.

        Raises:
            UsageError: Unless the step has `record=True`.
        """
        if not (key := step_key.get()):
            raise UsageError("Only a step with record=True has an idempotency_key.")
        return key


@dataclass
class SkillResult:
    """What running a skill gives: the answer of the last step that ran.

    Attributes:
        skill: The skill's name.
        resolved_by: That step's name, then the path of the child that answered if it is an orchestrator.
        value: That step's value, or None if the skill has no steps.
        metadata: That step's metadata.
        trace: The result of each step that ran, by name.
        cost: What its model calls cost, in dollars.
        run_id: The run's id, or None if nothing needed the journal.
    """

    skill: str
    resolved_by: tuple[str, ...]
    value: Any
    metadata: dict[str, Any] = field(default_factory=dict)
    trace: dict[str, StepResult] = field(default_factory=dict)
    cost: float = 0.0
    run_id: str | None = None


class BaseSkill:
    """The fields of a `Skill`. The runners use this base class because `Skill` imports them for its methods."""

    name: str
    fn: Callable[..., Any] | None
    steps: list[Any]
    record: bool
    formerly: str | Sequence[str]
    reconcile: Reconcile | None
    reconcile_after: float | timedelta


def flatten(steps: Sequence[BaseSkill], depth: int = 0) -> list[BaseSkill]:
    """The steps that share one trace, in running order. Sequences dissolve; an orchestrator keeps its children."""
    if depth > DEEPEST:
        raise UsageError(f"A skill may be nested {DEEPEST} deep. Does this one contain itself?")
    flat = []
    for step in steps:
        if not isinstance(step, BaseSkill):
            advice = "Wrap a function as Skill(name, fn=function), and an agent with agent.as_skill()."
            raise UsageError(f"{step!r:.80} is not a Skill. {advice}")
        if step.fn is None:
            flat += flatten(step.steps, depth + 1)
        else:
            flat.append(step)
    return flat


def trace_groups(orchestrator: BaseSkill) -> list[list[BaseSkill]]:
    """An orchestrator's children, in groups that share a trace."""
    if hasattr(orchestrator.fn, SEPARATE_TRACES):
        return [[step] for step in orchestrator.steps]
    return [orchestrator.steps]


def duplicate_names(steps: Sequence[BaseSkill]) -> list[str]:
    """The names that several of these steps have."""
    return [name for name, count in Counter(step.name for step in steps).items() if count > 1]


def path_to(step: BaseSkill, top: BaseSkill) -> list[str]:
    """The names from `top` down to `step` through sequences, or an empty list if it is not there."""
    if step is top:
        return [top.name]
    if top.fn is None:
        for child in top.steps:
            if path := path_to(step, child):
                return [top.name, *path]
    return []


def is_async(fn: object) -> bool:
    """Whether it is an async function, or an object whose `__call__` is one."""
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def check_steps(steps: list[BaseSkill], depth: int = 0) -> bool:
    """Raise UsageError for duplicate names, at any depth. Gives whether any step is known to need a run."""
    names = set()
    needs_run = False
    for step in steps:
        names.add(step.name)
        if step.record or hasattr(step.fn, NEEDS_RUN):
            needs_run = True
        if step.formerly:
            _refuse_shared_name(step, steps)
        if step.steps:
            for group in trace_groups(step):
                needs_run |= check_steps(flatten(group, depth + 1), depth + 1)
    if len(names) < len(steps):
        duplicates = duplicate_names(steps)
        raise UsageError(f"Steps that share a trace need different names. These are duplicates: {duplicates}")
    return needs_run


def _refuse_shared_name(step: BaseSkill, steps: list[BaseSkill]) -> None:
    for other in steps:
        if other is not step and (shared := {*step.formerly} & {other.name, *other.formerly}):
            raise name_in_use(step.name, other.name, min(shared))


def not_a_result(step: BaseSkill, given: object) -> Exception:
    """The error for a step that has returned something other than a StepResult."""
    if isinstance(given, Wait):
        return UsageError(f"The step {step.name!r} returned a Wait. Give it record=True, so that it runs only once.")
    return TypeError(f"The step {step.name!r} returned {type(given).__name__}. Return a StepResult(value=...).")


def is_known_to_wait(step: BaseSkill) -> bool:
    """Whether it is known to wait for a model, the journal or async code."""
    return step.record or hasattr(step.fn, "lm_model") or is_async(step.fn) or any(map(is_known_to_wait, step.steps))
