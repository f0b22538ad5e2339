"""One pass over a run: what it writes, what it waits for, and whether it may still start anything."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from surefoot.errors import ProviderError, RunCancelledError
from surefoot.events import Event
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, files
from surefoot.journal.codec import PICO, digest, encode, fingerprint
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Content, Entry
from surefoot.journal.log.folding import Log, Spend, budget_entry
from surefoot.journal.money.counters import Counts
from surefoot.journal.pending import PendingItem
from surefoot.journal.store import StoredRun
from surefoot.journal.writing.writer import Writer
from surefoot.journal.writing.writes import Condition
from surefoot.kernel.accounts import Risk
from surefoot.kernel.cursor import Cursor
from surefoot.kernel.mode import Mode
from surefoot.kernel.provenance import Provenance
from surefoot.kernel.trial import Trial
from surefoot.types import Json, Origin, Pending, Sealed, well_formed


class Recorder(Protocol):
    """Stores events for a run's followers. `about` is the effect or the scope that an event tells of."""

    def add(self, event: Event, guards: GuardrailPipeline, about: Address | None) -> None: ...

    def expect_typed(self, scope: str, *, wrapped: bool) -> None: ...

    def has(self, kind: str, about: Address) -> bool: ...

    def close(self) -> None: ...


@dataclass(slots=True)
class Outage:
    """A worker gives one to a run that it will take up again if the model's provider is down."""

    is_waited_out: bool
    is_known: bool  # An earlier execution met it, so the provider is asked just once.
    error: ProviderError | None = None  # Set when this execution stops for it.
    is_costly: bool = False  # Each further try may be billed.
    stopped: list[Address] = field(default_factory=list)  # The model calls that wait for it to end.


