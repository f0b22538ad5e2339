"""Deciding for a paused run."""

import getpass
from contextlib import suppress
from functools import partial
from typing import Any

from surefoot.config import check_id
from surefoot.errors import UsageError
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.scrubbing import scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal
from surefoot.journal.codec import plain
from surefoot.journal.log.entries import Decision, Verdict
from surefoot.journal.pending import PendingItem, decided_at
from surefoot.journal.privacy.values import of_run
from surefoot.journal.queue import tickets as queue
from surefoot.journal.store import StoredRun
from surefoot.types import Json, PendingKind

_NOTHING: Any = object()
_VERBS: dict[PendingKind, str] = {"approval": "approve or deny", "unknown_outcome": "resolve", "input": "answer"}


async def approve(run_id: str, pending_id: str, arguments: Json | None = None, by: str | None = None) -> None:
    """Let a call run, with `arguments` in place of the model's if they are given."""
    if not isinstance(arguments, dict | None):
        raise UsageError(f"arguments must be a dict, not a {type(arguments).__name__}.")
    if scrub(GuardrailPipeline(["secrets"]), Vault(b""), arguments) != arguments:
        raise UsageError("The arguments hold an API key, and keys are never stored. Give it to the tool through deps.")
    await decide(run_id, pending_id, "approval", by, verdict="approved", arguments=arguments)


async def deny(run_id: str, pending_id: str, reason: str = "", by: str | None = None) -> None:
    """Refuse a call. The model is told the reason."""
    await decide(run_id, pending_id, "approval", by, verdict="denied", reason=str(reason or ""))


async def resolve(
    run_id: str, pending_id: str, result: Any = _NOTHING, *, rerun: bool = False, by: str | None = None
) -> None:
    """Settle an unknown outcome: give the `result` if the call did happen, or `rerun=True` if it did not."""
    if (result is _NOTHING) != bool(rerun):
        raise UsageError("Give either result=... (the call did happen) or rerun=True (it did not), and not both.")
    outcome: Json = {"verdict": "rerun"} if rerun else {"verdict": "resolved", "result": result}
    await decide(run_id, pending_id, "unknown_outcome", by, **outcome)


async def open_item(journal: Journal, run_id: str, pending_id: str, kind: PendingKind) -> tuple[StoredRun, PendingItem]:
    stored = await journal.load(run_id)
    if (item := stored.all_items().get(check_id(pending_id, "pending_id"))) is None:
        waiting = ", ".join(f"{item.id} ({item.tool})" for item in stored.open_items()) or "nothing"
        raise UsageError(f"Run {run_id} has no pending item {pending_id!r}. It waits for: {waiting}.")
    if item.kind != kind:
        raise UsageError(f"{pending_id} is an {item.kind.replace('_', ' ')}. Use {_VERBS[item.kind]} for it.")
    if item.void:
        raise UsageError(f"Run {run_id} was cancelled, which voided {pending_id}. If it is resumed, it asks again.")
    return stored, item


async def decide(run_id: str, pending_id: str, kind: PendingKind, by: str | None, **what: Any) -> None:
    journal = await open_journal()
    stored, item = await open_item(journal, run_id, pending_id, kind)
    if kind == "unknown_outcome" and await _is_being_let_finish(journal, stored):
        raise UsageError(f"{item.tool} is still under way: a worker lets it finish, and then records its outcome.")
    vault = Vault(journal.key, stored.values)
    try:
        what = scrub(GuardrailPipeline(["pii"] if "arguments" in what else ["secrets", "pii"]), vault, plain(what))
    except ValueError as error:
        raise UsageError(f"That cannot be stored as JSON: {error}") from None
    if what.get("arguments") == item.arguments:
        what["arguments"] = None
    decision: Decision = plain(what | signed(what["verdict"], by, vault))
    stands = await journal.decide(stored, item, decision, {of_run(run_id): vault.fresh})
    if stands is None or any(stands.get(key) != value for key, value in what.items() if key != "reason"):
        raise outvoted(run_id, pending_id, vault.unmask(stands))


async def _is_being_let_finish(journal: Journal, stored: StoredRun) -> bool:
    """Saying that such a call did not happen would free its Limits while it is about to."""
    if stored.row.status != "cancelled":
        return False
    ticket = await journal.db.read(partial(queue.find, run_id=stored.row.id))
    return bool(ticket and ticket.stop and ticket.is_attended(stored.row.updated))


def signed(verdict: Verdict, by: str | None, vault: Vault) -> Decision:
    """People are often named by their email address, which goes to the vault like any other."""
    name = scrub(GuardrailPipeline(["secrets", "pii"]), vault, str(by) if by else _user())
    return {"verdict": verdict, "by": name, "at": decided_at()}


def outvoted(run_id: str, pending_id: str, stands: Decision | None) -> UsageError:
    """The error for a decision that did not come first."""
    if stands is None:
        return UsageError(f"Run {run_id} no longer waits for {pending_id}.")
    if stands.get("timed_out"):
        return UsageError(f"{pending_id} has timed out, so run {run_id} goes on without it.")
    verdict = f"{stands['verdict']} by {stands['by'] or 'someone'} at {stands['at']}"
    return UsageError(f"{pending_id} was already decided otherwise: {verdict}. The first decision stands.")


def _user() -> str | None:
    with suppress(OSError, KeyError, ImportError):
        return getpass.getuser()
    return None
