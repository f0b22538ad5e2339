"""The routes for cards: what others' runs need of a caller, and deciding any card."""

from functools import partial
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from surefoot import cards
from surefoot.callers import Caller
from surefoot.cards.showing import visible
from surefoot.errors import UsageError
from surefoot.journal import chats, open_journal
from surefoot.server.access import Access
from surefoot.server.gate import CallersAccess, gated_router
from surefoot.server.problems import refusal
from surefoot.types import Pending

router = gated_router("Cards")
MOST_CARDS = 50


class InboxEntry(BaseModel):
    """A card, and whose run it is."""

    card: cards.Card
    labels: list[str] = Field(description="The run's, each as `name: value`.")


class Inbox(BaseModel):
    """The approvals and unknown outcomes that wait for a caller who may approve."""

    waiting: list[str] = Field(description="All of them, oldest first: each a run's id, a space and the item's id.")
    entries: list[InboxEntry] = Field(description=f"With `cards=true`: the first {MOST_CARDS}, and those in `also`.")


@router.get("/cards")
async def get_inbox(
    access: CallersAccess,
    with_cards: Annotated[bool, Query(alias="cards")] = False,
    also: Annotated[list[str], Query(max_length=MOST_CARDS, description="Cards to give even if decided.")] = [],  # noqa: B006
) -> Inbox:
    """What waits for this caller's decision, in anybody's runs."""
    if not access.caller.can_approve:
        return Inbox(waiting=[], entries=[])
    found = await access.waiting()
    waiting = [f"{row.id} {item.id}" for row, item in found if _needs(access.caller, item)]
    wanted = dict.fromkeys([*also, *waiting[:MOST_CARDS]] if with_cards else [])
    entries = [await _entry(access, key) for key in wanted]
    return Inbox(waiting=waiting, entries=[entry for entry in entries if entry])


def _needs(caller: Caller, item: Pending) -> bool:
    """Whether an approver's decision could take an item further."""
    if item.kind != "approval":
        return item.kind == "unknown_outcome"
    return caller.name not in item.approvals and set(item.roles) <= set(caller.roles)


async def _entry(access: Access, key: str) -> InboxEntry | None:
    run_id, _, item_id = key.rpartition(" ")
    row = await access.find(run_id)
    if row is None:
        return None
    journal = await open_journal()
    stored = await journal.db.read(partial(chats.read_for_showing, journal, run_id=row.id))
    item = stored.all_items().get(item_id) if stored else None
    if stored is None or item is None:
        return None
    labels = [visible(f"{name}: {value}") for name, value in row.labels.items()]
    return InboxEntry(card=cards.card_of(stored, item, access.caller), labels=labels)


@router.post("/cards")
async def submit_card(choice: cards.Choice, access: CallersAccess) -> cards.Reply:
    """Check what a person entered on a card, and store the decision if it fits."""
    row = await access.run(choice.run)
    choice.run = row.id
    try:
        return await cards.submit(choice, access.caller, sees_tools=access.sees_tools, is_own=access.has_started(row))
    except UsageError as error:
        raise refusal(404, "not_found", str(error)) from None
