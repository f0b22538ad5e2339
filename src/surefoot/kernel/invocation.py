"""What the kernel needs of a client, such as an agent or a skill, and what a client is given when it is run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import singledispatch
from types import FunctionType
from typing import Any, Protocol

from surefoot.errors import UsageError
from surefoot.journal.log.entries import Input, RunKind
from surefoot.kernel.extensions import Observer
from surefoot.kernel.run import Run
from surefoot.kernel.scope import Consult, Reader, Scope
from surefoot.kernel.setup import Setup


@dataclass(slots=True)
class Invocation:
    """The arguments of one call of `run`, `resume` or `submit`, checked."""

    has_task: bool = False  # False when the journal has the task: in a resume, a fork or a replay.
    task: object = None  # What the client is to work on. Only the client looks into it.
    run_id: str | None = None
    conversation_id: str | None = None
    labels: dict[str, str] | None = None
    requested_by: str | None = None
    deps: object = None
    response_model: object = None  # The type in which the caller wants the answer.
    cost_budget: float | None = None
    reader: Reader | None = None


class Startable(Protocol):
    """What it takes to open a run. A client that is only this closes the run by itself, as `open_run` does."""

    kind: RunKind
    name: str
    formerly: tuple[str, ...]
    cost_budget: float | None  # Its own, if the user gave it one.
    default_budget: float

    @property
    def setup(self) -> Callable[[], Setup]:
        """Gives its tools, guards and rules as they are now."""

    @property
    def consult(self) -> Consult:
        """How its guards ask a model."""

    async def observers_for(self, run: Run) -> Sequence[Observer]:
        """Those that are to watch this pass, besides the ones in the run's `Extensions`."""

    def task_data(self, invocation: Invocation) -> bytes:
        """What tells one task from another, when a run's id is given again."""

    def check_input(self, run_id: str, given: Input, invocation: Invocation) -> None:
        """Raise UsageError unless a run that was started with `given` can go on with this invocation."""

    async def store_input(self, scope: Scope, invocation: Invocation, /) -> tuple[str, Input]:
        """A new run's task as text, and all that a resume will need. Both are masked."""


class Runnable(Startable, Protocol):
    """A client that can take a run to its end by itself, and so can be given to a worker. `runnable_of` gives one."""

    async def finish(self, scope: Scope, invocation: Invocation, /) -> Any:
        """Take a run that has been started to its end, close it, and give what the caller gets."""


@singledispatch
def runnable_of(target: object) -> Runnable:
    """The working side of an agent or a skill. Raises UsageError for anything else."""
    raise UsageError(f"{target!r:.80} is not an agent or a skill.")


def is_runnable(target: object) -> bool:
    """Whether it is an agent or a skill."""
    return runnable_of.dispatch(type(target)) is not runnable_of.dispatch(object)


def mark_as_running(fn: Callable[..., Any], target: object) -> None:
    """Note on a function made by `as_tool` or `as_skill` which agent or skill it runs."""
    vars(fn)["_runs"] = target


def runnable_behind(fn: object) -> object | None:
    """The agent or skill that `fn` is, or is marked as running."""
    inner = getattr(fn, "_runs", fn)
    return None if type(inner) is FunctionType or not is_runnable(inner) else inner


def reachable_from(setup: Setup, seen: set[int] | None = None) -> Iterator[Setup]:
    """This setup, then those of all who may work for it or take over from it, at any depth."""
    yield setup
    seen = set() if seen is None else seen
    others = list(setup.successors())
    for tool in setup.tools.values():
        if (inner := runnable_behind(tool.fn)) and not setup.forbids(tool.name):
            others.append((inner, runnable_of(inner).setup))
    for identity, get_setup in others:
        if id(identity) not in seen:
            seen.add(id(identity))
            with suppress(UsageError):  # One that has no model is reported if it is ever used.
                yield from reachable_from(get_setup(), seen)
