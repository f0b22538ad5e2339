"""What a type checker is told of the functions that a typed Agent's decorators take."""

from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, overload

from surefoot.tools import RunContext

DepsT = TypeVar("DepsT")
OutputT = TypeVar("OutputT")
P = ParamSpec("P")
R = TypeVar("R")


class NotAContext(Protocol):
    """Every object but a RunContext, which hides this method from type checkers. They have no word for "not"."""

    def __sizeof__(self) -> int: ...


First = TypeVar("First", bound=NotAContext | None)

WithContext: TypeAlias = Callable[Concatenate[RunContext[DepsT], P], R]
# If this took any function, it would take one with the wrong RunContext too.
WithoutContext: TypeAlias = Callable[Concatenate[First, ...], R] | Callable[[], R]
_Checked: TypeAlias = OutputT | Awaitable[OutputT | None] | None
Validator: TypeAlias = (
    Callable[[RunContext[DepsT], OutputT], _Checked[OutputT]] | Callable[[OutputT], _Checked[OutputT]]
)


class ToolDecorator(Protocol[DepsT]):
    """What `@agent.tool(...)` gives when it is called with options."""

    @overload
    def __call__(self, fn: WithContext[DepsT, P, R], /) -> WithContext[DepsT, P, R]: ...
    @overload
    def __call__(self, fn: WithoutContext[First, R], /) -> Callable[..., R]: ...
