"""The one way out of a run: storing how its execution ended, and giving up owning it."""

import asyncio
from contextlib import suppress

from surefoot.errors import JournalError, ReplayMismatchError, RunCancelledError, RunPaused, SurefootError
from surefoot.guardrails import cut
from surefoot.guardrails.scrubbing import read_at_once
from surefoot.journal.log.address import ROOT
from surefoot.journal.log.entries import Answer, End
from surefoot.journal.writing.writer import Writer
from surefoot.kernel import failures, mismatch
from surefoot.kernel.execution import Execution
from surefoot.kernel.scope import Scope


async def abandon(scope: Scope, error: BaseException) -> BaseException:
    """Close a run that an error has ended. Returns what the caller should raise."""
    outcome = await close(scope, error=error) or error
    if outcome is not error and isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
        task.uncancel()
    return outcome


async def close(
    scope: Scope, *, answer: Answer | None = None, error: BaseException | None = None
) -> BaseException | None:
    """Returns what the caller should raise."""
    execution, writer = scope.execution, scope.execution.writer
    try:
        if writer:
            writer.on_cancel = None
        stop = error and (failures.stopper(error) or error)
        is_cut_off = not isinstance(stop, Exception | failures.Pause | None)
        await execution.finish_nested(cancel=is_cut_off)
        if not is_cut_off and (refusal := await _refusal(execution, stop)):
            end, error = None, error if refusal is stop else refusal
        else:
            end, error = _ending(scope, answer, error, stop, is_cut_off)
        if writer and execution.log.input:  # Without its input the run has not begun, and its id stays free.
            _store(scope, writer, end, error)
            with suppress(SurefootError):
                await writer.flush()
            has_own_cause = is_cut_off or end is None or "error" in end
            if writer.failure and (isinstance(writer.failure, RunCancelledError) or not has_own_cause):
                error = writer.failure
        if isinstance(error, SurefootError):
            error.run_id = execution.run_id
        if isinstance(error, ReplayMismatchError) and not execution.mode.past_stands:
            mismatch.with_deploys(error, execution.log)
        return error
    finally:
        execution.closed = True
        if execution.recorder:
            execution.recorder.close()
        if writer:
            writer.release()


async def _refusal(execution: Execution, stop: BaseException | None) -> BaseException | None:
    """Why a resume must leave the run as it was, if it must."""
    accounts = execution.accounts
    if not execution.mode.resumes:
        return None
    if isinstance(stop, Exception):
        # New code that fails on its way through the past must not take a run off the list of those that wait.
        is_waiting = execution.status_before == "paused" or accounts.holds_question_beneath(ROOT)
        has_gone_on = execution.went_live or isinstance(stop, failures.BROKEN)
        is_too_early = (is_waiting or execution.is_being_prepared) and not has_gone_on
        return stop if is_too_early or isinstance(stop, ReplayMismatchError) else None
    has_answer = not (stop or execution.waiting or execution.outage.error or accounts.turned_back)
    if not has_answer:
        await accounts.wait_for_stragglers()
    refusal = accounts.refusal(execution.run_id, at_end=has_answer)
    if not refusal and accounts.turned_back and execution.writer and not accounts.are_in_the_way:
        return ReplayMismatchError(f"Run {execution.run_id} ended before all its parallel work had. Resume it again.")
    return refusal


def _ending(
    scope: Scope, answer: Answer | None, error: BaseException | None, stop: BaseException | None, is_cut_off: bool
) -> tuple[End, BaseException | None]:
    execution, writer = scope.execution, scope.execution.writer
    if stop and execution.stopped_by:
        return {"type": "end", "status": "cancelled"}, execution.stopped_by
    if stop and writer and writer.is_worker and (is_cut_off or writer.failure or isinstance(stop, JournalError)):
        return {"type": "end", "status": "queued"}, error
    if isinstance(stop, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
        return {"type": "end", "status": "cancelled"}, error
    if stop and not isinstance(stop, failures.Pause):
        read_at_once(scope.setup.guards, execution.vault, failures.describe(stop)["message"])
        failure, reopen = scope.scrub(failures.describe(stop)), sorted(set(failures.culprits(error)))
        if step := failures.step_of(stop):
            failure["step"] = scope.scrub(step)
        return {"type": "end", "status": "failed", "error": failure, "reopen": reopen}, error
    if execution.outage.error:
        return {"type": "end", "status": "queued"}, execution.outage.error
    if execution.waiting:
        waiting = [item.id for item in execution.waiting.values()]
        return {"type": "end", "status": "paused", "waiting": waiting}, _paused(execution)
    if execution.mode.is_replay and (unused := execution.cursor.unused()):
        error = mismatch.unused(unused)
    if answer and "add" in answer:
        answer = {**answer, "add": execution.log.abbreviate(answer["add"])}
    return {"type": "end", "status": "done", "result": answer}, error


def _store(scope: Scope, writer: Writer, end: End | None, error: BaseException | None) -> None:
    execution = scope.execution
    if end is None:
        assert execution.status_before
        problem = str(error) if isinstance(error, ReplayMismatchError) else f"{type(error).__name__}: {error}"
        writer.end(execution.status_before, scope.scrub(cut(problem, 2000)))
        return
    execution.write_at_last(end)
    writer.end(end["status"], execution.problem)
    if end["status"] in ("done", "paused"):
        waiting = {item.id for item in execution.waiting.values()}
        for name, item in execution.items.items():
            if name not in waiting and not item.void and not execution.accounts.is_unclaimed(item.address):
                writer.drop_pending(name)
    elif not execution.trial:
        for question in execution.unanswered.values():
            writer.add_pending(question())


def _paused(execution: Execution) -> RunPaused:
    pending = [execution.waiting[address] for address in sorted(execution.waiting, key=lambda address: address.order)]
    listed = ", ".join(f"{item.kind.replace('_', ' ')} of {item.tool} ({item.id})" for item in pending)
    advice = "Decide with runs.approve, runs.deny or runs.resolve, then resume it."
    if all(item.kind == "input" for item in pending):
        advice = "Resume it after runs.answer, runs.signal or its time-out."
    return RunPaused(f"Run {execution.run_id} is paused for: {listed}. {advice}", pending)
