"""A function, with what a model needs to call it and what the kernel needs to run it safely."""

import copy
import functools
import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, ClassVar, Generic, Literal, Self, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from surefoot.callbacks import signature_of
from surefoot.config import check_count, check_flag
from surefoot.errors import UsageError
from surefoot.limits.limit import Limit, LimitedTool, attach
from surefoot.models.caching import occasional_tool
from surefoot.models.tool_schemas import PORTABLE_NAME
from surefoot.tools.approval import Approval, ApprovalRule, uniform_rule
from surefoot.tools.arguments import SchemaSignature, decoded
from surefoot.tools.context import RunContext, inside_own_code
from surefoot.tools.options import (
    ToolOptions,
    check_enabled,
    check_names,
    check_seconds,
    check_targets,
)
from surefoot.tools.reconciling import RECONCILE_AFTER, Reconcile, check_reconcile_after, key_lasts, register_reconcile
from surefoot.tools.signature import Signature, innermost
from surefoot.types import Json, Sealed

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)


@dataclass(frozen=True, slots=True)
class Mechanics:
    """What the kernel needs to call a tool, and its users do not. `mechanics_of` gives it."""

    signature: Signature | SchemaSignature
    is_async: bool
    # Set if all it does is run an agent or a skill, whose own effects are journaled: that is safe to enter again.
    wraps: Literal["agent", "skill"] | None = None
    # Set if it is a server's. This asks for today's schema, since a resumed run knows the one that it recorded.
    current_schema: Callable[[], Awaitable[Json]] | None = None

    def validate(self, arguments: Json) -> Json:
        """The values that the function would get, defaults included. Raises ValueError with a message for the model."""
        return self.signature.validate(arguments)


