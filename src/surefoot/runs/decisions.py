"""Deciding for a paused run."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from surefoot.config import check_id
from surefoot.errors import UsageError
from surefoot.guardrails import GuardrailPipeline, PIIGuard
from surefoot.guardrails.placeholders import INT_CARD, NUMBER, kind_of
from surefoot.guardrails.scrubbing import scrub, scrub_unread
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal
from surefoot.journal.codec import plain
from surefoot.journal.controls.people import masked, name_or_user, person_key
from surefoot.journal.controls.policy import SignOff
from surefoot.journal.log.entries import Decision, Verdict
from surefoot.journal.pending import PendingItem, decided_at
from surefoot.journal.privacy.values import of_run
from surefoot.journal.queue import tickets as queue
from surefoot.journal.store import StoredRun
from surefoot.tools.options import check_names
from surefoot.types import Json, PendingKind

_NOTHING = object()
_HOW_TO_DECIDE: dict[PendingKind, str] = {
    "approval": "an approval. Use approve or deny for it",
    "unknown_outcome": "an unknown outcome. Use resolve for it",
    "input": "an input. Use answer for it",
    "held": "a call that is held. It goes on once the hold is released, or its tool is switched on",
}


async def approve(
    run_id: str,
    pending_id: str,
    arguments: Json | None = None,
    by: str | None = None,
    *,
    roles: str | Sequence[str] = (),
    version: str | None = None,
) -> None:
    """Approve a call. If its policy needs more people, it stays pending under the same id until they have too.

    Args:
        arguments: What to run in place of `Pending.arguments`. An edit voids the approvals before it.
        by: Who approves. A policy needs the name. Without a policy it defaults to the system's user.
        roles: The roles that this person has.
        version: The `Pending.version` that they were shown. The approval is then refused if the call has been edited
            since, or the figures of its Limits have moved.

    Raises:
        UsageError: If the policy does not allow it, or the item was decided otherwise. Nothing is stored.
    """
    if not isinstance(arguments, dict | None):
        raise UsageError(f"arguments must be a dict, not a {type(arguments).__name__}.")
    if scrub(GuardrailPipeline(["secrets"]), Vault(b""), arguments) != arguments:
        raise UsageError("The arguments hold an API key, and keys are never stored. Give it to the tool through deps.")
    journal = await open_journal()
    stored, item = await open_item(journal, run_id, pending_id, "approval")
    if version not in (None, item.version) and not item.decision:
        raise UsageError(
            f"This call of {item.tool} has changed since it was shown. Look at it again before you approve."
        )
    vault = Vault(journal.key, stored.values)
    decision = signed("approved", by, vault)
    decision["arguments"] = None if arguments is None else await _edit_of(item, _as_data(arguments), vault)
    signature = _signature(journal, decision, by, roles)
    if version is not None:
        signature.totals = {excess.limit: f"{excess.total:f}" for excess in item.excesses or ()}
    stands = await journal.decide(stored, item, decision, {of_run(run_id): vault.fresh}, signature)
    if stands is None or stands["verdict"] != "approved":
        raise outvoted(run_id, pending_id, vault.unmask(stands))
    if stands is decision or (arguments is None and item.policy):
        return
    meant = decision["arguments"]
    if meant is None and arguments is not None:
        meant = item.edited
    if stands.get("arguments") != meant:
        raise outvoted(run_id, pending_id, vault.unmask(stands))


async def deny(
    run_id: str, pending_id: str, reason: str = "", by: str | None = None, *, roles: str | Sequence[str] = ()
) -> None:
    """Refuse a call. One denial ends it, whoever gives it and whoever has approved. The model is told the `reason`.

    Raises:
        UsageError: If the item was decided otherwise.
    """
    await _decide(run_id, pending_id, "approval", by, roles=roles, verdict="denied", reason=str(reason or ""))


async def resolve(
    run_id: str, pending_id: str, result: object = _NOTHING, *, rerun: bool = False, by: str | None = None
) -> None:
    """Settle an unknown outcome: give the `result` if the call did happen, or `rerun=True` if it did not.

    Raises:
        UsageError: If the call is still under way, or the item was decided otherwise.
    """
    if (result is _NOTHING) != bool(rerun):
        raise UsageError("Give either result=... (the call did happen) or rerun=True (it did not), and not both.")
    outcome: Json = {"verdict": "rerun"} if rerun else {"verdict": "resolved", "result": result}
    await _decide(run_id, pending_id, "unknown_outcome", by, **outcome)


async def open_item(journal: Journal, run_id: str, pending_id: str, kind: PendingKind) -> tuple[StoredRun, PendingItem]:
    """Load a run and one of its items. Raises UsageError if the item is missing, void or of another kind."""
    stored = await journal.load(run_id)
    if (item := stored.all_items().get(check_id(pending_id, "pending_id"))) is None:
        waiting = ", ".join(f"{item.id} ({item.tool})" for item in stored.open_items()) or "nothing"
        raise UsageError(f"Run {run_id} has no pending item {pending_id!r}. It waits for: {waiting}.")
    if item.kind != kind:
        raise UsageError(f"{pending_id} is {_HOW_TO_DECIDE[item.kind]}.")
    if item.void:
        raise UsageError(f"Run {run_id} was cancelled, which voided {pending_id}. If it is resumed, it asks again.")
    return stored, item


async def _decide(
    run_id: str, pending_id: str, kind: PendingKind, by: str | None, *, roles: str | Sequence[str] = (), **what: Any
) -> None:
    """Store a denial or a resolution, whose fields are `what`. Raises UsageError if another decision came first."""
    journal = await open_journal()
    stored, item = await open_item(journal, run_id, pending_id, kind)
    if kind == "unknown_outcome" and await _is_being_let_finish(journal, stored):
        raise UsageError(f"{item.tool} is still under way: a worker lets it finish, and then records its outcome.")
    vault = Vault(journal.key, stored.values)
    what = _as_data(what)
    for name in what.keys() & {"result", "reason"}:
        what[name] = await scrub_unread(_guards_of(item), vault, masked(what[name], vault))
    decision: Decision = plain(what | signed(what["verdict"], by, vault))
    signature = _signature(journal, decision, by, roles)
    stands = await journal.decide(stored, item, decision, {of_run(run_id): vault.fresh}, signature)
    if stands is None or any(stands.get(key) != value for key, value in what.items() if key != "reason"):
        raise outvoted(run_id, pending_id, vault.unmask(stands))


def signed(verdict: Verdict, by: str | None, vault: Vault) -> Decision:
    """A decision with who made it and when. The name is masked into the run's vault."""
    return {"verdict": verdict, "by": masked(name_or_user(by), vault), "at": decided_at()}


