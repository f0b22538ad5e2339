"""What an approval covers: the values that the tool would get. A deploy may change those without a word."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from surefoot.errors import OutageError, SurefootError
from surefoot.journal.pending import PendingItem, defaults_of
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.kernel.same_call import same_value, steady_values
from surefoot.kernel.scope import Scope
from surefoot.tools import mechanics_of
from surefoot.types import Json


def differences(call: Proposal, item: PendingItem, approved: Json) -> Json:
    """Today's values for whatever would no longer be as it was shown. Raises if the call no longer fits the tool."""
    scope = call.scope
    shown = scope.unmask(item.arguments)
    try:
        values = steady_values(call.tool, shown)
    except Exception:
        if item.exact and approved == shown:
            raise
        values = None  # What was shown will not run: a person has edited it, or a guard has taken a secret out.
    pairs: list[tuple[Json, Json]] = []
    if item.values is not None and values is not None:
        defaults_then = {name: value for name, value in (item.defaults or {}).items() if name in values}
        pairs.append((defaults_then | item.values, values))
    if item.defaults is not None:
        defaults_now = defaults_of(call.tool.spec)
        pairs.append((_left_to_default(item.defaults, approved), _left_to_default(defaults_now, approved)))
    return {name: now.get(name) for then, now in pairs for name in _changed(scope, then, now)}


def check_server(call: Proposal) -> Awaitable[None] | None:
    """An MCP server fills in its own defaults, and may have been deployed while the call waited for its approval."""
    if call.approval and (current_schema := mechanics_of(call.tool).current_schema):
        return _compare_defaults(call, current_schema)
    return None


async def _compare_defaults(call: Proposal, current_schema: Callable[[], Awaitable[Json]]) -> None:
    try:
        both = (call.tool.spec, {"parameters": await current_schema()})
    except OutageError:
        raise
    except SurefootError as error:
        raise Refused(str(error)) from error
    then, now = (_left_to_default(defaults_of(spec), call.arguments) for spec in both)
    if changed := [name for name in then | now if name not in then or then[name] != now.get(name)]:
        raise Refused(
            f"The call is off: since it was approved, the server has changed the default of {', '.join(changed)}. "
            "Call it again, and a person will decide anew."
        )


def _left_to_default(defaults: Json, arguments: Json) -> Json:
    return {name: value for name, value in defaults.items() if name not in arguments}


def _changed(scope: Scope, then: Json, now: Json) -> Iterator[str]:
    """`then` has passed the guards of its day, which may have left in what today's take out."""
    equal = partial(same_value, scope.run.vault)
    masked = scope.scrub(now)
    for name in then | masked:
        if name not in then or not any(name in each and equal(then[name], each[name]) for each in (masked, now)):
            yield name