class Tool(Generic[P, R]):
    """A callable that a model may call. It stays callable from your own code."""

    _call_in_run: ClassVar[Callable[["Tool", tuple[Any, ...], Json], Any]]  # See `take_direct_calls`.

    def __init__(
        self,
        fn: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        timeout: float | timedelta | None = 300,
        retries: int = 0,
        idempotent: bool | float | timedelta = False,
        reconcile: Reconcile | None = None,
        reconcile_after: float | timedelta = RECONCILE_AFTER,
        readonly: bool = False,
        always_offered: bool = False,
        enabled: Callable[[RunContext[Any]], Any] | None = None,
        requires_approval: bool | ApprovalRule | Approval = False,
        approval_timeout: float | timedelta | None = None,
        formerly: str | Sequence[str] = (),
        limits: Sequence[Limit] = (),
        untrusted: bool = False,
        trusted_fields: str | Sequence[str] = (),
        targets: str | Sequence[str] = (),
        _schema: Json | None = None,
    ) -> None:
        """It takes the options of `tool`. With `_schema`, `fn` checks its own arguments and gets them as keywords."""
        if not callable(fn):
            raise UsageError(f"A tool must be a function, not {fn!r:.80}. To name one, write @tool(name=...).")
        source = innermost(fn)
        self.name: str = name or str(getattr(source, "__name__", type(source).__name__))
        if not PORTABLE_NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name!r} is not a tool name that providers accept. Give one with tool(fn, name=...): "
                "up to 64 ASCII letters, digits, '_' and '-', not starting with a digit."
            )
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise UsageError(f"The tool {self.name} is a generator. Return the whole result instead.")
        functools.update_wrapper(self, fn, updated=())
        self.fn = fn
        self.timeout = check_seconds(timeout, f"The timeout of {self.name}")
        self.readonly = check_flag(readonly, f"readonly of {self.name}")
        self.idempotent = idempotent or readonly
        self.key_lasts = key_lasts(idempotent, self.name)  # The seconds for which a call in doubt may be repeated.
        self.formerly = check_names(formerly, f"formerly of {self.name}")
        self.reconcile = register_reconcile(reconcile, self.name, self.formerly)
        self.reconcile_after = check_reconcile_after(reconcile_after, self.name)
        self.retries = check_count(retries, "retries", 0)
        if retries and not self.idempotent:
            raise UsageError(f"The tool {self.name} has retries, so it must be safe to run again: set idempotent=True.")
        self.always_offered = check_flag(always_offered, f"always_offered of {self.name}")
        self.enabled = check_enabled(enabled, self.name)
        self.requires_approval = requires_approval
        approval_rule_of(self)  # To raise now if it is wrong.
        self.approval_timeout = check_seconds(approval_timeout, f"The approval_timeout of {self.name}")
        self.untrusted = check_flag(untrusted, f"untrusted of {self.name}")
        self.trusted_fields = check_names(trusted_fields, f"trusted_fields of {self.name}")
        if self.trusted_fields and not untrusted:
            raise UsageError(f"{self.name} has trusted_fields, so the rest of its result is not: set untrusted=True.")

        self._unbound = _is_unbound_method(fn)
        signature: Signature | SchemaSignature
        if _schema is None:
            signature = Signature(fn, self.name, _callers_names(source), method=self._unbound)
            _schema = signature.schema
            description = description or signature.description
        else:
            signature = SchemaSignature(_schema)
        self._mechanics = Mechanics(signature, inspect.iscoroutinefunction(fn))
        self.targets = check_targets(targets, self.name, _schema)
        self.description = description or ""
        vars(self).update(__name__=self.name, __doc__=self.__doc__ or self.description)  # Other frameworks read these.
        self.spec: Json = Sealed(name=self.name, description=self.description, parameters=_schema)
        if self.enabled:
            self.spec = occasional_tool(self.spec)
        self.limits: tuple[Limit, ...] = ()
        if limits != ():
            self.limits = attach(limits, limited(self))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function. If the tool has an approval rule or a Limit, that is a call of the run around this code.

        So is a call of an `untrusted` tool from a trusted one, so that the run knows whose text it has read.

        Raises:
            UsageError: If it has such rules, and this is not inside another tool or a skill's step.
            ToolCallError: If a Limit or a person refuses the call.
        """
        caller = inside_own_code.get()
        would_pass_for_trusted = self.untrusted and isinstance(caller, Tool) and not caller.untrusted
        if not (self.requires_approval or self.limits or would_pass_for_trusted) or _is_wrapper_of(caller, self):
            return self.fn(*args, **kwargs)
        if not caller:
            raise goes_round_its_rules(self.name)
        value: R = Tool._call_in_run(self, args, kwargs)
        return value

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> "Tool[..., R]": ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None or not self._unbound:
            return self
        bound = copy.copy(self)
        bound.fn = self.fn.__get__(instance, owner)
        bound._unbound = False
        return bound

    def __repr__(self) -> str:
        return f"Tool({self.name})"


@overload
def tool(fn: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a Tool of a function. Use it as `@tool`, as `@tool(...)`, or as `tool(fn, ...)`.

    Args:
        fn: The function, sync or async. Given a Tool, this makes a copy with more options.

    Keyword Args:
        name: What the model calls it. By default, the function's name.
        description: What the model is told. By default, the function's docstring.
        timeout: The longest that an attempt may take: 300 seconds by default. None lifts it.
        readonly: It changes nothing, so it is always safe to run again.
        idempotent: A repeat under the same idempotency key does no harm: for 23 hours if True, or for this long.
        retries: More attempts after an exception or a time-out. It needs `idempotent` or `readonly`.
        reconcile: A function that finds out what became of a call in doubt, and returns `Happened` or `NotHappened`.
        reconcile_after: For how long after an attempt a `NotHappened` is not believed: 60 seconds by default.
        requires_approval: True, a function of `(arguments)` or `(ctx, arguments)`, or an `Approval`.
        approval_timeout: A call that nobody has decided within this time is denied.
        limits: `Limit`s on its calls, or on the amounts that it moves, over all runs.
        enabled: A function of `ctx`, sync or async, that says whether the tool is switched on.
        always_offered: Offer it in every request, even when the model has to search for the other tools.
        untrusted: Its result holds an outsider's text.
        trusted_fields: The keys in such a result that do not.
        targets: The parameters that aim its effect, such as a recipient.
        formerly: Its earlier names, so that runs which were recorded under those can go on.

    Returns:
        The Tool, or with no `fn` a decorator that makes one.

    Raises:
        UsageError: If an option is wrong, or the function cannot be described to a model.
    """
    if fn is None:
        return functools.partial(tool, **options)
    inner = tool_in(fn)  # No rule is dropped by wrapping a tool in a partial, a decorator or this call.
    kept: Json = {key: getattr(inner, key) for key in ToolOptions.__annotations__ if inner}
    if inner and inner.readonly:
        del kept["idempotent"]  # It followed from readonly, so it must go if that does.
    if options.get("untrusted") is False:
        kept.pop("trusted_fields", None)
    kept |= options
    if not isinstance(fn, Tool):
        return Tool(fn, **kept)
    limits = kept.pop("limits")  # They need the signature.
    again = Tool(fn.fn, **kept, _schema=fn.spec["parameters"])
    again._mechanics = fn._mechanics
    again.limits = attach(limits, limited(again))
    return again


def take_direct_calls(call_in_run: Callable[[Tool, tuple[Any, ...], Json], Any]) -> None:
    """The kernel gives this its function for calls of a tool that has rules. This package cannot import the kernel."""
    Tool._call_in_run = call_in_run


def goes_round_its_rules(name: str) -> UsageError:
    """The error for calling a tool that has rules as a function, where no run can take the call."""
    return UsageError(
        f"{name} has requires_approval or limits, and calling it directly would go round them. Call it "
        f"with `await run.call({name}, arguments)` inside `open_run`, or give its agent one of "
        f"surefoot.adapters. A unit test can call {name}.fn(...)."
    )


def _is_wrapper_of(outer: object, inner: Tool) -> bool:
    """Whether `outer` is a tool made of a partial or a decorator around `inner`. It then has the same rules."""
    while isinstance(outer, Tool):
        outer = tool_in(outer.fn)
        if outer is inner:
            return True
    return False


def mechanics_of(tool: Tool) -> Mechanics:
    """The tool's working side."""
    return tool._mechanics


