"""Entering and leaving an `open_run` block."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from types import TracebackType
from typing import Literal

from surefoot.blocks.doubts import DoubtWatch
from surefoot.blocks.handle import OpenRun
from surefoot.blocks.loops import wait_on_loop
from surefoot.blocks.reading import recall_what_was_read
from surefoot.blocks.stops import carried_by
from surefoot.bridge.loops import background_loop
from surefoot.bridge.threads import on_loop
from surefoot.config import check_budget, check_budgets, check_flag, check_id, check_labels
from surefoot.conversation import followers
from surefoot.conversation.replies import consult
from surefoot.errors import Pause, UsageError
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.journal.log.entries import Input, RunKind
from surefoot.kernel import (
    Consult,
    Invocation,
    Resume,
    Scope,
    Setup,
    close,
    current,
    sponsor,
    start,
    surroundings,
    tracing,
    within,
)
from surefoot.limits import Budget
from surefoot.tools.context import inside_own_code
from surefoot.tools.options import check_names

_innermost: ContextVar[OpenRun | None] = ContextVar("surefoot_open_run", default=None)


def current_run() -> OpenRun | None:
    """The run of the innermost `open_run` block around this code, or None outside any. Adapters find theirs by it."""
    return _innermost.get()


def open_run(
    name: str,
    *,
    run_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    cost_budget: float | None = None,
    budgets: Sequence[Budget] | None = None,
    deps: object = None,
    guardrails: object = None,
    requested_by: str | None = None,
    on_untrusted: Literal["approve", "deny"] = "approve",
    formerly: str | Sequence[str] = (),
    resume: bool = False,
    take_over: bool = False,
) -> "RunBlock":
    """A run that lasts for a `with` or `async with` block, whose calls get all that an agent's do.

    Inside a tool or a skill's step, the block joins the run around it.

    Args:
        name: What the run is listed under, like an agent's name.
        run_id: Give the same one again to go on with the run, in any process. By default it is random.
        labels: For finding the run, and for Budgets and Limits to count by.
        cost_budget: The most dollars that its model calls may cost. The default is that of the process, or 5.
        budgets: Shared Budgets that it spends from too.
        deps: What tools get as `ctx.deps`. It is never stored.
        guardrails: As for an Agent. By default keys are taken out and personal data is masked.
        requested_by: Who asked for the work, and so may not approve it under an `Approval`.
        on_untrusted: What becomes of a call that an outsider's text may have aimed.
        formerly: Names under which unfinished runs were started.
        resume: Go on with the run even if it was cancelled. It has to exist.
        take_over: The same, and even if its owner seems to be alive.

    Raises:
        RunPaused: On leaving the block, if a call has to wait. Decide it, and enter the block again.
        RunBusyError: On entering, if another process is working on the run.
        UsageError: For a wrong argument, or a `run_id` that belongs to other work.
    """
    if on_untrusted not in ("approve", "deny"):
        raise UsageError(f"on_untrusted must be 'approve' or 'deny', not {on_untrusted!r}.")
    is_resume = check_flag(resume, "resume") | check_flag(take_over, "take_over")
    if is_resume and run_id is None:
        raise UsageError("resume and take_over need the run_id of the run to go on with.")
    rules = Setup(
        name=check_id(name, "The run's name"),
        guards=resolve_guardrails(guardrails),
        budgets=check_budgets(budgets),
        on_untrusted=on_untrusted,
    )
    invocation = Invocation(
        run_id=None if run_id is None else check_id(run_id, "run_id"),
        labels=None if labels is None else check_labels(labels),
        cost_budget=None if cost_budget is None else check_budget(cost_budget),
        requested_by=None if requested_by is None else check_id(requested_by, "requested_by"),
        deps=deps,
    )
    client = _StartableBlock(rules, name, check_names(formerly, f"formerly of {name}"))
    return RunBlock(client, invocation, Resume(take_over) if is_resume else None)


@dataclass(slots=True)
class _StartableBlock:
    """A block, as the kernel needs it in order to open a run. It has no task: its code is all there is."""

    rules: Setup
    name: str
    formerly: tuple[str, ...]
    kind: RunKind = "block"
    cost_budget: float | None = None
    default_budget: float = 5.0

    @property
    def consult(self) -> Consult:
        return consult

    observers_for = staticmethod(followers.observers_for)

    def setup(self) -> Setup:
        return self.rules

    def task_data(self, invocation: Invocation) -> bytes:
        return b""

    def check_input(self, run_id: str, given: Input, invocation: Invocation) -> None:
        if given["deps"] and invocation.deps is None:
            raise UsageError(f"Run {run_id} was started with deps, which are never stored. Pass deps= again.")

    async def store_input(self, scope: Scope, invocation: Invocation, /) -> tuple[str, Input]:
        return "", {"deps": invocation.deps is not None}


class RunBlock:
    """What `open_run` gives: a context manager, for `with` or `async with`, that can be entered once."""

    def __init__(self, client: _StartableBlock, invocation: Invocation, resume: Resume | None) -> None:
        self._client = client
        self._invocation = invocation
        self._resume = resume
        self._is_used = False
        self._workflow = tracing.Workflow(client.name)
        self._span = ExitStack()
        self._held = AsyncExitStack()
        self._context = ExitStack()  # Puts the caller's context variables back.

    async def __aenter__(self) -> OpenRun:
        self._use_up()
        return self._become_current(await within(self._open), asyncio.current_task())

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._context.close()
        outcome = await on_loop(self._scope.run.loop, self._close(error))
        if outcome and outcome is not error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
                task.uncancel()
            raise outcome from outcome.__cause__

    def __enter__(self) -> OpenRun:
        # The run lives on a loop in the background, which keeps its lease fresh while the caller's code blocks.
        self._use_up()
        around = surroundings() or sponsor.get()
        loop = (around and around.loop) or background_loop()
        return self._become_current(wait_on_loop(loop, within(self._open), "async with open_run(...)"), None)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._context.close()
        outcome = wait_on_loop(self._scope.run.loop, self._close(error), "async with open_run(...)")
        if outcome and outcome is not error:
            raise outcome from outcome.__cause__

    def _use_up(self) -> None:
        if self._is_used:
            raise UsageError("This block has been entered before. Call open_run again, with the same run_id.")
        self._is_used = True

    async def _open(self, around: Scope | None) -> OpenRun:
        """Open the run, or join the one around. This runs on the run's loop."""
        if around:
            scope = self._join(around)
        else:
            scope = await start(self._client, self._invocation, self._resume)
            self._span.enter_context(tracing.span("skill", scope, self._workflow))
        self._scope = scope
        self._doubts = DoubtWatch.attached_to(scope)
        recall_what_was_read(scope)
        self._handle = OpenRun(scope, self._held)
        return self._handle

    def _join(self, around: Scope) -> Scope:
        given = self._invocation
        place = around.child(given.run_id) if given.run_id else around.child(self._client.name, self._client.formerly)
        deps = around.shared.deps if given.deps is None else given.deps
        return place.joined_by(self._client.rules, deps, given.cost_budget, given.labels, given.requested_by)

    def _become_current(self, handle: OpenRun, task: asyncio.Task[object] | None) -> OpenRun:
        """Make the run the one that the caller's code finds. `task` is the caller's, if it is async."""
        run = self._scope.run
        self._context.callback(current.reset, current.set(self._scope))
        self._context.callback(_innermost.reset, _innermost.set(handle))
        # Even inside a step, the block's code may be a framework's, which must not go round a tool's rules.
        self._context.callback(inside_own_code.reset, inside_own_code.set(False))

        def interrupt() -> None:
            for each in [task] if task else run.busy_tasks():
                each.get_loop().call_soon_threadsafe(each.cancel)

        if not self._scope.address:
            run.on_cancel(interrupt)
        return handle

    async def _close(self, error: BaseException | None) -> BaseException | None:
        """Gives what the caller should raise. This runs on the run's loop."""
        async with self._held:
            return await self._leave(error)

    async def _leave(self, error: BaseException | None) -> BaseException | None:
        scope = self._scope
        run = scope.run
        self._handle._has_ended = True
        if error is None or isinstance(error, Pause):
            error = self._handle._stopped_by or error
        error = carried_by(error) or error
        if not run.closed and isinstance(error, Pause | None):
            self._doubts.wait_for_those_left_out()
        if scope.address:  # Whoever opened the run around this block closes it.
            is_waiting = any(address.is_beneath(scope.address) for address in (*run.waiting, *run.delayed))
            return Pause() if is_waiting and error is None else error
        with self._span:
            self._workflow.outcome = await close(scope, answer={"text": ""}, error=error)
        return self._workflow.outcome