class Execution:
    """All the scopes of a run share one. It has a `writer` unless its mode is offline."""

    def __init__(
        self,
        mode: Mode,
        run_id: str,
        log: Log,
        vault: Vault,
        writer: Writer | None = None,
        *,
        labels: dict[str, str] | None = None,
        items: dict[str, PendingItem] | None = None,
    ) -> None:
        self.mode, self.run_id, self.log, self.vault, self.writer = mode, run_id, log, vault, writer
        self.labels = labels or {}
        self.items = items or {}  # What earlier executions put to a person, with any decisions.
        self.cursor = Cursor(mode, log, [*self.items.values()], vault)
        self.accounts = self.cursor.accounts
        self.trial: Trial | None = None  # Set if an evaluation started the run.
        self.provenance = Provenance(vault, log.contents.values())
        self.status_before: str | None = None  # What a resume puts back if it is refused.
        self.waiting: dict[Address, Pending] = {}
        self.loop = asyncio.get_running_loop()
        self.closed = False
        self.stopping = False  # It was cancelled, and is only letting side effects finish.
        self.went_live = mode is Mode.NEW
        self.has_sub_agent_history = False  # A sub-agent has read its conversation.
        self.has_started_work = False  # A model call or a tool, other than for a guard.
        self.recorder: Recorder | None = None  # Only of a run that was submitted.
        # A worker sets these:
        self.stopped_by: RunCancelledError | None = None  # No more work starts, and the run ends as cancelled.
        self.outage = Outage(is_waited_out=False, is_known=False)
        self.is_being_prepared = False  # It had started earlier, and its code and its deps are being got.
        self.problem: str | None = None
        self.nested: dict[asyncio.Future[None], asyncio.Task[Any] | None] = {}  # See `busy`.
        self.abandoned: list[Address] = []  # Tools that timed out, and whose threads may still try to start things.
        self.acted: dict[Address, str] = {}  # The side effects that have started.
        self.unanswered: dict[Address, Callable[[], PendingItem]] = {}  # Those under way, in case the run ends first.
        self.limited: list[Address] = []  # The calls that a Limit has counted.
        self.lost_calls: dict[str, Address] = {}  # See effects/repeats.py.
        self.turns: dict[str, asyncio.Lock] = {}  # For approved calls, by tool.
        self.asked_again: list[str] = []  # Why, for each approval that a deploy has outdated.
        self.rule_checks: list[Callable[[Journal], Awaitable[str | None]]] = []  # For `runs.check`: see `foretell`.
        self.pass_number = 0
        self._held: list[Entry | bytes] = []
        # Sources of entries that are not worth a commit, and go with the next that is written. Any thread may add one.
        self.riders: deque[Callable[[], Iterable[Entry]]] = deque()
        self._cost = 0
        self.show_cost(log.spend())

    @classmethod
    def of(cls, mode: Mode, stored: StoredRun, key: bytes, writer: Writer | None = None) -> "Execution":
        vault = Vault(key, stored.values)
        return cls(mode, stored.row.id, stored.log, vault, writer, labels=stored.row.labels, items=stored.pending)

    @property
    def is_fork(self) -> bool:
        return "forked_from" in self.log.input

    @property
    def is_rehearsal(self) -> bool:
        """It is a trial whose tools are not live, and must leave no mark outside its own run."""
        return self.trial is not None and not self.trial.is_live

    @property
    def may_be_refused(self) -> bool:
        return bool(self.accounts.turned_back or (self.mode.resumes and self.accounts.refusal(self.run_id)))

    @property
    def is_counted(self) -> bool:
        """Whether what it does uses up Budgets and Limits."""
        return self.writer is not None and not self.is_rehearsal

    def fingerprint(self, data: bytes) -> str:
        return fingerprint(self.vault.key, data)

    def on_cancel(self, interrupt: Callable[[], object]) -> None:
        """How to stop if the run is cancelled elsewhere. A worker sees to that itself, and may be gentler."""
        if self.writer and not self.writer.is_worker:
            self.writer.on_cancel = interrupt

    def can_wait_out_outage(self, address: Address) -> bool:
        """A hook cannot pause a run, and a tool with a side effect cannot be entered again."""
        return self.outage.is_waited_out and not address.in_hook and not any(map(address.is_beneath, self.unanswered))

    def check_open(self, address: Address | None = None) -> None:
        if self.closed or (address and any(map(address.is_in_scope_beneath, self.abandoned))):
            raise RunCancelledError(
                f"The part of run {self.run_id} that this code belongs to has ended, so it can start nothing more. "
                "For work that should be a run of its own, start it in a new contextvars.Context()."
            )

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the run from closing, even if whoever started this work stops waiting for it."""
        self.nested[done := self.loop.create_future()] = asyncio.current_task()
        try:
            yield
        finally:
            del self.nested[done]
            done.set_result(None)

    async def finish_nested(self, *, cancel: bool = False) -> None:
        """Wait for the siblings of a paused call, and for runs that a tool did not wait for."""
        me = asyncio.current_task()
        # An exception at an unlucky line may have kept a task from taking its entry out.
        while busy := {done: task for done, task in self.nested.items() if task and task is not me and not task.done()}:
            for task in busy.values() if cancel else ():
                task.cancel()
            await asyncio.wait([*busy, *busy.values()], return_when=asyncio.FIRST_COMPLETED)

    async def go_live(self, address: Address, risk: Risk | None) -> None:
        """Return once something that is not recorded may be done. With no `risk`, it helps to find the past."""
        if self.stopping:
            raise asyncio.CancelledError
        if self.mode is Mode.NEW or (risk is None and not (self.mode is Mode.CHECK and self.accounts.are_settled)):
            return
        await self.accounts.wait_for_turn(address, risk or "harmless")
        self.went_live = True
        while self.cursor.changes:
            since, what = self.cursor.changes.pop(next(iter(self.cursor.changes)))
            if not any((known["since"], known["what"]) == (since, what) for known in self.log.changes):
                self.write({"type": "changed", "address": address, "since": since, "what": what, "at": time.time()})

    async def may_try_again(self) -> bool:
        """After work was turned back: whether parallel work has since claimed all that stood in its way."""
        if not self.writer or not self.accounts.turned_back:
            return False
        await self.accounts.wait_for_stragglers()
        await self.finish_nested()
        if self.accounts.are_in_the_way:
            return False
        self.went_live = True
        self.pass_number += 1
        self._release_held()
        await self.flush()
        stored = await self.writer.journal.load(self.run_id)  # The next pass must find what this one has done.
        self.log.effects, self.log.scopes, self.log.changes = stored.log.effects, stored.log.scopes, stored.log.changes
        self.items = stored.pending
        self.cursor.reread([*self.items.values()])
        self.accounts.start_again()
        return True

    def acted_beneath(self, address: Address) -> list[str]:
        """The tools that are not idempotent and have run beneath an effect."""
        return [name for inner, name in self.acted.items() if inner.is_beneath(address)]

    def keep(self, body: Json | list[Json], origin: Origin | None = None) -> tuple[str, int]:
        """Store a masked message or list of tools, once. Returns its digest and size."""
        data = encode(body)
        name, size = digest(data), len(data)
        if name not in self.log.contents:
            self.store(name, body, origin, data)
        return name, size

    def store(self, name: str, body: Json | list[Json], origin: Origin | None, data: bytes | None = None) -> None:
        """`data` is the body as JSON, if that is at hand."""
        self.log.contents[name] = body
        if isinstance(body, dict) and isinstance(body.get("content"), list) and self.writer:
            body, attached = files.take_out(body)
            self.writer.keep_files(attached)
            data = None
        head: Content = {"type": "content", "id": name, "origin": origin, "body": []}
        # It counts as an outcome because a result may name it.
        self.write(b"%b%b}" % (encode(head)[:-3], data or encode(body)), outcome=True)

    def seal(self, masked: Any, origin: Origin | None) -> Sealed:
        sealed = Sealed(masked)
        if isinstance(content := sealed.get("content"), str):
            sealed["content"] = well_formed(content)
        sealed.origin, (sealed.digest, sealed.size) = origin, self.keep(sealed, origin)
        return sealed

    def stored_message(self, name: str) -> Sealed:
        body = self.log.contents[name]
        if type(body) is not Sealed:
            body = self.log.contents[name] = Sealed(body)
            body.digest, body.size, body.origin = name, len(encode(body)), self.log.origins.get(name)
        return body

    def write(self, entry: Entry | bytes, *, outcome: bool = False) -> None:
        if self.closed:
            self.check_open()
        if not self.writer:
            return
        if not (self.went_live or self.accounts.are_settled):
            self._held.append(entry)  # The resume may yet be refused, and must then leave the run as it was.
            return
        if self._held:
            self._release_held()
        while self.riders:
            for rider in self.riders.popleft()():
                self.writer.append(rider)
        if self.vault.fresh:
            self.save_values()
        self.writer.append(entry, outcome=outcome)

    def write_if(
        self, entry: Entry, check: Callable[[Counts], bool], locks: Sequence[str], *, outcome: bool = False
    ) -> Condition:
        """Write an entry of a live effect, if `check` holds in the same commit. See `Committer.append_if`."""
        assert self.writer
        self.check_open()
        self.went_live = True
        self._release_held()
        self.save_values()
        return self.writer.append_if(encode(entry), check, locks=locks, outcome=outcome)

    def write_at_last(self, entry: Entry) -> None:
        """The run is not going to be left as it was, so nothing need be held back."""
        self.went_live = True
        self.write(entry)

    def _release_held(self) -> None:
        held, self._held = self._held, []
        for entry in held:
            self.write(entry)

    def save_values(self) -> None:
        """Store what new placeholders stand for, in the commit that first uses them."""
        if self.vault.fresh and self.writer:
            self.writer.keep_values(self.vault.fresh[:])
            self.vault.fresh.clear()

    async def flush(self, *, durable: bool = False) -> None:
        if self.writer:
            await self.writer.flush(durable=durable)

    def set_budget(self, dollars: float) -> None:
        """Give the run a budget that later executions keep."""
        self.log.budget = dollars
        self.write(budget_entry(dollars))

    def show_cost(self, spend: Spend) -> None:
        """Add to the cost that lists of runs show."""
        self._cost += spend.cost
        if self.writer:
            self.writer.row.cost = self._cost / PICO
