"""Where a request's cache breakpoints go.

A breakpoint asks the provider to keep the prompt up to that place. A later request that starts in the same way reads it
at about a tenth of the price. Claude and GPT-5.6 keep a prompt nowhere else, and take four breakpoints in a request.
One of those is always at the end, for the next request of the same run. This module chooses the other three.
"""

from surefoot.models.providers.wire import EncodedPrompt, Wire, count_opening_system
from surefoot.types import Json, ModelSettings

_ROOM = 3
_LOOKBACK = 18  # Claude looks for a cached prompt at most 20 blocks before a breakpoint. This leaves a margin.

Place = tuple[list[Wire], int]  # A breakpoint after the tool or message with this index in this list.


def is_turned_off(settings: ModelSettings) -> bool:
    """Whether the user has asked for no caching, with `extra={"cache_control": None}`."""
    return isinstance(settings.extra, dict) and settings.extra.get("cache_control", True) is None


def cache_control(settings: ModelSettings) -> Json:
    """Claude's form of a breakpoint. It has the lifetime that the user chose, since a request may not mix them."""
    own = settings.extra.get("cache_control") if isinstance(settings.extra, dict) else None
    return {"type": "ephemeral", **own} if isinstance(own, dict) else {"type": "ephemeral"}


def for_openai(prompt: EncodedPrompt) -> list[Place]:
    """The places for GPT-5.6 and later, which take no breakpoint on a tool and look back without limit."""
    return _after_instructions(prompt.messages)[:_ROOM]


def for_claude(prompt: EncodedPrompt) -> list[Place]:
    """The places for Claude. If there are too many, those that save the most are kept."""
    instructions = _after_instructions(prompt.messages)
    places = instructions[:1] + _after_previous_request(prompt.messages)
    if prompt.static_tools:
        places.append((prompt.tools, prompt.static_tools - 1))
    return (places + instructions[1:])[:_ROOM]


def _after_instructions(messages: list[Wire]) -> list[Place]:
    """After each opening system message. The first is the static instructions, and the others may recur too."""
    return [(messages, index) for index in range(count_opening_system(messages)) if messages[index].data]


def _after_previous_request(messages: list[Wire]) -> list[Place]:
    """Where the previous request ended, if so many calls were made at once that Claude would not look back that far."""
    blocks = 0
    for index in range(len(messages) - 1, 0, -1):
        blocks += messages[index].blocks
        if messages[index].role == "assistant":
            before = messages[index - 1]
            is_needed = blocks >= _LOOKBACK and before.role in ("user", "tool") and bool(before.data)
            return [(messages, index - 1)] if is_needed else []
    return []
