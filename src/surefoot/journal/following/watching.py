"""Noticing that runs have changed. All who wait on one event loop share one poller, and one query each time."""

import asyncio
import contextvars
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from surefoot.errors import SurefootError
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.following import events
from surefoot.journal.following.events import StoredEvent
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.tickets import Ticket
from surefoot.journal.store import Journal, StoredRun
from surefoot.journal.writing.commits import HEARTBEAT

INTERVAL = 0.1  # Seconds between two polls, unless there are so many runs that it would take a fifth of the time.
_RESTING_AT_ONCE = 200
_IN_FULL = 20  # Runs that are read whole in one go, so that a rush of new followers does not hold up the others.
_CHUNK = 500
_SILENCE = 2 * HEARTBEAT


class _RunVersion(NamedTuple):
    """What differs whenever a run has something new to say."""

    started: float
    status: str
    epoch: int
    ticket_version: int | None
    last_event: int | None
    last_write: float | None  # Only of a run with no ticket, whose events are made from its entries.


@dataclass(slots=True, eq=False)
class Feed:
    """What is known of one watched run, as of one moment."""

    run_id: str
    events: list[StoredEvent] = field(default_factory=list)  # Only read if someone `wants_events`.
    values: dict[str, str] = field(default_factory=dict)  # What the placeholders in those stand for.
    stopped: StoredRun | None = None  # The run, unless a worker simply has it or is about to.
    ticket: Ticket | None = None
    exists: bool = True
    wants_events: bool = False
    watchers: int = 0
    mark: _RunVersion | None = None
    waiters: list[asyncio.Future[None]] = field(default_factory=list)

    async def changed(self) -> None:
        """Wait until the feed has changed. Raises what kept the run from being read, if anything did."""
        self.waiters.append(waiter := asyncio.get_running_loop().create_future())
        await waiter

    def tell(self, error: Exception | None = None) -> None:
        """Wake all who wait in `changed`."""
        waiters = self.waiters
        self.waiters = []
        for waiter in waiters:
            if waiter.done():
                continue
            if error:
                waiter.set_exception(error)
            else:
                waiter.set_result(None)


class _Reading(NamedTuple):
    """What one poll has found of one run. `events` are the new ones, and `values` is None if there are none."""

    feed: Feed
    mark: _RunVersion | None
    events: list[StoredEvent]
    values: dict[str, str] | None
    stopped: StoredRun | None
    ticket: Ticket | None


class _UnreadableRun(NamedTuple):
    """A run that is damaged, or encrypted with another key. That is no concern of the other runs' watchers."""

    feed: Feed
    error: Exception


class Poller:
    """Keeps the feeds of one journal and one event loop up to date, for as long as any is watched."""

    _all: "dict[tuple[Journal, asyncio.AbstractEventLoop], Poller]" = {}  # noqa: RUF012

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._feeds: dict[str, Feed] = {}
        self._urgent: dict[str, list[asyncio.Future[None]]] = {}  # To be read at once and in full, and for whom.
        self._resting: list[str] = []  # The runs that are not running and have yet to have their turn.
        self._hurry = asyncio.Event()
        self._task = asyncio.create_task(self._poll(), context=contextvars.Context())

    @classmethod
    @contextmanager
    def watch(cls, journal: Journal, run_id: str, *, wants_events: bool) -> Iterator[tuple[Feed, asyncio.Future[None]]]:
        """The run's feed, and a future that is done once the feed is no older than this call."""
        loop = asyncio.get_running_loop()
        key = (journal, loop)
        poller = cls._all.get(key) or cls._all.setdefault(key, cls(journal))
        feed = poller._feeds.setdefault(run_id, Feed(run_id))
        feed.watchers += 1
        feed.wants_events |= wants_events
        fresh = loop.create_future()
        poller._urgent.setdefault(run_id, []).append(fresh)
        poller._hurry.set()
        try:
            yield feed, fresh
        finally:
            fresh.cancel()
            feed.watchers -= 1
            if not feed.watchers:
                del poller._feeds[run_id]
            if not poller._feeds:
                poller._task.cancel()
                del cls._all[key]

    @classmethod
    def is_following(cls, journal: Journal, run_id: str) -> bool:
        """Whether anyone on this event loop is reading the run's events."""
        poller = cls._all.get((journal, asyncio.get_running_loop()))
        return bool(poller and run_id in poller._feeds and poller._feeds[run_id].wants_events)

    @classmethod
    def hurry(cls, journal: Journal, run_id: str) -> None:
        """This process has changed the run, so its watchers here need not wait for the next poll."""
        poller = cls._all.get((journal, asyncio.get_running_loop()))
        if poller and run_id in poller._feeds:
            poller._urgent.setdefault(run_id, [])
            poller._hurry.set()

    async def _poll(self) -> None:
        loop = asyncio.get_running_loop()
        next_poll = 0.0
        while True:
            timer = loop.call_at(next_poll, self._hurry.set)
            await self._hurry.wait()
            timer.cancel()
            self._hurry.clear()
            began = loop.time()
            urgent = {name: self._urgent.pop(name) for name in list(islice(self._urgent, _IN_FULL))}
            if self._urgent:
                self._hurry.set()
            is_time = began >= next_poll - 0.001
            names = {*urgent, *(self._to_poll() if is_time else ())}
            await self._refresh([self._feeds[name] for name in names if name in self._feeds], urgent)
            await asyncio.sleep(0)  # SQLite is read on the event loop.
            if is_time:
                next_poll = loop.time() + min(max(INTERVAL, 4 * (loop.time() - began)), 1.0)

    def _to_poll(self) -> list[str]:
        """All the runs that are running, and the others in turns, so that a crowd of those does not slow the text."""
        running = [name for name, feed in self._feeds.items() if feed.mark and feed.mark.status == "running"]
        self._resting = self._resting or list(self._feeds.keys() - running)
        resting = self._resting[:_RESTING_AT_ONCE]
        del self._resting[:_RESTING_AT_ONCE]
        return [name for name in running + resting if name not in self._urgent]

    async def _refresh(self, feeds: list[Feed], urgent: dict[str, list[asyncio.Future[None]]]) -> None:
        for name, waiters in urgent.items():
            if name in self._feeds:
                self._feeds[name].waiters += waiters
        try:
            readings = await self._journal.db.read(partial(_read, self._journal, feeds, set(urgent))) if feeds else []
        except Exception as error:
            for feed in feeds:
                feed.tell(error)
            return
        for reading in readings:
            if isinstance(reading, _UnreadableRun):
                reading.feed.tell(reading.error)
                continue
            feed, mark, new, values, stopped, ticket = reading
            if mark and feed.mark and mark.started != feed.mark.started:  # Deleted, and its id used again.
                feed.events.clear()
                feed.mark = None
                continue
            feed.mark = mark
            feed.exists = mark is not None
            feed.stopped = stopped
            feed.ticket = ticket
            feed.events += new
            feed.values = feed.values if values is None else values
            feed.tell()


