"""The data of the two pages. All of it is masked, except the arguments of an item that awaits a decision."""

import json
import unicodedata
from datetime import timedelta
from typing import Any

from surefoot import runs
from surefoot.config import check_id
from surefoot.journal import Journal, open_journal
from surefoot.journal.view import RunView
from surefoot.runs.commands import resume_command
from surefoot.runs.listing import STATUSES, Where, page
from surefoot.runs.reading import detail_of
from surefoot.types import Json
from surefoot.viewer.timeline import Timeline

PAGE = 50

# One look into the index for each name, where DISTINCT would read every run.
_AGENTS = """WITH RECURSIVE names (name) AS (
    SELECT MIN(agent) FROM runs
    UNION ALL SELECT (SELECT MIN(agent) FROM runs WHERE agent > name) FROM names WHERE name IS NOT NULL
) SELECT name FROM names WHERE name IS NOT NULL LIMIT 500"""
_COUNTS = """SELECT (SELECT COUNT(*) FROM entries WHERE run_id = ?), COUNT(*), COUNT(decision)
    FROM pending WHERE run_id = ?"""


async def run_list(
    agent: str | None, status: str | None, since: timedelta | None, after: tuple[float, str] | None, search: str
) -> Json:
    journal = await open_journal()
    where = Where().add("(started, id) < (?, ?)", *after) if after else Where()
    if search:
        literal = check_id(search, "search").replace("!", "!!").replace("%", "!%").replace("_", "!_")
        where.add("LOWER(id || ' ' || task) LIKE LOWER(?) ESCAPE '!'", f"%{literal}%")
    found = await page(where, agent, status, since, PAGE + 1)
    older = None
    if len(found) > PAGE:
        last = found[PAGE - 1]
        rows = await journal.rows("id = ?", (last.id,))  # A datetime has lost the last digits of the stored time.
        older = {"at": rows[0].started if rows else last.started_at.timestamp(), "after": last.id}
    agents = await journal.db.read(lambda db: [name for (name,) in db.execute(_AGENTS)])
    return {"runs": list(map(_summary, found[:PAGE])), "older": older, "agents": agents, "statuses": STATUSES}


async def version(journal: Journal, run_id: str) -> str | None:
    """Text that changes whenever the run's page would, and is cheap to get."""
    rows = await journal.rows("id = ?", (run_id,))
    counts = await journal.db.read(lambda db: db.execute(_COUNTS, (run_id, run_id)).fetchone())
    return f"{rows[0].state()} {rows[0].updated} {counts}" if rows else None


def run_page(view: RunView) -> Json:
    run, timeline = detail_of(view), Timeline(view)
    return _summary(run) | {
        "task": view.task,
        "answer": run.answer,
        "error": run.error,
        "stop_reason": view.stop_reason,
        "forked_from": view.forked_from,
        "resume": resume_command(run.id, view.launch),
        "temporal": view.was_submitted,
        "awaits_budget": view.awaits_budget,
        "tokens": run.total_tokens,
        "exact": run.cost_is_exact,
        "seconds": timeline.seconds,
        "rows": timeline.rows,
        "plans": timeline.plans,
        "pending": [
            {
                "id": item.id,
                "kind": item.kind,
                "tool": item.tool,
                "address": view.items[item.id].address,
                "arguments": [[_literal(name)[1:-1], _literal(value)] for name, value in item.arguments.items()],
            }
            for item in run.pending
        ],
        "decisions": [
            {key: decision.get(key) for key in ("id", "tool", "verdict", "by", "at", "reason")}
            for decision in sorted(run.decisions, key=lambda decision: decision["at"])
        ],
    }


def _summary(run: runs.RunSummary) -> Json:
    fields = {name: getattr(run, name) for name in ("id", "agent", "status", "task", "cost", "budget")}
    return fields | {"started": run.started_at.timestamp()}


def _literal(value: Any) -> str:
    """A value as JSON text, with nothing invisible in it: what a person approves has to be what they read.

    It is made here because a browser would round long integers.
    """
    text = json.dumps(value, ensure_ascii=False, indent=2)
    hidden = {c for c in set(text) - {"\n", " "} if unicodedata.category(c)[0] in "CZ"}
    return text.translate({ord(c): json.dumps(c)[1:-1] for c in hidden})
