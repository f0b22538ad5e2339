"""A run while this process is going through it: its identity, its life cycle and its cancellation."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from surefoot.errors import Pause, RunBusyError, RunCancelledError
from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import fingerprint
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import Log
from surefoot.journal.pending import PendingItem, as_pending
from surefoot.journal.store import StoredRun
from surefoot.journal.writing.writer import Writer
from surefoot.kernel.extensions import DEFAULTS, Extensions
from surefoot.kernel.mode import Mode
from surefoot.kernel.provenance import Provenance
from surefoot.kernel.recorder import JournalRecorder, Recorder, has_ended
from surefoot.kernel.replay.outstanding import Risk
from surefoot.kernel.replay.replay import Replay
from surefoot.types import Json, Pending


@dataclass(slots=True)
class UnderWay:
    """A side effect that has started, and has no outcome yet."""

    question: Callable[[], PendingItem]  # What to put to a person, should the run end first.
    is_idempotent: bool


@dataclass(slots=True)
class CallsOfCode:
    """How many calls one piece of users' code has made into the run, and how many of those have ended."""

    begun: int = 0
    ended: int = 0
    quiet: asyncio.Task[None] | None = None  # What the calls that have paused wait for: the end of the others.
    has_lost_a_pause: bool = False  # The code stopped waiting for a call while its pause was kept back.


@dataclass(slots=True)
class SideEffects:
    """What a run's parallel calls have to know of each other."""

    started: dict[Address, str] = field(default_factory=dict)  # Each with its tool's name. They may have ended.
    under_way: dict[Address, UnderWay] = field(default_factory=dict)
    counted: list[Address] = field(default_factory=list)  # Those that hold room in a Limit.
    turns: dict[str, asyncio.Lock] = field(default_factory=dict)  # By tool, for approved calls that go one at a time.
    calls_of_code: dict[Address, CallsOfCode] = field(default_factory=dict)  # By the scope that the code runs in.
    paused_code: set[Address] = field(default_factory=set)  # The scopes whose code a pause has reached.
    kept_back: dict[asyncio.Future[None], Address] = field(default_factory=dict)  # The pauses on their way to code.

    def started_beneath(self, address: Address) -> list[str]:
        """The tools with a side effect that have run inside the effect at this address."""
        return [name for inner, name in self.started.items() if inner.is_beneath(address)]


