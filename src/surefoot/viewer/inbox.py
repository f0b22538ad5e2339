"""The data of the inbox: all that waits for a person, the oldest first."""

from collections import Counter
from functools import partial
from typing import Literal

from pydantic import Field

from surefoot.callers import Caller
from surefoot.journal import Journal, open_journal
from surefoot.journal.db.connection import Connection
from surefoot.journal.reading import browsing
from surefoot.journal.reading.browsing import Undecided
from surefoot.viewer.listing import PAGE, Choices, Filters, choices_for
from surefoot.viewer.waiting import Waiting, read_cards


class InboxQuery(Filters):
    """The inbox's filters, and how many cards to show."""

    need: Literal["approval", "unknown_outcome", "question"] | None = None
    most: int = Field(default=PAGE, ge=1, le=10 * PAGE)


class InboxPage(Choices):
    """The oldest cards that pass the filters."""

    items: list[Waiting]
    counts: dict[str, int]  # By need, whichever one was asked for.


async def inbox_page(caller: Caller, given: InboxQuery) -> InboxPage:
    """What waits for a person in the caller's runs."""
    journal = await open_journal()
    waiting = await journal.db.read(partial(_all_waiting, journal, caller, given))
    oldest = [each for each in waiting if given.need in (None, _need_of(each))][: given.most]
    keys = [(each.run_id, each.id) for each in oldest]
    items = await journal.db.read(partial(read_cards, journal, caller, keys))
    return {**await choices_for(caller), "items": list(filter(None, items)), "counts": Counter(map(_need_of, waiting))}


async def count_waiting(caller: Caller) -> int:
    """How many items the caller's inbox holds."""
    journal = await open_journal()
    return len(await journal.db.read(partial(_all_waiting, journal, caller, Filters())))


def _need_of(item: Undecided) -> str:
    return "question" if item.kind == "input" else item.kind


def _all_waiting(journal: Journal, caller: Caller, filters: Filters, db: Connection) -> list[Undecided]:
    return browsing.waiting_for_people(journal, db, filters.condition(caller, db))
