"""A place in a run: an address, a budget and a configuration. Agents, strategies and skills act through one."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeVar

from surefoot.callbacks import resolved
from surefoot.errors import UsageError
from surefoot.events import Event
from surefoot.guardrails.scrubbing import scrub
from surefoot.journal.codec import digest
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import RecordedEffect
from surefoot.journal.reading.tree import Role
from surefoot.kernel.budget import Ceiling
from surefoot.kernel.cursor import Fits, Position
from surefoot.kernel.execution import Execution
from surefoot.kernel.mode import Mode
from surefoot.kernel.setup import Handlers, Setup, merged, with_guards
from surefoot.kernel.transcript import Transcript
from surefoot.limits import Budget
from surefoot.tools import RunContext
from surefoot.types import Message, ModelSettings, Reply

T = TypeVar("T")
Reader = Callable[[Event], None]


class Surroundings(Protocol):
    """Where work that users' code starts belongs: a Scope, or a skill's step whose run is not open yet."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop that the run lives on, or None if it has ended."""

    async def enter(self) -> "Scope": ...


current: ContextVar[Surroundings | None] = ContextVar("surefoot_scope", default=None)
if hasattr(os, "register_at_fork"):  # A process that a tool forks cannot reach the run, so what it starts is its own.
    os.register_at_fork(after_in_child=lambda: current.set(None))


@dataclass(slots=True)
class Call:
    """A tool call as the result lists it."""

    tool: str
    status: Literal["unfinished", "done", "failed"] = "unfinished"


@dataclass(slots=True)
class Shared:
    """What all the scopes of one agent's or skill's invocation have in common."""

    # Asks a model for a guard. It is handed in because asking a model is itself guarded.
    consult: Callable[["Scope", list[Message], Any, Any], Awaitable[Reply]]
    labels: Mapping[str, str]
    budgets: tuple[Budget, ...]  # Those of the process, and of the agents around this one.
    deps: Any = None
    settings: ModelSettings | None = None  # Those given to `run`, which bind a fallback too.
    turns: int = 0
    retry_count: int = 0
    held: AsyncExitStack | None = None  # The tool sources in use.
    specialists: dict[str, Ceiling] = field(default_factory=dict)  # The own ceilings of agents that were handed to.


