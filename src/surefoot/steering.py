"""Rules that steer an agent before a tool runs and after the model replies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from surefoot.errors import UsageError

__all__ = ["accept", "discard", "guide", "interrupt", "proceed", "steer_after_model", "steer_before_tool"]

SteeringMoment = Literal["before_tool", "after_model"]
# What a rule may return at each moment. The first lets things go on.
_ACTIONS = {"before_tool": ("proceed", "guide", "interrupt"), "after_model": ("accept", "discard")}


@dataclass(frozen=True, slots=True)
class SteeringVerdict:
    """What a steering rule returns: the name of an action, and its feedback or result."""

    action: str
    value: Any = None


@dataclass(frozen=True, slots=True)
class SteeringRule:
    """A steering function, with the moment at which it is asked. It can still be called as the function."""

    moment: SteeringMoment
    fn: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def objection(self, verdict: object) -> SteeringVerdict | None:
        """Give the verdict that this rule returned, or None if it lets things go on.

        Raises:
            UsageError: If it is no verdict for this moment. A mistake must never count as a pass.
        """
        allowed = _ACTIONS[self.moment]
        if not isinstance(verdict, SteeringVerdict) or verdict.action not in allowed:
            name = getattr(self.fn, "__name__", self.fn)
            choices = ", ".join(f"{action}()" for action in allowed)
            raise UsageError(f"The steering rule {name} must return one of {choices}.")
        return None if verdict.action == allowed[0] else verdict


def steer_before_tool(fn: Callable[..., Any]) -> SteeringRule:
    """A decorator that makes a rule, for an agent's `steering`, which is asked before each tool call.

    Args:
        fn: `fn(tool_name, arguments, ctx)`, which returns `proceed()`, `guide(feedback)` or `interrupt(result)`.
    """
    return SteeringRule("before_tool", fn)


def steer_after_model(fn: Callable[..., Any]) -> SteeringRule:
    """A decorator that makes a rule, for an agent's `steering`, which is asked after each reply of the model.

    Args:
        fn: `fn(reply, ctx)`, which returns `accept()` or `discard(feedback)`.
    """
    return SteeringRule("after_model", fn)


def proceed() -> SteeringVerdict:
    """The verdict that lets the tool run."""
    return SteeringVerdict("proceed")


def guide(feedback: str) -> SteeringVerdict:
    """The verdict that skips the tool, and gives the model `feedback` in place of its result."""
    return SteeringVerdict("guide", feedback)


def interrupt(result: Any) -> SteeringVerdict:
    """The verdict that skips the tool, and ends the run with `result` as its answer."""
    return SteeringVerdict("interrupt", result)


def accept() -> SteeringVerdict:
    """The verdict that keeps the reply."""
    return SteeringVerdict("accept")


def discard(feedback: str) -> SteeringVerdict:
    """The verdict that drops the reply, its tool calls included, and asks again with `feedback`."""
    return SteeringVerdict("discard", feedback)
