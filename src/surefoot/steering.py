"""Rules that steer an agent before a tool runs and after the model replies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from surefoot.errors import UsageError

__all__ = ["accept", "discard", "guide", "interrupt", "proceed", "steer_after_model", "steer_before_tool"]

Moment = Literal["before_tool", "after_model"]
_ACTIONS = {"before_tool": ("proceed", "guide", "interrupt"), "after_model": ("accept", "discard")}


@dataclass(frozen=True, slots=True)
class Verdict:
    action: str
    value: Any = None


@dataclass(frozen=True, slots=True)
class Rule:
    moment: Moment
    fn: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def objection(self, verdict: Any) -> Verdict | None:
        """What the rule returned, unless it lets things go on. Anything unexpected is an error, never a pass."""
        allowed = _ACTIONS[self.moment]
        if not isinstance(verdict, Verdict) or verdict.action not in allowed:
            name, choices = getattr(self.fn, "__name__", self.fn), ", ".join(f"{action}()" for action in allowed)
            raise UsageError(f"The steering rule {name} must return one of {choices}.")
        return None if verdict.action == allowed[0] else verdict


def steer_before_tool(fn: Callable[..., Any]) -> Rule:
    """Make a rule of `fn(tool_name, arguments, ctx)`, which returns `proceed()`, `guide()` or `interrupt()`."""
    return Rule("before_tool", fn)


def steer_after_model(fn: Callable[..., Any]) -> Rule:
    """Make a rule of `fn(reply, ctx)`, which returns `accept()` or `discard()`."""
    return Rule("after_model", fn)


def proceed() -> Verdict:
    """Let the tool run."""
    return Verdict("proceed")


def guide(feedback: str) -> Verdict:
    """Skip the tool and tell the model why."""
    return Verdict("guide", feedback)


def interrupt(result: Any) -> Verdict:
    """Skip the tool and end the run with `result` as its answer."""
    return Verdict("interrupt", result)


def accept() -> Verdict:
    """Keep the reply."""
    return Verdict("accept")


def discard(feedback: str) -> Verdict:
    """Drop the reply, its tool calls included, and ask again with `feedback`."""
    return Verdict("discard", feedback)
