"""A framework's tool as a Surefoot tool, with the rules that its user gave it."""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic_core import from_json

from surefoot.blocks.foreign.stopping import stop_if_a_call_was_given_up
from surefoot.bridge.threads import block_on
from surefoot.errors import UsageError
from surefoot.kernel import CallResult, Scope
from surefoot.models.media import media_of
from surefoot.tools import RunContext, Tool, ToolOptions
from surefoot.tools.context import inside_own_code
from surefoot.tools.tool import tool, tool_in, tool_name, tool_of_framework, with_function
from surefoot.types import Json, copied, text_of

# Runs a framework's tool with these arguments, and gives its result as JSON data. It may be sync or async.
Invoke = Callable[[Json], object]

_NOT_RULES = 'tools must be a dict of options by name, such as tools={"refund": {"requires_approval": True}}.'
_OWN_FORM = "framework_result"
_context: ContextVar[RunContext[Any] | None] = ContextVar("surefoot_tool_context", default=None)


class ToolRules(ToolOptions, total=False):
    """The options of `surefoot.tool`, for a tool that belongs to a framework.

    `runs_agent` says that it does nothing but run another agent that has an adapter, and so is safe to enter again.
    """

    runs_agent: bool


def tool_context() -> RunContext[Any]:
    """Surefoot's RunContext, with its `idempotency_key`, for a framework's own tool that is running under an adapter.

    Raises UsageError anywhere else.
    """
    if (context := _context.get()) is None:
        raise UsageError("tool_context() works only inside a framework's tool that an adapter is running.")
    return context


@dataclass(slots=True)
class ForeignTool:
    """A tool as its framework has it."""

    name: str
    schema: Json
    function: object = None  # What the user gave to the framework, if that is known. It may be a Surefoot tool.
    runs_agent: bool = False
    is_sync: bool = False  # Even in async code the framework runs it in a thread, which no time-out stops.
    timeout: float | None = None  # The framework's own for a sync tool, which the adapter has switched off.
    # If so, Surefoot validates its arguments and calls its function, and the framework must not.
    is_surefoots: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_surefoots = tool_in(self.function) is not None


@dataclass(slots=True)
class ToolOutput:
    """What a tool call gave, with real values."""

    value: Any  # JSON data. It is text if a guard has added to it.
    own_form: Any = None  # What the adapter gave to `in_own_form`, if the result is more than data.
    files: list[str] = field(default_factory=list)  # Its images and PDFs, as data URLs. `value` is then its text.

    @classmethod
    def of(cls, scope: Scope, result: CallResult, *, is_frameworks: bool) -> "ToolOutput":
        content = scope.unmask(copied(result.message["content"]))
        data = scope.unmask(copied(result.stored.get("value", content)))
        if is_frameworks and isinstance(data, dict) and data.keys() == {_OWN_FORM}:
            return cls(content, data[_OWN_FORM])
        if isinstance(content, list):
            files = [media_of(part).url for part in content if "text" not in part]
            return cls(text_of({"content": content}), files=files)
        if not isinstance(data, str):
            with suppress(ValueError):
                return cls(from_json(content))
        return cls(content)


def in_own_form(data: object) -> Json:
    """What an `Invoke` gives for a result that is more than data, such as a framework's own types for files."""
    return {_OWN_FORM: data}


