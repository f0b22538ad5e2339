"""Finding out, before a deploy, whether new code can go on with the runs that are unfinished."""

import asyncio
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Literal

from surefoot.errors import Pause, ReplayMismatchError, RunPaused, UsageError
from surefoot.journal import Journal, open_journal
from surefoot.journal.opening import without_upgrading
from surefoot.journal.privacy.values import SUBMITTED
from surefoot.journal.reading.selection import Where
from surefoot.journal.store import StoredRun
from surefoot.kernel import (
    Invocation,
    Mode,
    Run,
    Runnable,
    check_labels_beforehand,
    check_limits,
    current,
    run_to_end,
    runnable_of,
)
from surefoot.runs.deps import DepsMaker

CheckVerdict = Literal["continues", "asks_again", "blocked"]


@dataclass(frozen=True, slots=True)
class RunCheck:
    """Whether one unfinished run would go on under new code.

    Attributes:
        run_id: The run's id. It is empty if there is no unfinished run, and new ones would be blocked.
        verdict: "continues", "asks_again" if a person would have to approve again, or "blocked".
        reason: Why, in words.
    """

    run_id: str
    verdict: CheckVerdict
    reason: str


async def check(agent_or_skill: object, deps: object = None) -> list[RunCheck]:
    """Try an agent's or a skill's unfinished runs against this code. Nothing is sent, called or written.

    Args:
        agent_or_skill: The new code.
        deps: Its deps, if it needs any.

    Returns:
        A verdict for each run, the oldest first.

    Raises:
        UsageError: If it is not given an agent or a skill.
    """
    return await check_with(agent_or_skill, None if deps is None else DepsMaker(lambda: deps))


async def check_with(target: object, deps: DepsMaker | None) -> list[RunCheck]:
    """`check`, with deps that are made for each run as a worker would make them."""
    runnable = runnable_of(target)
    async with without_upgrading():
        return await _check_all(runnable, deps, await open_journal())


async def _check_all(runnable: Runnable, deps: DepsMaker | None, journal: Journal) -> list[RunCheck]:
    where = Where().of_agent(runnable.name, *runnable.formerly).unfinished()
    found = []
    limit_problem = await _limit_problem(runnable, journal)
    for row in reversed(await where.rows(journal)):
        stored = await journal.find(row.id)
        if not (stored and _may_be_resumed(stored)):
            continue
        if limit_problem:
            found.append(RunCheck(row.id, "blocked", limit_problem))
        else:
            # In a task of its own, so that a check made from inside a run does not become a part of that run.
            trial = asyncio.create_task(_try(runnable, deps, journal, stored), context=_outside_any_run())
            found.append(RunCheck(row.id, *await trial))
    if limit_problem and not found:
        return [RunCheck("", "blocked", limit_problem)]
    return found


async def _limit_problem(runnable: Runnable, journal: Journal) -> str | None:
    """Why no run of this code could start, if one of its Limits would leave its counts behind."""
    try:
        setup = runnable.setup()
    except UsageError:  # Its model may be set only where it runs.
        return None
    try:
        await check_limits(setup, journal, writes=False)
    except UsageError as error:
        return str(error)
    return None


def _outside_any_run() -> Context:
    context = copy_context()
    context.run(current.set, None)
    return context


def _may_be_resumed(stored: StoredRun) -> bool:
    """Whether the run is still to go on. One that `runs.cancel` called off is not, but one that its caller left is."""
    status = stored.row.status
    return status != "done" and (status != "cancelled" or stored.log.end.get("status") == "cancelled")


async def _try(
    runnable: Runnable, deps: DepsMaker | None, journal: Journal, stored: StoredRun
) -> tuple[CheckVerdict, str]:
    """Take one run through its past with the new code. Gives the verdict and its reason."""
    given = stored.log.input
    if given.get("kind") not in (runnable.kind, SUBMITTED):
        return "blocked", f"It is a run of the {given.get('kind')} of that name, and this is not one."
    try:
        check_labels_beforehand(runnable, stored.row.labels)
    except UsageError as error:
        return "blocked", str(error)
    if given.get("kind") == SUBMITTED:
        return "continues", "It has not started."
    run = Run.of(stored, Mode.CHECK, journal.key)
    if run.replay.is_caught_up:
        return "continues", "It holds no side effect or approval."
    if not given.get("entry_is_json", True):
        return "continues", "It was not tried, since its entry is not JSON data and cannot be rebuilt."
    try:
        made = await deps.make(stored.row.id, stored.row.labels) if deps else None
        await run_to_end(runnable, Invocation(deps=made), run)
    except ReplayMismatchError as error:
        return "blocked", str(error)
    except (RunPaused, Pause):
        pass
    except Exception as error:
        if not run.replay.is_caught_up:  # Otherwise it got through the past, whose failure this may be.
            needs = " It was started with deps: pass them to the check." if given.get("deps") and deps is None else ""
            return "blocked", f"The code raised {type(error).__name__} on its way through the run's past.{needs}"
    refusals = [refusal for dry_run in run.replay.dry_run_checks if (refusal := await dry_run(journal))]
    if run.replay.asked_again:
        return "asks_again", " ".join(run.replay.asked_again)
    changes = dict.fromkeys(what for _, changed in run.replay.changes.values() for what in changed)
    reason = (
        f"New code takes over, with a change to: {', '.join(changes)}." if changes else "Its past is accounted for."
    )
    if not run.replay.is_caught_up:
        reason += " A part of it lies inside a tool or past a model call, which a check cannot enter."
    return "continues", " ".join([reason, *refusals])
