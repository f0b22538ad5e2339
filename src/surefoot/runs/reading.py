"""One stored run, or one conversation, as users get it."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from surefoot.config import check_id
from surefoot.guardrails.vault import Vault, unmasked
from surefoot.journal import open_journal
from surefoot.journal.log.folding import RecordedEffect
from surefoot.journal.pending import as_pending, voided_among
from surefoot.journal.reading.view import RunView
from surefoot.journal.store import RunRow, StoredRun
from surefoot.types import Json, Message, Pending, copied


@dataclass(slots=True)
class RunSummary:
    """A stored run, as `runs.list` gives it.

    Attributes:
        run_id: Its id.
        agent: The name of its agent or skill.
        status: "queued", "running", "paused", "done", "failed", "cancelled" or "crashed".
        task: The first 300 characters of its task, masked.
        cost: What it has cost, in dollars.
        budget: Its ceiling in dollars, or None if it has none.
        started_at: When it began.
        updated_at: When it last changed.
        labels: Its labels.
        conversation_id: The conversation that it belongs to, if any.
        problem: Why the code that last tried could not go on with it.
        attention: What went wrong in it that `status` does not tell.
    """

    run_id: str
    agent: str
    status: str
    task: str
    cost: float
    budget: float | None
    started_at: datetime
    updated_at: datetime
    labels: dict[str, str] = field(default_factory=dict, kw_only=True)
    conversation_id: str | None = field(default=None, kw_only=True)
    problem: str | None = field(default=None, kw_only=True)
    attention: str | None = field(default=None, kw_only=True)

    @property
    def id(self) -> str:
        """The same as `run_id`."""
        return self.run_id


@dataclass(slots=True)
class RunDetail(RunSummary):
    """A stored run with all that it did, as `runs.get` gives it. It has the fields of a `RunSummary` too.

    Only `pending` and the names of people hold real values. All other text is masked.

    Attributes:
        pending: What it waits for.
        decisions: Each has `id`, `tool`, `verdict`, `by` and `at`. The verdict is "voided" for an approval that ceased
            to count before its call ran.
        effects: Its model calls, tool calls and records, in order.
        answer: Its answer, if it is done.
        error: What it failed with, if it did.
        total_tokens: The tokens of all its model calls.
        cost_is_exact: False if a part of the cost is an estimate.
        messages: Its transcript so far, without the instructions.
        requested_by: Who asked for it.
    """

    pending: list[Pending] = field(default_factory=list)
    decisions: list[Json] = field(default_factory=list)
    effects: list[RecordedEffect] = field(default_factory=list)
    answer: str | None = None
    error: str | None = None
    total_tokens: int = 0
    cost_is_exact: bool = True
    messages: list[Any] = field(default_factory=list)
    requested_by: str | None = None


def summary_of(row: RunRow) -> RunSummary:
    """A run, as `runs.list` gives it."""
    return RunSummary(**_summary_fields(row))


def _summary_fields(row: RunRow) -> Json:
    return {
        "run_id": row.id,
        "agent": row.agent,
        "status": row.state(),
        "task": row.task,
        "cost": row.cost,
        "budget": row.budget,
        "started_at": datetime.fromtimestamp(row.started, UTC),
        "updated_at": datetime.fromtimestamp(row.updated, UTC),
        "labels": row.labels,
        "conversation_id": row.conversation_id,
        "problem": row.problem,
        "attention": row.attention,
    }


def detail_of(view: RunView) -> RunDetail:
    """A run, as `runs.get` gives it."""
    vault = Vault(b"", view.stored.values)
    return RunDetail(
        **_summary_fields(replace(view.row, cost=view.spend.dollars)),
        pending=pending_of(view.stored),
        requested_by=vault.unmask(view.row.requested_by),
        decisions=_decisions_in(view, vault),
        effects=[*view.log.effects.values()],
        answer=view.answer,
        error=view.error,
        total_tokens=view.spend.total_tokens,
        cost_is_exact=not view.spend.estimates,
        messages=copied(view.transcript),
    )


def _decisions_in(view: RunView, vault: Vault) -> list[Json]:
    voided = voided_among(view.items.values(), view.log)
    decisions = []
    for item in view.items.values():
        if not item.decision or item.kind == "held":
            continue
        decision = {"id": item.id, "tool": item.tool, **item.decision, "by": vault.unmask(item.decision["by"])}
        if item.policy and item.verdict == "approved":
            decision["approved_by"] = vault.unmask(item.approvers)
        if item.id in voided and item.verdict == "approved":
            decision["verdict"] = "voided"
        decisions.append(decision)
    return decisions


def pending_of(stored: StoredRun) -> list[Pending]:
    """What a run waits for, with real values."""
    vault = Vault(b"", stored.values)
    run_id = stored.row.id
    return [as_pending(item, run_id, vault) for item in stored.open_items()]


async def get(run_id: str) -> RunDetail:
    """Give the stored run of this id, with all that it did. Raises UsageError if there is none."""
    return detail_of(RunView(await (await open_journal()).load(run_id)))


async def conversation(conversation_id: str) -> list[Message]:
    """All of a conversation's messages, with real values."""
    history = await (await open_journal()).conversation(check_id(conversation_id, "conversation_id"))
    vault = Vault(b"", history.values)
    return [unmasked(vault, message) for message in history.messages]