def outvoted(run_id: str, pending_id: str, stands: Decision | None) -> UsageError:
    """The error for a decision that did not come first."""
    if stands is None:
        return UsageError(f"Run {run_id} no longer waits for {pending_id}.")
    if stands.get("timed_out"):
        return UsageError(f"{pending_id} has timed out, so run {run_id} goes on without it.")
    verdict = f"{stands['verdict']} by {stands['by'] or 'someone'} at {stands['at']}"
    return UsageError(f"{pending_id} was already decided otherwise: {verdict}. The first decision stands.")


def _as_data(value: Json) -> Json:
    try:
        data: Json = plain(value)
    except ValueError as error:
        raise UsageError(f"That cannot be stored as JSON: {error}") from None
    return data


async def _edit_of(item: PendingItem, arguments: Json, vault: Vault) -> Json | None:
    """What the tool is to be given, masked, if the person has changed anything.

    They edit what they were shown, which has been through the tool's validators. So a value that they left alone is
    put back as the call had it, lest a validator change it twice.
    """
    current = item.current_arguments
    shown = vault.unmask(item.will_run)
    edited = {}
    for name, value in arguments.items():
        if name in current and value == vault.unmask(current[name]):
            edited[name] = current[name]
        elif name not in shown or value != shown[name]:
            argument = await scrub_unread(_guards_of(item), vault, {name: value})
            edited |= _masked_like(current, argument, vault)
        elif name in current:
            edited[name] = current[name]
    return None if edited == current else edited


def _guards_of(item: PendingItem) -> GuardrailPipeline:
    """Guards that mask what the run's own would, but for what only its detectors find."""
    return GuardrailPipeline([PIIGuard(fields=item.personal_fields or ())])


def _masked_like(before: object, value: Any, vault: Vault) -> Any:
    """Edited data, in which each text is masked whole if it takes the place of one that was."""
    if isinstance(before, dict) and isinstance(value, dict):
        return {name: _masked_like(before.get(name), part, vault) for name, part in value.items()}
    if isinstance(before, list) and before and isinstance(value, list):
        return [_masked_like(before[min(index, len(before) - 1)], item, vault) for index, item in enumerate(value)]
    was_masked = isinstance(before, str) and before in vault.values
    if was_masked and isinstance(value, str) and value and vault.unmask(value) == value:
        kind = kind_of(str(before))
        if kind not in (INT_CARD, NUMBER):  # Those stand for numbers, and not for text.
            return vault.placeholder(kind, value)
    return value


def _signature(journal: Journal, decision: Decision, by: str | None, roles: str | Sequence[str]) -> SignOff:
    person = person_key(journal.key, str(by)) if by else None
    return SignOff(decision["by"], person, list(check_names(roles, "roles")), decision["at"], os.urandom(8).hex())


async def _is_being_let_finish(journal: Journal, stored: StoredRun) -> bool:
    """Whether the run was cancelled, and its worker is still letting a side effect finish.

    That call cannot be resolved yet: to say that it did not happen would free its Limits just as it happens.
    """
    if stored.row.status != "cancelled":
        return False
    ticket = await journal.db.read(partial(queue.find, run_id=stored.row.id))
    return bool(ticket and ticket.stop and ticket.is_attended(stored.row.updated))
