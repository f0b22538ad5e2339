"""What a skill's steps are given and return, and the order that they run in."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NoReturn

from surefoot.errors import UsageError
from surefoot.tools.context import call_key
from surefoot.tools.options import name_in_use
from surefoot.tools.reconciling import Reconcile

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

    @property
    def idempotency_key(self) -> str:
        """In a step with `record=True`, a key that is the same on every attempt at it, and that no other step has."""
        if not (key := call_key.get()):
            raise UsageError("Only a step with record=True has an idempotency_key.")
        return key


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


class Step:
    """What a walk needs of a Skill, which in turn needs the walk for its methods."""

    name: str
    fn: Callable[..., Any] | None
    steps: list[Any]
    record: bool
    formerly: str | Sequence[str]
    reconcile: Reconcile | None
    reconcile_after: float | timedelta


def flatten(steps: Sequence[Step], depth: int = 0) -> list[Step]:
    """The steps that share one trace, in running order. Sequences dissolve; an orchestrator keeps its children."""
    if depth > DEEPEST:
        raise UsageError(f"A skill may be nested {DEEPEST} deep. Does this one contain itself?")
    flat = []
    for step in steps:
        if not isinstance(step, Step):
            advice = "Wrap a function as Skill(name, fn=function), and an agent with agent.as_skill()."
            raise UsageError(f"{step!r:.80} is not a Skill. {advice}")
        if step.fn is None:
            flat += flatten(step.steps, depth + 1)
        else:
            flat.append(step)
    return flat


def groups(orchestrator: Step) -> list[list[Step]]:
    """Its children, by the trace that they share."""
    apart = hasattr(orchestrator.fn, "_apart")
    return [[step] for step in orchestrator.steps] if apart else [orchestrator.steps]


def repeated(steps: Sequence[Step]) -> list[str]:
    return [name for name, count in Counter(step.name for step in steps).items() if count > 1]


def path_to(step: Step, top: Step) -> list[str]:
    if step is top:
        return [top.name]
    below = (path_to(step, child) for child in top.steps if top.fn is None)
    return next(([top.name, *path] for path in below if path), [])


def is_async(fn: Any) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def inspect_steps(steps: list[Step], depth: int = 0) -> bool:
    """Refuse duplicate names, at any depth. Says whether any step is known to need a run."""
    names, needs_run = set(), False
    for step in steps:
        names.add(step.name)
        if step.record or hasattr(step.fn, "_needs_run"):
            needs_run = True
        if step.formerly:
            _refuse_shared_name(step, steps)
        if step.steps:
            for group in groups(step):
                needs_run |= inspect_steps(flatten(group, depth + 1), depth + 1)
    if len(names) < len(steps):
        raise UsageError(f"Steps that share a trace need different names. These are duplicates: {repeated(steps)}")
    return needs_run


def _refuse_shared_name(step: Step, steps: list[Step]) -> None:
    for other in steps:
        if other is not step and (shared := {*step.formerly} & {other.name, *other.formerly}):
            raise name_in_use(step.name, other.name, min(shared))


def is_known_to_wait(step: Step) -> bool:
    """Whether it is known to wait for a model, the journal or async code."""
    return step.record or hasattr(step.fn, "lm_model") or is_async(step.fn) or any(map(is_known_to_wait, step.steps))
