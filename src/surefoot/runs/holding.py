"""Stopping side effects in every process that shares the journal, and letting them go on."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from surefoot.callers import Caller
from surefoot.config import check_id, check_labels
from surefoot.errors import UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal
from surefoot.journal.controls import holds as stored_holds
from surefoot.journal.controls.holds import SETTLING_TIME, Hold
from surefoot.journal.controls.people import masked, name_or_user
from surefoot.journal.db.connection import Connection
from surefoot.journal.reading.selection import Where

LONGEST_REASON = 2_000


async def hold(
    tool: str | None = None,
    agent: str | None = None,
    labels: Mapping[str, str] | None = None,
    reason: str = "",
    by: str | None = None,
) -> Hold:
    """Keep side effects from starting, in any process, until `release`. With no filter, it stops them all.

    A call that it stops pauses on an item of kind `held`, and keeps its approval. Calls that are under way are left
    to finish, and this waits up to two seconds for them.

    Args:
        tool: Only calls of the tool, or the skill's step, that has or formerly had this name.
        agent: Only those made by this agent or skill, or beneath it.
        labels: Only those in runs that have all of these labels.
        reason: Shown with each call that is held.
        by: Who orders it. It defaults to the system's user.

    Returns:
        The hold, whose `id` is for `release`.
    """
    if not isinstance(reason, str) or len(reason) > LONGEST_REASON:
        raise UsageError(f"reason must be text of at most {LONGEST_REASON:,} characters.")
    made = Hold.new(
        tool=None if tool is None else check_id(tool, "tool"),
        agent=None if agent is None else check_id(agent, "agent"),
        labels=check_labels({} if labels is None else labels),
        reason=reason,
        by=name_or_user(by),
    )
    journal = await open_journal()
    vault = Vault(journal.key)
    to_store = replace(made, reason=masked(reason, vault), by=masked(made.by, vault))
    await journal.db.write(lambda db: stored_holds.add(db, journal.audit, to_store, vault.fresh))
    await _let_earlier_calls_begin(journal, made)
    return made


async def holds() -> list[Hold]:
    """The holds that are on, the oldest first."""
    journal = await open_journal()
    return await journal.db.read(partial(stored_holds.read_unmasked, audit=journal.audit))


async def holds_shown_to(caller: Caller) -> list[Hold]:
    """The holds within the caller's labels, and the wider ones that stop all of the caller's runs.

    A wider one may be about other customers too, so it comes without its reason and its author.
    """
    shown = []
    for each in await holds():
        if caller.sees(each.labels):
            shown.append(each)
        elif each.labels.items() <= caller.labels.items():
            shown.append(replace(each, reason="", by=None))
    return shown


async def release(hold_id: str, by: str | None = None) -> None:
    """End a hold. Submitted runs that it stopped go on by themselves, and others when they are resumed.

    Raises:
        UsageError: If no such hold is on.
    """
    journal = await open_journal()
    current = [each.id for each in await journal.db.read(stored_holds.read)]
    if check_id(hold_id, "hold_id") not in current:
        raise UsageError(f"There is no hold {hold_id!r}. Those that are on: {', '.join(current) or 'none'}.")
    await journal.db.write(partial(journal.decider.release_hold, hold_id=hold_id, by=name_or_user(by)))


async def _let_earlier_calls_begin(journal: Journal, made: Hold) -> None:
    """Wait until the calls that were let through before the hold have ended, or have had time to begin.

    Their starts are committed, but they may not have entered their tools. One that is slower looks at the holds again.
    """
    deadline = time.monotonic() + SETTLING_TIME
    rows = await Where.with_trials().with_status("running").rows(journal)
    run_ids = [row.id for row in rows if _may_match(made, row.labels)]
    while run_ids and time.monotonic() < deadline:
        if await journal.db.read(partial(_has_call_under_way, journal, run_ids[-1])):
            await asyncio.sleep(0.02)
        else:
            run_ids.pop()


def _may_match(made: Hold, labels: Mapping[str, str]) -> bool:
    """Whether a hold could stop a call in a run with these labels. A sub-agent may add one that its run lacks."""
    return all(labels.get(name, value) == value for name, value in made.labels.items())


def _has_call_under_way(journal: Journal, run_id: str, db: Connection) -> bool:
    stored = journal.read_run(db, run_id, outline=True)
    if stored is None or stored.row.state() != "running":
        return False
    calls = (effect for effect in stored.log.effects.values() if effect.kind == "call" and not effect.delegates)
    return any(effect.was_cut_off for effect in calls)
