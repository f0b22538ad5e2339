"""Opening a run (new, resumed or forked), joining the one around us, and closing it."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from surefoot.config import setting
from surefoot.engine import failures, mismatch, threads
from surefoot.engine.budget import Budget
from surefoot.engine.run import Run, Shared, current
from surefoot.engine.setup import Setup
from surefoot.engine.tape import Tape
from surefoot.errors import JournalError, RunBusyError, RunCancelledError, RunPaused, SurefootError, UsageError
from surefoot.events import Event
from surefoot.guardrails import cut
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal
from surefoot.journal.log import Log, content_ids, in_order, whole_entry
from surefoot.journal.store import SUBMITTED, StoredRun
from surefoot.journal.writer import Writer
from surefoot.types import Json

T = TypeVar("T")

labels: ContextVar[Json | None] = ContextVar("surefoot_labels", default=None)  # Stored with each run that starts.
# These hear the events of each run that starts or resumes, an agent's or a skill's.
readers: ContextVar[tuple[Callable[[Event], None], ...]] = ContextVar("surefoot_readers", default=())


def new_tape(journal: Journal, run_id: str | None, name: str) -> Tape:
    """Follow it with `begin`."""
    run_id = run_id or os.urandom(12).hex()
    return Tape(run_id, Log(), Vault(journal.key), Writer.create(journal, run_id, name))


def begin(run: Run, task: str, given: Json) -> None:
    """Store what a new run was given, masked by the caller. `task` is for lists of runs."""
    assert run.tape.writer
    run.tape.writer.row.task = run.scrub(cut(task, 300)).encode(errors="replace").decode().replace("\0", " ")
    if run.tape.log.input.get("kind") == SUBMITTED:
        run.tape.writer.drop_submission()
    run.tape.log.input |= {"type": "input", **given} | ({"labels": labels.get()} if labels.get() else {})
    run.tape.write(run.tape.log.input)


def check_identity(stored: StoredRun, kind: str, name: str, task_key: str | None) -> None:
    run_id, given = stored.row.id, stored.log.input
    if given.get("kind") == SUBMITTED:
        raise UsageError(f"Run {run_id} was submitted to Temporal and has not started. Only a worker can start it.")
    if (given.get("kind"), stored.row.agent) != (kind, name):
        raise UsageError(f"Run {run_id} belongs to the {given.get('kind')} {stored.row.agent}, not the {kind} {name}.")
    if task_key is not None and task_key != given["task_key"]:
        raise UsageError(f"Run {run_id} exists with a different task. Use a new run_id for a new task.")


async def resume_tape(journal: Journal, stored: StoredRun, *, explicit: bool, take_over: bool = False) -> Tape:
    """Take an unfinished run over. Only an `explicit` resume revives a cancelled one."""
    row = stored.row
    error: SurefootError | None = None
    if row.status == "cancelled" and not explicit:
        error = RunCancelledError(f"Run {row.id} was cancelled. Only `resume` takes it further.")
    elif not take_over and row.state() == "running":
        error = RunBusyError(f"Run {row.id} is still running. Wait for it, or resume with take_over=True.")
    if error:
        error.run_id = row.id
        raise error
    writer, stored = await Writer.claim(journal, row)
    return Tape(row.id, stored.log, Vault(journal.key, stored.values), writer, stored.pending)


def fork_tape(journal: Journal, stored: StoredRun, at: int, name: str) -> Tape:
    """A new run that inherits the finished effects before `at`."""
    effects = list(stored.log.effects.values())
    if type(at) is not int or not 0 <= at <= len(effects):
        raise UsageError(f"at must be from 0 to {len(effects)}, an index into the effects of run {stored.row.id}.")
    tape = new_tape(journal, None, name)
    assert tape.writer
    tape.writer.row.task = stored.row.task
    tape.vault.values |= stored.values
    tape.vault.fresh += stored.values.items()
    # An effect that has others beneath it past the fork point has to be entered again.
    later = [effect.address.split("/") for effect in effects[at:]]
    entered = {"/".join(parts[:n]) for parts in later for n in range(1, len(parts))}
    kept = [e for e in effects[:at] if e.status != "started" and not e.reopened and e.address not in entered]
    given = stored.log.input | {"forked_from": [stored.row.id, at], "conversation_id": None, "memory": False}
    given.pop("submission", None)  # No worker knows of a fork.
    for part in (given, *(e.request for e in kept), *(e.result for e in kept)):
        for content in content_ids(part):
            tape.keep(stored.log.contents[content])
    for entry in (given, *(whole_entry(effect) | {"inherited": True} for effect in kept)):
        tape.write(entry)
        tape.log.add(entry)
    return tape


def root_run(tape: Tape, setup: Setup, deps: Any, cost_budget: float | None, default_budget: float) -> Run:
    chosen = next((d for d in (tape.log.budget, cost_budget, setting("cost_budget")) if d is not None), None)
    dollars = default_budget if chosen is None else chosen
    if tape.writer:
        tape.writer.row.budget = None if dollars == math.inf else dollars
    budget = Budget(dollars, chosen=chosen is not None, spend=tape.log.spend())
    return Run(tape, setup, budget, Shared(deps), handlers=setup.handlers, readers=readers.get())


async def within(start: Callable[[Run | None], Coroutine[Any, Any, T]]) -> T:
    """Call `start` with the run that this code is inside of, on that run's loop; or with None."""
    scope = current.get()
    if isinstance(scope, Run):
        scope.tape.check_open(f"{scope.path}@")  # As a new run it would have a new budget, and repeat side effects.
    loop = scope.loop if scope else None
    if scope is None or loop is None:
        return await start(None)
    if loop is not asyncio.get_running_loop():
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(within(start), loop))
    run = await scope.enter()
    with run.tape.busy():
        return await start(run)


