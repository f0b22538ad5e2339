"""A tool with rules, such as a Limit, that another tool, or a skill's step, calls as a plain function.

It becomes a call of the run like any other: checked, counted, journaled, and served on a resume.
"""

import asyncio
import inspect
import typing
from collections.abc import AsyncIterator, Awaitable, Iterator
from functools import partial, wraps
from typing import Any, Protocol, runtime_checkable

from pydantic import TypeAdapter

from surefoot.bridge.loops import background_loop, running_loop
from surefoot.bridge.threads import block_on
from surefoot.callbacks import signature_of
from surefoot.errors import RunCancelledError, ToolCallError, UsageError
from surefoot.guardrails import GuardrailPipeline
from surefoot.journal.codec import digest, encode, plain
from surefoot.kernel.effects.tool_call import call_tool
from surefoot.kernel.joining import within
from surefoot.kernel.scope import Scope, current
from surefoot.kernel.setup import Setup
from surefoot.tools import RunContext, Tool, Wait, mechanics_of
from surefoot.tools.signature import innermost
from surefoot.tools.tool import goes_round_its_rules, take_direct_calls, with_function
from surefoot.types import Json, ToolCall, copied, text_of


@runtime_checkable
class _MayOpenElsewhere(Protocol):
    """A skill's step. Its run may not be open yet, and can then be kept off a loop that the step is blocking."""

    def loop_to_wait_for(self) -> asyncio.AbstractEventLoop: ...


def call_directly(tool: Tool, positional: tuple[Any, ...], keywords: Json) -> Any:
    """Make the call in the run around this code, and give its value. For an async tool, give a coroutine that does.

    It raises what the function raises, ToolCallError if a rule or a person refuses the call, and UsageError if it
    cannot be made from here. It pauses the run where it has to wait.
    """
    work = partial(_call, tool, _as_arguments(tool, positional, keywords))
    if mechanics_of(tool).is_async:
        return within(work)
    around = current.get()
    loop = around.loop_to_wait_for() if isinstance(around, _MayOpenElsewhere) else around and around.loop
    loop = loop or background_loop()
    if running_loop() is loop:
        raise UsageError(
            f"{tool.name} has rules, and waiting for those here would block the event loop. "
            f"In async code, write `await asyncio.to_thread({tool.name}, ...)`."
        )
    return block_on(within(work), loop)


async def _call(tool: Tool, arguments: Json, around: Scope | None) -> Any:
    if around is None:
        raise RunCancelledError(f"The run has ended, so {tool.name} can no longer be called from its code.")
    if around.address.in_hook:  # A hook cannot pause, and a resume may skip it.
        raise goes_round_its_rules(tool.name)
    # The agent's permissions and steering say what its model may ask for, so they are left behind.
    rules = Setup(name=around.setup.name, guards=GuardrailPipeline(), shared_memory=around.setup.shared_memory)
    # Its place is named after its arguments, so that a resume finds it in whatever order parallel calls come.
    mark = digest(encode(around.scrub(arguments), sort_keys=True), 4)
    name, *formerly = [f"{each} {mark}" for each in (tool.name, *tool.formerly)]
    scope = around.child(name, formerly).joined_by(rules, around.shared.deps, None)
    returned: list[object] = []
    request = ToolCall("", tool.name, arguments)
    result = await call_tool(scope, request, _keeping_its_value(tool, returned), keeps_value=True)
    if result.error:
        raise result.error
    if returned and not isinstance(returned[-1], Iterator | AsyncIterator | Awaitable | Wait):  # Those are used up.
        return returned[-1]
    if result.failed:
        message = scope.unmask(text_of(result.message)).removeprefix("Error: ")
        raise ToolCallError(message, refused=not result.has_run)
    return _as_declared(tool, scope.unmask(copied(result.stored.get("value", result.message["content"]))))


def _as_arguments(tool: Tool, positional: tuple[Any, ...], keywords: Json) -> Json:
    """A call's arguments as JSON data. Raises UsageError for one that the tool would not get back from that."""
    declared = signature_of(tool.fn)
    given: Json = {}
    for name, value in declared.bind(*positional, **keywords).arguments.items():
        if declared.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            given |= value
        else:
            given[name] = value
    # The call gets a context, and so an idempotency key, of its own.
    context = mechanics_of(tool).signature.context
    if context and isinstance(given.get(context), RunContext | None):
        given.pop(context, None)
    try:
        arguments: Json = plain(given)
        values = mechanics_of(tool).validate(arguments)
    except ValueError as error:
        raise UsageError(f"{tool.name} cannot be called with these arguments: {error}") from None
    for name, value in given.items():
        if value not in (arguments[name], values.get(name)):
            raise UsageError(
                f"{tool.name} has rules, so its calls are journaled, and its argument {name} "
                "does not come back the same from JSON. Annotate that parameter, or pass such things through deps."
            )
    return arguments


def _keeping_its_value(tool: Tool, returned: list[object]) -> Tool:
    """A copy of the tool that adds what its function returns to `returned`. The journal keeps only data."""

    def run(*positional: Any, **keywords: Any) -> object:
        returned.append(tool.fn(*positional, **keywords))
        return returned[-1]

    async def run_async(*positional: Any, **keywords: Any) -> object:
        returned.append(await tool.fn(*positional, **keywords))
        return returned[-1]

    return with_function(tool, wraps(tool.fn)(run_async if mechanics_of(tool).is_async else run))


def _as_declared(tool: Tool, data: object) -> object:
    """A recorded value as the type that the function says it returns, if it can be made into that."""
    try:
        declared = typing.get_type_hints(innermost(tool.fn))["return"]
        return TypeAdapter(declared).validate_json(encode(data))
    except Exception:  # It may declare none, or one that pydantic does not know, and a validator may raise anything.
        return data


take_direct_calls(call_directly)
