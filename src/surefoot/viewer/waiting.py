"""The cards of what runs wait for, as the inbox and a run's page show them, and the decisions made on them."""

from dataclasses import replace
from functools import partial
from typing import TypedDict

from pydantic import BaseModel, Field

from surefoot import cards
from surefoot.callers import Caller
from surefoot.cards import Card, Choice, ChoiceReply
from surefoot.config import check_id
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, chats, open_journal
from surefoot.journal.db.connection import Connection
from surefoot.journal.pending import PendingItem, is_open
from surefoot.journal.store import StoredRun
from surefoot.viewer.access import load_run
from surefoot.viewer.summary import RunBrief, brief_of

MOST_CARDS = 1000

CardKey = tuple[str, str]  # A run's id, and the id of one of its items.


class Waiting(TypedDict):
    """A card, with what the page says around it."""

    card: Card
    about: RunBrief
    address: str  # Of its call, in the run's timeline.
    requested_by: str | None
    is_submitted: bool  # If so, the run goes on by itself.


class CardsQuery(BaseModel):
    """The cards that a page has on show."""

    keys: list[CardKey] = Field(max_length=MOST_CARDS)


def waiting_of(stored: StoredRun, item: PendingItem, caller: Caller) -> Waiting:
    """An open item has real values, since a person decides on what they read. A settled one is masked again."""
    card = cards.card_of(stored, item, caller)
    if not is_open(item, stored.log):
        people = {"decided_by": card.decided_by, "approvals": card.approvals}
        card = cards.card_of(replace(stored, values={}), item, caller).model_copy(update=people)
    return {
        "card": card,
        "about": brief_of(stored.row),
        "address": item.address,
        "requested_by": Vault(b"", stored.values).unmask(stored.row.requested_by),
        "is_submitted": stored.log.was_submitted,
    }


def read_cards(journal: Journal, caller: Caller, keys: list[CardKey], db: Connection) -> list[Waiting | None]:
    """The card for each key. None for one that is gone, or is in a run that the caller may not see."""
    found: dict[CardKey, Waiting] = {}
    wanted = set(keys)
    for run_id in {run_id for run_id, _ in keys}:
        stored = chats.read_for_showing(journal, db, run_id)
        if stored and caller.sees(stored.row.labels):
            items = (item for item in stored.all_items().values() if (run_id, item.id) in wanted)
            found |= {(run_id, item.id): waiting_of(stored, item, caller) for item in items}
    return [found.get(key) for key in keys]


async def cards_now(caller: Caller, given: CardsQuery) -> list[Waiting | None]:
    """How the cards that a page has on show stand now. A page keeps them in their places once they are settled."""
    keys = [(check_id(run_id, "run"), item_id) for run_id, item_id in given.keys]
    journal = await open_journal()
    return await journal.db.read(partial(read_cards, journal, caller, keys))


async def decide(caller: Caller, choice: Choice) -> ChoiceReply:
    """Check what the caller chose on a card, and store it under their name and roles."""
    reply = await cards.submit(choice, caller)
    if reply.card.state != "open":
        stored = await load_run(caller, choice.run)
        if item := stored.all_items().get(choice.pending):
            reply.card = waiting_of(stored, item, caller)["card"]
    return reply
