"""The run of an outermost skill, which is opened only when a step needs it."""

import asyncio
from contextlib import ExitStack
from typing import Any

from surefoot.bridge.loops import background_loop
from surefoot.errors import GuardrailBlockedError, RunCancelledError
from surefoot.guardrails.scrubbing import scrub_unread
from surefoot.journal.codec import as_text, comparable
from surefoot.journal.log.entries import Answer
from surefoot.kernel import Invocation, Scope, close, start, tracing
from surefoot.skills.entry import SkillInput
from surefoot.skills.steps import SkillResult, Step


class Root:
    # Defaults stand on the class, so that a skill which needs no run pays for none of them.
    run_id: str | None = None
    cost_budget: float | None = None
    labels: dict[str, str] | None = None
    requested_by: str | None = None
    home: asyncio.AbstractEventLoop | None = None  # None stands for the background loop.
    snapshot: tuple[Any, bool] | None = None  # The entry as it was before any step could change it.
    opening: asyncio.Lock | None = None
    scope: Scope | None = None
    task: asyncio.Task[Any] | None = None  # The one that awaits a step.
    ended = False
    abandoned = False  # A step was cancelled, and may still be running in a thread.

    def __init__(self, skill: Step, entry: Any) -> None:
        self.skill, self.entry = skill, entry

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        if self.ended:  # What a stray step starts must be refused, and not become a run of its own.
            return background_loop() if self.abandoned or self.scope else None
        return self.home or background_loop()

    def check(self) -> None:
        if self.ended:
            raise RunCancelledError(f"The skill {self.skill.name} has ended, so its steps can start nothing more.")

    async def enter(self) -> Scope:
        self.opening = self.opening or asyncio.Lock()  # First, so that a thread which is ending the skill waits for us.
        self.check()
        async with self.opening:
            if self.scope is None:
                given = Invocation(
                    True,
                    self.entry,
                    run_id=self.run_id,
                    labels=self.labels,
                    cost_budget=self.cost_budget,
                    requested_by=self.requested_by,
                )
                self.adopt(await start(SkillInput(self.skill.name, self.skill.formerly, self.snapshot), given))
        assert self.scope
        return self.scope

    def adopt(self, scope: Scope) -> None:
        self.opening, self.scope = self.opening or asyncio.Lock(), scope
        scope.run.on_cancel(self._interrupt)
        self._workflow = tracing.Workflow(self.skill.name)
        self._span = ExitStack()
        self._span.enter_context(tracing.span("skill", scope, self._workflow))

    def _interrupt(self) -> None:
        assert self.scope
        for task in {self.task, *self.scope.run.busy_tasks()}:
            if task:
                task.get_loop().call_soon_threadsafe(task.cancel)

    async def close(self, result: SkillResult, error: BaseException | None) -> BaseException | None:
        """Call it on the run's loop. Returns what the caller should raise."""
        assert self.opening
        try:
            async with self.opening:
                scope = self.scope
            if scope is None or scope.run.closed:
                return error
            answer: Answer | None = None
            if not error:
                try:
                    masked = await scrub_unread(scope.setup.guards, scope.run.vault, comparable(result.value))
                    answer = {"text": as_text(masked)}
                except GuardrailBlockedError as failure:  # A detector has failed.
                    error = failure
            # Whoever submitted it has only the journal to ask.
            if answer and scope.run.log.was_submitted:
                answer["answer"] = scope.scrub(comparable([result.resolved_by, result.value, result.metadata]))
            with self._span:
                self._workflow.outcome = await close(scope, answer=answer, error=error)
            return self._workflow.outcome
        finally:
            self.ended = True
