"""Noticing that a model is going round in circles."""

from dataclasses import dataclass

from surefoot.types import Json, ToolCall

REPEATS = 3  # A call, or a cycle of calls, that has given the same results this often is a stall.
LONGEST_CYCLE = 6
STALLED = "This call was cancelled: it has given the same result three times. Give up this line of work."


@dataclass(slots=True)
class RecentCall:
    """A call that the model has asked for. Its `result` is filled in when it ends."""

    tool: str
    arguments: Json
    result: object = None


class StallWatch:
    """The latest calls of one run or plan step, and the cycle that they form, if they do."""

    def __init__(self) -> None:
        self._recent: list[RecentCall] = []
        self._cycle: list[RecentCall] = []

    def look_back(self) -> None:
        """Look for a cycle. Call this before each request, so that parallel calls all meet the same verdict."""
        recent = self._recent
        self._cycle = []
        del recent[: -REPEATS * LONGEST_CYCLE]
        for length in range(1, len(recent) // REPEATS + 1):
            if recent[-1] == recent[-1 - length] and recent[-length * REPEATS :] == recent[-length:] * REPEATS:
                self._cycle = recent[-length:]
                return

    def is_stalled(self, request: ToolCall) -> bool:
        """Whether this call would go round the cycle once more."""
        return bool(self._cycle) and any(
            call.tool == request.name and call.arguments == request.arguments for call in self._cycle
        )

    def note(self, request: ToolCall) -> RecentCall:
        """Remember a call that is starting. The caller sets the `result` of what this returns."""
        call = RecentCall(request.name, request.arguments)
        self._recent.append(call)
        return call
