"""A function, with what a model needs to call it and what the engine needs to run it safely."""

import copy
import functools
import inspect
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Literal, Self, TypedDict, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from surefoot.config import check_count
from surefoot.errors import UsageError
from surefoot.tools.context import RunContext
from surefoot.tools.signature import Signature, innermost
from surefoot.types import Json, Sealed

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    timeout: float | None
    retries: int
    idempotent: bool
    requires_approval: bool | Callable[[Json], Any]


class Tool(Generic[P, R]):
    """A callable that a model may call. It stays callable from your own code."""

    # Set if all it does is run an agent or a skill, whose own effects are journaled: that is safe to enter again.
    _wraps: Literal["agent", "skill"] | None = None

    def __init__(
        self,
        fn: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        timeout: float | None = 300,
        retries: int = 0,
        idempotent: bool = False,
        requires_approval: bool | Callable[[Json], Any] = False,
        _schema: Json | None = None,
    ) -> None:
        """With `_schema`, `fn` checks its own arguments and gets them as keywords."""
        if not callable(fn):
            raise UsageError(f"A tool must be a function, not {fn!r:.80}. To name one, write @tool(name=...).")
        source = innermost(fn)
        self.name: str = name or str(getattr(source, "__name__", type(source).__name__))
        if not _NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name!r} is not a tool name that providers accept. Give one with tool(fn, name=...): "
                "up to 64 ASCII letters, digits, '_' and '-', not starting with a digit."
            )
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise UsageError(f"The tool {self.name} is a generator. Return the whole result instead.")
        if check_count(retries, "retries", 0) and not idempotent:
            raise UsageError(f"The tool {self.name} has retries, so it must be safe to run again: set idempotent=True.")
        if timeout is not None and (not isinstance(timeout, int | float) or not timeout > 0):
            raise UsageError(f"The timeout of {self.name} must be a number of seconds above zero, not {timeout!r}.")
        functools.update_wrapper(self, fn, updated=())
        self.fn = fn
        self.timeout, self.retries, self.idempotent = timeout, retries, idempotent
        self.requires_approval = requires_approval
        self._is_async = inspect.iscoroutinefunction(fn)
        self._unbound = _is_unbound_method(fn)
        self._signature: Signature | None = None
        if _schema is None:
            self._signature = Signature(fn, self.name, _callers_names(source), method=self._unbound)
            _schema, description = self._signature.schema, description or self._signature.description
        self.description = description or ""
        self.spec: Json = Sealed(name=self.name, description=self.description, parameters=_schema)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.fn(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> "Tool[..., R]": ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None or not self._unbound:
            return self
        bound = copy.copy(self)
        bound.fn, bound._unbound = self.fn.__get__(instance, owner), False
        return bound

    def __repr__(self) -> str:
        return f"Tool({self.name})"

    def _validate(self, arguments: Json) -> Json:
        return self._signature.validate(arguments) if self._signature else arguments

    def _bind(self, values: Json, context: Callable[[], RunContext[Any]]) -> tuple[list[Any], Json]:
        return self._signature.bind(values, context) if self._signature else ([], values)


@overload
def tool(fn: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a Tool. `idempotent=True` says that it is safe to run again; `retries` needs that."""
    if fn is None:
        return functools.partial(tool, **options)
    inner = _tool_in(fn)  # No rule is dropped by wrapping a tool in a partial, a decorator or this call.
    kept: Json = {key: getattr(inner, key) for key in ToolOptions.__annotations__ if inner} | options
    if not isinstance(fn, Tool):
        return Tool(fn, **kept)
    again = Tool(fn.fn, **kept, _schema=fn.spec["parameters"])
    again._signature, again._wraps = fn._signature, fn._wraps
    return again


def tool_name(name: str) -> str:
    """The nearest name that providers accept."""
    return re.sub(r"^(?=[\d-])|[^A-Za-z0-9_-]", "_", name)[:64]


def _tool_in(fn: Any) -> Tool | None:
    while fn is not None and not isinstance(fn, Tool):
        fn = fn.func if isinstance(fn, functools.partial) else getattr(fn, "__dict__", {}).get("__wrapped__")
    return fn


def as_tool(item: Any) -> Tool:
    """Whatever was listed in `tools=`, as a Tool."""
    if item is None:
        raise UsageError("A tool must be a function, not None.")
    made: Tool = item if isinstance(item, Tool) else item.as_tool() if hasattr(item, "as_tool") else tool(item)
    if made._unbound:
        raise UsageError(f"The tool {made.name} is a method. Take it from an instance, not from the class.")
    return made


class ToolSource(ABC):
    """Tools that are only known once a run asks for them, such as an MCP server's."""

    @abstractmethod
    def _hold(self) -> AbstractAsyncContextManager[object]:
        """Entered for the length of each run. It must not connect by itself: a replay needs no server."""

    @abstractmethod
    async def _describe(self) -> list[Json]:
        """The tools as plain data, which the run records."""

    @abstractmethod
    def _tool(self, description: Json) -> Tool: ...


def _is_unbound_method(fn: Callable[..., Any]) -> bool:
    if not inspect.isfunction(fn) or fn.__qualname__.rpartition(".")[0].endswith("<locals>"):
        return False
    return "." in fn.__qualname__ and next(iter(inspect.signature(fn).parameters), None) == "self"


def _callers_names(fn: Callable[..., Any]) -> Json:
    """The local names around a nested function, if their frame is still there: postponed annotations may use them."""
    outer, nested, _ = getattr(fn, "__qualname__", "").rpartition(".<locals>.")
    frame: Any = sys._getframe(1) if nested else None
    while frame is not None:
        if frame.f_code.co_qualname == outer and frame.f_globals is getattr(fn, "__globals__", None):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}
