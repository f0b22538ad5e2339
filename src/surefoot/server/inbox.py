"""The routes for cards: what others' runs need of a caller, and deciding any card."""

from collections.abc import Collection
from functools import partial
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from surefoot import cards
from surefoot.cards.showing import visible
from surefoot.config import is_printable
from surefoot.errors import UsageError
from surefoot.journal import Journal, chats, open_journal
from surefoot.journal.controls.people import person_key
from surefoot.journal.db.connection import Connection
from surefoot.journal.reading import browsing
from surefoot.server.access import Access
from surefoot.server.gate import CallersAccess, gated_router
from surefoot.server.problems import refusal
from surefoot.worker.worker import served_by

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
    journal = await open_journal()
    waiting = await journal.db.read(partial(_waiting_for, access, journal))
    wanted = dict.fromkeys([*also, *waiting[:MOST_CARDS]] if with_cards else [])
    entries: dict[str, InboxEntry] = {}
    for run_id in {key.rpartition(" ")[0] for key in wanted}:
        if is_printable(run_id):
            entries |= await journal.db.read(partial(_entries_of, access, journal, run_id, wanted))
    return Inbox(waiting=waiting, entries=[entries[key] for key in wanted if key in entries])


def _waiting_for(access: Access, journal: Journal, db: Connection) -> list[str]:
    """The keys of the approvals and unknown outcomes that an approver's decision could take further."""
    caller = access.caller
    person = person_key(journal.key, caller.name)
    visible_runs = browsing.matching(db, caller.labels).of_agent(*served_by(access.worker))
    keys = []
    for item in browsing.waiting_for_people(journal, db, visible_runs):
        has_the_roles = item.policy is None or set(item.policy.roles) <= set(caller.roles)
        has_approved = any(signature.person == person for signature in item.signatures)
        if item.kind != "input" and has_the_roles and not has_approved:
            keys.append(f"{item.run_id} {item.id}")
    return keys


def _entries_of(
    access: Access, journal: Journal, run_id: str, wanted: Collection[str], db: Connection
) -> dict[str, InboxEntry]:
    """The cards of one run whose keys are wanted, if the caller may see the run."""
    stored = chats.read_for_showing(journal, db, run_id)
    if stored is None or not access.sees(stored.row):
        return {}
    labels = [visible(f"{name}: {value}") for name, value in stored.row.labels.items()]
    items = {f"{run_id} {item.id}": item for item in stored.all_items().values()}
    return {
        key: InboxEntry(card=cards.card_of(stored, item, access.caller), labels=labels)
        for key, item in items.items()
        if key in wanted
    }


@router.post("/cards")
async def submit_card(choice: cards.Choice, access: CallersAccess) -> cards.ChoiceReply:
    """Check what a person entered on a card, and store the decision if it fits."""
    row = await access.run(choice.run)
    choice.run = row.id
    try:
        return await cards.submit(choice, access.caller, sees_tools=access.sees_tools, is_own=access.has_started(row))
    except UsageError as error:
        raise refusal(404, "not_found", str(error)) from None
