"""The data of the list of runs."""

import sqlite3
import time
from collections import defaultdict
from functools import partial
from typing import TypedDict

from pydantic import BaseModel, Field, FiniteFloat

from surefoot.config import RANDOM_ID, check_id, check_labels
from surefoot.errors import UsageError
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.scrubbing import scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal, pending
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.reading.selection import Where
from surefoot.journal.search import folded
from surefoot.journal.store import RunRow
from surefoot.runs.listing import STATUSES, page_rows
from surefoot.viewer.cards import Need, need_of
from surefoot.viewer.summary import Summary, summary_of

PAGE = 50
MOST_WORDS = 12
COMMON = 5000  # Runs with one value of a label.
STUCK = "cannot resume"  # Offered beside the statuses: the runs that have a `problem`.

_LABELLED = "FROM labels WHERE name = ? AND value = ?"
# One look into the index for each name, where DISTINCT would read every row.
_NAMES = """WITH RECURSIVE found (next) AS (
    SELECT MIN({column}) FROM {table}
    UNION ALL SELECT (SELECT MIN({column}) FROM {table} WHERE {column} > next) FROM found WHERE next IS NOT NULL
) SELECT next FROM found WHERE next IS NOT NULL LIMIT {most}"""


class Filters(BaseModel):
    agent: str | None = None
    conversation: str | None = None
    labels: dict[str, str] = {}
    search: str = Field(default="", max_length=200)

    def where(self, db: Connection) -> Where:
        where = Where()
        for name, value in check_labels(self.labels).items():
            # Gathering all the runs of a common label would take far longer than finding a page of them in order.
            if db.execute(f"SELECT 1 {_LABELLED} LIMIT 1 OFFSET {COMMON}", (name, value)).fetchone():
                where.add(f"EXISTS (SELECT 1 {_LABELLED} AND labels.run_id = runs.id)", name, value)
            else:
                where.labelled({name: value})
        for column, wanted in (("agent", self.agent), ("conversation_id", self.conversation)):
            if wanted:
                where.add(f"{column} = ?", check_id(wanted, column))
        _search(db, where, self.search)
        return where


class ListQuery(Filters):
    status: str | None = None
    hours: float | None = Field(None, gt=0, le=10**6)
    at: FiniteFloat | None = None  # With `after`: the start time and id of the last run of the page before.
    after: str = ""


class Choices(TypedDict):
    """What the filters offer."""

    agents: list[str]
    label_names: list[str]


class Listed(Summary):
    needs: list[Need]  # One for each item that it waits for.


class Older(TypedDict):
    at: float
    after: str


class ListPage(Choices):
    runs: list[Listed]
    older: Older | None
    statuses: tuple[str, ...]
    seeks_masked: bool  # The search is for something that guards take out of a task.


def choices(db: Connection) -> Choices:
    agents = db.execute(_NAMES.format(column="agent", table="runs", most=500))
    labels = db.execute(_NAMES.format(column="name", table="labels", most=16))
    return {"agents": [name for (name,) in agents], "label_names": [name for (name,) in labels]}


async def run_list(given: ListQuery) -> ListPage:
    journal = await open_journal()
    where, offered = await journal.db.read(lambda db: (given.where(db), choices(db)))
    if given.status == STUCK:
        where.add("problem IS NOT NULL")
    if given.at is not None:
        where.add("(started, id) < (?, ?)", given.at, check_id(given.after, "after"))
    since = time.time() - given.hours * 3600 if given.hours else None
    found = await page_rows(where, None if given.status == STUCK else given.status, since, PAGE + 1)
    rows = found[:PAGE]
    needs = await journal.db.read(partial(_needs, journal, rows))
    masked = given.search and scrub(GuardrailPipeline(["secrets", "pii"]), Vault(b""), given.search) != given.search
    return {
        **offered,
        "runs": [{**summary_of(row), "needs": needs[row.id]} for row in rows],
        "older": {"at": rows[-1].started, "after": rows[-1].id} if len(found) > PAGE else None,
        "statuses": (*STATUSES, STUCK),
        "seeks_masked": bool(masked) or "@" in given.search,
    }


def _search(db: Connection, where: Where, search: str) -> None:
    """Each word has to be somewhere in the task, or the whole search in the id."""
    if len(words := set(search.split())) > MOST_WORDS:
        raise UsageError(f"A search may have {MOST_WORDS} words, not {len(words)}.")
    like = "LIKE" if isinstance(db, sqlite3.Connection) else "ILIKE"  # Either ignores the case of ASCII letters.
    if not words:
        return
    if "\0" in search:
        raise UsageError("A search cannot hold a null character.")
    matches, whole = f"{like} ? ESCAPE '!'", _escaped(search.strip())
    in_task = " AND ".join(f"COALESCE(search_text, task) {matches}" for _ in words)
    # The middle of a random id would match an order's number by chance.
    in_id = f"id {matches} AND (length(id) != {RANDOM_ID} OR id {matches})"
    where.add(f"({in_task} OR {in_id})", *(f"%{_escaped(folded(word))}%" for word in words), f"%{whole}%", f"{whole}%")


def _escaped(text: str) -> str:
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _needs(journal: Journal, rows: list[RunRow], db: Connection) -> dict[str, list[Need]]:
    """Only its entries say whether a run's side effect was cut off. For the rest, the table `pending` is enough."""
    needs: dict[str, list[Need]] = defaultdict(list)
    if ids := [row.id for row in rows if row.status != "done"]:
        sql = f"SELECT run_id, {pending.COLUMNS} FROM pending WHERE run_id IN ({marks(ids)}) AND {pending.UNDECIDED}"
        for run_id, *columns in db.execute(sql, (*ids, time.time())):
            needs[run_id].append(need_of(pending.item_of(*columns)))
    for row in rows:
        if ("unknown_outcome" in needs[row.id] or row.state() == "crashed") and (run := journal.read_run(db, row.id)):
            needs[row.id] = [need_of(item) for item in run.open_items()]
    return needs
