"""The data of a run's page. All of it is masked, except the items that await a decision, and who made one."""

import time
from typing import TypedDict

from surefoot.guardrails.outsiders import for_people
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal
from surefoot.journal.log.entries import Decision, Verdict
from surefoot.journal.pending import PendingItem
from surefoot.journal.reading.view import RunView
from surefoot.runs.commands import resume_command
from surefoot.types import StopReason
from surefoot.viewer.cards import Card, card_of, literal
from surefoot.viewer.summary import Summary, summary_of
from surefoot.viewer.timeline import Plan, Row, Timeline, compact

_COUNTS = """SELECT (SELECT COUNT(*) FROM entries WHERE run_id = ?), COUNT(*), COUNT(decision),
    COUNT(CASE WHEN expires <= ? THEN 1 END) FROM pending WHERE run_id = ?"""


class Decided(TypedDict):
    id: str
    tool: str
    call: str  # The arguments that the decision is for: the edited ones, if there are any.
    edited: str | None  # What the model had asked for in their place.
    verdict: Verdict
    by: str | None
    at: str
    reason: str | None
    result: str | None
    is_void: bool  # A cancellation came before the call could run.
    is_over: bool  # The run has acted on it.


class RunPage(Summary):
    version: str | None
    answer: str | None
    answered_by: str | None  # If the run was handed over.
    error: str | None
    failed_step: str | None
    guard: str | None
    stop_reason: StopReason | None
    forked_from: str | None
    resume: str | None  # The command. An evaluation's trial has none.
    submitted: bool
    is_trial: bool
    has_messages: bool
    awaits_budget: bool
    tokens: int
    exact: bool
    seconds: float
    rows: list[Row]
    plans: list[Plan]
    pending: list[Card]
    decisions: list[Decided]
    timed_out: list[str]  # The tools whose time ran out since the run last went on.


async def version(journal: Journal, run_id: str) -> str | None:
    """Text that changes whenever the run's page would, and is cheap to get."""
    rows = await journal.rows("id = ?", (run_id,))
    counts = await journal.db.read(lambda db: db.execute(_COUNTS, (run_id, time.time(), run_id)).fetchone())
    return f"{rows[0].state()} {rows[0].updated} {counts}" if rows else None


def run_page(view: RunView, version: str | None) -> RunPage:
    timeline, vault, items = Timeline(view), Vault(b"", view.stored.values), view.items.values()
    decisions = [_decided(view, item, item.decision, vault) for item in items if item.decision]
    undecided = (item for item in items if not (item.decision or item.void or item in view.open_items))
    own_calls = [row for row in timeline.rows if row["kind"] == "model" and not row["depth"]]
    return {
        **summary_of(view.row),
        "version": version,
        "task": for_people(view.task),
        "cost": view.spend.dollars,
        "answer": view.answer,
        "answered_by": next((row.get("agent") for row in reversed(own_calls)), None),
        "error": view.error,
        "failed_step": view.failed_step,
        "guard": view.guard,
        "stop_reason": view.stop_reason,
        "forked_from": view.forked_from,
        "resume": None if view.row.trial else resume_command(view.id, view.launch),
        "submitted": view.log.was_submitted,
        "is_trial": bool(view.row.trial),
        "has_messages": bool(view.log.input.get("add")),
        "awaits_budget": view.awaits_budget,
        "tokens": view.spend.total_tokens,
        "exact": not view.spend.estimates,
        "seconds": timeline.seconds,
        "rows": timeline.rows,
        "plans": timeline.plans,
        "pending": [] if view.row.trial else [card_of(item, view.id, vault) for item in view.open_items],
        "decisions": sorted(decisions, key=lambda decision: decision["at"]),
        "timed_out": [item.tool for item in undecided if item.expires_at],
    }


def _decided(view: RunView, item: PendingItem, decision: Decision, vault: Vault) -> Decided:
    node, edited = view.tree[item.address], decision.get("arguments")
    effect = node.effect
    has_begun = bool(effect and item.kind == "approval")
    return {
        "id": item.id,
        "tool": item.tool,
        "call": compact(item.arguments if edited is None else edited),
        "edited": None if edited is None else compact({k: v for k, v in item.arguments.items() if edited.get(k) != v}),
        "verdict": decision["verdict"],
        "by": vault.unmask(decision["by"]),
        "at": decision["at"],
        "reason": decision.get("reason"),
        "result": literal(decision["result"]) if "result" in decision else None,
        "is_void": item.void and decision["verdict"] == "approved" and not has_begun,
        "is_over": has_begun or item is not node.items[-1] or bool(effect and effect.status != "started"),
    }
