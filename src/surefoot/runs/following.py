"""Following a run from any process, and waiting for how it ends."""

import re
import time
from collections.abc import AsyncGenerator
from dataclasses import fields
from typing import Any, get_args

from pydantic import TypeAdapter

from surefoot.agent.finished import FinishedRun
from surefoot.config import check_id
from surefoot.conversation.output import Output, output_for
from surefoot.errors import ReplayMismatchError, RunCancelledError, SurefootError, UsageError
from surefoot.events import Event, PartialEvent, PausedEvent, ResultEvent
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal
from surefoot.journal.following.events import StoredEvent, closing_id
from surefoot.journal.following.watching import Feed, Poller
from surefoot.journal.pending import is_open
from surefoot.journal.store import StoredRun, no_such_run
from surefoot.kernel import PartialOutput, failures
from surefoot.runs.reading import pending_of
from surefoot.skills import SkillResult, StepResult
from surefoot.types import AgentResult, AgentRunResult, Usage

_CLASSES = {kind.type: kind for kind in get_args(Event)}


class SetAsideError(SurefootError):
    """The deployed code raised before it had got the run any further. The run has not failed."""


class _MisconfiguredWorkerError(SetAsideError, UsageError):
    """The run is set aside for a UsageError, as when no worker has its agent."""


async def follow(run_id: str, after: int | str | None = None) -> AsyncGenerator[Event, None]:
    """A run's events, from the one after the event whose `id` is `after`, and then as they happen.

    It ends with `result` or `paused`, or raises the run's error. Given the id of the `paused` event, it waits for the
    run to go on. Leaving it does not affect the run.
    """
    journal = await open_journal()
    seen = _event_id(after)
    position = 0
    drafts: dict[str, PartialOutput] = {}
    with Poller.watch(journal, check_id(run_id, "run_id"), wants_events=True) as (feed, fresh):
        await fresh
        while True:
            await _confirm_any_crash(journal, feed)
            vault = Vault(b"", feed.values)
            if position < len(feed.events):
                batch = feed.events[position:]
                position = len(feed.events)
                for stored in batch:
                    if stored.id > seen and stored.data["type"] in _CLASSES:
                        yield _restored(run_id, stored, vault)
                    if (draft := _advanced(drafts, stored, vault)) and stored.id >= seen:
                        yield PartialEvent(run_id, stored.data["scope"], draft.data, id=stored.id + 1)
                continue  # The feed may have moved on while the reader was busy.
            if run := _ended(feed):
                if closing_id(run.row.epoch) > seen:
                    yield ResultEvent(run_id, "", result_of(journal, run, None), id=closing_id(run.row.epoch))
                return
            if (run := feed.stopped) and run.row.status == "paused":
                is_news = closing_id(run.row.epoch) > seen
                if is_news and (feed.ticket is None or not can_go_on(run)):
                    yield PausedEvent(run_id, "", pending_of(run), id=closing_id(run.row.epoch))
                    return
            await feed.changed()


async def until_done(journal: Journal, run_id: str) -> StoredRun:
    """Wait, through any pauses, until the run is done. Raises its error if it ends otherwise."""
    with Poller.watch(journal, run_id, wants_events=False) as (feed, fresh):
        await fresh
        while True:
            await _confirm_any_crash(journal, feed)
            if run := _ended(feed):
                return run
            await feed.changed()


def can_go_on(run: StoredRun) -> bool:
    """Whether anything that a paused run waits for has come, or it is time to try again to settle a doubt."""
    for item_id in run.log.end["waiting"]:
        item = run.pending.get(item_id)
        if item is None or not is_open(item, run.log) or (item.next_try_at and item.next_try_at <= time.time()):
            return True
    return False


def error_of(run: StoredRun) -> Exception | None:
    """Why the run failed, or why it is set aside."""
    vault = Vault(b"", run.values)
    if run.row.status == "failed":
        return failures.revive(vault.unmask(run.log.end["error"]))
    if not run.row.problem or run.row.status == "cancelled":
        return None
    problem = vault.unmask(run.row.problem)
    # A problem that is no mismatch starts with the class of its error.
    kind = SetAsideError if re.match(r"\w+: ", problem) else ReplayMismatchError
    if problem.startswith("UsageError: "):
        kind = _MisconfiguredWorkerError
    return kind(f"Run {run.row.id} is set aside for now. {problem}")


