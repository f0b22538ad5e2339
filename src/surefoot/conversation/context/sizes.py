"""Guessing how much of a model's window a request takes. The budget never relies on these guesses."""

from surefoot.kernel import SentRequest
from surefoot.types import Sealed, digests, rough_tokens

CHARACTERS_PER_TOKEN = 4
NEARLY_FULL = 0.8  # Of the window.


def tokens_in(messages: list[Sealed], last: SentRequest) -> int:
    """About how many tokens these messages have. The provider's count is used for those that `last` has sent."""
    if last.tokens and digests(messages[: len(last.ids)]) == last.ids:
        return last.tokens + _guess(messages[len(last.ids) :])
    return _guess(messages)


def is_nearly_full(tokens: int, window: int | None) -> bool:
    """Whether a request of this size needs more room. With no known window, only the provider's refusal can tell."""
    return window is not None and tokens > window * NEARLY_FULL


def _guess(messages: list[Sealed]) -> int:
    return sum(
        [rough_tokens(m) if type(m.get("content")) is list else m.size // CHARACTERS_PER_TOKEN for m in messages]
    )
