"""Looking at stored runs, and deciding for those that are paused. Any process that shares the journal can."""

import builtins
import getpass
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from surefoot.config import check_count
from surefoot.errors import JournalError, RunBusyError, UsageError
from surefoot.following import follow
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.pipeline import scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal
from surefoot.journal.codec import plain
from surefoot.journal.export import export_text
from surefoot.journal.log import Effect
from surefoot.journal.store import RunRow, StoredRun, check_id
from surefoot.types import Json, Pending

__all__ = [
    "Effect",
    "RunDetail",
    "RunSummary",
    "approve",
    "cancel",
    "delete",
    "delete_conversation",
    "deny",
    "export",
    "follow",
    "get",
    "list",
    "prune",
    "resolve",
]

STATUSES = ("queued", "running", "paused", "done", "failed", "cancelled", "crashed")
_NOTHING: Any = object()


@dataclass(slots=True)
class RunSummary:
    """`task` is its first 300 characters, masked. `budget` is None when there is no ceiling."""

    run_id: str
    agent: str
    status: str
    task: str
    cost: float
    budget: float | None
    started_at: datetime
    updated_at: datetime

    @property
    def id(self) -> str:
        return self.run_id


@dataclass(slots=True)
class RunDetail(RunSummary):
    """Only `pending` holds real values; all other text is masked."""

    pending: builtins.list[Pending] = field(default_factory=builtins.list)
    decisions: builtins.list[Json] = field(default_factory=builtins.list)  # Each with id, tool, verdict, by and at.
    effects: builtins.list[Effect] = field(default_factory=builtins.list)
    answer: str | None = None
    error: str | None = None
    total_tokens: int = 0
    cost_is_exact: bool = True


def _fields(row: RunRow) -> tuple[Any, ...]:
    times = (datetime.fromtimestamp(moment, UTC) for moment in (row.started, row.updated))
    return (row.id, row.agent, row.state(), row.task, row.cost, row.budget, *times)


def _detail(stored: StoredRun) -> RunDetail:
    log, vault, status = stored.log, Vault(b"", stored.values), stored.row.status
    spend, failure = log.spend(), log.end.get("error") if status == "failed" else None
    detail = RunDetail(*_fields(stored.row))
    detail.effects += log.effects.values()
    detail.cost, detail.total_tokens = spend.dollars, spend.input_tokens + spend.output_tokens
    detail.cost_is_exact = not spend.estimates
    detail.answer = log.end["result"]["text"] if status == "done" else None
    detail.error = failure and f"{failure['type']}: {failure['message']}"
    for name, item in stored.pending.items():
        if decision := item["decision"]:
            detail.decisions.append({"id": name, "tool": item["tool"], **decision})
        else:
            detail.pending.append(Pending(name, item["kind"], item["tool"], vault.unmask(item["arguments"])))
    return detail


async def get(run_id: str) -> RunDetail:
    return _detail(await (await open_journal()).load(run_id))


async def list(
    agent: str | None = None,
    status: str | None = None,
    since: datetime | timedelta | float | None = None,
    limit: int = 50,
) -> builtins.list[RunSummary]:
    """The newest runs first. `since` is a moment, or a time ago as a timedelta."""
    return await _page(agent, status, since, limit, None)


async def _page(
    agent: str | None, status: str | None, since: Any, limit: int, after: tuple[float, str] | None, search: str = ""
) -> builtins.list[RunSummary]:
    """`after` is the start time and id of the last run of the page before. `search` is part of an id or task."""
    if status not in (None, *STATUSES):
        raise UsageError(f"There is no status {status!r}. Choose from: {', '.join(STATUSES)}.")
    check_count(limit, "limit")
    live = status in ("running", "crashed")  # Only looking at the owner tells these apart.
    conditions = [
        ("agent = ?", agent is not None and (check_id(agent, "agent"),)),
        ("status = ?", status and ("running" if live else status,)),
        ("started >= ?", since is not None and (_moment(since, "since"),)),
        ("(started, id) < (?, ?)", after),
        ("LOWER(id || ' ' || task) LIKE LOWER(?) ESCAPE '!'", search and (_containing(search),)),
    ]
    where = " AND ".join(sql for sql, values in conditions if values) or "1 = 1"
    values = tuple(value for _, values in conditions if values for value in values)
    rows = await (await open_journal()).rows(where, values, None if live else min(limit, 2**31))
    found = (RunSummary(*_fields(row)) for row in rows)
    return [run for run in found if not live or run.status == status][:limit]


async def approve(run_id: str, pending_id: str, arguments: Json | None = None, by: str | None = None) -> None:
    """Let a call run, with `arguments` in place of the model's if they are given."""
    if not isinstance(arguments, dict | None):
        raise UsageError(f"arguments must be a dict, not a {type(arguments).__name__}.")
    if scrub(GuardrailPipeline(["secrets"]), Vault(b""), arguments) != arguments:
        raise UsageError("The arguments hold an API key, and keys are never stored. Give it to the tool through deps.")
    await _decide(run_id, pending_id, "approval", by, verdict="approved", arguments=arguments)


