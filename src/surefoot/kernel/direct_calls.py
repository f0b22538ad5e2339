"""A tool with rules, such as a Limit, that another tool, or a skill's step, calls as a plain function.

It becomes a call of the run like any other: checked, counted, journaled, and served on a resume. Its caller always
gets what was recorded, even the first time, so that a resume goes the same way.
"""

import inspect
import typing
from functools import partial
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from surefoot.bridge.loops import background_loop, running_loop
from surefoot.bridge.threads import block_on
from surefoot.callbacks import signature_of
from surefoot.errors import Pause, RunCancelledError, ToolCallError, UsageError
from surefoot.guardrails import GuardrailPipeline
from surefoot.journal.codec import digest, encode, plain
from surefoot.journal.log.address import Address
from surefoot.kernel import failures
from surefoot.kernel.checks import FOR_DIRECT_CALLS, FOR_TOOLS, Check
from surefoot.kernel.checks.proposal import Proposal
from surefoot.kernel.effects.tool_call import call_tool
from surefoot.kernel.joining import within
from surefoot.kernel.scope import Scope, current
from surefoot.kernel.setup import Setup
from surefoot.tools import RunContext, Tool, Wait, has_side_effect, mechanics_of
from surefoot.tools.context import inside_own_code
from surefoot.tools.signature import innermost
from surefoot.tools.tool import goes_round_its_rules, take_direct_calls
from surefoot.types import Json, ToolCall, copied, text_of


def call_directly(tool: Tool, positional: tuple[Any, ...], keywords: Json) -> Any:
    """Make the call in the run around this code, and give its value. For an async tool, give a coroutine that does.

    It raises a copy of the function's error, ToolCallError if a rule or a person refuses the call, and UsageError if
    it cannot be made from here. It pauses the run where it has to wait.
    """
    work = partial(_call, tool, inside_own_code.get(), _as_arguments(tool, positional, keywords), _return_type(tool))
    if mechanics_of(tool).is_async:
        return within(work)
    around = current.get()
    loop = (around and around.loop_to_wait_for()) or background_loop()
    if running_loop() is loop:
        raise UsageError(
            f"{tool.name} has rules, and waiting for those here would block the event loop. "
            f"In async code, write `await asyncio.to_thread({tool.name}, ...)`."
        )
    return block_on(within(work), loop)


async def _call(tool: Tool, caller: object, arguments: Json, returns: TypeAdapter[Any], around: Scope | None) -> Any:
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
    request = ToolCall("", tool.name, arguments)
    # The rule on outsiders' text has let a readonly caller through as harmless, so it has yet to judge this.
    is_unjudged = isinstance(caller, Tool) and caller.readonly and has_side_effect(tool)
    checks: list[Check] = [partial(_wait_for_doubts_of, around.address)]
    checks += FOR_TOOLS if is_unjudged else FOR_DIRECT_CALLS
    result = await call_tool(scope, request, tool, keeps_value=True, checks=checks)
    if "raised" in result.stored:
        raise failures.revive(scope.unmask(result.stored["raised"])) from result.error
    if result.failed:
        message = scope.unmask(text_of(result.message)).removeprefix("Error: ")
        raise ToolCallError(message, refused=not result.has_run)
    data = scope.unmask(copied(result.stored.get("value", result.message["content"])))
    try:
        return returns.validate_json(encode(data))
    except Exception:  # A person or a look-up may have supplied something else, and a validator may raise anything.
        return data


async def _wait_for_doubts_of(caller: Address, call: Proposal) -> None:
    """Pause a new side effect while another call of the same code is in doubt.

    Code that has put a time-out of its own around that call takes it for failed, and would now pay in some other way.
    """
    if call.slot.attempts or not call.has_side_effect:
        return
    for address, item in call.slot.run.waiting.items():
        if item.kind == "unknown_outcome" and address.is_beneath(caller):
            raise Pause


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


def _return_type(tool: Tool) -> TypeAdapter[Any]:
    """What the function says that it returns. Raises UsageError if that cannot be made from a recorded result."""
    try:
        declared = typing.get_type_hints(innermost(tool.fn)).get("return", Any)
    except (NameError, TypeError):  # It names a type that only a type checker sees.
        declared = Any
    if declared is Wait or Wait in typing.get_args(declared):  # The caller gets the value that comes.
        declared = Any
    try:
        return TypeAdapter(declared)
    except PydanticUserError:
        raise UsageError(
            f"{tool.name} has rules, so its calls are journaled, and the {declared!r:.80} that it returns cannot be "
            "made from JSON. Have it return data, such as a dict, a dataclass or a pydantic model."
        ) from None


take_direct_calls(call_directly)