def result_of(journal: Journal, stored: StoredRun, response_model: Any, own: Output | None = None) -> Any:
    """What the agent or skill returned. `own` is the agent's output type, in a process that has its code."""
    given = stored.log.input
    vault = Vault(journal.key, stored.values)
    if given["kind"] == "skill":
        facts = stored.log.end["result"]
        assert facts
        by, value, metadata = vault.unmask(facts.get("answer") or [[], facts["text"], {}])
        value = value if response_model is None else TypeAdapter(response_model).validate_python(value)
        return SkillResult(stored.row.agent, tuple(by), value, metadata, {}, stored.log.spend().dollars, stored.row.id)
    shape = given.get("output")
    output = output_for(response_model)
    if response_model is None and shape and own:
        output = own
    elif response_model is None and shape in ("object", "wrapped"):
        output = Output(adapter=TypeAdapter(dict[str, Any]), wrapped=shape == "wrapped")
    finished = FinishedRun.stored(stored.row.id, stored.log, vault, output)
    if shape:
        return finished.typed()
    return finished.classic() if response_model is None else finished.output


def output_of(result: object) -> object:
    """The answer in what a classic agent, a typed agent, a skill or one of its steps returned."""
    if isinstance(result, AgentResult):
        return result.content
    if isinstance(result, AgentRunResult):
        return result.output
    return result.value if isinstance(result, SkillResult | StepResult) else result


async def _confirm_any_crash(journal: Journal, feed: Feed) -> None:
    """If the feed shows an owner that is gone, return once that is known to be a crash, or the feed has caught up."""
    while (shown := feed.stopped) and shown.row.seems_abandoned():
        now = await journal.find(feed.run_id)
        if feed.stopped is not shown:
            continue
        if now and now.row.seems_abandoned():
            return
        await feed.changed()


def _ended(feed: Feed) -> StoredRun | None:
    """The run if it is done, or None if it may still get there. Otherwise raises what stopped it."""
    run = feed.stopped
    ticket = feed.ticket
    error: Exception | None = None
    if not feed.exists:
        raise no_such_run(feed.run_id)
    if run is None or run.row.status == "done":
        return run
    if run.row.status == "cancelled":
        if not (ticket and ticket.is_attended(run.row.updated)):  # Its worker may be letting a side effect finish.
            error = RunCancelledError(f"Run {feed.run_id} was cancelled. Only `resume` takes it further.")
    elif run.row.status == "failed" or (ticket and ticket.set_aside):
        error = error_of(run)
    elif ticket is None and not run.log.was_submitted and run.row.state() == "crashed":
        error = SurefootError(f"The process that had run {feed.run_id} has died. Resume the run to go on with it.")
    if isinstance(error, SurefootError):
        error.run_id = feed.run_id
    if error:
        raise error
    return None


def _advanced(drafts: dict[str, PartialOutput], stored: StoredEvent, vault: Vault) -> PartialOutput | None:
    """Keep each scope's typed answer as far as it has been written. Returns one that this event has added to."""
    data = stored.data
    if data["type"] in ("retry", "model_call"):
        drafts.pop(data["scope"], None)
    if "shape" not in data:
        return None
    draft = drafts.setdefault(data["scope"], PartialOutput(wrapped=data["shape"] == "wrapped"))
    return draft if draft.feed(vault.unmask(data["text"])) else None


def _restored(run_id: str, stored: StoredEvent, vault: Vault) -> Event:
    kind = _CLASSES[stored.data["type"]]
    given = {field.name: vault.unmask(stored.data[field.name]) for field in fields(kind) if field.name in stored.data}
    if "usage" in given:
        given["usage"] = Usage(**given["usage"])
    if given.get("error"):
        given["error"] = failures.revive(given["error"])
    event: Event = kind(run_id=run_id, id=stored.id, **given)
    return event


def _event_id(after: object) -> int:
    if after is None:
        return 0
    if isinstance(after, int | str) and (text := str(after).strip()).isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    raise UsageError(f"after must be the id of an event that follow gave, not {after!r:.80}.")
