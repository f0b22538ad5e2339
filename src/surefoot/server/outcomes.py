"""What the server reads of a stored run, beyond what `surefoot.runs` gives."""

import asyncio
import time
from functools import partial

from surefoot.config import setting
from surefoot.errors import BudgetExceededError, UsageError
from surefoot.journal import open_journal
from surefoot.journal.codec import plain
from surefoot.journal.following import watching
from surefoot.kernel import runnable_of
from surefoot.runs.following import error_of, output_of
from surefoot.server.shapes import ServedResult
from surefoot.skills import SkillResult
from surefoot.types import AgentResult, AgentRunResult

LONGEST_WAIT_FOR_ROOM = 2.0  # Seconds. After that, a spent Budget shows in the run's stream.


def served_result(returned: AgentResult | AgentRunResult[object] | SkillResult) -> ServedResult:
    """The event for what a run returned. It has only the answer: the transcript holds tools' arguments and results."""
    cost = returned.total_cost if isinstance(returned, AgentResult) else returned.cost
    stop_reason = None if isinstance(returned, SkillResult) else returned.stop_reason
    return ServedResult(output=plain(output_of(returned)), cost=cost, stop_reason=stop_reason)


async def refused_by_budget(target: object, run_id: str) -> BudgetExceededError | None:
    """Wait until a run that was just submitted has room for its first model call. Gives the error if it has none.

    A Budget is spent once the next call does not fit, which only the run itself can tell.
    """
    if not _has_budgets(target):
        return None
    journal = await open_journal()
    deadline = time.monotonic() + LONGEST_WAIT_FOR_ROOM
    pause = 0.003
    while await journal.db.read(partial(watching.is_starting, run_id=run_id)):
        if time.monotonic() > deadline:
            return None
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    if not any(row.status == "failed" for row in await journal.rows_of([run_id])):
        return None
    stored = await journal.find(run_id)
    error = error_of(stored) if stored else None
    return error if isinstance(error, BudgetExceededError) else None


def _has_budgets(target: object) -> bool:
    try:
        return bool(setting("budgets", ()) or runnable_of(target).setup().budgets)
    except UsageError:  # Such as an agent with no model. Its run fails with that.
        return False
