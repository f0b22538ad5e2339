"""The one way into a run, for agents and skills alike: new, resumed, forked or replayed."""

import math
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from surefoot.config import new_run_id, setting
from surefoot.errors import RunBusyError, RunCancelledError, SurefootError, UsageError
from surefoot.guardrails import cut
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, conversations, open_journal
from surefoot.journal.log.address import ROOT
from surefoot.journal.log.entries import Entry, Input
from surefoot.journal.log.folding import Log, content_ids, whole_entry
from surefoot.journal.privacy.values import SUBMITTED
from surefoot.journal.store import StoredRun
from surefoot.journal.writing.commits import releasing_on_error
from surefoot.journal.writing.writer import Writer
from surefoot.kernel import counting, recording
from surefoot.kernel.budget import Ceiling
from surefoot.kernel.closing import abandon
from surefoot.kernel.conversation.replies import consult
from surefoot.kernel.execution import Execution
from surefoot.kernel.invocation import Invocation, Runnable, Startable
from surefoot.kernel.mode import Mode
from surefoot.kernel.scope import Reader, Scope, Shared
from surefoot.kernel.setup import Setup, with_guards
from surefoot.kernel.transcript import Transcript
from surefoot.kernel.trial import Trial, current_trial
from surefoot.types import Json, well_formed

# The command line sets these for every run that it starts or resumes: how it found the code, and who hears the events.
launch: ContextVar[Json | None] = ContextVar("surefoot_launch", default=None)
readers: ContextVar[tuple[Reader, ...]] = ContextVar("surefoot_readers", default=())


@dataclass(frozen=True, slots=True)
class Resume:
    """Unlike a new start with the same id, this revives a cancelled run."""

    take_over: bool = False
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Fork:
    at: int


# None starts the run, or goes on with it if its id exists. An Execution is one that the caller has made: for a
# replay, for a check, or as a worker that has claimed the run.
Opening = Resume | Fork | Execution | None


async def run(runnable: Runnable, invocation: Invocation, opening: Opening = None) -> Any:
    """Start a run and see it through."""
    with releasing_on_error():
        scope = await _start(runnable, invocation, opening)
        try:
            return await runnable.finish(scope, invocation)
        except BaseException as error:
            if scope.execution.closed:
                raise
            raise await abandon(scope, error) from error.__cause__


async def start(runnable: Startable, invocation: Invocation, opening: Opening = None) -> Scope:
    """The root scope of a run, with its input stored. Whoever gets it has to close it."""
    with releasing_on_error():
        return await _start(runnable, invocation, opening)


async def _start(runnable: Startable, invocation: Invocation, opening: Opening) -> Scope:
    setup = runnable.setup()
    if isinstance(opening, Execution):
        execution = opening
    elif trial := current_trial.get():
        execution = await _open_in_trial(trial, runnable, invocation, opening)
    else:
        execution = await _open(runnable, invocation, opening)
    await recording.attach(execution)
    if invocation.cost_budget is not None:
        execution.log.budget = invocation.cost_budget
    scope = root_scope(execution, setup, invocation, runnable.cost_budget, runnable.default_budget)
    try:
        await counting.check_labels(scope)  # Before the input is stored, so that the run's id stays free.
        if execution.log.input.get("kind") in (None, SUBMITTED):
            task, given = await runnable.store_input(scope, invocation)
            given["kind"], given["task_key"] = runnable.kind, execution.fingerprint(runnable.task_data(invocation))
            begin(scope, task, given)
        if invocation.cost_budget is not None:
            execution.set_budget(invocation.cost_budget)
        if invocation.run_id and execution.mode is Mode.NEW:
            await execution.flush()  # Someone else may be starting a run with the same id.
    except BaseException as error:
        raise await abandon(scope, error) from error.__cause__
    return scope