class Run:
    """A run in its owner's hands, from opening it until it ends or pauses. All its scopes share this object.

    That is one pass over its code, unless work is turned back: see `prepare_another_pass`.
    A feature adds nothing here. It is passed in: see `Extensions`.
    """

    def __init__(
        self,
        run_id: str,
        mode: Mode,
        log: Log,
        vault: Vault,
        writer: Writer | None = None,
        *,
        labels: Mapping[str, str],
        items: Mapping[str, PendingItem] | None = None,
        extensions: Extensions = DEFAULTS,
    ) -> None:
        """`log` and `items` are what earlier passes recorded and asked. With no `writer`, nothing is stored."""
        self.id = run_id
        self.labels = dict(labels)
        self.mode = mode
        self.log = log
        self.vault = vault
        self.extensions = extensions
        self.observers = list(extensions.observers)
        self.replay = Replay(mode, log, items or {}, vault)
        self.recorder = JournalRecorder(writer, log, vault, self.replay) if writer else Recorder(run_id, log, vault)
        # Whether it leaves marks outside itself: on Budgets, Limits and conversations, and by calling callbacks.
        self.is_real = self.recorder.is_storing and extensions.executor.is_real
        self.provenance = Provenance(vault, log.contents.values())
        self.side_effects = SideEffects()
        self.loop = asyncio.get_running_loop()
        self.waiting: dict[Address, Pending] = {}  # The calls that have paused, with what each waits for.
        self.delayed: dict[Address, Exception] = {}  # The effects that have stepped aside for an outage.
        # Once set, no more work starts: the run only lets the side effects under way finish, and ends with this.
        self.stopped_by: BaseException | None = None
        self._busy: dict[asyncio.Future[None], asyncio.Task[object] | None] = {}
        self._abandoned: list[Address] = []

    @classmethod
    def of(
        cls, stored: StoredRun, mode: Mode, key: bytes, writer: Writer | None = None, extensions: Extensions = DEFAULTS
    ) -> "Run":
        """A pass over a stored run. `key` is its journal's."""
        row = stored.row
        vault = Vault(key, stored.values)
        return cls(
            row.id, mode, stored.log, vault, writer, labels=row.labels, items=stored.pending, extensions=extensions
        )

    @property
    def closed(self) -> bool:
        return self.recorder.is_closed

    @property
    def is_fork(self) -> bool:
        return "forked_from" in self.log.input

    def fingerprint(self, data: bytes) -> str:
        """A hash that tells whether two things are the same, and gives nothing away about them."""
        return fingerprint(self.vault.key, data)

    async def go_live(self, address: Address, risk: Risk | None) -> None:
        """Return once something that is not recorded may be done at this address. Raises TurnedBack if it may not.

        On a resume this waits until the code has come to the side effects and approvals of the past: see `Outstanding`.
        With `risk=None`, don't wait: this step may lead to recorded calls.
        """
        if self.stopped_by is not None and isinstance(self.stopped_by, asyncio.CancelledError):
            raise asyncio.CancelledError
        if self.mode is Mode.NEW:
            return
        is_end_of_check = self.mode is Mode.CHECK and self.replay.is_caught_up
        if risk is None and not is_end_of_check:
            return
        await self.replay.outstanding.wait_for_turn(address, risk or "harmless")
        self.replay.has_gone_live = True
        for since, what in self.replay.take_new_changes():
            self.recorder.write(
                {"type": "changed", "address": address, "since": since, "what": what, "at": time.time()}
            )

    async def prepare_another_pass(self) -> bool:
        """After work was turned back: whether parallel work has since claimed all that stood in its way.

        If so, the caller goes through its code again, and finds recorded what this pass has done.
        """
        outstanding = self.replay.outstanding
        if not self.recorder.is_storing or not outstanding.turned_back:
            return False
        await outstanding.wait_for_stragglers()
        await self.finish_busy_work()
        if outstanding.are_in_the_way:
            return False
        self.replay.has_gone_live = True
        await self.recorder.flush()
        self.side_effects.paused_code.clear()
        self.replay.start_again(await self.recorder.journal.load(self.id))
        return True

    def wait_for(self, item: PendingItem, arguments: Json | None = None) -> None:
        """Store an item, and have the run end as paused on it. `arguments` are the item's real ones, if at hand."""
        self.recorder.also(lambda writer: writer.add_pending(item))
        self.replay.outstanding.paused.add(item.address)
        self.waiting[item.address] = as_pending(item, self.id, self.vault, arguments)

    def can_step_aside(self, address: Address) -> bool:
        """Whether the effect at this address could wait for an outage to end.

        A hook cannot pause a run, and a tool with a side effect can be left and entered again only if it is idempotent.
        """
        if not self.extensions.outages.can_wait() or address.in_hook:
            return False
        around = (call for outer, call in self.side_effects.under_way.items() if address.is_beneath(outer))
        return all(call.is_idempotent for call in around)

    def step_aside(
        self, address: Address, error: Exception, *, may_retry_now: bool = False, is_costly: bool = False
    ) -> None:
        """Raise Pause if the policy for outages has the run wait for `error` to pass. Otherwise just return."""
        policy = self.extensions.outages
        if self.can_step_aside(address) and policy.should_wait_for(
            error, may_retry_now=may_retry_now, is_costly=is_costly
        ):
            self.delayed[address] = error
            raise Pause from None

    def on_cancel(self, interrupt: Callable[[], object]) -> None:
        """Say how to stop the run if another process cancels it. A worker sees to that itself, and may be gentler."""
        if self.recorder.is_storing and not self.extensions.outages.requeues:
            self.recorder.writer.on_cancel = interrupt

    def stop(self, error: RunCancelledError) -> None:
        """Start no more effects. Those under way finish, and then the run ends as cancelled, with this error."""
        if not isinstance(self.stopped_by, RunCancelledError):
            self.stopped_by = error

    def give_way(self, error: RunBusyError) -> None:
        """Start no more effects, since another owner is to have the run. Those under way are still recorded."""
        writer = self.recorder.writer
        writer.failure = writer.failure or error

    def abandon_tool(self, address: Address) -> None:
        """Note that a tool has timed out there. Its thread may go on, but can start no agent or skill any more."""
        self._abandoned.append(address)

    def check_open(self, address: Address) -> None:
        """Raise RunCancelledError if the run has ended, or the tool that this address lies in was abandoned."""
        if self.recorder.is_closed or (self._abandoned and any(map(address.is_in_scope_beneath, self._abandoned))):
            raise has_ended(self.id)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the run from closing during the block, even if whoever started this work stops waiting for it."""
        done = self.loop.create_future()
        self._busy[done] = asyncio.current_task()
        try:
            yield
        finally:
            del self._busy[done]
            done.set_result(None)

    def busy_tasks(self) -> set[asyncio.Task[object]]:
        """The tasks that are inside `busy`."""
        return {task for task in list(self._busy.values()) if task}

    async def finish_busy_work(self, *, cancel: bool = False) -> None:
        """Wait for the siblings of a paused call, and for agents that a tool started and did not wait for."""
        me = asyncio.current_task()
        # An exception at an unlucky line may have kept a task from taking its entry out, so ended tasks are skipped.
        while busy := {done: task for done, task in self._busy.items() if task and task is not me and not task.done()}:
            if cancel:
                for task in busy.values():
                    task.cancel()
            ends: list[asyncio.Future[Any]] = [*busy, *busy.values()]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
