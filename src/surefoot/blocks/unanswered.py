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
        for earlier in self._asked.copy():
            if key and earlier.was_cancelled and (earlier.scope, earlier.key) == (scope, key):
                self._asked.remove(earlier)  # This call gets its outcome.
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
        """Raise UsageError if the code in this scope or beneath it has given up a call, which another might repeat."""
        self.check_request(scope, ())

    def check_request(self, scope: Address, messages: Sequence[Message]) -> None:
        """The same before a model is asked. Nobody can cancel a thread, so there a made-up result gives it away."""
        for asked in self._asked.copy():
            is_here = asked.scope == scope
            was_given_up = asked.was_cancelled and (is_here or asked.scope.is_beneath(scope))
            if was_given_up or (is_here and _end_with_a_result_of(messages, asked.call)):
                name = asked.call.name
                raise UsageError(
                    f"A time-out or a cancellation has stopped waiting for the call of {name}, which may have taken "
                    "effect all the same. Enter the run again to go on with its outcome. To limit the tool's time, "
                    f'give the adapter tools={{"{name}": {{"timeout": seconds}}}}.'
                )


def _end_with_a_result_of(messages: Sequence[Message], call: ToolCall) -> bool:
    """Some providers use the same ids in every reply, so the call's arguments are compared too."""
    results = list(takewhile(lambda message: message["role"] != "assistant", reversed(messages)))
    if len(results) == len(messages) or all(result.get("tool_call_id") != call.id for result in results):
        return False
    reply = messages[-len(results) - 1]
    written = (each["function"]["arguments"] for each in reply.get("tool_calls", ()) if each["id"] == call.id)
    return any(json.loads(arguments) == call.arguments for arguments in written)
