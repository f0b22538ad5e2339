"""Which recorded model call a framework's request is, when its agent runs again from the top.

Several agents may share a block and ask in any order, and a deploy may have edited their prompts. What does not change
is the reply that a request goes on from, since that is served from the journal.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from surefoot.blocks.foreign.prompt import Prompt
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import RecordedEffect
from surefoot.kernel import Scope, same_value
from surefoot.types import Json


@dataclass(slots=True)
class _Features:
    """What tells one request from another."""

    instructions: object
    task: object  # The user's last message.
    last_reply: object  # The last one since that message, or None.
    tools: set[str]

    @classmethod
    def of(cls, messages: Sequence[Mapping[str, Any]], tools: Iterable[Json]) -> "_Features":
        features = cls(None, None, None, {tool["name"] for tool in tools})
        for message in messages:
            if message["role"] == "system":
                features.instructions = message["content"]
            elif message["role"] == "user":
                features.task = message["content"]
                features.last_reply = None
            elif message["role"] == "assistant":
                calls = [[call["id"], call["function"]["name"]] for call in message.get("tool_calls", ())]
                features.last_reply = calls or message["content"]
        return features


def place_request(scope: Scope, prompt: Prompt) -> Address:
    """Take the address of the recorded request that is most like this one, or a new one if none can be it."""
    unclaimed = scope.position.unclaimed
    if not unclaimed:
        return scope.place("ask")
    today = _Features.of(prompt.messages, prompt.tools)
    today.instructions = scope.scrub(today.instructions)
    today.task = scope.scrub(today.task)
    today.last_reply = scope.scrub(today.last_reply)

    best = None
    best_likeness = (False, False, False)
    for node in unclaimed.values():
        if node.role != "ask" or node.effect is None:
            continue
        likeness = _likeness(scope, node.effect, today)
        if likeness > best_likeness:
            best = node
            best_likeness = likeness
        if all(likeness):
            break
    return scope.place("ask", lambda node: node is best)


def _likeness(scope: Scope, recorded: RecordedEffect, today: _Features) -> tuple[bool, bool, bool]:
    """Whether it has the same task, the same instructions, and tools in common. All false if it cannot be the same."""
    log = scope.run.log
    vault = scope.run.vault
    messages = [log.contents[name] for name in log.message_ids(recorded.request)]
    then = _Features.of(messages, log.contents[recorded.request["tools"]] if "tools" in recorded.request else ())
    if not same_value(vault, then.last_reply, today.last_reply):
        return False, False, False
    return (
        same_value(vault, then.task, today.task),
        same_value(vault, then.instructions, today.instructions),
        bool(then.tools & today.tools) or then.tools == today.tools,
    )
