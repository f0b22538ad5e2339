"""The Run: the one object through which agents, strategies and skills touch the world."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from surefoot.engine import failures
from surefoot.engine.budget import Budget
from surefoot.engine.setup import Handlers, Setup, merged, with_guards
from surefoot.engine.slot import Slot
from surefoot.engine.tape import Tape
from surefoot.engine.threads import resolved
from surefoot.errors import UsageError
from surefoot.events import Event
from surefoot.guardrails.pipeline import scrub
from surefoot.journal.codec import digest, plain
from surefoot.tools import RunContext
from surefoot.types import Json, Message, ModelSettings, Sealed

T = TypeVar("T")


class Scope(Protocol):
    """Where work that users' code starts belongs: a Run, or a skill step whose Run is not open yet."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop that the run lives on, or None if it has ended."""

    async def enter(self) -> "Run": ...


current: ContextVar[Scope | None] = ContextVar("surefoot_scope", default=None)


@dataclass(slots=True)
class Call:
    """A tool call as the result lists it."""

    tool: str
    status: str = "unfinished"  # Or "done" or "failed".


@dataclass(slots=True)
class Shared:
    """What all the scopes of one agent's or skill's invocation have in common."""

    deps: Any = None
    settings: ModelSettings | None = None  # Those given to `run`, which bind a fallback too.
    turns: int = 0
    retry_count: int = 0
    held: AsyncExitStack | None = None  # The tool sources in use.


