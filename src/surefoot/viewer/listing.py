"""The data of the list of runs, and the filters that it shares with the inbox."""

import time
from functools import partial
from typing import TypedDict

from pydantic import BaseModel, Field, FiniteFloat

from surefoot.callers import Caller
from surefoot.cards.card import Need, need_of
from surefoot.config import check_id
from surefoot.errors import UsageError
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.scrubbing import scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal
from surefoot.journal.db.connection import Connection
from surefoot.journal.reading import browsing
from surefoot.journal.reading.selection import Where
from surefoot.journal.store import RunRow
from surefoot.runs.listing import STATUSES, page_rows
from surefoot.viewer.summary import RunBrief, brief_of

PAGE = 50
MOST_WORDS = 12
# The filter offers these two beside the statuses.
NEEDS_ATTENTION = "needs attention"
CANNOT_RESUME = "cannot resume"


class Filters(BaseModel):
    """The filters that the list of runs and the inbox both have."""

    agent: str | None = None
    conversation: str | None = None
    labels: dict[str, str] = {}
    search: str = Field(default="", max_length=200)

    def condition(self, caller: Caller, db: Connection) -> Where:
        """The runs that pass, of those that the caller may see. Raises UsageError for a filter that cannot be used."""
        word_count = len(set(self.search.split()))
        if word_count > MOST_WORDS:
            raise UsageError(f"A search may have {MOST_WORDS} words, not {word_count}.")
        if "\0" in self.search:
            raise UsageError("A search cannot hold a null character.")
        where = browsing.matching(db, caller.narrowed(self.labels), self.search)
        if self.agent:
            where.of_agent(check_id(self.agent, "agent"))
        if self.conversation:
            where.in_conversation(check_id(self.conversation, "conversation"))
        return where


class ListQuery(Filters):
    """The list's filters, and where its page starts."""

    status: str | None = None
    hours: float | None = Field(None, gt=0, le=10**6)
    # The start time and the id of the last run of the page before.
    at: FiniteFloat | None = None
    after: str = ""


class Choices(TypedDict):
    """What the filters offer."""

    agents: list[str]
    label_names: list[str]


class Listed(RunBrief):
    """A run in the list."""

    needs: list[Need]  # One for each item that it waits for.


class Older(TypedDict):
    """Where the next page starts, as in a ListQuery."""

    at: float
    after: str


class ListPage(Choices):
    """One page of runs, the newest first."""

    runs: list[Listed]
    older: Older | None
    statuses: tuple[str, ...]
    seeks_masked: bool  # The search is for something that guards take out of a task.


async def choices_for(caller: Caller) -> Choices:
    """The agents and label names of the caller's runs. The caller's own labels leave nothing to choose."""
    journal = await open_journal()
    agents, names = await journal.db.read(partial(browsing.agents_and_label_names, labels=caller.labels))
    return {"agents": agents, "label_names": [name for name in names if name not in caller.labels]}


async def run_list(caller: Caller, given: ListQuery) -> ListPage:
    """The caller's runs that pass the filters."""
    journal = await open_journal()
    found = await _find(journal, caller, given)
    rows = found[:PAGE]
    needs = await journal.db.read(partial(_needs, journal, rows))
    return {
        **await choices_for(caller),
        "runs": [{**brief_of(row), "needs": needs[row.id]} for row in rows],
        "older": {"at": rows[-1].started, "after": rows[-1].id} if len(found) > PAGE else None,
        "statuses": (NEEDS_ATTENTION, *STATUSES, CANNOT_RESUME),
        "seeks_masked": _would_be_masked(given.search),
    }


async def _find(journal: Journal, caller: Caller, given: ListQuery) -> list[RunRow]:
    """A page of runs, and one more if there is another page."""
    where = await journal.db.read(partial(given.condition, caller))
    if given.at is not None:
        where.listed_after(given.at, check_id(given.after, "after"))
    if given.status == CANNOT_RESUME:
        browsing.with_a_problem(where)
    if given.status == NEEDS_ATTENTION:
        await where.needing_attention(journal)
    status = None if given.status in (NEEDS_ATTENTION, CANNOT_RESUME) else given.status
    since = time.time() - given.hours * 3600 if given.hours else None
    return await page_rows(where, status, since, PAGE + 1)


def _would_be_masked(search: str) -> bool:
    return "@" in search or scrub(GuardrailPipeline(["secrets", "pii"]), Vault(b""), search) != search


def _needs(journal: Journal, rows: list[RunRow], db: Connection) -> dict[str, list[Need]]:
    """What each run waits for."""
    stored = browsing.undecided_items(db, [row.id for row in rows if row.status != "done"])
    needs = {}
    for row in rows:
        items = stored.get(row.id, [])
        # Only its entries say whether a side effect is in doubt.
        if row.state() == "crashed" or any(item.kind == "unknown_outcome" for item in items):
            run = journal.read_run(db, row.id, outline=True)
            items = run.open_items() if run else []
        needs[row.id] = [need_of(item) for item in items]
    return needs
