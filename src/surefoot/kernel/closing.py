"""The one way out of a run: storing how this pass ended, and giving up owning it."""

import asyncio
from contextlib import suppress
from functools import partial

from surefoot.errors import JournalError, Pause, ReplayMismatchError, RunCancelledError, RunPaused, SurefootError
from surefoot.guardrails import cut
from surefoot.guardrails.scrubbing import read_at_once
from surefoot.journal import doubts
from surefoot.journal.log.address import ROOT
from surefoot.journal.log.entries import Answer, End
from surefoot.journal.pending import cut_off_items, in_words
from surefoot.kernel import failures
from surefoot.kernel.caught_pauses import stands_for_a_pause
from surefoot.kernel.replay import mismatch
from surefoot.kernel.run import Run
from surefoot.kernel.scope import Scope

_LONGEST_PROBLEM = 2000


async def abandon(scope: Scope, error: BaseException) -> BaseException:
    """Close a run that an error has ended. Returns what the caller should raise."""
    outcome = await close(scope, error=error) or error
    if outcome is not error and isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
        task.uncancel()
    return outcome


async def close(
    scope: Scope,
    *,
    answer: Answer | None = None,
    error: BaseException | None = None,
    leave_as_found: bool = False,
    problem: str | None = None,
    attention: str | None = None,
) -> BaseException | None:
    """End this pass over the run whose root scope is given, with its answer or with the error that stopped it.

    Returns what the caller should raise: RunPaused for a pause, for instance. None means that the run is done.
    With `leave_as_found`, an error does not fail the run, because it came before the run's own code. A `problem` is
    stored with a failure, to say why the run should not simply be tried again. `attention` says why someone
    should look at the run although it has its answer.
    """
    run = scope.run
    try:
        if run.recorder.is_storing:
            run.recorder.writer.on_cancel = None
        if stands_for_a_pause(run, error):
            error = Pause()
        stop = error and (failures.stopper(error) or error)
        is_cut_off = stop is not None and not isinstance(stop, Exception | Pause)
        await run.finish_busy_work(cancel=is_cut_off)

        end: End | None = None
        refusal = None if is_cut_off or problem else await _refusal(run, stop, leave_as_found)
        if refusal is None:
            end, error = _ending(scope, answer, error, stop, is_cut_off)
        elif refusal is not stop:
            error = refusal

        if run.recorder.is_storing and run.log.input:  # Without its input the run has not begun, and its id stays free.
            if end:
                _store_end(run, end, problem, attention)
            else:
                _store_refusal(scope, error)
            with suppress(SurefootError):
                await run.recorder.writer.flush()
            if _may_hold_a_contradiction(run):
                with suppress(SurefootError):
                    await doubts.flag_contradictions(run.recorder.journal, run.id)
            has_own_cause = is_cut_off or end is None or "error" in end
            failure = run.recorder.failure
            if failure and (isinstance(failure, RunCancelledError) or not has_own_cause):
                error = failure

        if isinstance(error, SurefootError):
            error.run_id = run.id
        if isinstance(error, ReplayMismatchError) and not run.mode.past_stands:
            mismatch.with_deploys(error, run.log)
        return error
    finally:
        for observer in run.observers:
            observer.on_close()
        run.recorder.close()


def _may_hold_a_contradiction(run: Run) -> bool:
    """Whether a doubt has been settled in this run, or may have been by another owner while a call was under way."""
    if run.recorder.failure and run.side_effects.started:
        return not isinstance(run.recorder.failure, JournalError)
    return any(item.kind == "unknown_outcome" and item.decision for item in run.replay.items.values())


async def _refusal(run: Run, stop: BaseException | None, leave_as_found: bool) -> BaseException | None:
    """Why a resume must leave the run as it was, if it must."""
    if not run.mode.resumes:
        return None
    replay = run.replay
    outstanding = replay.outstanding
    if isinstance(stop, Exception):
        # New code that fails on its way through the past must not take a run off the list of those that wait.
        is_waiting = replay.status_before == "paused" or outstanding.holds_question_beneath(ROOT)
        has_gone_on = replay.has_gone_live or isinstance(stop, failures.BROKEN)
        is_too_early = (is_waiting or leave_as_found) and not has_gone_on
        return stop if is_too_early or isinstance(stop, ReplayMismatchError) else None
    if leave_as_found and run.delayed:  # It has stepped aside before its code was entered.
        return None
    has_answer = not (stop or run.waiting or run.delayed or outstanding.turned_back)
    if not has_answer:
        await outstanding.wait_for_stragglers()
    refusal = outstanding.refusal(run.id, at_end=has_answer)
    if not refusal and outstanding.turned_back and run.recorder.is_storing and not outstanding.are_in_the_way:
        return ReplayMismatchError(f"Run {run.id} ended before all its parallel work had. Resume it again.")
    return refusal


