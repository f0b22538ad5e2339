"""Side effects that a framework has asked for, and whose outcomes it has not been given.

Such a call goes on to its end even if a time-out around it stops waiting. The framework then tells its model that the
call has failed, and the model pays again. So the run is stopped first. Entered again, it serves the call's outcome.
"""

import asyncio
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

from surefoot.errors import UsageError
from surefoot.journal.log.address import Address
from surefoot.types import Message, ToolCall


@dataclass(slots=True, eq=False)
class _Asked:
    """One such call."""

    scope: Address
    call: ToolCall
    key: str | None
    was_cancelled: bool = False


class UnansweredCalls:
    """Those of one block. A framework may use it from several threads."""

    def __init__(self) -> None:
        self._asked: list[_Asked] = []

    @contextmanager
    def waiting_for(self, scope: Address, call: ToolCall, key: str | None) -> Iterator[None]:
        """The framework waits for the call during this block. If that is cancelled, the call stays unanswered."""
        for earlier in self._in(scope):
            if earlier.was_cancelled and key is not None and earlier.key == key:  # It gets that call's outcome.
                self._asked.remove(earlier)
        self.check_side_effect(scope)
        asked = _Asked(scope, call, key)
        self._asked.append(asked)
        try:
            yield
        except asyncio.CancelledError:
            asked.was_cancelled = True
            raise
        finally:
            if not asked.was_cancelled:
                self._asked.remove(asked)

    def check_side_effect(self, scope: Address) -> None:
        """Raise UsageError if the code in this scope has given up a call, so that another may be its fallback."""
        self.check_request(scope, ())

    def check_request(self, scope: Address, messages: Sequence[Message]) -> None:
        """The same before a model is asked. Nobody can cancel a thread, so there a made-up result gives it away."""
        for asked in self._in(scope):
            if asked.was_cancelled or _end_with_a_result_of(messages, asked.call):
                name = asked.call.name
                raise UsageError(
                    f"A time-out or a cancellation has stopped waiting for the call of {name}, which may have taken "
                    "effect all the same. Enter the run again to go on with its outcome. To limit the tool's time, "
                    f'give the adapter tools={{"{name}": {{"timeout": seconds}}}}.'
                )

    def _in(self, scope: Address) -> list[_Asked]:
        return [asked for asked in self._asked.copy() if asked.scope == scope]


def _end_with_a_result_of(messages: Sequence[Message], call: ToolCall) -> bool:
    """Some providers use the same ids in every reply, so the call's arguments are compared too."""
    results = list(takewhile(lambda message: message["role"] != "assistant", reversed(messages)))
    if len(results) == len(messages) or all(result.get("tool_call_id") != call.id for result in results):
        return False
    reply = messages[-len(results) - 1]
    written = (each["function"]["arguments"] for each in reply.get("tool_calls", ()) if each["id"] == call.id)
    return any(json.loads(arguments) == call.arguments for arguments in written)
