"""What the kernel needs of an agent or a skill, and what one is given when it is run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, Protocol

from surefoot.engine.scope import Reader, Scope
from surefoot.engine.setup import Setup
from surefoot.errors import UsageError
from surefoot.journal.entries import Input, RunKind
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
