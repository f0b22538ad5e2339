"""Steps that ask a model."""

import functools
import re
from collections.abc import Awaitable, Callable
from dataclasses import fields
from typing import Any, Protocol, TypeVar, cast

from surefoot.callbacks import resolved
from surefoot.conversation.output import output_for
from surefoot.conversation.placing import place_question
from surefoot.conversation.replies import Wanted, usable_reply
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import AgentSetup
from surefoot.errors import RunCancelledError, UsageError
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.kernel import Scope, Surroundings, current, within
from surefoot.models import Model, resolve_model
from surefoot.models.history import accept_history
from surefoot.skills.runner import arun_skill
from surefoot.skills.skill import Skill
from surefoot.skills.steps import NEEDS_RUN, SkillContext, StepResult, is_async
from surefoot.skills.walk import resolved_sync, wait_for
from surefoot.types import ModelSettings, copied

R = TypeVar("R", bound=StepResult | Awaitable[StepResult])
_FENCE = "```"


class LMCaller(Protocol):
    """The type of a step's `call`, and of any function that can stand in for a model."""

    def __call__(self, *, messages: Any, **kwargs: Any) -> Any: ...


def lm(
    model: str | Model | Callable[..., Any], *, system_prompt: str = ""
) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """A decorator that gives a step a last argument, `call`, which asks a model. An async step awaits it.

    `call(messages, response_model=None, **settings)` gives the reply's text, or a value of type `response_model`.
    Its settings are those of `ModelSettings`.

    Args:
        model: An id or a `Model`, which is asked through the run. Any other callable is called as it is, outside the
            budget, the guardrails and the journal.
        system_prompt: Text that goes before the messages of each call.

    Raises:
        UsageError: If `model` names no model, or `system_prompt` is not text.
    """
    is_plain_function = callable(model) and not isinstance(model, Model)
    managed = None if is_plain_function else resolve_model(cast("str | Model", model))
    if not isinstance(system_prompt, str | None):
        raise UsageError(f"system_prompt must be text, not a {type(system_prompt).__name__}.")

    def decorate(fn: Callable[..., R]) -> Callable[..., R]:
        if not callable(fn):  # A bare `@lm` took the step for its model, and this is the step's context.
            raise UsageError('@lm needs a model, as in @lm("provider/name"), and goes on a function.')
        name = getattr(fn, "__name__", "lm")

        def asker() -> Callable[..., Any]:
            if managed:  # Bound to the step's scope now, so that `call` works from any thread.
                return functools.partial(_ask_through_run, current.get(), name, managed, system_prompt)
            return functools.partial(_ask_directly, model, system_prompt)

        def step(ctx: SkillContext, *steps: list[Skill]) -> object:
            ask = asker()
            around = current.get()

            def call(*args: Any, **options: Any) -> Any:
                token = current.set(around)
                try:
                    if managed:
                        return wait_for(lambda _: ask(*args, **options))
                    return resolved_sync(ask(*args, **options))
                finally:
                    current.reset(token)

            return fn(ctx, *steps, call)

        async def async_step(ctx: SkillContext, *steps: list[Skill]) -> object:
            ask = asker()

            def call(*args: Any, **options: Any) -> Awaitable[Any]:
                return resolved(ask(*args, **options))

            return await resolved(fn(ctx, *steps, call))

        wrapper = functools.wraps(fn)(async_step if is_async(fn) else step)
        vars(wrapper).update(lm_system_prompt=system_prompt, lm_model=model)
        if managed:
            setattr(wrapper, NEEDS_RUN, True)
        return cast("Callable[..., R]", wrapper)

    return decorate


def _ask_directly(model: Any, system_prompt: str, /, *args: Any, **options: Any) -> Any:
    """Call a function that stands in for a model, with the system prompt before the messages."""
    if system_prompt:
        messages = options["messages"] if "messages" in options or not args else args[0]
        options["messages"] = [{"role": "system", "content": system_prompt}, *messages]
        args = args[1:]
    return model(*args, **options)


async def _ask_through_run(
    scope: Surroundings | None,
    name: str,
    model: Model,
    system_prompt: str,
    /,
    messages: Any,
    response_model: Any = None,
    **options: Any,
) -> Any:
    """The `call` of the step `name`: one recorded model call in `scope`, or in a run of its own if there is none."""
    if not isinstance(messages, list | tuple) or not (messages or system_prompt):
        raise UsageError("messages must be a list like [{'role': 'user', 'content': text}].")
    known = [field.name for field in fields(ModelSettings)]
    if unknown := options.keys() - known:
        advice = f"Choose from: response_model, {', '.join(known)}. A provider's own go in extra={{...}}."
        raise UsageError(f"call() does not know {', '.join(sorted(unknown))}. {advice}")
    setup = AgentSetup(name=name, model=model, guards=resolve_guardrails(None), settings=ModelSettings(**options))
    output = output_for(response_model)
    sent = copied(accept_history(messages, "messages"))

    async def ask(around: Scope | None) -> Any:
        if around is None:
            raise RunCancelledError(f"The skill has ended, so the `call` of {name} can no longer be used.")
        setup.name = around.setup.name
        place = around.at(place_question(around, sent, "question"))  # Calls may overlap, so each has a scope.
        own = ChatScope.of(place.joined_by(setup, None, None))
        if system_prompt:  # Static instructions are sent as written.
            system = own.run.recorder.seal({"role": "system", "content": system_prompt}, "instructions")
            sent.insert(0, own.transcript.with_real_values(system))
        answer = await usable_reply(own, sent, Wanted(output=output, leeway="nothing"))
        return answer.reply.output

    async def only_step(_: SkillContext) -> StepResult:
        return StepResult(await within(ask))

    token = current.set(scope)
    try:
        if scope is None:  # The step was called as a plain function.
            return (await arun_skill(Skill(name, only_step), None)).value
        return await within(ask)
    finally:
        current.reset(token)


def strip_fences(text: str) -> str:
    """Give `text` without the Markdown code fence around it, if it has one, and without outer whitespace."""
    text = text.strip()
    if not (text.startswith(_FENCE) and text.endswith(_FENCE)):
        return text
    first, *rest = re.split(r"\r\n?|\n", text)  # `splitlines` would also split inside a JSON string.
    if rest and (rest[-1].strip() == _FENCE or first.removeprefix(_FENCE).strip().isalpha()):
        return "\n".join(rest).removesuffix(_FENCE).strip()
    return text.removeprefix(_FENCE).removesuffix(_FENCE).strip()