def _ending(
    scope: Scope, answer: Answer | None, error: BaseException | None, stop: BaseException | None, is_cut_off: bool
) -> tuple[End, BaseException | None]:
    """The entry that ends this pass, and what its caller should raise. `stop` is the part of `error` that decides."""
    run = scope.run
    if stop and isinstance(run.stopped_by, RunCancelledError):
        return {"type": "end", "status": "cancelled"}, run.stopped_by
    if (
        stop
        and run.extensions.outages.requeues
        and (is_cut_off or run.recorder.failure or isinstance(stop, JournalError))
    ):
        return {"type": "end", "status": "queued"}, error
    if stop is not None and isinstance(stop, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
        return {"type": "end", "status": "cancelled"}, error
    if error and stop and not isinstance(stop, Pause):
        return _failure(scope, error, stop), error
    if run.delayed:
        return {"type": "end", "status": "queued"}, [*run.delayed.values()][-1]
    if run.waiting:
        waiting = [item.id for item in run.waiting.values()]
        return {"type": "end", "status": "paused", "waiting": waiting}, _paused(run)
    if run.mode.is_replay and (unused := run.replay.unused()):
        error = mismatch.unused(unused)
    if answer and "add" in answer:
        answer = {**answer, "add": run.log.abbreviate(answer["add"])}
    return {"type": "end", "status": "done", "result": answer}, error


def _failure(scope: Scope, error: BaseException, stop: BaseException) -> End:
    described = failures.describe(stop)
    read_at_once(scope.setup.guards, scope.run.vault, described["message"])
    failure = scope.scrub(described)
    if step := failures.step_of(stop):
        failure["step"] = scope.scrub(step)
    return {"type": "end", "status": "failed", "error": failure, "reopen": sorted(set(failures.culprits(error)))}


def _store_refusal(scope: Scope, error: BaseException | None) -> None:
    """Put the status back as the resume found it, with the reason beside it."""
    status = scope.run.replay.status_before
    assert status, "Only a resume is refused."
    problem = str(error) if isinstance(error, ReplayMismatchError) else f"{type(error).__name__}: {error}"
    scope.run.recorder.writer.end(status, scope.scrub(cut(problem, _LONGEST_PROBLEM)))


def _store_end(run: Run, end: End, problem: str | None, attention: str | None) -> None:
    for observer in run.observers:
        observer.on_end(end)
    writer = run.recorder.writer
    run.replay.has_gone_live = True  # The run will not be left as it was, so nothing need be held back.
    run.recorder.write(end)
    if attention and end["status"] == "done":
        writer.call_attention(attention)
    writer.end(end["status"], problem)
    if end["status"] in ("done", "paused"):
        for item_id in _no_longer_asked(run, is_done=end["status"] == "done"):
            writer.drop_pending(item_id)
    elif run.extensions.executor.can_wait:
        for call in run.side_effects.under_way.values():
            writer.add_pending(call.question())
        if end["status"] != "queued" and cut_off_items(run.log):  # This pass may have ended before it came to them.
            writer.queue(partial(doubts.ask_about_cut_off_calls, writer.journal, run.id))


def _no_longer_asked(run: Run, *, is_done: bool) -> list[str]:
    """The ids of the items of earlier passes that this pass has got past, or has replaced with others."""
    waiting = {item.id for item in run.waiting.values()}
    ids = []
    for item in run.replay.items.values():
        if item.id in waiting or item.void or run.replay.outstanding.is_unclaimed(item.address):
            continue
        if is_done or not run.replay.was_left_out(item.address):
            ids.append(item.id)
    return ids


def _paused(run: Run) -> RunPaused:
    pending = [run.waiting[address] for address in sorted(run.waiting, key=lambda address: address.order)]
    listed = ", ".join(f"{in_words(item.kind)} of {item.tool} ({item.id})" for item in pending)
    advice = "Decide with runs.approve, runs.deny or runs.resolve, then resume it."
    if all(item.kind == "input" for item in pending):
        advice = "Resume it after runs.answer, runs.signal or its time-out."
    elif all(item.kind == "held" for item in pending):
        advice = f"{pending[0].reason} Resume it once that has ended."
    return RunPaused(f"Run {run.id} is paused for: {listed}. {advice}", pending)
