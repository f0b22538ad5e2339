"""Which recorded model call a framework's request is, when its agent runs again from the top.

Several agents may share a block and ask in any order, and a deploy may have edited their prompts. What does not change
is the reply that a request goes on from, since that is served from the journal.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from surefoot.blocks.foreign.request import ForeignRequest
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import RecordedEffect
from surefoot.kernel import Scope, same_value
from surefoot.types import Json


@dataclass(slots=True)
class _Features:
    """What tells one request from another."""

    tools: set[str]
    instructions: object = None
    task: object = None  # The user's last message.
    last_reply: object = None  # The last one since that message, if there is one.
    replies: list[object] = field(default_factory=list)

    @classmethod
    def of(
        cls, messages: Sequence[Mapping[str, Any]], tools: Iterable[Json], renamed: Mapping[str, str]
    ) -> "_Features":
        def present(name: str) -> str:
            return renamed.get(name, name)

        features = cls({present(tool["name"]) for tool in tools})
        for message in messages:
            if message["role"] == "system":
                features.instructions = message["content"]
            elif message["role"] == "user":
                features.task = message["content"]
                features.last_reply = None
            elif message["role"] == "assistant":
                calls = [[call["id"], present(call["function"]["name"])] for call in message.get("tool_calls", ())]
                features.last_reply = calls or message["content"]
                features.replies.append(features.last_reply)
        return features


class _Likeness(NamedTuple):
    """How much a recorded request is like today's. The fields are in the order of their weight."""

    follows_the_same_reply: bool = False
    has_the_same_task: bool = False
    has_the_same_instructions: bool = False
    shares_tools: bool = False


def place_request(scope: Scope, prompt: ForeignRequest) -> Address:
    """Take the address of the recorded request that is most like this one, or a new one if none can be it."""
    unclaimed = scope.position.not_reached
    if not unclaimed:
        return scope.place("ask")
    today = _Features.of(prompt.messages, prompt.tools, prompt.renamed)
    today.instructions = scope.scrub(today.instructions)
    today.task = scope.scrub(today.task)
    today.last_reply = scope.scrub(today.last_reply)

    best = None
    best_likeness = _Likeness()
    for node in unclaimed.values():
        if node.role != "ask" or node.effect is None:
            continue
        likeness = _likeness(scope, node.effect, today, prompt.renamed)
        if likeness and likeness > best_likeness:
            best = node
            best_likeness = likeness
        if all(best_likeness):
            break
    return scope.place("ask", lambda node: node is best)


def _likeness(scope: Scope, recorded: RecordedEffect, today: _Features, renamed: Mapping[str, str]) -> _Likeness | None:
    """None if the recorded request cannot be today's."""
    log = scope.run.log
    is_same = partial(same_value, scope.run.vault)
    then = _Features.of(log.messages(recorded.request), log.tools(recorded.request), renamed)
    likeness = _Likeness(
        is_same(then.last_reply, today.last_reply),
        is_same(then.task, today.task),
        is_same(then.instructions, today.instructions),
        bool(then.tools & today.tools) or then.tools == today.tools,
    )
    if likeness.follows_the_same_reply:
        return likeness if any(likeness[1:]) else None
    # A framework's session has kept the replies of an earlier pass, and now shows them before the repeated task.
    is_in_a_session = today.last_reply is None and then.last_reply and then.last_reply in today.replies
    return likeness if is_in_a_session and likeness.has_the_same_task else None
