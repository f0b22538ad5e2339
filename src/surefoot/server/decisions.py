"""Deciding a pending item as the plain route and the protocols do: with a verdict and JSON values."""

from surefoot import cards, runs
from surefoot.callers import Caller
from surefoot.errors import UsageError
from surefoot.journal import open_journal
from surefoot.journal.store import RunRow
from surefoot.server.access import Access
from surefoot.server.problems import invalid, refusal
from surefoot.server.shapes import Item, NewDecision

_KIND_FOR_VERDICT = {"approve": "approval", "deny": "approval", "answer": "input", "resolve": "unknown_outcome"}
_VERDICTS_FOR_FIELD = {
    "arguments": ("approve",),
    "version": ("approve",),
    "reason": ("deny",),
    "value": ("answer", "resolve"),
    "rerun": ("resolve",),
}


async def decide(access: Access, row: RunRow, item_id: str, decision: NewDecision) -> None:
    """Store a decision under the caller's name. The same one again is harmless.

    Raises:
        Refusal: If the caller may not, there is no such item, the decision does not fit it, or another came first.
    """
    journal = await open_journal()
    stored = await journal.load(row.id)
    item = access.open_item(stored, item_id)
    is_own_answer = decision.verdict == "answer" and (item is None or item.can_decide)
    if not (access.caller.can_approve or is_own_answer):
        raise refusal(403, "forbidden", "This needs a caller who may approve.")
    recorded = stored.pending.get(item_id)
    if item is None and not (recorded and recorded.decision and recorded.kind != "held"):
        raise refusal(404, "not_found", "The run waits for no such item.")
    if item:
        _check_verdict(decision, item)
    _check_fields(decision)
    if item and decision.verdict == "approve":
        if access.caller.name in (item.approvals or ()) and decision.arguments is None:
            return
        # The journal would refuse it too, but then it could not be told from an approval that does not fit.
        if recorded and (objection := cards.objection_to(access.caller, stored, recorded)):
            raise refusal(403, "forbidden", objection)
    try:
        await _store(row.id, item_id, decision, access.caller)
    except UsageError as error:
        if access.open_item(await journal.load(row.id), item_id):
            raise invalid(str(error)) from None
        message = str(error) if access.caller.can_approve else "That has already been decided."
        raise refusal(409, "already_decided", message) from None


async def _store(run_id: str, item_id: str, decision: NewDecision, caller: Caller) -> None:
    roles = list(caller.roles)
    match decision.verdict:
        case "approve":
            await runs.approve(
                run_id, item_id, decision.arguments, by=caller.name, roles=roles, version=decision.version
            )
        case "deny":
            await runs.deny(run_id, item_id, decision.reason or "", by=caller.name, roles=roles)
        case "answer":
            await runs.answer(run_id, item_id, decision.value, by=caller.name)
        case "resolve" if decision.rerun:
            await runs.resolve(run_id, item_id, rerun=True, by=caller.name)
        case "resolve":
            await runs.resolve(run_id, item_id, decision.value, by=caller.name)


def _check_verdict(decision: NewDecision, item: Item) -> None:
    fitting = [verdict for verdict, kind in _KIND_FOR_VERDICT.items() if kind == item.kind]
    if not fitting:
        raise invalid("Nobody decides a call that is held. It goes on once the hold is released.")
    if decision.verdict not in fitting:
        raise invalid(f"The item's kind is {item.kind}, so the verdict must be {' or '.join(fitting)}.")


def _check_fields(decision: NewDecision) -> None:
    verdict = decision.verdict
    for name, verdicts in _VERDICTS_FOR_FIELD.items():
        given = getattr(decision, name)
        # A form may send the fields that it did not use as empty. 0 and false are values, though.
        is_given = given if name == "rerun" else given not in (None, "")
        if is_given and verdict not in verdicts:
            raise invalid(f"{name} goes with the verdict {' or '.join(verdicts)}, not with {verdict}.")
    has_value = "value" in decision.model_fields_set
    if verdict == "answer" and not has_value:
        raise invalid("An answer needs a value.")
    if verdict == "resolve" and has_value == decision.rerun:
        raise invalid("Give either value (the call did happen) or rerun: true (it did not), and not both.")
