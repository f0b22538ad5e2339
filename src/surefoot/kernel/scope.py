"""A place in a run. Agents, strategies, skills and `open_run` all act through one."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeVar

from surefoot.callbacks import resolved
from surefoot.errors import UsageError
from surefoot.events import Event
from surefoot.guardrails.scrubbing import scrub
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import RecordedEffect
from surefoot.journal.pending import PendingItem
from surefoot.journal.reading.tree import Role
from surefoot.kernel import idempotency
from surefoot.kernel.caught_pauses import stay_paused
from surefoot.kernel.ceiling import Ceiling
from surefoot.kernel.mode import Mode
from surefoot.kernel.replay.replay import Fits, Position
from surefoot.kernel.run import Run
from surefoot.kernel.same_call import CallIdentity
from surefoot.kernel.setup import Handlers, Setup, merged, with_guards
from surefoot.limits import Budget
from surefoot.memory.shared import space_for
from surefoot.tools import RunContext, Tool
from surefoot.types import Message, Reply

T = TypeVar("T")
Reader = Callable[[Event], None]  # Takes a run's events as they happen, as a stream does.
# Asks a model on a guard's behalf. It takes the scope, the messages, the model or None, and the output type or None.
Consult = Callable[["Scope", list[Message], Any, Any], Awaitable[Reply]]


class Surroundings(Protocol):
    """Where work that users' code starts belongs: a Scope, or a skill's step whose run is not open yet."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop that the run lives on, or None if it has ended."""

    def loop_to_wait_for(self) -> asyncio.AbstractEventLoop | None:
        """`loop`, for sync code that is about to block. A run that is not open yet moves off the blocked loop."""

    async def enter(self) -> "Scope":
        """The scope, after opening the run if need be."""


# What the running code is inside of. This is how an agent that a tool starts finds the run to join.
current: ContextVar[Surroundings | None] = ContextVar("surefoot_scope", default=None)
if hasattr(os, "register_at_fork"):  # A process that a tool forks cannot reach the run, so what it starts is its own.
    os.register_at_fork(after_in_child=lambda: current.set(None))


class CheckedCall(Protocol):
    """What a check that is passed in through `Shared.checks` is told of a tool call or a recorded step."""

    @property
    def scope(self) -> "Scope": ...

    @property
    def address(self) -> Address: ...

    @property
    def tool(self) -> Tool: ...

    @property
    def identity(self) -> CallIdentity: ...

    @property
    def is_new_side_effect(self) -> bool: ...

    @property
    def reasons(self) -> list[str]: ...


@dataclass(slots=True)
class Shared:
    """What all the scopes of one agent, skill or block have in common. A sub-agent gets its own."""

    consult: Consult | None  # The client passes it in, because typed answers and retries are the client's business.
    labels: Mapping[str, str]
    budgets: tuple[Budget, ...]  # Those of the process, and of the agents around this one.
    deps: Any = None
    checks: tuple[Callable[[CheckedCall], Awaitable[None]], ...] = ()  # Besides the kernel's. Sub-agents inherit them.
    retry_count: int = 0  # For `RunContext`.
    outer_agents: tuple[str, ...] = ()  # The names of the agents and skills around this one, for holds.
    requesters: tuple[str, ...] = ()  # Who asked for the run, and for any part of it that leads here.


