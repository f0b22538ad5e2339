"""What the kernel needs of an agent or a skill, and what one is given when it is run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, Protocol

from surefoot.errors import UsageError
from surefoot.journal.log.entries import Input, RunKind
from surefoot.kernel.scope import Reader, Scope
from surefoot.kernel.setup import Setup
from surefoot.types import Message, ModelSettings


@dataclass(slots=True)
class Invocation:
    """`has_task` is false when the journal has it: in a resume, a fork or a replay."""

    has_task: bool = False
    task: object = None  # An agent's text, or a skill's entry.
    messages: Sequence[Message] = ()  # An agent's `message_history`, then its task with any files.
    run_id: str | None = None
    conversation_id: str | None = None
    labels: dict[str, str] | None = None
    deps: object = None
    settings: ModelSettings | None = None
    response_model: object = None
    cost_budget: float | None = None
    max_turns: int | None = None
    uses_memory: bool = False
    needs_whole_answer: bool = False  # The caller sees only the output, and so could not tell that it was cut off.
    reader: Reader | None = None


class Startable(Protocol):
    """What it takes to open a run. A skill that is walked step by step then closes it by itself."""

    kind: RunKind
    name: str
    formerly: tuple[str, ...]
    cost_budget: float | None  # Its own, if the user gave it one.
    default_budget: float

    @property
    def setup(self) -> Callable[[], Setup]: ...

    def task_data(self, invocation: Invocation) -> bytes:
        """What tells one task from another."""

    def check_input(self, run_id: str, given: Input, invocation: Invocation) -> None:
        """Raise UsageError unless a stored run can go on with what it is given now."""

    async def store_input(self, scope: Scope, invocation: Invocation) -> tuple[str, Input]:
        """A new run's task as text, and all that a resume will need, masked."""


class Runnable(Startable, Protocol):
    """The working side of an agent or a skill, which `runnable_of` gives."""

    async def finish(self, scope: Scope, invocation: Invocation) -> Any:
        """Take a run that has been started to its end, close it, and give what the caller gets."""


@singledispatch
def runnable_of(target: object) -> Runnable:
    raise UsageError(f"{target!r:.80} is not an agent or a skill.")


def is_runnable(target: object) -> bool:
    return runnable_of.dispatch(type(target)) is not runnable_of.dispatch(object)


def mark_as_running(fn: Callable[..., Any], target: object) -> None:
    """Note on a function made by `as_tool` or `as_skill` which agent or skill it runs."""
    vars(fn)["_runs"] = target


def runnable_behind(fn: object) -> object | None:
    """The agent or skill that `fn` is, or is marked as running."""
    inner = getattr(fn, "_runs", fn)
    return inner if is_runnable(inner) else None


def reachable_from(setup: Setup, seen: set[int] | None = None) -> Iterator[Setup]:
    """An agent, then its fallback, its sub-agents and its handoffs, and theirs."""
    yield setup
    seen, makers = set() if seen is None else seen, [setup.fallback] if setup.fallback else []
    for tool in setup.tools.values():
        if (inner := runnable_behind(tool.fn)) and id(inner) not in seen and not setup.forbids(tool.name):
            seen.add(id(inner))
            makers.append(runnable_of(inner).setup)
    for handoff in setup.handoffs.values():
        if id(handoff.driver) not in seen:  # Each agent has a driver of its own.
            seen.add(id(handoff.driver))
            makers.append(handoff.setup)
    for make in makers:
        with suppress(UsageError):  # One that has no model is reported if it is ever used.
            yield from reachable_from(make(), seen)