def root_scope(
    execution: Execution,
    setup: Setup,
    invocation: Invocation,
    own_budget: float | None = None,
    default_budget: float = math.inf,
) -> Scope:
    chosen = next((d for d in (execution.log.budget, own_budget, setting("cost_budget")) if d is not None), None)
    dollars = default_budget if chosen is None else chosen
    if execution.writer:
        execution.writer.row.budget = None if dollars == math.inf else dollars
    budget = Ceiling(
        dollars, chosen is not None, execution.log.spend(), execution.trial.ceiling if execution.trial else None
    )
    if execution.trial and execution.trial.privacy_guards:
        setup = replace(setup, guards=with_guards(setup.guards, execution.trial.privacy_guards))
    shared = Shared(consult, execution.labels, setting("budgets", ()), invocation.deps)
    transcript = Transcript(execution, setup.guards)
    listeners = (*readers.get(), invocation.reader) if invocation.reader else readers.get()
    if execution.recorder and not listeners:
        listeners = (lambda event: None,)  # Only a scope that has a reader streams, and tells of its events.
    return Scope(execution, ROOT, setup, budget, shared, transcript, setup.handlers, listeners, execution.pass_number)


def begin(scope: Scope, task: str, given: Input) -> None:
    """Store what a new run was given. `task` is for lists of runs."""
    log, writer = scope.execution.log, scope.execution.writer
    assert writer
    writer.row.task = well_formed(scope.scrub(cut(task, 300))).replace("\0", " ")
    whole: Input = {**log.input, "type": "input", **given}
    if found := launch.get():
        whole["launch"] = found
    stored = whole.copy()
    if "add" in stored:
        stored["add"] = log.abbreviate(stored["add"])
    # In this order, so that an exception at any line leaves a run that has its task and can be found by its labels.
    writer.index()
    scope.execution.write(stored)
    if log.input:
        writer.drop_submission()
    log.input = whole


def new_execution(journal: Journal, name: str, invocation: Invocation, mode: Mode = Mode.NEW) -> Execution:
    run_id, labels = invocation.run_id or new_run_id(), invocation.labels or {}
    writer = Writer.create(journal, run_id, name, labels)
    return Execution(mode, run_id, Log(), Vault(journal.key), writer, labels=labels)


async def claim(journal: Journal, seen: StoredRun, mode: Mode = Mode.RESUME) -> Execution:
    """Take an unfinished run over, unless someone else has since it was `seen`."""
    status = seen.row.state()
    writer, stored = await Writer.claim(journal, seen.row)
    execution = Execution.of(mode, stored, journal.key, writer)
    execution.status_before = "crashed" if status == "running" else status
    return execution


def check_identity(stored: StoredRun, runnable: Startable) -> None:
    run_id, kind = stored.row.id, stored.log.input.get("kind")
    if kind == SUBMITTED:
        raise UsageError(f"Run {run_id} was submitted and has not started. Only a worker can start it.")
    if kind != runnable.kind or stored.row.agent not in (runnable.name, *runnable.formerly):
        advice = f' If it was renamed, give it formerly="{stored.row.agent}".' if kind == runnable.kind else ""
        raise UsageError(
            f"Run {run_id} belongs to the {kind} {stored.row.agent}, not the {runnable.kind} {runnable.name}.{advice}"
        )


def check_owner(stored: StoredRun, labels: dict[str, str] | None, conversation_id: str | None) -> None:
    """It may be another customer's run, so the error tells nothing of it."""
    row = stored.row
    if labels not in (None, row.labels) or conversation_id not in (None, row.conversation_id):
        raise UsageError(f"The run_id {row.id} is in use with other labels or another conversation_id. Use a new one.")


async def _open_in_trial(trial: Trial, runnable: Startable, invocation: Invocation, opening: Opening) -> Execution:
    """The run of an evaluation's trial, or one that its scorers start."""
    if opening:
        raise UsageError("A scorer may start runs, but cannot resume or fork one.")
    invocation.run_id, invocation.labels = trial.next_run_id(), trial.labels | (invocation.labels or {})
    execution = await _open(runnable, invocation, None, trial)
    execution.trial, execution.vault.values = trial, trial.values | execution.vault.values
    execution.vault.follow(trial.masked_before)
    if execution.writer:
        execution.writer.row.trial = trial.id
        if trial.past_run_id and execution.mode is Mode.NEW:
            execution.writer.note_original(trial.past_run_id)
    return execution