class Rulebook:
    """The rules that an adapter was given, and the Surefoot tools that it has made with them."""

    def __init__(self, rules: Mapping[str, ToolRules] | None) -> None:
        if not isinstance(rules, Mapping | None):
            raise UsageError(_NOT_RULES)
        self._rules = dict(rules or {})
        for name, options in self._rules.items():
            if not isinstance(name, str) or not isinstance(options, Mapping):
                raise UsageError(_NOT_RULES)
            if unknown := options.keys() - ToolRules.__annotations__.keys():
                known = ", ".join(ToolRules.__annotations__)
                raise UsageError(f"The tool {name} was given the unknown option {min(unknown)!r}. They are: {known}.")
        self._made: dict[str, tuple[object, Tool]] = {}  # By name, with what each was made from.

    def check_names(self, offered: Collection[str]) -> None:
        """Raise UsageError for rules that seem to be meant for one of these tools, which would run without them."""
        unruled = {name.casefold(): name for name in offered if name not in self._rules}
        for name in self._rules.keys() - set(offered):
            folded = name.casefold()
            prefixed = [other for other in unruled if other.endswith(f"_{folded}")]
            if alike := prefixed or difflib.get_close_matches(folded, unruled, 1, 0.8):
                meant = unruled[alike[0]]
                raise UsageError(
                    f"There are rules for {name}, but the agent's tool is called {meant}. Correct the name. If "
                    f"they are two tools, add {meant!r}: {{}} to tools=."
                )

    def untrusted(self, offered: Collection[ForeignTool]) -> set[str]:
        """The names of the tools whose results are outsiders' text."""
        names = {name for name, options in self._rules.items() if options.get("untrusted")}
        return names | {each.name for each in offered if each.is_surefoots and self.tool_for(each).untrusted}

    def renamed(self, offered: Collection[ForeignTool]) -> dict[str, str]:
        """From each former name of these tools to the present one."""
        ruled = (each for each in offered if each.name in self._rules or each.is_surefoots)
        names = {former: each.name for each in ruled for former in self.tool_for(each).formerly}
        for each in offered:  # A name may have passed to another tool.
            names.pop(each.name, None)
        return names

    def schema_of(self, foreign: ForeignTool) -> Json:
        """What the model should be shown. It is the framework's own, unless that shows `ctx`, or has another shape."""
        if not foreign.is_surefoots:
            return foreign.schema
        own: Json = self.tool_for(foreign).spec["parameters"]
        is_alike = own.get("properties", {}).keys() == foreign.schema.get("properties", {}).keys()
        return foreign.schema if is_alike else copied(own)

    def tool_for(self, foreign: ForeignTool) -> Tool:
        """The tool that the kernel judges a call by. Unless it is the user's own, it needs `with_invoke` to run."""
        options = self._rules.get(foreign.name)
        if isinstance(foreign.function, Tool) and not options:
            return foreign.function
        source = foreign.function if foreign.is_surefoots else (foreign.schema, foreign.runs_agent)
        known = self._made.get(foreign.name)
        if known is None or known[0] != source:
            known = self._made[foreign.name] = (source, _with_rules(foreign, options or {}))
        return known[1]


def _with_rules(foreign: ForeignTool, rules: ToolRules) -> Tool:
    options = cast(ToolOptions, {name: value for name, value in rules.items() if name != "runs_agent"})
    if foreign.is_surefoots:
        return tool(cast(Callable[..., Any], foreign.function), **options)
    options.setdefault("name", tool_name(foreign.name))
    return tool_of_framework(foreign.schema, options, runs_agent=rules.get("runs_agent", foreign.runs_agent))


def with_invoke(made: Tool, invoke: Invoke, foreign: ForeignTool) -> Tool:
    """A copy of the tool for one call, which runs the framework's tool by `invoke`.

    A sync tool goes on after a time-out. Where a look-up could be believed too early, or the framework has a time-out,
    it is run from one of Surefoot's threads, whose end is recorded.
    """

    def run(context: RunContext[Any], /, **arguments: object) -> object:
        with _inside_a_frameworks_tool(context):
            return invoke(arguments)

    async def run_async(context: RunContext[Any], /, **arguments: object) -> object:
        with _inside_a_frameworks_tool(context):
            return await cast(Any, invoke(arguments))

    def run_from_this_thread(context: RunContext[Any], /, **arguments: object) -> object:
        return block_on(run_async(context, **arguments))

    if not inspect.iscoroutinefunction(invoke):
        return with_function(made, run)
    if not (foreign.is_sync and (made.reconcile or foreign.timeout)):
        return with_function(made, run_async)
    watched = with_function(made, run_from_this_thread)
    watched.timeout = min(made.timeout or math.inf, foreign.timeout or math.inf)
    return watched


@contextmanager
def _inside_a_frameworks_tool(context: RunContext[Any]) -> Iterator[None]:
    """Such a tool does not have the rules of a Surefoot tool that it calls, so it must not get past them."""
    outer_context = _context.set(context)
    outer_code = inside_own_code.set(False)
    try:
        yield
    except Exception:
        stop_if_a_call_was_given_up()
        raise
    else:
        stop_if_a_call_was_given_up()
    finally:
        inside_own_code.reset(outer_code)
        _context.reset(outer_context)
