"""Storing a run that no worker has started yet.

Only the worker knows the agent's guards, and they have to see the task as it was given. So it waits in the table of
masked values, which nothing shows, and is deleted from there by the commit that stores it as the guards leave it.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from surefoot.agent.options import invocation_of
from surefoot.agent.runnable import AgentRunnable
from surefoot.agent.task_message import Untrusted
from surefoot.config import check_budget, check_id, check_labels, new_run_id
from surefoot.errors import RunBusyError, UsageError
from surefoot.guardrails import cut
from surefoot.guardrails.pipeline import GuardrailPipeline, resolve_guardrails
from surefoot.guardrails.scrubbing import scrub_unread
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, search
from surefoot.journal import owner as owners
from surefoot.journal.codec import as_text, decode, encode, plain
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.entries import Entry
from surefoot.journal.log.folding import budget_entry
from surefoot.journal.privacy.values import SUBMITTED, of_run
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.tickets import Ticket
from surefoot.journal.store import RunRow
from surefoot.kernel import Invocation, Runnable
from surefoot.types import Json, ModelSettings, given_settings, well_formed

IfBusy = Literal["queue", "reject", "interrupt"]
Stored = Literal["queued", "queued again", "ended"]
_READ_FOR_LISTS = 1000  # Characters of a task.


class SubmitOptions(TypedDict, total=False):
    run_id: str | None
    conversation_id: str | None
    labels: Mapping[str, str] | None
    requested_by: str | None
    if_busy: IfBusy
    message_history: Sequence[Any] | None
    files: Sequence[Path | bytes | str] | None
    settings: ModelSettings | None
    cost_budget: float | None
    max_turns: int | None
    untrusted: Untrusted | None


@dataclass(frozen=True, slots=True)
class Submission:
    run_id: str
    agent: str
    formerly: tuple[str, ...]
    packed: Json  # The task and the options of `Agent.run`, as plain data.
    conversation_id: str | None
    labels: dict[str, str]
    cost_budget: float | None
    if_busy: IfBusy
    guards: GuardrailPipeline  # For the start of the task, which lists of runs show meanwhile.
    # Values that earlier runs masked and no pattern would find, by placeholder. This run masks them too.
    known_values: Mapping[str, str] = field(default_factory=dict)
    on_created: Callable[[Connection], None] | None = None  # Writes that share the commit which creates the run.

    @classmethod
    def of(cls, agent: str, task: object, options: SubmitOptions, runnable: Runnable | None = None) -> "Submission":
        """`runnable` is the agent or the skill, if the submitter has its code."""
        if unknown := options.keys() - SubmitOptions.__annotations__.keys():
            known = ", ".join(SubmitOptions.__annotations__)
            raise TypeError(f"Unknown argument {', '.join(sorted(unknown))}. Choose from: {known}.")
        given: Json = {name: value for name, value in options.items() if value is not None}
        run_id = check_id(given.pop("run_id"), "run_id") if "run_id" in given else new_run_id()
        budget = check_budget(given.pop("cost_budget")) if "cost_budget" in given else None
        if (if_busy := given.pop("if_busy", "queue")) not in get_args(IfBusy):
            raise UsageError(f"if_busy must be 'queue', 'reject' or 'interrupt', not {if_busy!r:.80}.")
        labels = check_labels(given.pop("labels", {}))
        requested_by = given.pop("requested_by", None)
        packed = _pack(task, given)
        if requested_by is not None:
            packed["requested_by"] = check_id(requested_by, "requested_by")
        if runnable:
            _check_task(runnable, packed)
        guards = resolve_guardrails(runnable.own_guards if isinstance(runnable, AgentRunnable) else None)
        formerly = runnable.formerly if runnable else ()
        return cls(run_id, agent, formerly, packed, given.get("conversation_id"), labels, budget, if_busy, guards)

    @classmethod
    def again(cls, row: RunRow) -> "Submission":
        """A stored run, submitted once more with whatever it was first given. Its `packed` is empty."""
        return cls(row.id, row.agent, (), {}, row.conversation_id, row.labels, None, "queue", GuardrailPipeline([]))

    async def store(self, journal: Journal, ticket: Ticket) -> Stored:
        """Queue the run. If its id exists it is left as it is, except that a failed run gets another go."""
        if not self.packed:
            return await journal.db.write(lambda db: self._store_again(db, ticket, None))
        task = self.packed["task"]
        vault = Vault(journal.key, dict(self.known_values))
        masked = await scrub_unread(self.guards, vault, cut(task, _READ_FOR_LISTS) if isinstance(task, str) else task)
        # Lists show the task's start, but not while an encrypted journal holds it as queued.
        shown = "" if journal.values.cipher else well_formed(cut(as_text(masked), 300)).replace("\0", " ")
        return await journal.db.write(partial(self._store, journal, ticket, shown, vault))

    def _store(self, journal: Journal, ticket: Ticket, shown: str, vault: Vault, db: Connection) -> Stored:
        data = encode(self.packed)
        now = time.time()
        # The first requester stands, so another who submits the same again is not turned away.
        key = journal.fingerprint(encode({name: part for name, part in self.packed.items() if name != "requested_by"}))
        labels = encode(self.labels).decode() if self.labels else None
        created = db.execute(
            "INSERT INTO runs (id, agent, task, status, epoch, owner, claimed, started, updated, cost, max_cost, "
            "labels, conversation_id) VALUES (?, ?, ?, 'queued', 1, ?, ?, ?, ?, 0, ?, ?, ?) ON CONFLICT DO NOTHING",
            (
                self.run_id,
                self.agent,
                shown,
                owners.NOBODY,
                now,
                now,
                now,
                self._ceiling(),
                labels,
                self.conversation_id,
            ),
        )
        if not created.rowcount:
            return self._store_again(db, ticket, key)
        if text := search.search_text(shown):
            db.execute(search.STORE, (text, self.run_id))
        self._make_room(db)
        submitted_to = ticket.task_queue, ticket.lease
        self._add_entries(
            db, 1, [{"type": "input", "kind": SUBMITTED, "submission": key, "submitted_to": submitted_to}]
        )
        values = [*self.known_values.items(), *vault.fresh, (SUBMITTED, data.decode())]
        journal.values.keep(db, of_run(self.run_id), values)
        rows = [(self.run_id, name, value, now) for name, value in self.labels.items()]
        db.executemany("INSERT INTO labels VALUES (?, ?, ?, ?)", rows)
        queue.add(db, replace(ticket))
        if self.on_created:
            self.on_created(db)
        return "queued"

    def _store_again(self, db: Connection, ticket: Ticket, key: str | None) -> Stored:
        db.execute("UPDATE runs SET epoch = epoch WHERE id = ?", (self.run_id,))  # One submitter at a time.
        row = db.execute("SELECT agent, status, epoch, labels FROM runs WHERE id = ?", (self.run_id,))
        first = db.execute("SELECT data FROM entries WHERE run_id = ? ORDER BY epoch, seq LIMIT 1", (self.run_id,))
        agent, status, epoch, labels = row.fetchone() or (None, None, 0, None)
        same = agent in (self.agent, *self.formerly) and decode(labels or "{}") == self.labels
        if not same or key not in (None, decode(first.fetchone()[0]).get("submission")):
            raise UsageError(f"Run {self.run_id} exists, and was not submitted with these arguments. Use a new run_id.")
        if status in ("done", "cancelled"):
            return "ended"
        if status == "failed":
            queue.forget(db, self.run_id)
            self._make_room(db)
            sql = "UPDATE runs SET status = 'queued', epoch = epoch + 1, problem = NULL WHERE id = ?"
            db.execute(sql, (self.run_id,))
            self._add_entries(db, epoch + 1, [])
        if queue.find(db, self.run_id) is None:  # Also a run that format 1 stored, which had no tickets.
            queue.add(db, replace(ticket))
        else:  # It goes to the workers that it was last submitted to.
            sql = "UPDATE queue SET task_queue = ?, lease = ? WHERE run_id = ?"
            db.execute(sql, (ticket.task_queue, ticket.lease, self.run_id))
            queue.wake(db, self.run_id)
        return "queued again" if status == "failed" else "queued"

    def _make_room(self, db: Connection) -> None:
        if self.conversation_id is None or self.if_busy == "queue":
            return
        queue.lock_conversation(db, self.conversation_id)
        for run_id in queue.under_way(db, self.conversation_id):
            if self.if_busy == "reject":
                raise RunBusyError("The conversation has a run under way. Wait for it, or submit with if_busy='queue'.")
            queue.ask_to_stop(db, run_id, "interrupt")

    def _add_entries(self, db: Connection, epoch: int, entries: list[Entry]) -> None:
        entries = entries if self.cost_budget is None else [*entries, budget_entry(self.cost_budget)]
        rows = [(self.run_id, epoch, seq, encode(entry).decode()) for seq, entry in enumerate(entries, 1)]
        db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)

    def _ceiling(self) -> float | None:
        return None if self.cost_budget == float("inf") else self.cost_budget


def _pack(task: object, options: Json) -> Json:
    """A skill's entry need not be text."""
    try:
        if not isinstance(task, str) and not options:
            return {"task": plain(task)}
        invocation = invocation_of(task, options)
        settings = invocation.settings and plain(given_settings(invocation.settings))
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"The task cannot be stored as JSON: {error}") from None
    given: Json = {"new": invocation.messages, "conversation_id": invocation.conversation_id, "settings": settings}
    given |= {name: options[name] for name in ("max_turns",) if name in options}
    return {"task": task} | (given if options else {})


def unpack(text: str, runnable: Runnable) -> Invocation:
    packed = decode(text)
    _check_task(runnable, packed)
    invocation = Invocation(True, packed["task"], packed.get("new", [{"role": "user", "content": packed["task"]}]))
    invocation.conversation_id, invocation.max_turns = packed.get("conversation_id"), packed.get("max_turns")
    invocation.settings = ModelSettings(**packed["settings"]) if packed.get("settings") else None
    invocation.requested_by = packed.get("requested_by")
    return invocation


def _check_task(runnable: Runnable, packed: Json) -> None:
    if runnable.kind == "skill" and packed.keys() - {"task", "requested_by"}:
        raise UsageError(f"{runnable.name} is a skill, so it takes no conversation, history, files or settings.")
    if runnable.kind == "agent" and not isinstance(packed["task"], str):
        raise UsageError(f"The task must be text, not a {type(packed['task']).__name__}.")
