"""The one way into a run, for every client of the kernel: new, resumed, forked or replayed."""

import asyncio
import math
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Protocol

from surefoot.config import new_run_id, setting
from surefoot.errors import RunBusyError, RunCancelledError, SurefootError, UsageError
from surefoot.guardrails import cut
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal
from surefoot.journal.controls import people
from surefoot.journal.log.address import ROOT
from surefoot.journal.log.entries import Input
from surefoot.journal.log.folding import Log
from surefoot.journal.privacy.values import SUBMITTED
from surefoot.journal.store import StoredRun
from surefoot.journal.writing.commits import releasing_on_error
from surefoot.journal.writing.writer import Writer
from surefoot.kernel import closing, forks, labels, tracing
from surefoot.kernel.ceiling import Ceiling
from surefoot.kernel.extensions import DEFAULTS, Extensions
from surefoot.kernel.invocation import Invocation, Runnable, Startable
from surefoot.kernel.mode import Mode
from surefoot.kernel.run import Run
from surefoot.kernel.scope import Reader, Scope, Shared
from surefoot.kernel.setup import Setup, with_guards
from surefoot.kernel.threads import watch_threads
from surefoot.types import Json, well_formed

_LONGEST_LISTED_TASK = 300


@dataclass(frozen=True, slots=True)
class Resume:
    """Asks for a stored run to go on. Unlike a new start with the same id, this revives a cancelled run."""

    take_over: bool = False  # Even if its owner seems to be alive.
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Fork:
    """Asks for a new run that inherits a stored one's effects before the index `at`."""

    at: int


# How a run is to be opened. None starts it, or goes on with it if its id exists. A Run is one that the caller has
# opened already: for a replay, for a check, or as a worker that has claimed it.
Opening = Resume | Fork | Run | None


class Sponsor(Protocol):
    """Opens the runs that are started in its context, with extensions of its own. An evaluation's trial is one."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The event loop that those runs have to live on."""

    async def open(self, runnable: Startable, invocation: Invocation, opening: Resume | Fork | None) -> Run: ...


sponsor: ContextVar[Sponsor | None] = ContextVar("surefoot_sponsor", default=None)
# The command line sets these for every run that it starts or resumes: how it found the code, and who hears the events.
launch: ContextVar[Json | None] = ContextVar("surefoot_launch", default=None)
readers: ContextVar[tuple[Reader, ...]] = ContextVar("surefoot_readers", default=())


async def run_to_end(runnable: Runnable, invocation: Invocation, opening: Opening = None) -> Any:
    """Open a run, have `runnable` see it through, and give what that returns. The run is closed however it ends."""
    with releasing_on_error():
        scope = await _start(runnable, invocation, opening)
        try:
            return await runnable.finish(scope, invocation)
        except BaseException as error:
            if scope.run.closed:
                raise
            raise await closing.abandon(scope, error) from error.__cause__


async def start(runnable: Startable, invocation: Invocation, opening: Opening = None) -> Scope:
    """Open a run, store its input, and give its root scope. Whoever gets that has to `close` it.

    Raises UsageError if the id belongs to other work, RunBusyError if the run has a living owner, and
    RunCancelledError if it was cancelled.
    """
    with releasing_on_error():
        return await _start(runnable, invocation, opening)


async def _start(runnable: Startable, invocation: Invocation, opening: Opening) -> Scope:
    watch_threads()
    setup = runnable.setup()
    if isinstance(opening, Run):
        run = opening
    elif opener := sponsor.get():
        run = await opener.open(runnable, invocation, opening)
    else:
        run = await open_by_id(runnable, invocation, opening)
    run.observers += await runnable.observers_for(run)
    if invocation.cost_budget is not None:
        run.log.budget = invocation.cost_budget
    scope = root_scope(run, setup, invocation, runnable)
    try:
        await labels.check_labels(scope)  # Before the input is stored, so that a failure leaves the run's id free.
        if run.log.input.get("kind") in (None, SUBMITTED):
            task, given = await runnable.store_input(scope, invocation)
            given["kind"] = runnable.kind
            given["task_key"] = run.fingerprint(runnable.task_data(invocation))
            if invocation.requested_by:
                given["requested_by"] = people.masked(invocation.requested_by, run.vault)
            _begin(scope, task, given)
        if invocation.cost_budget is not None:
            run.recorder.set_budget(invocation.cost_budget)
        if invocation.run_id and run.mode is Mode.NEW:
            await run.recorder.flush()  # Someone else may be starting a run with the same id.
    except BaseException as error:
        raise await closing.abandon(scope, error) from error.__cause__
    return scope