@dataclass(slots=True, eq=False)
class Run:
    """One scope of a run. Its effects are numbered in order, so parallel work needs a `child` for each branch."""

    tape: Tape
    setup: Setup
    budget: Budget
    shared: Shared
    path: str = ""  # Prefix of this scope's addresses.
    scope: str = ""  # What its events carry.
    handlers: Handlers = field(default_factory=dict)
    readers: tuple[Callable[[Event], None], ...] = ()  # Streams.
    lazy: bool = False  # No users' code runs between effects, so a result may wait for the next effect's commit.
    quiet: bool = False  # What the model says now is not for the reader.
    messages: list[Message] = field(default_factory=list)
    task: Message | None = None  # The message that compaction must keep.
    offered: tuple[Json, ...] = ()  # The specs of the tools that the model may call.
    opening: tuple[Message, Sealed] | None = None  # The transcript's system message, and what is sent in its place.
    guarded: dict[int, tuple[Message, Any, Sealed]] = field(default_factory=dict)  # See transcript.py.
    thread: Any = None  # What this scope last sent: a transcript.Thread.
    calls: list[Call] = field(default_factory=list)
    turns: int = 0
    failures: int = 0
    _count: int = 0
    _names: dict[str, int] | None = None

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        return None if self.tape.closed else self.tape.loop

    async def enter(self) -> "Run":
        return self

    def next_address(self) -> str:
        self._count += 1
        return f"{self.path}{self._count}"

    def child(self, name: str) -> "Run":
        """A scope for a plan step, a sub-agent or a skill step. Call it before the parallel work starts."""
        name = self.scrub(name)
        self._names = names = self._names or {}
        names[name] = names.get(name, 0) + 1
        part = quote(name, safe=" :", errors="replace") + (f"#{names[name]}" if names[name] > 1 else "")
        return self._branch(f"{self.path}@{part}/", f"{self.scope}/{name}" if self.scope else name)

    def beneath(self, address: str, phase: str = "") -> "Run":
        """The scope of what an effect sets off: a tool's own work, or that of guards and handlers in a `phase`."""
        return self._branch(f"{address}/{phase}/" if phase else f"{address}/", self.scope)

    def join(self, setup: Setup, deps: Any, cost_budget: float | None) -> "Run":
        """Make this new scope that of a sub-agent or skill. It keeps the budget and the privacy guards around it."""
        setup = replace(setup, guards=with_guards(setup.guards, self.setup.guards.scrubbers))
        dollars = float("inf") if cost_budget is None else cost_budget
        budget = Budget(dollars, chosen=True, spend=self.tape.log.spend(self.path), parent=self.budget)
        handlers = merged(setup.handlers, self.handlers)
        return Run(self.tape, setup, budget, Shared(deps), self.path, self.scope, handlers, self.readers)

    def _branch(self, path: str, scope: str) -> "Run":
        return Run(
            tape=self.tape,
            setup=self.setup,
            budget=self.budget,
            shared=self.shared,
            path=path,
            scope=scope,
            handlers=self.handlers,
            readers=self.readers,
            messages=self.messages,
            task=self.task,
            offered=self.offered,
            opening=self.opening,
            guarded=self.guarded,
            failures=self.failures,
        )

    async def inside(self, work: Callable[[], T | Awaitable[T]]) -> T:
        """Run users' code with this as the scope that it finds."""
        token = current.set(self)
        try:
            return await resolved(work())  # type: ignore[no-any-return]
        finally:
            current.reset(token)

    def context(self, address: str = "") -> RunContext[Any]:
        tape, setup, shared = self.tape, self.setup, self.shared
        key = digest(f"{tape.run_id} {address or self.path}".encode(), 16)
        memory = next((s.shared_memory for s in reversed(setup.binding()) if s.shared_memory is not None), None)
        usage, messages = self.budget.spend.usage(), list(self.messages)
        return RunContext(shared.deps, usage, shared.retry_count, messages, setup.model.id, tape.run_id, key, memory)

    def scrub(self, value: T) -> T:
        """`value` as the journal may hold it."""
        return scrub(self.setup.guards, self.tape.vault, value)

    async def record(self, name: str, fn: Callable[[], Any]) -> Any:
        """The value of `fn()`, sync or async, as JSON data. When the run is gone through again it is not called."""
        slot = Slot(self, self.next_address(), "record", name, {})
        if slot.served:
            return self.tape.vault.unmask(plain(slot.recorded()["value"]))
        return await self._keep(slot, fn)

    async def perform(self, name: str, fn: Callable[[], Any], arguments: Json, adapt: Callable[[Any], Any]) -> Any:
        """Like `record`, for a side effect: it is written ahead, and never done twice unless a person says so.

        `arguments` identify it. `adapt` turns a result that a person supplies into what `fn` would have returned.
        """
        arguments = plain(arguments)
        slot = Slot(self, self.next_address(), "call", name, {"arguments": self.scrub(arguments)})
        if slot.served or self.tape.replay:
            self.tape.acted[slot.address] = name
            return self.tape.vault.unmask(plain(slot.recorded()["value"]))
        if slot.interrupted and (decision := slot.decision("unknown_outcome", arguments))["verdict"] == "resolved":
            return await self._keep(slot, lambda: adapt(self.tape.vault.unmask(decision["result"])))
        if self.tape.log.input.get("forked_from") and slot.decision("approval", arguments)["verdict"] == "denied":
            await slot.fail(error := UsageError(f"A person refused to let this fork repeat {name}."), again=False)
            raise error
        await slot.start(durable=True)
        return await slot.act(self._keep(slot, fn, side_effect=True), arguments)

    async def _keep(self, slot: Slot, fn: Callable[[], Any], *, side_effect: bool = False) -> Any:
        try:
            given = await self.beneath(slot.address).inside(fn)
            slot.check_beneath()
        except Exception as error:
            if not failures.stopper(error):
                await slot.fail(error)
            raise
        try:
            value = self.scrub(plain(given))
        except (ValueError, RecursionError) as error:
            done = " It has run, so a resume will ask what it returned." if side_effect else ""
            raise UsageError(f"{slot.name} gave a value that cannot be stored as JSON: {error}.{done}") from None
        await slot.finish({"value": value})
        return self.tape.vault.unmask(plain(value))

    def hears(self, kind: str) -> bool:
        return (bool(self.readers) or kind in self.handlers) and not (self.quiet and kind == "text")

    async def emit(self, event: Event) -> None:
        await self.notify(event)
        self.publish(event)

    async def notify(self, event: Event) -> None:
        for handler in self.handlers.get(event.type, ()):
            await self.hook(handler, event)

    async def hook(self, fn: Callable[..., Any], *arguments: Any) -> Any:
        """Call users' code that a resume may skip. What it starts is paid from this budget, and never served."""
        aside = self._branch(f"{self.path}hook-{os.urandom(4).hex()}/", self.scope)
        aside.handlers = {}
        return await aside.inside(lambda: fn(*arguments))

    def publish(self, event: Event) -> None:
        for read in self.readers:
            read(event)
