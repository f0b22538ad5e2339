"""What a tool call or a recorded step came to, before the handlers and the guards have seen it."""

from dataclasses import dataclass

from surefoot.guardrails import cut
from surefoot.journal.log.entries import Returned, StoredWait
from surefoot.kernel.scope import Scope
from surefoot.tools import Wait
from surefoot.tools.results import ToolResult

LONGEST_ERROR = 2_000


@dataclass(slots=True)
class CallOutcome:
    """A call's value, or the error that its caller is told."""

    # What the function returned, as a ToolResult if that was a tool. Or a value that a person or a rule has supplied.
    value: object
    failed: bool = False
    ends_run: bool = False  # A steering rule ends the run, with the value as its answer.
    error: BaseException | None = None  # What the tool raised, for handlers.
    is_supplied: bool = False  # The function did not return this, so it may not have the function's shape.
    wait: StoredWait | None = None  # Set in place of a value that has yet to come.

    @property
    def returned_wait(self) -> Wait | None:
        """The Wait that the function has just returned in place of a value, if it has."""
        value = self.value.value if isinstance(self.value, ToolResult) else self.value
        return value if isinstance(value, Wait) else None

    @classmethod
    def failure(cls, message: str, error: BaseException | None = None) -> "CallOutcome":
        """The outcome of a call that was refused, or whose tool raised `error`."""
        return cls(f"Error: {cut(message, LONGEST_ERROR)}", failed=True, error=error)

    @classmethod
    def stored(cls, scope: Scope, returned: Returned) -> "CallOutcome":
        """The outcome of a function that returned in an earlier pass, which could not take the value further."""
        if "wait" in returned:
            return cls(None, wait=returned["wait"])
        content = scope.unmask(returned["text"])
        value = scope.unmask(returned["value"]) if "value" in returned else content
        return cls(ToolResult(value, content), returned["failed"])


class InDoubt(Exception):
    """Raised by an attempt that may or may not have had its effect. `error` is what it ended with."""

    def __init__(self, error: BaseException, *, was_refused: bool = False) -> None:
        self.error = error
        # The attempt repeated one that is in doubt, and was itself turned down. That says nothing of the earlier one.
        self.was_refused = was_refused