def root_scope(run: Run, setup: Setup, invocation: Invocation, runnable: Startable) -> Scope:
    """The outermost scope of a run, for one pass over its code."""
    choices = (run.log.budget, runnable.cost_budget, setting("cost_budget"))
    chosen = next((dollars for dollars in choices if dollars is not None), None)
    dollars = runnable.default_budget if chosen is None else chosen
    if run.recorder.is_storing:
        run.recorder.writer.row.budget = None if dollars == math.inf else dollars
    ceiling = Ceiling(dollars, chosen is not None, run.log.spend(), run.extensions.ceiling)
    if run.extensions.privacy_guards:
        setup = replace(setup, guards=with_guards(setup.guards, run.extensions.privacy_guards))
    shared = Shared(runnable.consult, run.labels, setting("budgets", ()), invocation.deps)
    if requester := run.vault.unmask(run.log.input.get("requested_by")) or invocation.requested_by:
        shared.requesters = (requester,)
    listeners = readers.get()
    if invocation.reader:
        listeners += (invocation.reader,)
    if not listeners and any(observer.wants_events for observer in run.observers):
        listeners = (lambda event: None,)  # Only a scope that has a reader streams, and tells of its events.
    return Scope(run, ROOT, setup, ceiling, shared, setup.handlers, listeners, run.replay.pass_number)


async def close_unstarted(
    run: Run, error: BaseException, *, leave_as_found: bool = False, problem: str | None = None
) -> None:
    """Close a claimed run whose agent or skill was never reached. The keywords are those of `close`."""
    setup = Setup.bare(run.recorder.writer.row.agent)
    scope = Scope(run, ROOT, setup, Ceiling(0, False, run.log.spend()), Shared(None, run.labels, ()), {}, (), 0)
    await closing.close(scope, error=error, leave_as_found=leave_as_found, problem=problem)


def _begin(scope: Scope, task: str, given: Input) -> None:
    """Store what a new run was given. `task` is for lists of runs."""
    log = scope.run.log
    writer = scope.run.recorder.writer
    writer.row.task = well_formed(scope.scrub(cut(task, _LONGEST_LISTED_TASK))).replace("\0", " ")
    whole: Input = {**log.input, "type": "input", **given}
    if found := launch.get():
        whole["launch"] = found
    stored = whole.copy()
    if "add" in stored:
        stored["add"] = log.abbreviate(stored["add"])
    # In this order, so that an exception at any line leaves a run that has its task and can be found by its labels.
    writer.index()
    if "requested_by" in given:
        writer.note_requester(given["requested_by"])
    scope.run.recorder.write(stored)
    if log.input:
        writer.drop_submission()
    log.input = whole


async def open_by_id(runnable: Startable, invocation: Invocation, opening: Resume | Fork | None) -> Run:
    """A new run, or the stored one that has the invocation's id."""
    journal = await open_journal()
    stored = None
    if opening:
        stored = await journal.load(invocation.run_id or "")
    elif invocation.run_id:
        stored = await journal.find(invocation.run_id)
    if stored is None:
        return new_run(journal, runnable.name, invocation)
    if isinstance(opening, Fork):
        if stored.log.input.get("kind") != runnable.kind:
            check_identity(stored, runnable)
        runnable.check_input(stored.row.id, stored.log.input, invocation)
        forks.check_point(stored, opening.at)
        fork = new_run(journal, runnable.name, Invocation(labels=stored.row.labels), Mode.FORK)
        forks.inherit(fork, stored, opening.at)
        return fork
    stored.row.check_stands_alone()
    return await reopen(journal, stored, runnable, invocation, opening)


