"""Steps that ask a model."""

import functools
import re
from collections.abc import Awaitable, Callable
from dataclasses import fields
from typing import Any, Protocol, TypeVar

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
from surefoot.skills.steps import StepResult, is_async
from surefoot.skills.walk import block, settled
from surefoot.types import ModelSettings, copied

R = TypeVar("R", bound=StepResult | Awaitable[StepResult])
_FENCE = "```"


class LMCaller(Protocol):
    """A step's `call`, and any function that can stand in for a model."""

    def __call__(self, *, messages: Any, **kwargs: Any) -> Any: ...


def lm(
    model: str | Model | Callable[..., Any], *, system_prompt: str = ""
) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Give a step one more argument, `call`, which asks `model`. An async step awaits it.

    An id or a Model is asked through the run. Any other callable is called as it is, outside budget and journal.
    """
    managed = resolve_model(model) if isinstance(model, str | Model) or not callable(model) else None
    if not isinstance(system_prompt, str | None):
        raise UsageError(f"system_prompt must be text, not a {type(system_prompt).__name__}.")

    def decorate(fn: Callable[..., R]) -> Callable[..., R]:
        if not callable(fn):  # A bare `@lm` took the step for its model, and this is the step's context.
            raise UsageError('@lm needs a model, as in @lm("provider/name"), and goes on a function.')
        name = getattr(fn, "__name__", "lm")

        def asker() -> Callable[..., Any]:
            if managed:  # Bound to the step's scope now, so that `call` works from any thread.
                return functools.partial(_ask, current.get(), name, managed, system_prompt)
            return functools.partial(_pass_on, model, system_prompt)

        def step(ctx: Any, *steps: Any) -> Any:
            ask, scope = asker(), current.get()

            def call(*args: Any, **options: Any) -> Any:
                token = current.set(scope)
                try:
                    return block(lambda _: ask(*args, **options)) if managed else settled(ask(*args, **options))
                finally:
                    current.reset(token)

            return fn(ctx, *steps, call)

        async def async_step(ctx: Any, *steps: Any) -> Any:
            ask = asker()
            return await resolved(fn(ctx, *steps, lambda *args, **options: resolved(ask(*args, **options))))

        wrapper: Any = functools.wraps(fn)(async_step if is_async(fn) else step)
        vars(wrapper).update(
            lm_system_prompt=system_prompt, lm_model=model, **({"_needs_run": True} if managed else {})
        )
        return wrapper  # type: ignore[no-any-return]

    return decorate


def _pass_on(model: Any, system_prompt: str, /, *args: Any, **options: Any) -> Any:
    if system_prompt:
        messages = options["messages"] if "messages" in options or not args else args[0]
        options["messages"], args = [{"role": "system", "content": system_prompt}, *messages], args[1:]
    return model(*args, **options)


async def _ask(
    scope: Surroundings | None,
    name: str,
    model: Model,
    system_prompt: str,
    /,
    messages: Any,
    response_model: Any = None,
    **options: Any,
) -> Any:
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
        return (await usable_reply(own, sent, Wanted(output=output, leeway="nothing"))).reply.output

    async def alone(_: Any) -> StepResult:
        return StepResult(await within(ask))

    token = current.set(scope)
    try:
        if scope is None:  # The step was called as a plain function.
            return (await arun_skill(Skill(name, alone), None)).value
        return await within(ask)
    finally:
        current.reset(token)


def strip_fences(text: str) -> str:
    """The text without a Markdown code fence around it."""
    text = text.strip()
    if not (text.startswith(_FENCE) and text.endswith(_FENCE)):
        return text
    first, *rest = re.split(r"\r\n?|\n", text)  # `splitlines` would also split inside a JSON string.
    if rest and (rest[-1].strip() == _FENCE or first.removeprefix(_FENCE).strip().isalpha()):
        return "\n".join(rest).removesuffix(_FENCE).strip()
    return text.removeprefix(_FENCE).removesuffix(_FENCE).strip()