@dataclass(slots=True, eq=False)
class Scope:
    """An address in a run, with the rules and the budget that hold there.

    Its effects are numbered in the order in which they start, so parallel work needs a `child` for each branch.
    """

    run: Run
    address: Address
    setup: Setup
    ceiling: Ceiling
    shared: Shared
    handlers: Handlers
    readers: tuple[Reader, ...]
    pass_number: int  # The run's, when this was made.
    path: str = ""  # The plan steps and sub-agents that lead here, as events carry them.
    # Set where no users' code runs between two effects. One's result can then share a commit with the next one's start.
    batches_commits: bool = field(default=False, init=False)
    _position: Position | None = field(default=None, init=False)

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        return None if self.run.closed else self.run.loop

    def loop_to_wait_for(self) -> asyncio.AbstractEventLoop | None:
        return self.loop

    async def enter(self) -> "Scope":
        return self

    @property
    def messages(self) -> Sequence[Message]:
        """What the model has been told here, with real values. It is empty unless the client keeps such a list."""
        return ()

    @property
    def budgets(self) -> tuple[Budget, ...]:
        """All the Budgets that a model call here spends from."""
        budgets = self.shared.budgets
        for setup in self.setup.earlier:
            budgets += setup.budgets
        return budgets + self.setup.budgets

    @property
    def agent_names(self) -> tuple[str, ...]:
        """The names, former ones included, of all the agents and skills that lead here."""
        names = self.shared.outer_agents
        for setup in self.setup.binding():
            names += (setup.name, *setup.formerly)
        return names

    def approval_at(self, address: Address) -> PendingItem | None:
        """The approved item that the call at this address runs on, if it needed one."""
        if not self.run.replay.items:
            return None
        items = reversed(self.run.replay.items_at(address))
        return next((item for item in items if item.verdict == "approved"), None)

    @property
    def position(self) -> Position:
        """How far it has got in taking addresses."""
        if self._position is None:
            self._position = self.run.replay.position(self.address)
        return self._position

    def place(self, role: Role, fits: Fits | None = None, *, key: str | None = None) -> Address:
        """Take the address of the next effect or group of effects, or that of its `key`.

        On a resume, `fits` says which recorded one it is.
        """
        if key is not None:
            return self.run.replay.place_keyed(self.address, key, role, fits)
        return self.run.replay.place(self.position, role, fits)

    def upcoming_ask(self) -> RecordedEffect | None:
        """On a resume, the next model call that is recorded here."""
        node = self.position.not_reached and self.run.replay.upcoming(self.position, "ask")
        return node.effect if node else None

    def at(self, address: Address) -> Self:
        """A scope like this one at another address, for what an effect sets off, such as its tool's own work."""
        return type(self)(
            self.run,
            address,
            self.setup,
            self.ceiling,
            self.shared,
            self.handlers,
            self.readers,
            self.pass_number,
            self.path,
        )

    def child(self, name: str, formerly: Sequence[str] = (), task_keys: Sequence[str] = ()) -> Self:
        """A named scope inside this one, for a sub-agent or a step. Take it before the parallel work starts."""
        name = self.scrub(name)
        scope = self.at(self.run.replay.place_named(self.position, (name, *formerly), task_keys))
        scope.path = f"{self.path}/{name}" if self.path else name
        return scope

    def start_again(self, child: "Scope | None") -> None:
        """Get ready for the run's next pass, in which `child` will be taken once more."""
        replay = self.run.replay
        self.pass_number = replay.pass_number
        if child and self.position.not_reached is not None:
            self.position.names.remove(child.address)
            if child.address in replay.past:
                self.position.not_reached[child.address] = replay.past[child.address]

    def joined_by(
        self,
        setup: Setup,
        deps: object,
        cost_budget: float | None,
        labels: Mapping[str, str] | None = None,
        requested_by: str | None = None,
        *,
        was_begun_in_time: bool = False,
    ) -> "Scope":
        """This new scope, given to a sub-agent, a skill or a block. Budgets and privacy guards around it still hold.

        Raises UsageError if one of the `labels` has another value around it. It pauses if the code around it has met a
        pause, unless the work `was_begun_in_time`: before that, though it needs its scope only now.
        """
        run = self.run
        if not was_begun_in_time:
            stay_paused(run, self.address)
        inherited = self.shared.labels
        if changed := [name for name, value in (labels or {}).items() if inherited.get(name, value) != value]:
            raise UsageError(f"{setup.name} is part of a run that has another value for the label {changed[0]}.")
        setup = replace(setup, guards=with_guards(setup.guards, self.setup.guards.scrubbers))
        if any(around.on_untrusted == "deny" for around in self.setup.binding()):  # Nobody is there to be asked.
            setup.on_untrusted = "deny"
        run.provenance.note_delegation(self.address)
        dollars = math.inf if cost_budget is None else cost_budget
        ceiling = Ceiling(dollars, True, run.log.spend(self.address), self.ceiling)
        shared = Shared(self.shared.consult, {**inherited, **(labels or {})}, self.budgets, deps, self.shared.checks)
        shared.outer_agents = self.agent_names
        shared.requesters = (*self.shared.requesters, requested_by) if requested_by else self.shared.requesters
        if labels:
            run.recorder.also(lambda writer: writer.note_inner_labels(shared.labels))
        handlers = merged(setup.handlers, self.handlers)
        return Scope(run, self.address, setup, ceiling, shared, handlers, self.readers, self.pass_number, self.path)

    async def inside(self, work: Callable[[], T | Awaitable[T]]) -> T:
        """Run users' code, sync or async, so that whatever it starts joins the run here."""
        token = current.set(self)
        try:
            return await resolved(work())  # type: ignore[no-any-return]
        finally:
            current.reset(token)

    async def hook(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        """Call users' code that a resume may skip. What it starts is paid from this budget, and is never served."""
        aside = self.at(self.address.hook(os.urandom(4).hex()))
        aside.handlers = {}
        return await aside.inside(lambda: fn(*arguments))

    def context(self, address: Address | None = None) -> RunContext[Any]:
        """What users' functions are told of the run. Its idempotency key is that of the call at `address`."""
        setups = reversed(self.setup.binding())
        approved = self.approval_at(address or self.address)
        space = next((setup.shared_memory for setup in setups if setup.shared_memory is not None), None)
        return RunContext(
            deps=self.shared.deps,
            usage=self.ceiling.spend.usage(),
            retry_count=self.shared.retry_count,
            messages=list(self.messages),
            model=self.setup.model.id if self.setup.model else "",
            run_id=self.run.id,
            idempotency_key=idempotency.key_of(self.run, address or self.address),
            shared_memory=space and space_for(space, self.shared.labels),
            labels=dict(self.shared.labels),
            approved_by=self.unmask(approved.approvers) if approved else [],
        )

    def scrub(self, value: T) -> T:
        """`value` as the journal may hold it: with keys taken out, and personal data masked."""
        return scrub(self.setup.guards, self.run.vault, value)

    def unmask(self, value: T) -> T:
        """`value` with the real values in place of this run's placeholders."""
        return self.run.vault.unmask(value)  # type: ignore[no-any-return]

    def hears(self, kind: str) -> bool:
        """Whether anybody would get an event of this type."""
        return bool(self.readers) or kind in self.handlers

    async def emit(self, event: Event, about: Address | None = None) -> None:
        """Give an event to the handlers, and then publish it."""
        await self.notify(event)
        self.publish(event, about)

    async def notify(self, event: Event) -> None:
        """Give an event to the handlers, which may change it."""
        if self.run.mode is not Mode.CHECK:
            for handler in self.handlers.get(event.type, ()):
                await self.hook(handler, event)

    def publish(self, event: Event, about: Address | None = None) -> None:
        """Give an event to the readers and the observers.

        `about` is the effect or scope that it tells of, if another pass over the run would tell it again.
        """
        for read in self.readers:
            read(event)
        if self.readers and not self.run.closed:
            for observer in self.run.observers:
                if observer.wants_events:
                    observer.on_event(event, self.setup.guards, about)

    def was_missed(self, kind: str, about: Address) -> bool:
        """Whether an observer lacks this event of a recorded effect, as when a worker died between the two."""
        return bool(self.readers) and any(observer.has_missed(kind, about) for observer in self.run.observers)