def new_run(
    journal: Journal, name: str, invocation: Invocation, mode: Mode = Mode.NEW, extensions: Extensions = DEFAULTS
) -> Run:
    """A run that is not in the journal yet. Its first commit fails if its id has been taken meanwhile."""
    run_id = invocation.run_id or new_run_id()
    given_labels = invocation.labels or {}
    writer = Writer.create(journal, run_id, name, given_labels)
    run = Run(run_id, mode, Log(), Vault(journal.key), writer, labels=given_labels, extensions=extensions)
    return tracing.observed(run)


async def reopen(
    journal: Journal,
    stored: StoredRun,
    runnable: Startable,
    invocation: Invocation,
    resume: Resume | None,
    extensions: Extensions = DEFAULTS,
) -> Run:
    """A pass over a stored run, after making sure that it is the same work. It raises as `start` does."""
    row = stored.row
    _check_same_caller(stored, invocation.labels, invocation.conversation_id)
    check_identity(stored, runnable)
    if invocation.has_task and journal.fingerprint(runnable.task_data(invocation)) != stored.log.input["task_key"]:
        raise UsageError(f"Run {row.id} exists with a different task. Use a new run_id for a new task.")
    if row.status == "done":
        return Run.of(stored, Mode.DONE, journal.key, extensions=extensions)
    runnable.check_input(row.id, stored.log.input, invocation)
    error: SurefootError | None = None
    if row.status == "cancelled" and not resume:
        error = RunCancelledError(f"Run {row.id} was cancelled. Only `resume` takes it further.")
    elif row.state() == "running" and not (resume and resume.take_over):
        error = RunBusyError(f"Run {row.id} is still running. Wait for it, or resume with take_over=True.")
    if error:
        error.run_id = row.id
        raise error
    return await claim(journal, stored, Mode.STRICT if resume and resume.strict else Mode.RESUME, extensions)


async def claim(journal: Journal, seen: StoredRun, mode: Mode = Mode.RESUME, extensions: Extensions = DEFAULTS) -> Run:
    """Become the owner of an unfinished run. Raises RunBusyError if someone else has since it was `seen`."""
    status = seen.row.state()
    writer, stored = await Writer.claim(journal, seen.row)
    run = Run.of(stored, mode, journal.key, writer, extensions)
    run.replay.status_before = "crashed" if status == "running" else status
    return tracing.observed(run)


async def claim_new(journal: Journal, run_id: str, worker: str, extensions: Extensions) -> Run:
    """Like `claim`, for a submitted run that nobody has yet looked at. `worker` gets its ticket in the same commit."""
    writer, stored = await Writer.claim_new(journal, run_id, worker)
    run = Run.of(stored, Mode.RESUME, journal.key, writer, extensions)
    run.replay.status_before = "queued"
    return tracing.observed(run)


def check_identity(stored: StoredRun, runnable: Startable) -> None:
    """Raise UsageError unless the stored run was started by this agent or skill, under any name that it has had."""
    run_id = stored.row.id
    kind = stored.log.input.get("kind")
    if kind == SUBMITTED:
        raise UsageError(f"Run {run_id} was submitted and has not started. Only a worker can start it.")
    if kind != runnable.kind or stored.row.agent not in (runnable.name, *runnable.formerly):
        advice = f' If it was renamed, give it formerly="{stored.row.agent}".' if kind == runnable.kind else ""
        raise UsageError(
            f"Run {run_id} belongs to the {kind} {stored.row.agent}, not the {runnable.kind} {runnable.name}.{advice}"
        )


def _check_same_caller(stored: StoredRun, labels: dict[str, str] | None, conversation_id: str | None) -> None:
    """Raise UsageError if the run has other labels or another conversation. The error tells nothing of it."""
    row = stored.row
    if labels not in (None, row.labels) or conversation_id not in (None, row.conversation_id):
        raise UsageError(f"The run_id {row.id} is in use with other labels or another conversation_id. Use a new one.")
