"""Telling what a provider's error means: whether to try again, and whether it may be billed."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson

from surefoot.errors import ContextWindowExceededError, ProviderError

_SPENT = (
    r"insufficient_quota|billing_not_active|credit_balance_exhausted|spend_limit_(exceeded|reached)|billing_error"
    r'|"quotaId":"[^"]*PerDay'
)
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size_error|prompt is too long|exceed context limit"
    r"|exceeds the maximum number of tokens allowed|maximum context length|exceeds the context window"
    r"|[Ii]nput is too long"
)
_FINAL = r"invalid_request|invalid_prompt|invalid_api_key|authentication_error|permission_error|not_found"
_BUSY = r"overloaded_error|rate_limit_error|rate_limit_exceeded|server_is_overloaded"
_CAP = r"(?i)max_?(completion_?|output_?|new_?)?tokens"
_GATEWAY_TIMEOUTS = (504, 524)


def broken(model: str, why: str, *, retryable: bool = True) -> ProviderError:
    """The error for a reply that began but cannot be used."""
    return ProviderError(f"{model} sent a broken reply: {why}.", 200, retryable=retryable, billed=True)


def failure(
    model: str, status: int, body: Any, headers: Mapping[str, str] | None = None, *, begun: bool = True
) -> ProviderError:
    """The error for an error reply. `body` is parsed JSON or text; `status` is 200 for an error inside a reply.

    `begun` is False if the error is the first thing in a stream.
    """
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    message, whole = _message(error), _as_text(error)
    code = status
    if status == 200:  # The status that it would have had.
        numbers = [n for n in (fields.get("status_code"), fields.get("code")) if isinstance(n, int) and 400 <= n < 600]
        code = numbers[0] if numbers else 400 if re.search(_FINAL, whole) else 503 if re.search(_BUSY, whole) else 500

    text = f"{model} failed{'' if status == 200 else f' with status {status}'}: {message}"
    # A gateway sends its 200 first, and may replace a reply that was paid for with a bare error.
    # Only one that says that it is too busy to begin is believed.
    billed = (status == 200 and (begun or code not in (429, 503, 529))) or status in _GATEWAY_TIMEOUTS
    if code != 429 and re.search(_OVERFLOW, whole):
        return ContextWindowExceededError(text, status, billed=billed)
    if fields.get("code") == "tool_use_failed":  # The model did write a reply, which the provider then rejected.
        return ProviderError(text, status, retryable=True, retry_after=0, billed=True, feedback=message)
    headers = headers or {}
    retryable = {"true": True, "false": False}.get(
        headers.get("x-should-retry", ""), code in (408, 409, 429) or code >= 500
    )
    retryable = retryable and not re.search(_SPENT, whole) and not _past_rate_limit(message)
    outage, delay = retryable and (code in (408, 429) or code >= 500), _delay(headers, whole)
    return ProviderError(text, status, retryable=retryable, retry_after=delay, billed=billed, outage=outage)


def provider_words(error: ProviderError) -> str:
    """What the provider itself said, without the model's name and status that `failure` puts before it."""
    return error.message.partition(": ")[2]


def without_key(message: str, key: str) -> str:
    return message.replace(key, "***") if len(key) >= 8 else message  # A shorter stand-in would match ordinary words.


def _as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else orjson.dumps(value).decode()
    except TypeError:
        return "an error nested too deeply to show"


def _message(error: Any) -> str:
    if isinstance(error, dict):
        message = _as_text(error.get("message") or error.get("detail") or error)
        if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
            message += f": {_as_text(metadata['raw'])}"
    else:
        message = re.sub(r"<[^<>]*>", " ", _as_text(error)[:4000])
    # Control characters go too: the message may end up in a terminal.
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", message[:4000]).strip() or "no message"


def _delay(headers: Mapping[str, str], error: str) -> float | None:
    from email.utils import parsedate_to_datetime

    gemini = re.search(r'"retryDelay":"([\d.]+)s"', error)
    after = headers.get("retry-after", "")
    for text, unit in ((headers.get("retry-after-ms", ""), 0.001), (after, 1), (gemini[1] if gemini else "", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", text):
            return float(text) * unit
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(after).timestamp() - time.time())
    return None


def smaller_cap(error: ProviderError, cap: int) -> int | None:
    """A cap to try, if the error says that this one is too large for the model."""
    said = provider_words(error)
    numbers = [
        int(n.replace(",", "")) for n in re.findall(r"(?<![\w.-])\d{1,3}(?:,\d{3})+\b|(?<![\w.-])\d{1,9}\b", said)
    ]
    if isinstance(error, ContextWindowExceededError):
        # The server counts the cap against a small window. Leave three quarters of that for input.
        window = re.search(r"maximum context length is (\d{3,9})", said)
        smaller = int(window[1]) // 4 if window and cap in numbers else cap
    elif re.search(_CAP, said) and re.search(r"too (large|big|high)|at most|less than|maximum|range|exceed|<=|>", said):
        limits = [n for n in numbers if 256 <= n < cap]
        smaller = max(limits) - ("exclusive" in said) if limits else cap // 2
    else:
        return None
    return smaller if 128 <= smaller < cap else None


def _past_rate_limit(refusal: str) -> tuple[int, int] | None:
    """A limit of tokens a minute and the request's own tokens, if it passes the limit by itself: waiting is no use."""
    found = re.search(r"Limit:? (\d{1,9}), Requested:? (\d{1,9})", refusal)
    return (int(found[1]), int(found[2])) if found and int(found[2]) > int(found[1]) else None


def room_within_rate_limit(refusal: str, cap: int) -> tuple[int, int] | None:
    """A limit of tokens a minute, and the cap that fits it beside this request's input, if a useful one does."""
    limit, requested = _past_rate_limit(refusal) or (0, 0)
    room = limit - (requested - cap)
    return (limit, room) if requested >= cap and room >= 128 else None
