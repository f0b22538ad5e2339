"""Which recorded model call a framework's request is, when its agent runs again from the top.

Several agents may share a block and ask in any order, and a deploy may have edited their prompts. What does not change
is the reply that a request goes on from, since that is served from the journal.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from surefoot.blocks.foreign.request import ForeignRequest
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import Log, RecordedEffect
from surefoot.kernel import Scope, same_value
from surefoot.types import Json


@dataclass(slots=True)
class _Features:
    """What tells one request from another."""

    tools: set[str]
    instructions: object = None
    task: object = None  # The user's last message.
    last_reply: Mapping[str, Any] | None = None  # The last one since that message, if there is one.

    @classmethod
    def of(cls, messages: Sequence[Mapping[str, Any]], tools: Iterable[Json]) -> "_Features":
        features = cls({tool["name"] for tool in tools})
        for message in messages:
            role = message["role"]
            if role == "assistant":
                features.last_reply = message
            elif role == "user":
                features.task = message["content"]
                features.last_reply = None
            elif role == "system":
                features.instructions = message["content"]
        return features


class _Likeness(NamedTuple):
    """How much a recorded request is like today's. The fields are in the order of their weight."""

    follows_the_same_reply: bool = False
    has_the_same_task: bool = False
    has_the_same_instructions: bool = False
    shares_tools: bool = False


class Placer:
    """Gives each request of one block its address. It reads each recorded request once."""

    def __init__(self) -> None:
        self._recorded: dict[Address, _Features] = {}

    def place(self, scope: Scope, prompt: ForeignRequest) -> Address:
        """Take the address of the recorded request that is most like this one, or a new one if none can be it."""
        not_reached = scope.position.not_reached
        if not not_reached:
            return scope.place("ask")
        today = _Features.of(prompt.messages, prompt.tools)
        today.instructions = scope.scrub(today.instructions)
        today.task = scope.scrub(today.task)

        best = None
        best_likeness = _Likeness()
        for node in not_reached.values():
            if node.role != "ask" or node.effect is None:
                continue
            likeness = _likeness(scope, self._features_of(scope.run.log, node.effect), today, prompt)
            if likeness and likeness > best_likeness:
                best = node
                best_likeness = likeness
            if all(best_likeness):
                break
        return scope.place("ask", lambda node: node is best)

    def _features_of(self, log: Log, recorded: RecordedEffect) -> _Features:
        if recorded.address not in self._recorded:
            request = recorded.request
            self._recorded[recorded.address] = _Features.of(log.messages(request), log.tools(request))
        return self._recorded[recorded.address]


def _likeness(scope: Scope, then: _Features, today: _Features, prompt: ForeignRequest) -> _Likeness | None:
    """None if the recorded request cannot be today's."""
    follows_the_same_reply = _is_same_reply(scope, then.last_reply, today.last_reply, prompt.renamed)
    if not follows_the_same_reply and today.last_reply:
        return None
    vault = scope.run.vault
    tools_then = {prompt.renamed.get(name, name) for name in then.tools}
    likeness = _Likeness(
        follows_the_same_reply,
        same_value(vault, then.task, today.task),
        same_value(vault, then.instructions, today.instructions),
        bool(tools_then & today.tools) or tools_then == today.tools,
    )
    if follows_the_same_reply:
        return likeness if any(likeness[1:]) else None
    # A framework's session has kept the replies of an earlier pass, and now shows them before the repeated task.
    replies = (message for message in prompt.messages if message["role"] == "assistant")
    is_in_a_session = any(_is_same_reply(scope, then.last_reply, reply, prompt.renamed) for reply in replies)
    return likeness if is_in_a_session and likeness.has_the_same_task else None


def _is_same_reply(
    scope: Scope, then: Mapping[str, Any] | None, today: Mapping[str, Any] | None, renamed: Mapping[str, str]
) -> bool:
    """A reply is known by the ids and the tools of its calls. With no calls, by its text."""
    if then is None or today is None:
        return then is today
    if "tool_calls" in then or "tool_calls" in today:
        return _calls_of(then, renamed) == _calls_of(today, renamed)
    return same_value(scope.run.vault, then["content"], scope.scrub(today["content"]))


def _calls_of(reply: Mapping[str, Any], renamed: Mapping[str, str]) -> list[tuple[str, str]]:
    calls = [(call["id"], call["function"]["name"]) for call in reply.get("tool_calls", ())]
    return [(call_id, renamed.get(name, name)) for call_id, name in calls]