async def deny(run_id: str, pending_id: str, reason: str = "", by: str | None = None) -> None:
    """Refuse a call. The model is told the reason."""
    await _decide(run_id, pending_id, "approval", by, verdict="denied", reason=str(reason or ""))


async def resolve(
    run_id: str, pending_id: str, result: Any = _NOTHING, *, rerun: bool = False, by: str | None = None
) -> None:
    """Settle an unknown outcome: give the `result` if the call did happen, or `rerun=True` if it did not."""
    if (result is _NOTHING) != bool(rerun):
        raise UsageError("Give either result=... (the call did happen) or rerun=True (it did not), and not both.")
    outcome: Json = {"verdict": "rerun"} if rerun else {"verdict": "resolved", "result": result}
    await _decide(run_id, pending_id, "unknown_outcome", by, **outcome)


async def _decide(run_id: str, pending_id: str, kind: str, by: str | None, **what: Any) -> None:
    journal = await open_journal()
    stored = await journal.load(run_id)
    if (item := stored.pending.get(check_id(pending_id, "pending_id"))) is None:
        waiting = ", ".join(f"{p.id} ({p.tool})" for p in _detail(stored).pending) or "nothing"
        raise UsageError(f"Run {run_id} has no pending item {pending_id!r}. It waits for: {waiting}.")
    if item["kind"] != kind:
        instead = "approve or deny" if item["kind"] == "approval" else "resolve"
        raise UsageError(f"{pending_id} is an {item['kind'].replace('_', ' ')}. Use {instead} for it.")
    vault = Vault(journal.key, stored.values)
    try:
        what = scrub(GuardrailPipeline(["pii"] if "arguments" in what else ["secrets", "pii"]), vault, plain(what))
    except ValueError as error:
        raise UsageError(f"That cannot be stored as JSON: {error}") from None
    if what.get("arguments") == item["arguments"]:
        what["arguments"] = None
    decision = what | {"by": str(by) if by else _user(), "at": datetime.now(UTC).isoformat(timespec="seconds")}
    stands = await journal.decide(run_id, pending_id, decision, vault.fresh)
    if stands is None:
        raise UsageError(f"Run {run_id} no longer waits for {pending_id}.")
    if any(stands.get(key) != value for key, value in what.items() if key != "reason"):
        verdict = f"{stands['verdict']} by {stands['by'] or 'someone'} at {stands['at']}"
        raise UsageError(f"{pending_id} was already decided otherwise: {verdict}. The first decision stands.")


async def export(run_id: str, path: str | os.PathLike[str]) -> None:
    """Write a run, masked, as a JSON Lines file for `surefoot.testing.replay`."""
    text, file = export_text(await (await open_journal()).load(run_id)), Path(path)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode(errors="replace"))
    except OSError as error:
        raise JournalError(f"Cannot write {file}: {error.strerror}.") from None


async def cancel(run_id: str) -> None:
    """Stop a run. Its owner starts nothing more, and is interrupted within a few seconds."""
    journal = await open_journal()
    await journal.load(run_id)
    if not await journal.cancel(run_id):
        raise UsageError(f"Run {run_id} is done, so there is nothing to cancel.")


async def delete(run_id: str) -> None:
    """Delete a run, with the values behind its placeholders."""
    journal = await open_journal()
    row = (await journal.load(run_id)).row
    if row.state() == "running" or not await journal.delete([row]):
        raise RunBusyError(f"Run {run_id} is still running. Cancel it first.")


async def delete_conversation(conversation_id: str) -> None:
    """Delete a conversation's history, with the values behind its placeholders. Its runs keep their own copies."""
    await (await open_journal()).delete_conversation(check_id(conversation_id, "conversation_id"))


async def prune(older_than: datetime | timedelta) -> int:
    """Delete the runs that are done, failed or cancelled and have not changed since. Returns how many."""
    if not isinstance(older_than, datetime | timedelta):
        raise UsageError(f"older_than must be a timedelta or a datetime, not {older_than!r}.")
    journal, total = await open_journal(), 0
    where, values = "status IN ('done', 'failed', 'cancelled') AND updated <= ?", (_moment(older_than, "older_than"),)
    while rows := await journal.rows(where, values, 200):  # In small commits, so that running agents are not held up.
        total += await journal.delete(rows)
    return total


def _containing(text: str) -> str:
    return "%" + check_id(text, "search").replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"


def _moment(value: Any, name: str) -> float:
    if isinstance(value, timedelta):
        return time.time() - value.total_seconds()
    if isinstance(value, datetime):
        return value.timestamp()
    if type(value) not in (int, float):
        raise UsageError(f"{name} must be a datetime, a timedelta or a Unix time, not {value!r}.")
    return float(value)


def _user() -> str | None:
    with suppress(OSError, KeyError, ImportError):
        return getpass.getuser()
    return None
