"""What a card says of a pending item, open or decided, to one caller. It holds real values, not placeholders."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from surefoot.callers import Caller
from surefoot.cards.controls import Control, EntryError, Shape, json_value
from surefoot.cards.forms import Form, FormField
from surefoot.cards.showing import CardRow, literal, rows_of, visible
from surefoot.guardrails.guards import UNTRUSTED
from surefoot.guardrails.vault import Vault
from surefoot.journal.controls.people import person_key
from surefoot.journal.controls.policy import Tally
from surefoot.journal.pending import PendingItem, is_open
from surefoot.journal.reading.view import EffectView, RunView
from surefoot.journal.store import StoredRun
from surefoot.types import Json

# What an item waits for. The last three need no decision.
Need = Literal["approval", "unknown_outcome", "question", "signal", "timer", "held"]
Action = Literal["approve", "edit", "deny", "answer", "resolve", "rerun", "withdraw"]
# `cancelled`: its run was, before it took effect. `ended`: it needed no decision after all.
State = Literal[
    "open",
    "approved",
    "denied",
    "withdrawn",
    "answered",
    "resolved",
    "rerun",
    "released",
    "expired",
    "cancelled",
    "ended",
]

WITHDRAWN = "The user has withdrawn this request."  # The reason of the denial that a withdrawal is stored as.


class Doubt(BaseModel):
    """What is known of a call that may or may not have happened. Times are Unix times."""

    key: str | None  # Its idempotency key, by which the other side may know it.
    tried: list[tuple[float, str]]  # What has been done to settle it, the oldest first.
    next_try: float | None  # None if only a person can settle it.
    is_on_a_worker: bool  # If not, nothing is tried until the run is resumed.


class Card(BaseModel):
    """A pending item as static/cards.js draws it. Times are Unix times."""

    id: str
    run: str
    need: Need
    state: State
    tool: str
    asked: float
    expires: float | None
    prompt: str | None
    actions: list[Action] = []  # What this caller may do now.
    fields: list[FormField] = []  # Of the answer, or of an edit.
    answer: list[CardRow] = []
    reason: str | None = None  # Why it is asked.
    # The rest is only for a caller who may see tools.
    arguments: list[CardRow] = []
    key: str | None = None
    decided_by: str | None = None
    denial_reason: str | None = None
    version: str | None = None  # Of what is shown. An approval of another version is refused.
    # Under a policy:
    approvals: list[str] = []  # Who has approved.
    still_needed: int = 0  # How many more people have to.
    roles: list[str] = []
    objection: str | None = None  # Why this caller cannot be one of them.
    doubt: Doubt | None = None


def need_of(item: PendingItem) -> Need:
    """What an item waits for."""
    if item.kind != "input":
        return item.kind
    if item.prompt:
        return "question"
    return "signal" if item.wait_key else "timer"


def may_decide(caller: Caller, item: PendingItem) -> bool:
    """Whether a caller who sees the item's run may decide it. Anyone may answer a plain question."""
    # A wait that has a key is no plain question: whoever could answer it could say that their own payment has come.
    return caller.can_approve or (need_of(item) == "question" and item.wait_key is None)


def waits_for(caller: Caller, item: PendingItem) -> bool:
    """Whether an open item needs a person, and this caller could be the one."""
    return need_of(item) in ("approval", "unknown_outcome", "question") and may_decide(caller, item)


def card_of(
    stored: StoredRun, item: PendingItem, caller: Caller, *, sees_tools: bool = True, is_own: bool = False
) -> Card:
    """The card for one of a run's items.

    Args:
        stored: The run, which the caller must be allowed to see.
        item: One of `stored.all_items()`.
        caller: Who is shown the card.
        sees_tools: Whether they may see the call's arguments, and who decided.
        is_own: Whether they asked for the run, and so are offered to withdraw the request.
    """
    vault = Vault(b"", stored.values)
    card = Card(
        id=item.id,
        run=stored.row.id,
        need=need_of(item),
        state=_state_of(stored, item),
        tool=item.tool,
        asked=item.asked_at,
        expires=item.expires_at,
        prompt=vault.unmask(item.prompt),
    )
    if item.reason and (sees_tools or may_decide(caller, item)):
        card.reason = visible(vault.unmask(item.reason))
    if card.state == "open":
        card.actions = _actions(stored, item, caller, is_own=is_own)
    if "answer" in card.actions or "edit" in card.actions:
        card.fields = form_for(stored, item).fields()
    if card.state == "answered" and card.need == "question" and may_decide(caller, item):
        card.answer = _answer_rows(stored, item, vault)
    if sees_tools:
        card.arguments = argument_rows(item, vault)
        card.key = vault.unmask(item.wait_key)
        card.version = item.version
    if sees_tools and card.need == "unknown_outcome" and card.state == "open":
        card.doubt = Doubt(
            key=item.idempotency_key,
            tried=[(at, visible(vault.unmask(what))) for at, what in item.tried or ()],
            next_try=item.next_try_at,
            is_on_a_worker=stored.log.was_submitted,
        )
    if sees_tools and item.policy:
        card.approvals = vault.unmask(item.approvers)
        card.roles = item.policy.roles
    if sees_tools and item.policy and card.state == "open":
        card.still_needed = item.policy.count - len(card.approvals)
        card.objection = objection_to(caller, stored, item) if caller.can_approve else None
    if sees_tools and item.decision and card.state not in ("expired", "withdrawn", "released"):
        card.decided_by = vault.unmask(item.decision["by"])
        card.denial_reason = vault.unmask(item.decision.get("reason"))
    return card


