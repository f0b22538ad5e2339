"""Telling what a provider's error means: whether to try again, and whether it may be billed."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import orjson

from surefoot.errors import ContextWindowExceededError, ProviderError
from surefoot.types import Json

# The words in which providers say each thing.
_QUOTA_SPENT = (
    r"insufficient_quota|billing_not_active|credit_balance_exhausted|spend_limit_(exceeded|reached)|billing_error"
    r'|"quotaId":"[^"]*PerDay'
)
_WINDOW_FULL = (
    r"context_length_exceeded|exceed_context_size_error|prompt is too long|exceed context limit|[Ii]nput is too long"
    r"|exceeds the maximum number of tokens allowed|maximum context length|exceeds the context window"
)
_BAD_REQUEST = r"invalid_request|invalid_prompt|invalid_api_key|authentication_error|permission_error|not_found"
_BUSY = r"overloaded_error|rate_limit_error|rate_limit_exceeded|server_is_overloaded"
_OUTPUT_CAP = r"(?i)max_?(completion_?|output_?|new_?)?tokens|maximum tokens you requested"
_TOO_LARGE = r"too (large|big|high)|at most|less than|maximum|range|exceed|<=|>"

_NUMBER = r"(?<![\w.-])\d{1,3}(?:,\d{3})+\b|(?<![\w.-])\d{1,9}\b"  # Not the digits in a model's name.
_GATEWAY_TIMEOUTS = (504, 524)
_SMALLEST_USEFUL_CAP = 128
_LONGEST_MESSAGE = 1000


class RateLimit(NamedTuple):
    """A provider's limit of tokens a minute, and the tokens that one request counted for, its output cap included."""

    limit: int
    requested: int


def broken(model: str, why: str, *, retryable: bool = True) -> ProviderError:
    """The error for a reply that began but cannot be used."""
    return ProviderError(f"{model} sent a broken reply: {why}.", 200, retryable=retryable, billed=True)


def cut_off(model: str, error: BaseException, silent_for: float | None, status: int | None = None) -> ProviderError:
    """The error for a request that has left and may be billed. If it timed out, `silent_for` is the time-out."""
    if silent_for is None:
        message = f"The connection to {model} broke before the reply was complete ({type(error).__name__})."
    else:
        message = f"{model} timed out: no progress in {silent_for:g} s. Model(timeout=...) allows more."
    return ProviderError(message, status, retryable=True, billed=True, outage=True)


def failure(
    model: str, status: int, body: object, headers: Mapping[str, str] | None = None, *, begun: bool = True
) -> ProviderError:
    """The error for an error reply. `body` is parsed JSON or text; `status` is 200 for an error inside a reply.

    `begun` is False if the error is the first thing in a stream.
    """
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    said = _message(error)
    everything = _as_text(error)
    headers = headers or {}

    if status == 200:
        message = f"{model} failed: {said}"
        meant = _status_meant(fields, everything)
        # A gateway sends its 200 first, and may replace a reply that was paid for with a bare error.
        # Only one that says that it is too busy to begin is believed.
        billed = begun or meant not in (429, 503, 529)
    else:
        message = f"{model} failed with status {status}: {said}"
        meant = status
        billed = status in _GATEWAY_TIMEOUTS

    if meant != 429 and re.search(_WINDOW_FULL, everything):
        return ContextWindowExceededError(message, status, billed=billed)
    if fields.get("code") == "tool_use_failed":  # The model did write a reply, which the provider then rejected.
        return ProviderError(message, status, retryable=True, retry_after=0, billed=True, feedback=said)

    advice = headers.get("x-should-retry")
    retryable = advice == "true" if advice in ("true", "false") else meant in (408, 409, 429) or meant >= 500
    if re.search(_QUOTA_SPENT, everything) or _limit_passed_by_one_request(said):
        retryable = False
    outage = retryable and (meant in (408, 429) or meant >= 500)
    delay = _delay(headers, everything)
    return ProviderError(message, status, retryable=retryable, retry_after=delay, billed=billed, outage=outage)