def block_on(work: Callable[[], Coroutine[Any, Any, T]], instead: str) -> T:
    """Run async work from sync code: on the loop of the run around it, if there is one."""
    if threads.loop_is_running():
        raise RuntimeError(f"This would block the running event loop. Use `await {instead}` instead.")
    scope = current.get()
    if scope and (loop := scope.loop):
        return asyncio.run_coroutine_threadsafe(work(), loop).result()
    return threads.block_on(work())


async def own(run: Run, body: Callable[[], Awaitable[tuple[T, Json]]]) -> T:
    """Run `body` as the whole of a run. It returns the result, and what to store of it."""
    task = asyncio.current_task()
    if run.tape.writer and task:
        run.tape.writer.on_cancel = task.cancel
    try:
        result, stored = await body()
    except BaseException as error:
        outcome = await close(run, error=error)
        assert outcome
        if outcome is error:
            raise
        if isinstance(error, asyncio.CancelledError) and task:
            task.uncancel()
        raise outcome from None
    if outcome := await close(run, result=stored):
        raise outcome
    return result


async def close(run: Run, *, result: Json | None = None, error: BaseException | None = None) -> BaseException | None:
    """Store how a run ended and give up owning it. Returns what the caller should raise."""
    tape, writer = run.tape, run.tape.writer
    try:
        if writer:
            writer.on_cancel = None
        stop = error and (failures.stopper(error) or error)
        cut_off = not isinstance(stop, Exception | failures.Pause | None)
        while tape.nested:  # Siblings of a paused call, or runs that a tool did not wait for.
            for task in tape.nested.values() if cut_off else ():
                if task:
                    task.cancel()
            await asyncio.wait(list(tape.nested))
        end: Json = {"type": "end", "status": "done", "result": result}
        if stop and writer and writer.is_worker and (cut_off or writer.failure or isinstance(stop, JournalError)):
            end = {"type": "end", "status": "queued"}
        elif isinstance(stop, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
            end = {"type": "end", "status": "cancelled"}
        elif stop and not isinstance(stop, failures.Pause):
            end = {"type": "end", "status": "failed", "error": run.scrub(failures.describe(stop))}
            end["reopen"] = sorted(set(failures.culprits(error)))
        elif tape.waiting:
            end, error = {"type": "end", "status": "paused"}, _paused(tape)
            end["waiting"] = [item.id for item in tape.waiting.values()]
        elif tape.replay and (unused := tape.unused()):
            error = mismatch.unused(unused)
        if writer:
            tape.write(end)
            writer.end(end["status"])
            if end["status"] in ("done", "paused"):
                for name in tape.asked.keys() - {item.id for item in tape.waiting.values()}:
                    writer.drop_pending(name)
            with suppress(SurefootError):
                await writer.flush()
            if writer.failure and (isinstance(writer.failure, RunCancelledError) or not (cut_off or "error" in end)):
                error = writer.failure
        if isinstance(error, SurefootError):
            error.run_id = tape.run_id
        return error
    finally:
        tape.closed = True
        if writer:
            writer.release()


def _paused(tape: Tape) -> RunPaused:
    pending = [tape.waiting[address] for address in sorted(tape.waiting, key=in_order)]
    listed = ", ".join(f"{item.kind.replace('_', ' ')} of {item.tool} ({item.id})" for item in pending)
    advice = "Decide with runs.approve, runs.deny or runs.resolve, then resume it."
    return RunPaused(f"Run {tape.run_id} is paused for: {listed}. {advice}", pending)
