"""What a card says of a pending item, open or decided, to one caller. It holds real values, not placeholders."""

from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from surefoot.callers import Caller
from surefoot.cards.controls import Control, EntryError, Shape, json_value
from surefoot.cards.forms import Field, Form
from surefoot.cards.showing import Row, rows_of, visible
from surefoot.guardrails.guards import UNTRUSTED
from surefoot.guardrails.vault import Vault
from surefoot.journal.pending import PendingItem, is_open
from surefoot.journal.reading.view import EffectView, RunView
from surefoot.journal.store import StoredRun
from surefoot.types import Json

# What an item waits for. The last three need no decision.
Need = Literal["approval", "unknown_outcome", "question", "signal", "timer", "held"]
Action = Literal["approve", "edit", "deny", "answer", "resolve", "rerun", "withdraw"]
# `cancelled`: its run was, before it took effect. `ended`: it needed no decision after all.
State = Literal[
    "open", "approved", "denied", "withdrawn", "answered", "resolved", "rerun", "expired", "cancelled", "ended"
]

WITHDRAWN = "The user has withdrawn this request."  # The reason of the denial that a withdrawal is stored as.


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
    fields: list[Field] = []  # Of the answer, or of an edit.
    answer: list[Row] = []
    reason: str | None = None  # Why it is asked.
    # The rest is only for a caller who may see tools.
    arguments: list[Row] = []
    key: str | None = None
    decided_by: str | None = None
    denial_reason: str | None = None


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
        card.arguments = argument_rows(item, vault, item.decision.get("arguments") if item.decision else None)
        card.key = vault.unmask(item.wait_key)
    if sees_tools and item.decision and card.state not in ("expired", "withdrawn"):
        card.decided_by = vault.unmask(item.decision["by"])
        card.denial_reason = vault.unmask(item.decision.get("reason"))
    return card


def form_for(stored: StoredRun, item: PendingItem) -> Form:
    """The form for a question's answer, or for editing a call's arguments."""
    vault = Vault(b"", stored.values)
    if item.kind == "input":
        return Form(vault.unmask(item.schema or {}))
    return Form(RunView(stored).schema_of(item) or {}, vault.unmask(item.arguments))


def argument_rows(item: PendingItem, vault: Vault, edited: Json | None = None) -> list[Row]:
    """The arguments that a call will run with. Notes mark the defaults, and what an edit has changed."""
    # A default with a dot in its name belongs to a nested model.
    defaults = {name: value for name, value in vault.unmask(item.defaults or {}).items() if "." not in name}
    asked: Json = vault.unmask(item.arguments)
    given: Json = asked if edited is None else vault.unmask(edited)
    left_out = {name: value for name, value in defaults.items() if name not in given}
    notes = dict.fromkeys(left_out, "the default")
    before = defaults | asked
    for name, value in (given | left_out).items():
        if name not in before:
            notes[name] = "added"
        elif before[name] != value:
            notes[name] = f"instead of {rows_of({name: before[name]})[0].shown}"
    return rows_of(given | left_out, notes)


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
    return decision["verdict"]


def _actions(stored: StoredRun, item: PendingItem, caller: Caller, *, is_own: bool) -> list[Action]:
    need = need_of(item)
    actions: list[Action] = []
    if need == "approval" and may_decide(caller, item):
        actions = ["approve", "edit", "deny"] if _is_editable(item) else ["approve", "deny"]
    elif need == "question" and may_decide(caller, item):
        actions = ["answer"]
    elif need == "unknown_outcome":
        return ["resolve", "rerun"] if may_decide(caller, item) else []
    # Anything but an approval is withdrawn by cancelling the run, which must not take another card with it.
    if is_own and (need == "approval" or len(stored.open_items()) == 1):
        actions.append("withdraw")
    return actions


def _is_editable(item: PendingItem) -> bool:
    is_step = item.call_id is None and "entry" in item.arguments  # A skill's step gets its input from earlier steps.
    return not is_step and bool(item.arguments or item.defaults)


def _answer_rows(stored: StoredRun, item: PendingItem, vault: Vault) -> list[Row]:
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