def form_for(stored: StoredRun, item: PendingItem) -> Form:
    """The form for a question's answer, or for editing a call's arguments."""
    vault = Vault(b"", stored.values)
    if item.kind == "input":
        return Form(vault.unmask(item.schema or {}))
    return Form(RunView(stored).schema_of(item) or {}, vault.unmask(item.will_run))


def argument_rows(item: PendingItem, vault: Vault, edited: Json | None = None) -> list[CardRow]:
    """The arguments that a call will run with, or would with the real values `edited`.

    Notes mark the defaults, and what differs from the call as it was first asked.
    """
    as_asked: Json = vault.unmask(replace(item, decision=None, tally=Tally()).will_run)
    values: Json = vault.unmask(item.will_run)
    if edited is not None:
        defaults: Json = vault.unmask(item.defaults or {})
        values = edited | {name: defaults[name] for name in values if name in defaults and name not in edited}
    notes = {}
    for name, value in values.items():
        if name not in as_asked:
            notes[name] = "added"
        elif value != as_asked[name]:
            notes[name] = f"instead of {literal(as_asked[name])}"
        elif name not in item.arguments:
            notes[name] = "the default"
    return rows_of(values, notes)


def objection_to(caller: Caller, stored: StoredRun, item: PendingItem) -> str | None:
    """Why an item's policy does not let this caller approve, if it does not. The journal has the last word."""
    if item.policy is None:
        return None
    requester = Vault(b"", stored.values).unmask(stored.row.requested_by)
    if item.policy.excluded and requester and _is_named(caller, requester):
        return "You asked for this, so someone else has to approve it."
    if missing := [role for role in item.policy.roles if role not in caller.roles]:
        return f"Only someone with the role {' and '.join(missing)} can approve this."
    return None


def _is_named(caller: Caller, name: str) -> bool:
    return person_key(b"", caller.name) == person_key(b"", name)


def _state_of(stored: StoredRun, item: PendingItem) -> State:
    if is_open(item, stored.log):
        return "open"
    decision = item.decision
    if decision is None and item.void:
        return "cancelled"
    if decision is None:
        return "expired" if item.expires_at else "ended"
    if decision.get("timed_out"):
        return "expired"
    if decision.get("reason") == WITHDRAWN:
        return "withdrawn"
    effect = stored.log.effects.get(item.address)
    if item.void and decision["verdict"] == "approved" and not (effect and effect.attempts):
        return "cancelled"
    return "ended" if decision["verdict"] == "released" else decision["verdict"]


def _actions(stored: StoredRun, item: PendingItem, caller: Caller, *, is_own: bool) -> list[Action]:
    need = need_of(item)
    actions: list[Action] = []
    if need == "approval" and may_decide(caller, item):
        actions = [*_ways_to_approve(stored, item, caller), "deny"]
    elif need == "question" and may_decide(caller, item):
        actions = ["answer"]
    elif need == "unknown_outcome":
        return ["resolve", "rerun"] if may_decide(caller, item) else []
    # Anything but an approval is withdrawn by cancelling the run, which must not take another card with it.
    if is_own and (need == "approval" or len(stored.open_items()) == 1):
        actions.append("withdraw")
    return actions


def _ways_to_approve(stored: StoredRun, item: PendingItem, caller: Caller) -> list[Action]:
    if objection_to(caller, stored, item):
        return []
    approvers = Vault(b"", stored.values).unmask(item.approvers)
    ways: list[Action] = [] if any(_is_named(caller, name) for name in approvers) else ["approve"]
    if item.will_run and item.editable:
        ways.append("edit")
    return ways


def _answer_rows(stored: StoredRun, item: PendingItem, vault: Vault) -> list[CardRow]:
    """The answer as the run took it. There is none until the run has gone on, or if it had to ask again."""
    effect = stored.log.effects.get(item.address)
    asked = [each for each in stored.pending.values() if each.address == item.address]
    if effect is None or effect.result is None or asked[-1].id != item.id:
        return []
    value = vault.unmask(EffectView(effect, stored.log).result)
    schema = vault.unmask(item.schema or {})
    if isinstance(value, str):  # A tool's result is stored as text.
        value = value.removeprefix(UNTRUSTED)
        if Control.fitting(Shape.of(schema, schema)).kind != "text" or value == "null":
            with suppress(EntryError):
                value = json_value(value)
    return Form(schema, value).summary()
