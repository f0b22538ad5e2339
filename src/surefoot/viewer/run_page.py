"""The data of a run's page. All of it is masked, except the items that await a decision, and who made one."""

from functools import partial
from typing import TypedDict

from pydantic import BaseModel

from surefoot.callers import Caller
from surefoot.cards.showing import literal
from surefoot.config import check_id
from surefoot.guardrails.outsiders import for_people
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal, pending
from surefoot.journal.codec import digest
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.entries import Decision, Verdict
from surefoot.journal.pending import PendingItem
from surefoot.journal.reading import browsing
from surefoot.journal.reading.view import RunView
from surefoot.journal.store import RunRow
from surefoot.runs.commands import resume_command
from surefoot.types import StopReason
from surefoot.viewer.access import load_run, no_such_run
from surefoot.viewer.summary import RunBrief, brief_of
from surefoot.viewer.timeline import ShownPlan, Timeline, TimelineRow, compact
from surefoot.viewer.waiting import Waiting, waiting_of


class RunQuery(BaseModel):
    """Which run to show."""

    run: str
    seen: str = ""  # The version that the page already shows.


class Decided(TypedDict):
    """A decision that was made in a run."""

    id: str
    tool: str
    call: str  # The arguments that the decision is for: the edited ones, if there are any.
    edited: str | None  # What the model had asked for in their place.
    verdict: Verdict
    by: list[str]  # Under a policy, all who approved.
    at: str
    reason: str | None
    result: str | None
    is_void: bool  # The approval no longer counts: the run was cancelled, or the call was asked about again.
    is_over: bool  # The run has acted on it.


class RunPage(RunBrief):
    """All that a run's page shows, but for what its rows show when they are opened."""

    version: str
    answer: str | None
    answered_by: str | None  # If the run was handed over.
    error: str | None
    failed_step: str | None
    guard: str | None
    stop_reason: StopReason | None
    forked_from: str | None
    resume: str | None  # The command. An evaluation's trial has none.
    is_block: bool  # Of `open_run`. It goes on only when its block is entered again, and no command does that.
    submitted: bool
    is_trial: bool
    has_messages: bool
    awaits_budget: bool
    tokens: int
    cached_share: float  # Of the input, from 0 to 1.
    exact: bool
    seconds: float
    rows: list[TimelineRow]
    plans: list[ShownPlan]
    pending: list[Waiting]
    decisions: list[Decided]
    timed_out: list[str]  # The tools whose time ran out since the run last went on.


async def run_page(caller: Caller, given: RunQuery) -> RunPage | None:
    """A run's page, or None if it is still the version `seen`. Raises ViewerRefusal if the caller has no such run."""
    journal = await open_journal()
    rows = await journal.rows_of([check_id(given.run, "run")])
    if not rows or not caller.sees(rows[0].labels):
        raise no_such_run(given.run)
    version = await journal.db.read(partial(_version, rows[0]))
    if version == given.seen:
        return None
    return _page(RunView(await load_run(caller, given.run)), caller, version)


def _version(row: RunRow, db: Connection) -> str:
    """Text that changes whenever the run's page would, and is far cheaper to get."""
    items = pending.read_items(db, row.id)
    undecided = len(browsing.undecided_items(db, [row.id]).get(row.id, ()))  # It falls when an item's time is up.
    facts = (row, row.state(), browsing.count_writes(db, row.id), items, undecided)
    return digest(repr(facts).encode(), 8)


def _page(view: RunView, caller: Caller, version: str) -> RunPage:
    timeline = Timeline(view)
    vault = Vault(b"", view.stored.values)
    items = view.items.values()
    voided = pending.voided_among(items, view.log)
    decisions = [
        _decided(view, item, item.decision, vault, is_void=item.id in voided)
        for item in items
        if item.decision and item.kind != "held"
    ]
    lapsed = (item for item in items if not (item.decision or item.void or pending.is_open(item, view.log)))
    own_calls = [row for row in timeline.rows if row["kind"] == "model" and not row["depth"]]
    return {
        **brief_of(view.row),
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
        "is_block": view.log.input.get("kind") == "block",
        "submitted": view.log.was_submitted,
        "is_trial": bool(view.row.trial),
        "has_messages": bool(view.log.input.get("add")),
        "awaits_budget": view.awaits_budget,
        "tokens": view.spend.total_tokens,
        "cached_share": view.cached_share,
        "exact": not view.spend.estimates,
        "seconds": timeline.seconds,
        "rows": timeline.rows,
        "plans": timeline.plans,
        "pending": [] if view.row.trial else [waiting_of(view.stored, item, caller) for item in view.open_items],
        "decisions": sorted(decisions, key=lambda decision: decision["at"]),
        "timed_out": [item.tool for item in lapsed if item.expires_at and item.kind != "held"],
    }


def _decided(view: RunView, item: PendingItem, decision: Decision, vault: Vault, *, is_void: bool) -> Decided:
    node = view.tree[item.address]
    effect = node.effect
    has_begun = bool(effect and item.kind == "approval")
    is_approval = decision["verdict"] == "approved"
    replaced = {name: value for name, value in item.arguments.items() if item.current_arguments.get(name) != value}
    return {
        "id": item.id,
        "tool": item.tool,
        "call": compact(item.will_run),
        "edited": None if item.edited is None else compact(replaced),
        "verdict": decision["verdict"],
        "by": vault.unmask(item.approvers if is_approval else [decision["by"] or "someone"]),
        "at": decision["at"],
        "reason": decision.get("reason"),
        "result": literal(decision["result"]) if "result" in decision else None,
        "is_void": is_approval and is_void,
        "is_over": has_begun or item is not node.items[-1] or bool(effect and effect.status != "started"),
    }