def provider_words(error: ProviderError) -> str:
    """What the provider itself said, without the model's name and status that `failure` puts before it."""
    return error.message.partition(": ")[2]


def made_safe(error: ProviderError, key: str) -> ProviderError:
    """The error, with a message that is short and does not hold the API key."""
    if len(key) >= 8:  # A shorter one is a stand-in, and would match ordinary words.
        error.message = error.message.replace(key, "***")
    error.message = error.message[:_LONGEST_MESSAGE]
    error.args = (error.message,)
    return error


def smaller_cap(error: ProviderError, cap: int) -> int | None:
    """A cap to try, if the error says that this one is too large for the model."""
    said = provider_words(error)
    numbers = [int(number.replace(",", "")) for number in re.findall(_NUMBER, said)]
    if isinstance(error, ContextWindowExceededError):
        window = re.search(r"maximum context length is (\d{3,9})", said)
        if not window or cap not in numbers:
            return None
        smaller = int(window[1]) // 4  # The server counts the cap against a small window. The rest is for input.
    elif not (re.search(_OUTPUT_CAP, said) and re.search(_TOO_LARGE, said)):
        return None
    elif limits := [number for number in numbers if 256 <= number < cap]:
        smaller = max(limits) - 1 if "exclusive" in said else max(limits)
    else:
        smaller = cap // 2
    return smaller if _SMALLEST_USEFUL_CAP <= smaller < cap else None


def room_within_rate_limit(refusal: str, cap: int) -> tuple[int, int] | None:
    """A limit of tokens a minute, and the cap that fits it beside this request's input, if a useful one does."""
    passed = _limit_passed_by_one_request(refusal)
    if not passed or passed.requested < cap:
        return None
    room = passed.limit - (passed.requested - cap)
    return (passed.limit, room) if room >= _SMALLEST_USEFUL_CAP else None


def _limit_passed_by_one_request(refusal: str) -> RateLimit | None:
    """If the request passes a rate limit by itself, waiting is no use."""
    found = re.search(r"Limit:? (\d{1,9}), Requested:? (\d{1,9})", refusal)
    if not found:
        return None
    rate = RateLimit(int(found[1]), int(found[2]))
    return rate if rate.requested > rate.limit else None


def _status_meant(fields: Json, everything: str) -> int:
    """The status that an error inside a reply would have had by itself."""
    for number in (fields.get("status_code"), fields.get("code")):
        if isinstance(number, int) and 400 <= number < 600:
            return number
    if re.search(_BAD_REQUEST, everything):
        return 400
    return 503 if re.search(_BUSY, everything) else 500


def _as_text(value: object) -> str:
    try:
        return value if isinstance(value, str) else orjson.dumps(value).decode()
    except TypeError:
        return "an error nested too deeply to show"


def _message(error: object) -> str:
    """One line of text from an error object or an HTML page."""
    if isinstance(error, dict):
        message = _as_text(error.get("message") or error.get("detail") or error)
        metadata = error.get("metadata")
        if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter puts the cause here.
            message += f": {_as_text(metadata['raw'])}"
    else:
        message = re.sub(r"<[^<>]*>", " ", _as_text(error)[:4000])
    # Control characters go too: the message may end up in a terminal.
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", message[:4000]).strip() or "no message"


def _delay(headers: Mapping[str, str], error: str) -> float | None:
    """The seconds that the provider asks us to wait."""
    from email.utils import parsedate_to_datetime

    retry_after = headers.get("retry-after", "")
    in_body = re.search(r'"retryDelay":"([\d.]+)s"', error)  # Gemini
    candidates = [(headers.get("retry-after-ms", ""), 0.001), (retry_after, 1), (in_body[1] if in_body else "", 1)]
    for text, unit in candidates:
        if re.fullmatch(r"\d{1,12}(\.\d+)?", text):
            return float(text) * unit
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
