"""A skill."""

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
from surefoot.skills.steps import SkillResult, Step, StepResult
from surefoot.tools import Tool, delegating_tool, tool_name
from surefoot.tools.options import check_names
from surefoot.tools.reconciling import RECONCILE_AFTER, Reconcile, check_reconcile, check_reconcile_after
from surefoot.tools.signature import innermost


@dataclass
class Skill(Step):
    """A step (`fn`), a sequence (`steps`), or an orchestrator (both), whose `fn` decides how its steps run.

    `record=True` is for a step with a side effect: like a tool call, it never runs twice by itself. If it ends in
    doubt, `reconcile` is asked what became of it, as for a tool. Its arguments are `entry` and `prev`.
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
            check_reconcile(self.reconcile, self.name)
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
        """This skill as a tool with one argument, `entry`. It spends from the caller's budget."""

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
        """Go on with a run from its stored entry, even if it was cancelled. With `strict`, any change is an error."""
        invocation = Invocation(run_id=run_id, cost_budget=None if cost_budget is None else check_budget(cost_budget))
        result: SkillResult = await run_to_end(SkillRunnable(self), invocation, Resume(take_over, strict))
        return result


runnable_of.register(Skill, SkillRunnable)