def has_side_effect(tool: Tool) -> bool:
    """Whether it must not run twice by itself: true unless it is `readonly`, or only runs an agent or a skill."""
    return not (tool.readonly or tool._mechanics.wraps)


def decoded_arguments(tool: Tool, arguments: Json) -> Json:
    """With JSON text decoded where the tool wants an object or an array. Rules and people must judge these."""
    return decoded(arguments, tool.spec["parameters"])


def limited(tool: Tool) -> LimitedTool:
    """The tool as its Limits see it."""
    signature = tool._mechanics.signature
    return LimitedTool(
        tool.name,
        tool.formerly,
        signature.parameters,
        signature.validate_one,
        signature.argument,
        innermost(tool.fn),
        tuple(tool.limits),
    )


def approval_rule_of(tool: Tool) -> bool | Callable[[RunContext[Any], Json], Any]:
    """True, False or a function of `(ctx, arguments)`, which may return an awaitable."""
    return uniform_rule(tool.requires_approval, tool.name)


def delegating_tool(fn: Callable[P, R], wraps: Literal["agent", "skill"], name: str, description: str) -> Tool[P, R]:
    """A tool that does nothing but run an agent or a skill."""
    made = Tool(fn, name=name, description=description, timeout=None)
    made._mechanics = replace(made._mechanics, wraps=wraps)
    return made


def tool_with_schema(fn: Callable[..., Any], schema: Json, **options: Unpack[ToolOptions]) -> Tool:
    """A tool whose function checks its own arguments, and gets them as keywords."""
    return Tool(fn, **options, _schema=schema)


def step_tool(
    fn: Callable[[], Any],
    name: str,
    formerly: Sequence[str],
    reconcile: Reconcile | None,
    reconcile_after: float | timedelta,
) -> Tool:
    """A skill's recorded step as a tool. No model is shown it, so it may have any name."""
    made = tool_with_schema(fn, {}, name="step", timeout=None, reconcile=reconcile, reconcile_after=reconcile_after)
    made.name = name
    made.formerly = tuple(formerly)
    return made


def tool_of_server(
    fn: Callable[..., Any], schema: Json, current_schema: Callable[[], Awaitable[Json]], **options: Unpack[ToolOptions]
) -> Tool:
    """An MCP server's tool. `fn` takes a RunContext and keywords, and `current_schema` asks the server again."""
    made = tool_with_schema(fn, schema, **options)
    signature = SchemaSignature(schema, context="ctx")
    made._mechanics = replace(made._mechanics, signature=signature, current_schema=current_schema)
    return made


def tool_of_framework(schema: Json, options: ToolOptions, *, runs_agent: bool) -> Tool:
    """Another framework's tool. For each call, `with_function` gives it one that takes a RunContext and keywords."""

    async def current_schema() -> Json:
        return schema

    def not_given_yet() -> None:  # Each tool has its own, since Limits tell tools apart by their functions.
        raise NotImplementedError

    made = tool_of_server(not_given_yet, schema, current_schema, **options)
    if runs_agent:
        made._mechanics = replace(made._mechanics, wraps="agent")
        made.timeout = made.timeout if "timeout" in options else None
    return made


def with_function(tool: Tool, fn: Callable[..., Any]) -> Tool:
    """A copy of a tool that runs another function, which takes the same arguments."""
    made = copy.copy(tool)
    made.fn = fn
    made._mechanics = replace(tool._mechanics, is_async=inspect.iscoroutinefunction(fn))
    return made


def tool_name(name: str) -> str:
    """The nearest name that providers accept. Stored runs know agents and skills by it, so it must never change."""
    return re.sub(r"^(?=[\d-])|[^A-Za-z0-9_-]", "_", name)[:64]


def tool_in(fn: Any) -> Tool | None:
    """The Tool that `fn` is, or that lies under its partials and decorators."""
    while fn is not None and not isinstance(fn, Tool):
        fn = fn.func if isinstance(fn, functools.partial) else getattr(fn, "__dict__", {}).get("__wrapped__")
    return fn


def as_tool(item: Any) -> Tool:
    """Whatever was listed in `tools=`, as a Tool."""
    if item is None:
        raise UsageError("A tool must be a function, not None.")
    if isinstance(item, Tool):
        made = item
    elif hasattr(item, "as_tool"):
        made = item.as_tool()
    else:
        made = tool(item)
    if made._unbound:
        raise UsageError(f"The tool {made.name} is a method. Take it from an instance, not from the class.")
    return made


def _is_unbound_method(fn: Callable[..., Any]) -> bool:
    if not inspect.isfunction(fn) or fn.__qualname__.rpartition(".")[0].endswith("<locals>"):
        return False
    return "." in fn.__qualname__ and next(iter(signature_of(fn).parameters), None) == "self"


def _callers_names(fn: Callable[..., Any]) -> Json:
    """The local names around a nested function, if their frame is still there: postponed annotations may use them."""
    outer, nested, _ = getattr(fn, "__qualname__", "").rpartition(".<locals>.")
    frame: Any = sys._getframe(1) if nested else None
    while frame is not None:
        if frame.f_code.co_qualname == outer and frame.f_globals is getattr(fn, "__globals__", None):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}
