"""What every page says of a run."""

from typing import TypedDict

from surefoot.guardrails.outsiders import for_people
from surefoot.journal.store import RunRow


class RunBrief(TypedDict):
    """A run in brief. Its task is masked."""

    id: str
    agent: str
    status: str
    task: str
    cost: float
    budget: float | None
    started: float
    labels: dict[str, str]
    conversation: str | None
    problem: str | None  # Why it cannot be resumed.
    attention: str | None  # What went wrong in it that its status does not tell.


def brief_of(row: RunRow) -> RunBrief:
    """A run in brief, which needs none of its entries."""
    return {
        "id": row.id,
        "agent": row.agent,
        "status": row.state(),
        "task": for_people(row.task),
        "cost": row.cost,
        "budget": row.budget,
        "started": row.started,
        "labels": row.labels,
        "conversation": row.conversation_id,
        "problem": row.problem,
        "attention": row.attention,
    }