@dataclass(slots=True, eq=False)
class Scope:
    """Its effects are numbered in order, so parallel work needs a `child` for each branch."""

    execution: Execution
    address: Address
    setup: Setup
    budget: Ceiling
    shared: Shared
    transcript: Transcript
    handlers: Handlers
    readers: tuple[Reader, ...]  # Streams.
    pass_number: int  # Of the execution, when this was made.
    path: str = ""  # The plan steps and sub-agents that lead here, as events carry them.
    failures: int = 0  # Model calls that have used up one of the agent's `retries`.
    # These start afresh in each scope:
    calls: list[Call] = field(default_factory=list, init=False)
    turns: int = field(default=0, init=False)
    turns_before_handoff: int = field(default=0, init=False)
    lazy: bool = field(default=False, init=False)  # No users' code runs between effects, so they can share commits.
    quiet: bool = field(default=False, init=False)  # What the model says now is not for the reader.
    _position: Position | None = field(default=None, init=False)

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        return None if self.execution.closed else self.execution.loop

    async def enter(self) -> "Scope":
        return self

    @property
    def budgets(self) -> tuple[Budget, ...]:
        """All the Budgets that a model call here spends from."""
        budgets = self.shared.budgets
        for setup in self.setup.earlier:
            budgets += setup.budgets
        return budgets + self.setup.budgets

    @property
    def position(self) -> Position:
        self._position = self._position or self.execution.cursor.position(self.address)
        return self._position

    def place(self, role: Role, fits: Fits | None = None) -> Address:
        """Take the address of the next effect, or group of effects."""
        return self.execution.cursor.place(self.position, role, fits)

    def upcoming_ask(self) -> RecordedEffect | None:
        """The next model call that is recorded here, if the past stands."""
        node = self.position.unclaimed and self.execution.cursor.upcoming(self.position, "ask")
        return node.effect if node else None

    def at(self, address: Address) -> "Scope":
        """The scope of what an effect sets off, such as a tool's own work or that of its guards."""
        given = (self.setup, self.budget, self.shared, self.transcript, self.handlers, self.readers)
        return Scope(self.execution, address, *given, self.pass_number, self.path, self.failures)

    def child(self, name: str, formerly: Sequence[str] = (), task_keys: Sequence[str] = ()) -> "Scope":
        """A scope for a plan step, a sub-agent or a skill step. Take it before the parallel work starts."""
        name = self.scrub(name)
        scope = self.at(self.execution.cursor.place_named(self.position, (name, *formerly), task_keys))
        scope.path = f"{self.path}/{name}" if self.path else name
        return scope

    def start_again(self, child: "Scope | None") -> None:
        """For the execution's next pass, in which `child` will be taken once more."""
        self.pass_number, past = self.execution.pass_number, self.execution.cursor.past
        if child and self.position.unclaimed is not None:
            del self.position.names[child.address]
            self.position.unclaimed |= {child.address: past[child.address]} if child.address in past else {}

    def join(
        self, setup: Setup, deps: Any, cost_budget: float | None, labels: Mapping[str, str] | None = None
    ) -> "Scope":
        """Give this new scope to a sub-agent or a skill. It keeps the budget and the privacy guards around it."""
        spend, inherited, budgets = self.execution.log.spend(self.address), self.shared.labels, self.budgets
        if changed := [name for name, value in (labels or {}).items() if inherited.get(name, value) != value]:
            raise UsageError(f"{setup.name} is part of a run that has another value for the label {changed[0]}.")
        if any(around.on_untrusted == "deny" for around in self.setup.binding()):  # Nobody is there to be asked.
            setup = replace(setup, on_untrusted="deny")
        self.execution.provenance.note_delegation(self.address)
        self.setup = replace(setup, guards=with_guards(setup.guards, self.setup.guards.scrubbers))
        self.budget = Ceiling(math.inf if cost_budget is None else cost_budget, True, spend, self.budget)
        self.shared = Shared(self.shared.consult, {**inherited, **(labels or {})}, budgets, deps)
        if labels and self.execution.writer:
            self.execution.writer.note_inner_labels(self.shared.labels)
        self.transcript = Transcript(self.execution, self.setup.guards)
        self.handlers, self.failures = merged(setup.handlers, self.handlers), 0
        return self

    async def inside(self, work: Callable[[], T | Awaitable[T]]) -> T:
        """Run users' code with this as the scope that it finds."""
        token = current.set(self)
        try:
            return await resolved(work())  # type: ignore[no-any-return]
        finally:
            current.reset(token)

    def context(self, address: Address | None = None) -> RunContext[Any]:
        run_id, setup, shared = self.execution.run_id, self.setup, self.shared
        key = digest(f"{run_id} {address or self.address}".encode(), 16)
        memory = next((s.shared_memory for s in reversed(setup.binding()) if s.shared_memory is not None), None)
        usage, messages = self.budget.spend.usage(), list(self.transcript.messages)
        return RunContext(
            shared.deps, usage, shared.retry_count, messages, setup.model.id, run_id, key, memory, dict(shared.labels)
        )

    def scrub(self, value: T) -> T:
        """`value` as the journal may hold it."""
        return scrub(self.setup.guards, self.execution.vault, value)

    def unmask(self, value: T) -> T:
        return self.execution.vault.unmask(value)  # type: ignore[no-any-return]

    def hears(self, kind: str) -> bool:
        return (bool(self.readers) or kind in self.handlers) and not (self.quiet and kind == "text")

    async def emit(self, event: Event, about: Address | None = None) -> None:
        await self.notify(event)
        self.publish(event, about)

    async def notify(self, event: Event) -> None:
        for handler in () if self.execution.mode is Mode.CHECK else self.handlers.get(event.type, ()):
            await self.hook(handler, event)

    def publish(self, event: Event, about: Address | None = None) -> None:
        """`about` is the effect or scope that it tells of, if another pass over the run would tell it again."""
        for read in self.readers:
            read(event)
        if self.readers and self.execution.recorder and not self.execution.closed:
            self.execution.recorder.add(event, self.setup.guards, about)

    def followers_missed(self, kind: str, about: Address) -> bool:
        """Whether an effect was recorded without its event, as when a worker dies between the two."""
        return bool(self.readers and self.execution.recorder and not self.execution.recorder.has(kind, about))

    async def hook(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        """Call users' code that a resume may skip. What it starts is paid from this budget, and never served."""
        aside = self.at(self.address.hook(os.urandom(4).hex()))
        aside.handlers = {}
        return await aside.inside(lambda: fn(*arguments))
