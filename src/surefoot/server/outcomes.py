"""What the server reads of a stored run, beyond what `surefoot.runs` gives."""

import asyncio
import time
from functools import partial

from surefoot.config import setting
from surefoot.errors import BudgetExceededError, UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal
from surefoot.journal.codec import decode, plain
from surefoot.journal.following import watching
from surefoot.journal.privacy.values import SUBMITTED
from surefoot.journal.reading.view import RunView
from surefoot.journal.store import RunRow
from surefoot.kernel import runnable_of
from surefoot.runs.following import error_of, output_of
from surefoot.server.problems import refusal
from surefoot.server.shapes import ChatMessage, Result
from surefoot.skills import SkillResult
from surefoot.types import AgentResult, AgentRunResult, PendingKind, text_of

LONGEST_WAIT_FOR_ROOM = 2.0  # Seconds. After that, a spent Budget shows in the run's stream.


def served_result(returned: AgentResult | AgentRunResult[object] | SkillResult) -> Result:
    """Only the answer: the transcript in a result holds the tools' arguments and results."""
    cost = returned.total_cost if isinstance(returned, AgentResult) else returned.cost
    return Result(output=plain(output_of(returned)), cost=cost)


async def task_of(row: RunRow) -> str:
    """As the user wrote it. Until a worker starts the run, it waits among the run's masked values."""
    stored = await (await open_journal()).load(row.id)
    waiting = stored.values.get(SUBMITTED)
    return str(decode(waiting)["task"] if waiting else Vault(b"", stored.values).unmask(RunView(stored).task))


async def kind_of(row: RunRow, item_id: str) -> PendingKind:
    """Of an item that is open, or has been decided."""
    if item := (await (await open_journal()).load(row.id)).all_items().get(item_id):
        return item.kind
    raise refusal(404, "not_found", "The run waits for no such item.")


async def messages_in(conversation_id: str) -> list[ChatMessage]:
    """What the user and the assistant said, without what Surefoot itself told the model."""
    history = await (await open_journal()).conversation(conversation_id)
    vault, said = Vault(b"", history.values), []
    for message, source in zip(history.messages, history.sources, strict=True):
        role, text = message["role"], vault.unmask(text_of(message))
        if text and (role == "assistant" or (role == "user" and message.origin in ("user", None))):
            said.append(ChatMessage(role=role, content=text, run_id=source.rpartition(" ")[0]))
    return said


async def refused_by_budget(target: object, run_id: str) -> BudgetExceededError | None:
    """Wait until a run that was just submitted has room for its first model call, or has been refused it.

    A Budget is spent once the next call does not fit, which only the run itself can tell.
    """
    if not _has_budgets(target):
        return None
    journal, pause, deadline = await open_journal(), 0.002, time.monotonic() + LONGEST_WAIT_FOR_ROOM
    while await journal.db.read(partial(watching.is_starting, run_id=run_id)):
        if time.monotonic() > deadline:
            return None
        await asyncio.sleep(pause := min(pause * 1.5, 0.2))
    if not await journal.rows("id = ? AND status = 'failed'", [run_id]):
        return None
    error = (stored := await journal.find(run_id)) and error_of(stored)
    return error if isinstance(error, BudgetExceededError) else None


def _has_budgets(target: object) -> bool:
    try:
        return bool(setting("budgets", ()) or runnable_of(target).setup().budgets)
    except UsageError:  # Such as an agent with no model. Its run fails with that.
        return False
