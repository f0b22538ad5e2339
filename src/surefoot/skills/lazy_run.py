"""The run of an outermost skill, which is opened only when a step needs it."""

import asyncio
from contextlib import ExitStack

from surefoot.bridge.loops import background_loop
from surefoot.errors import GuardrailBlockedError, RunCancelledError
from surefoot.guardrails.scrubbing import scrub_unread
from surefoot.journal.codec import as_text, comparable
from surefoot.journal.log.entries import Answer
from surefoot.kernel import Invocation, Scope, close, start, tracing
from surefoot.skills.entry import FrozenEntry, SkillInput
from surefoot.skills.steps import BaseSkill, SkillResult


class LazyRun:
    """The outermost skill's run, before and after it is opened. It takes the arguments of `run_skill`."""

    # Defaults stand on the class, so that a skill which needs no run pays for none of them.
    home: asyncio.AbstractEventLoop | None = None  # Where the run lives. None stands for the background loop.
    frozen_entry: FrozenEntry | None = None
    opening: asyncio.Lock | None = None  # Set once anything has asked for the run, and held while it is opened.
    scope: Scope | None = None  # Set once the run is open.
    task: asyncio.Task[object] | None = None  # The one that awaits a step.
    ended = False
    abandoned = False  # A step was cancelled, and may still be running in a thread.

    def __init__(
        self,
        skill: BaseSkill,
        entry: object,
        cost_budget: float | None,
        run_id: str | None,
        labels: dict[str, str] | None,
        requested_by: str | None,
    ) -> None:
        self.skill = skill
        self.entry = entry
        self.cost_budget = cost_budget
        self.run_id = run_id
        self.labels = labels
        self.requested_by = requested_by

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop that the steps' work goes to, or None if such work is no longer this run's."""
        if not self.ended:
            return self.home or background_loop()
        if self.abandoned or self.scope:  # What a stray step starts must be refused, and not become a run of its own.
            return background_loop()
        return None

    def check_not_ended(self) -> None:
        """Raise RunCancelledError if the skill has ended."""
        if self.ended:
            raise RunCancelledError(f"The skill {self.skill.name} has ended, so its steps can start nothing more.")

    async def enter(self) -> Scope:
        """Give the run's scope, after opening the run if need be."""
        self.opening = self.opening or asyncio.Lock()  # First, so that a thread which is ending the skill waits for us.
        self.check_not_ended()
        async with self.opening:
            if self.scope is None:
                invocation = Invocation(
                    has_task=True,
                    task=self.entry,
                    run_id=self.run_id,
                    labels=self.labels,
                    cost_budget=self.cost_budget,
                    requested_by=self.requested_by,
                )
                skill = SkillInput(self.skill.name, self.skill.formerly, self.frozen_entry)
                self.adopt(await start(skill, invocation))
        assert self.scope
        return self.scope

    def adopt(self, scope: Scope) -> None:
        """Make this open run the skill's own."""
        self.opening = self.opening or asyncio.Lock()
        self.scope = scope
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
        """Store how the skill ended, and give the error that its caller should raise. Call it on the run's loop."""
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
