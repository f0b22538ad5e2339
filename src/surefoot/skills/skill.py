"""The `Skill` class: what users build pipelines from."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from surefoot.config import check_budget
from surefoot.errors import UsageError
from surefoot.kernel import Invocation, Resume, mark_as_running, run_to_end, runnable_of
from surefoot.skills.runnable import SkillRunnable
from surefoot.skills.runner import arun_skill
from surefoot.skills.steps import BaseSkill, SkillResult, StepResult
from surefoot.tools import Tool, delegating_tool, tool_name
from surefoot.tools.options import check_names
from surefoot.tools.reconciling import RECONCILE_AFTER, Reconcile, check_reconcile_after, register_reconcile
from surefoot.tools.signature import innermost


@dataclass
class Skill(BaseSkill):
    """A step (`fn`), a sequence (`steps`), or an orchestrator (both), whose `fn` decides how its steps run.

    Args:
        name: Its name in traces and in the journal. Steps that share a trace need different names.
        fn: A function, sync or async, that returns a `StepResult`. It takes `(ctx)`, or `(ctx, steps)` if it has steps.
        steps: Its children, in running order.
        description: What it does. By default, the docstring of `fn`.
        record: True for a step with a side effect: like a tool call, it never runs twice by itself.
        formerly: Its earlier names, so that runs which were recorded under those can go on.
        reconcile: Says what became of a recorded step that is in doubt, as for a tool whose arguments are `entry` and
            `prev`.
        reconcile_after: For how long after an attempt a `NotHappened` is not believed, in seconds or as a timedelta.

    Raises:
        UsageError: If an argument has the wrong type, `record` comes without `fn`, or `reconcile` without `record`.
    """

    name: str
    fn: Callable[..., StepResult | Awaitable[StepResult]] | None = None
    steps: list["Skill"] = field(default_factory=list)
    description: str = ""
    record: bool = False
    formerly: str | Sequence[str] = field(default=(), repr=False)
    reconcile: Reconcile | None = field(default=None, repr=False, kw_only=True)
    reconcile_after: float | timedelta = field(default=RECONCILE_AFTER, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise UsageError(f"A skill's name must be text, not {self.name!r:.80}.")
        if not isinstance(self.steps, list | tuple):
            raise UsageError(f"The steps of {self.name!r} must be a list of skills, not {self.steps!r:.80}.")
        if self.formerly != ():
            self.formerly = check_names(self.formerly, f"formerly of {self.name}")
        if self.reconcile is not None:
            register_reconcile(self.reconcile, self.name, self.formerly)
            check_reconcile_after(self.reconcile_after, self.name)
            if not self.record:
                raise UsageError(f"{self.name!r} has reconcile, so it has a side effect. Give it record=True.")
        if self.fn is None:
            if self.record:
                raise UsageError(f"{self.name!r} has no fn to record. Set record=True on the steps with side effects.")
        elif not callable(self.fn):
            raise UsageError(f"The fn of {self.name!r} must be a function. Children go in steps=[...].")
        elif not self.description:
            self.description = inspect.getdoc(innermost(self.fn)) or ""

    def as_tool(self, input_type: Any = str, *, name: str | None = None, description: str | None = None) -> Tool:
        """Make a tool that runs this skill inside its caller's run and budget.

        Args:
            input_type: The type of the tool's one argument, `entry`.
            name: The tool's name. By default it is made from the skill's.
            description: What the model is told. By default, the skill's description.

        Returns:
            A tool whose result is the skill's value.
        """

        async def run(entry: Any) -> Any:
            return (await arun_skill(self, entry)).value

        run.__annotations__["entry"] = input_type
        mark_as_running(run, self)
        description = description or self.description or f"Run the skill {self.name}, and get its answer."
        made: Tool = delegating_tool(run, "skill", name or tool_name(self.name), description)
        made.formerly = () if name else tuple(map(tool_name, self.formerly))
        return made

    async def resume(
        self, run_id: str, *, cost_budget: float | None = None, take_over: bool = False, strict: bool = False
    ) -> SkillResult:
        """Go on with a run from its stored entry, even if it was cancelled, and give its result.

        Args:
            run_id: The run's id.
            cost_budget: A new ceiling for the run, in dollars.
            take_over: Take the run even if another process still has it.
            strict: Treat any change from what was recorded as an error.

        Raises:
            UsageError: If there is no such run of this skill, or its entry was not plain JSON data.
            RunBusyError: If another process has the run.
            ReplayMismatchError: If the skill has changed in a way that the run cannot go on from.
            RunPaused: If the run has to wait for a person, a signal or a time.
        """
        if cost_budget is not None:
            cost_budget = check_budget(cost_budget)
        invocation = Invocation(run_id=run_id, cost_budget=cost_budget)
        result: SkillResult = await run_to_end(SkillRunnable(self), invocation, Resume(take_over, strict))
        return result


runnable_of.register(Skill, SkillRunnable)