async def _open(
    runnable: Startable, invocation: Invocation, opening: Resume | Fork | None, trial: Trial | None = None
) -> Execution:
    journal, run_id = await open_journal(), invocation.run_id
    stored = await journal.load(run_id or "") if opening else await journal.find(run_id) if run_id else None
    if stored is None:
        return new_execution(journal, runnable.name, invocation)
    if isinstance(opening, Fork):
        return _fork(journal, stored, opening.at, runnable, invocation)
    if trial:
        opening = Resume(take_over=True)  # Only one process at a time has the evaluation.
    elif stored.row.trial:  # By itself it would run its tools for real.
        raise UsageError(f"Run {run_id} is a trial of an evaluation. Only `evals.evaluate` takes it further.")
    check_owner(stored, invocation.labels, invocation.conversation_id)
    check_identity(stored, runnable)
    if invocation.has_task and journal.fingerprint(runnable.task_data(invocation)) != stored.log.input["task_key"]:
        raise UsageError(f"Run {run_id} exists with a different task. Use a new run_id for a new task.")
    if stored.row.status == "done":
        return Execution.of(Mode.DONE, stored, journal.key)
    runnable.check_input(stored.row.id, stored.log.input, invocation)
    error: SurefootError | None = None
    if stored.row.status == "cancelled" and not opening:
        error = RunCancelledError(f"Run {run_id} was cancelled. Only `resume` takes it further.")
    elif stored.row.state() == "running" and not (opening and opening.take_over):
        error = RunBusyError(f"Run {run_id} is still running. Wait for it, or resume with take_over=True.")
    if error:
        error.run_id = run_id
        raise error
    return await claim(journal, stored, Mode.STRICT if opening and opening.strict else Mode.RESUME)


def _fork(journal: Journal, stored: StoredRun, at: int, runnable: Startable, invocation: Invocation) -> Execution:
    """A new run that inherits the finished effects before `at`."""
    run_id, log, effects = stored.row.id, stored.log, list(stored.log.effects.values())
    if log.input.get("kind") != runnable.kind:
        check_identity(stored, runnable)
    runnable.check_input(run_id, log.input, invocation)
    if type(at) is not int or not 0 <= at <= len(effects):
        raise UsageError(f"at must be from 0 to {len(effects)}, an index into the effects of run {run_id}.")
    execution = new_execution(journal, runnable.name, Invocation(labels=stored.row.labels), Mode.FORK)
    assert execution.writer
    execution.writer.row.task = stored.row.task
    execution.writer.index()
    execution.writer.note_original(run_id)
    execution.writer.execute(conversations.JOIN_FORK, (execution.run_id, run_id))
    execution.vault.values |= stored.values
    execution.vault.fresh += stored.values.items()
    # An effect that has others beneath it past the fork point has to be entered again.
    entered = {outer for effect in effects[at:] for outer in effect.address.parent.lineage()}
    kept = [effect for effect in effects[:at] if effect.stands and effect.address not in entered]
    given: Input = {**log.input, "forked_from": (run_id, at), "conversation_id": None, "memory": False}
    given.pop("submission", None)  # No worker knows of a fork.
    given.pop("submitted_to", None)
    for part in (given, *(effect.request for effect in kept), *(effect.result for effect in kept)):
        for name in content_ids(part):
            if name not in execution.log.contents:
                body = log.contents[name]
                execution.store(name, body, getattr(body, "origin", None) or log.origins.get(name))
    entries: list[Entry] = [given]
    for effect in kept:
        entries.append(entry := whole_entry(effect))
        entry["inherited"] = True
    for each in entries:
        execution.write(each)
        execution.log.add(each)
    execution.cursor.reread([])
    return execution
