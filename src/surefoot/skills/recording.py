"""Steps with `record=True`: handing one to the kernel, and turning its StepResult into stored data and back."""

import inspect
from collections.abc import Callable

from surefoot.bridge.threads import Errands
from surefoot.errors import UsageError
from surefoot.journal.codec import comparable
from surefoot.kernel import RecordedStep, Scope, take_step, within
from surefoot.skills.steps import BaseSkill, SkillContext, StepResult, is_async, not_a_result
from surefoot.tools import Wait
from surefoot.tools.tool import step_tool
from surefoot.types import Json


async def take_recorded_step(
    step: BaseSkill, fn: Callable[[], object], ctx: SkillContext, errands: Errands | None, *, may_be_in_loop: bool
) -> StepResult:
    """Run a step at most once, or give its recorded result.

    Args:
        step: The step.
        fn: Its function, with its arguments bound.
        ctx: What the step is given.
        errands: Set if a sync `fn` has to run in the thread that waits for it.
        may_be_in_loop: The step may run several times on one entry, so that only `ctx.prev` tells those times apart.

    Raises:
        TypeError: If the step returns no StepResult. Its outcome is then in doubt.
    """
    wrong_results: list[object] = []

    def as_data(result: object) -> object:
        if isinstance(result, StepResult):
            return _fields(result)
        if isinstance(result, Wait) or inspect.isawaitable(result):
            return result
        wrong_results.append(result)
        return object()  # It has run, so it must not be stored as failed. What cannot be stored leaves it in doubt.

    async def take(scope: Scope | None) -> Json:
        assert scope
        recorded = RecordedStep(
            tool=step_tool(fn, step.name, step.formerly, step.reconcile, step.reconcile_after),
            is_async=is_async(step.fn),
            arguments={"entry": comparable(ctx.entry), "prev": comparable(ctx.prev.value)},
            identity=["entry", "prev"] if may_be_in_loop else ["entry"],
            as_data=as_data,
            from_supplied=_from_supplied,
            from_awaited=_from_value,
            errands=errands,
        )
        stored: Json = await take_step(scope, recorded)
        return stored

    try:
        data = await within(take)
    except UsageError:
        if wrong_results:
            raise not_a_result(step, wrong_results[0]) from None
        raise
    return StepResult(data["value"], data["metadata"], data["resolved"], tuple(data["resolved_by"]))


def has_name_of_recorded_call(scope: Scope, step: BaseSkill) -> bool:
    """Whether a plain step may have lost its `record=True` in a deploy. `was_recorded` tells for sure."""
    run = scope.run
    if not (run.mode.past_stands or run.mode.resumes):
        return False
    return not run.replay.past.names_of_calls.isdisjoint((step.name, *step.formerly))


async def was_recorded() -> bool:
    """Whether the journal has a call for the step that is in progress."""

    async def holds_a_call(scope: Scope | None) -> bool:
        past = scope and scope.run.replay.past.get(scope.address)
        return bool(past and past.effects("call"))

    return await within(holds_a_call)


def _fields(result: StepResult) -> Json:
    return {name: getattr(result, name) for name in ("value", "metadata", "resolved", "resolved_by")}


def _from_value(value: object) -> Json:
    return _fields(StepResult(value))


def _from_supplied(given: object) -> Json:
    """What a person says that a step returned: a StepResult, which reaches us as its fields, or just the value."""
    as_value = _from_value(given)
    if isinstance(given, dict) and given.keys() == as_value.keys():
        return given
    return as_value