def is_starting(db: Connection, run_id: str) -> bool:
    """Whether it is a run's turn, but no owner has yet reserved anything for it or had anything to report."""
    sql = """SELECT 1 FROM queue JOIN runs ON runs.id = queue.run_id
        WHERE runs.id = ? AND status IN ('queued', 'running')
        AND NOT EXISTS (SELECT 1 FROM turns WHERE conversation_id = queue.conversation_id AND turns.run_id != runs.id)
        AND NOT EXISTS (SELECT 1 FROM events WHERE events.run_id = runs.id AND events.id > runs.epoch * ?)
        AND NOT EXISTS (SELECT 1 FROM reservations AS held WHERE held.run_id = runs.id AND held.owner = runs.owner)"""
    return bool(db.execute(sql, (run_id, events.IDS_PER_EPOCH)).fetchone())


def _read(journal: Journal, feeds: list[Feed], urgent: set[str], db: Connection) -> list[_Reading | _UnreadableRun]:
    found: dict[str, _RunVersion] = {}
    wanted = set(urgent)
    ids = iter([feed.run_id for feed in feeds])
    while chunk := list(islice(ids, _CHUNK)):
        rows = db.execute(
            "SELECT runs.id, runs.updated, queue.worker, runs.started, runs.status, runs.epoch, queue.version, "
            "(SELECT MAX(id) FROM events WHERE events.run_id = runs.id) FROM runs "
            f"LEFT JOIN queue ON queue.run_id = runs.id WHERE runs.id IN ({marks(chunk)})",
            chunk,
        )
        for run_id, updated, worker, started, status, epoch, version, last_event in rows:
            found[run_id] = _RunVersion(
                started, status, epoch, version, last_event, updated if version is None else None
            )
            # The death of an owner changes no row, so a run whose watchers have to learn of one is read each time.
            is_silent = status == "running" and version is None and time.time() - updated > _SILENCE
            if is_silent or (status == "cancelled" and worker):
                wanted.add(run_id)
    readings: list[_Reading | _UnreadableRun] = []
    for feed in (feed for feed in feeds if feed.run_id in wanted or found.get(feed.run_id) != feed.mark):
        try:
            readings.append(_read_one(journal, db, feed, found.get(feed.run_id)))
        except (SurefootError, ValueError, LookupError, TypeError) as error:
            readings.append(_UnreadableRun(feed, error))
    return readings


def _read_one(journal: Journal, db: Connection, feed: Feed, mark: _RunVersion | None) -> _Reading:
    if mark is None:
        return _Reading(feed, None, [], None, None, None)
    ticket = None if mark.ticket_version is None else queue.find(db, feed.run_id)
    is_going = ticket and mark.status in ("queued", "running") and not ticket.set_aside
    run = None if is_going else journal.read_run(db, feed.run_id)
    seen = feed.events[-1].id if feed.events else 0
    new = []
    if feed.wants_events and run and not run.log.was_submitted:
        new = events.from_entries(db, run, seen)
    elif feed.wants_events and (mark.last_event or 0) > seen:
        new = events.after(db, feed.run_id, seen)
    return _Reading(feed, mark, new, journal.read_values(db, feed.run_id) if new else None, run, ticket)
