"""What a memory keeps of one run, and how a history is trimmed to fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from surefoot.guardrails import cut
from surefoot.types import Message, rough_tokens, text_of, with_text

_CHARACTERS_PER_TOKEN = 4
_SHORTEST_CUT = 200  # No text is cut to fewer characters.
_CUT = "\n[cut: the rest is not remembered]"


@dataclass(frozen=True, slots=True)
class RememberedRun:
    """All the messages of one run. It stays or goes as a whole, so a tool call never loses its result."""

    run_id: str
    messages: list[Message]
    tokens: int
    # The personal values that its guards had learnt, by placeholder. The field that gave one away may be cut.
    personal: Mapping[str, str]


def trimmed(exchanges: list[RememberedRun], max_messages: int | None, max_tokens: int | None) -> list[RememberedRun]:
    """The latest of these exchanges that fit both bounds.

    To fit `max_tokens`, large tool results are cut first, then other long texts, and only then are exchanges
    dropped: each from the oldest, and only as far as needed.
    """
    kept = list(exchanges)
    while max_messages is not None and sum(len(exchange.messages) for exchange in kept) > max_messages:
        del kept[0]
    if max_tokens is None:
        return kept

    excess = sum(exchange.tokens for exchange in kept) - max_tokens
    large = max(max_tokens * _CHARACTERS_PER_TOKEN // 8, _SHORTEST_CUT)
    for roles in (("tool",), ("user", "assistant")):
        for index, exchange in enumerate(kept):
            if excess > 0:
                kept[index] = _shortened(exchange, roles, large, excess)
                excess -= exchange.tokens - kept[index].tokens
    while excess > 0 and len(kept) > 1:
        excess -= kept.pop(0).tokens
    if excess <= 0:
        return kept
    last = _shortened(kept[0], ("tool",), _SHORTEST_CUT, excess)
    return [last] if last.tokens <= max_tokens else []


def _shortened(exchange: RememberedRun, roles: tuple[str, ...], shortest: int, excess: int) -> RememberedRun:
    """The exchange with texts of these roles cut to save `excess` tokens, each to at least `shortest` characters."""
    messages = list(exchange.messages)
    saved = 0
    for place, message in enumerate(messages):
        if saved >= excess or message["role"] not in roles:
            continue
        text = text_of(message)
        if len(text) > shortest + len(_CUT):
            share = 1 - (excess - saved + len(_CUT)) / rough_tokens({"content": text})
            # With room for the next exchanges, so that the same text is not cut again on every run.
            length = max(shortest, int(len(text) * share * 0.75))
            messages[place] = {**message, "content": with_text(message, cut(text, length) + _CUT)}
            saved += rough_tokens(message) - rough_tokens(messages[place])
    return replace(exchange, messages=messages, tokens=exchange.tokens - saved)
