"""What the detectors share: a plain view of encoded text, scanning in slices, and walking nested data."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import is_
from typing import Any, Protocol
from urllib.parse import unquote

Span = tuple[int, int, str]  # Start, end, kind.
Finder = Callable[[str], list[Span]]  # Gives spans in order, none overlapping.

SLICE = 8_192  # How much is scanned between two turns of the event loop.
LONGEST = 16_384  # No match is longer; only private keys come near.
MARGIN = 512  # Enough text on either side of a place to tell whether a match starts there.
IS_KEY = object()  # What `walk` gives as the key of a dict's own keys.


@cache
def regex(pattern: str) -> re.Pattern[str]:
    """Patterns are compiled on first use, to keep the import quick."""
    return re.compile(pattern)


# Scripts that are written without spaces, so that nothing marks where a word ends.
UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"


class TextFilter(Protocol):
    """Rewrites a stream. `feed` returns what is safe to show so far, and `flush` the rest."""

    def feed(self, text: str) -> str: ...

    def flush(self) -> str: ...


_BACKSLASHED = r"\\(?<!\\\\)\\*+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})"
_URL_ENCODED = r"%(?i:0[9ad]|2[0-9a-f]|3[a-f]|40|5[b-f]|7[b-e]|[cd][0-9a-f]%[89ab][0-9a-f]|e[0-9a-f](?:%[89ab]\w){2})"
_LOOK_ALIKES = {
    **dict.fromkeys("\xa0\u2002\u2003\u2007\u2008\u2009\u200a\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\xad\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u2060\ufeff", ""),
    **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},  # Full-width ASCII.
    **{chr(zero + n): str(n) for zero in (0x660, 0x6F0, 0x966) for n in range(10)},  # Arabic and Devanagari digits.
}
_ENTITIES = {"&nbsp;": " ", "&#160;": " ", "&#64;": "@", "&#x40;": "@", "&#43;": "+"}
_ENCODED = "|".join([_BACKSLASHED, _URL_ENCODED, *_ENTITIES])
_ENCODED_OR_ODD = f"{_ENCODED}|[{''.join(_LOOK_ALIKES)}]"


def _character(escape: str) -> str:
    return chr(int(escape.lstrip("\\")[1:], 16))


def _decode(code: str) -> str:
    if code[0] == "\\":
        code = _character(code)
    elif code[0] == "%":
        code = unquote(code)
    return _ENTITIES.get(code) or _LOOK_ALIKES.get(code, code)


def unescape(value: str) -> str:
    """A matched value without its backslash escapes, so that it can stand in plain text and in JSON alike."""
    if "\\" not in value:
        return value
    plain = regex(_BACKSLASHED).sub(lambda match: _character(match[0]), value)
    return plain.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")  # JSON writes some in two halves.


def plain_view(text: str) -> tuple[str, Callable[[int], int] | None]:
    """The text with escapes and look-alike characters made plain, and, if places moved, the way back to them."""
    encoded = "%" in text or ("&" in text and ("&#" in text or "&nbsp;" in text))
    if "\\" in text:
        text = text.replace("\\n", "\n\n").replace("\\r", "\n\n").replace("\\t", "\t\t")
        encoded = encoded or "\\u" in text or "\\x" in text
    if text.isascii() and not encoded:
        return text, None
    places: list[int] = []
    lost = [0]

    def decode(match: re.Match[str]) -> str:
        plain = _decode(match[0])
        if len(plain) != len(match[0]):
            places.append(match.start() - lost[-1])
            lost.append(lost[-1] + len(match[0]) - len(plain))
        return plain

    view = regex(_ENCODED if text.isascii() else _ENCODED_OR_ODD).sub(decode, text)
    return view, (lambda place: place + lost[bisect_left(places, place)]) if places else None


def scan(find: Finder, text: str) -> list[Span]:
    """What `find` sees in the plain view, as places in the text itself."""
    view, back = plain_view(text)
    spans = find(view)
    return [(back(start), back(end), kind) for start, end, kind in spans] if back else spans


def scan_between(find: Finder, text: str, start: int, end: int) -> list[Span]:
    """The matches that begin in `text[start:end]`, judged with the text around them."""
    left = max(0, start - MARGIN)
    for reach in (MARGIN, LONGEST):
        found = scan(find, text[left : end + reach])
        spans = [(max(left + a, start), left + b, kind) for a, b, kind in found if left + b > start and left + a < end]
        if not spans or spans[-1][1] <= end + MARGIN // 4:
            break
    return spans


def merged(spans: list[Span]) -> list[Span]:
    """In order, with those that overlap made one. Of two that cover the same text, the first given names the kind."""
    apart: list[Span] = []
    for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not apart or start >= apart[-1][1]:
            apart.append((start, end, kind))
        elif end > apart[-1][1]:
            apart[-1] = (apart[-1][0], end, kind)
    return apart


def slices(find: Finder, text: str, given: Sequence[Span] = ()) -> Iterator[tuple[int, int, list[Span]]]:
    """Cover a long text with (start, end, matches), never ending a slice inside a match. `given` are matches too."""
    start = taken = 0
    while start < len(text):
        end = start + SLICE
        spans = scan_between(find, text, start, end)
        end = max(end, spans[-1][1] if spans else 0)
        while taken < len(given) and given[taken][0] < end:
            spans.append(given[taken])
            end = max(end, given[taken][1])
            taken = taken + 1
        spans = merged(spans) if given else spans
        yield start, end, spans
        start = end


def splice(text: str, spans: list[Span], new: Callable[[str, str], str], start: int = 0, end: int | None = None) -> str:
    """`text[start:end]` with `new(kind, matched text)` in place of each span."""
    pieces: list[str] = []
    for begin, stop, kind in spans:
        pieces += text[start:begin], new(kind, text[begin:stop])
        start = stop
    return "".join(pieces) + text[start:end]


def blank(text: str, spans: list[Span]) -> str:
    """The text with these spans struck out, and all else in its place."""
    return splice(text, spans, lambda kind, value: "|" * len(value))


def walk(
    value: Any, change: Callable[[Any, Any], Any], key: Any = None, covers: Callable[[Any], object] | None = None
) -> Any:
    """Apply `change(leaf, its key)` all through nested data, keys too. What is unchanged stays the same object.

    A key for which `covers` is true counts as the key of everything beneath it.
    """
    if isinstance(value, dict):
        keys = [change(name, IS_KEY) if isinstance(name, str) else name for name in value]
        covered = covers and covers(key)
        items = [walk(item, change, key if covered else name, covers) for name, item in value.items()]
        if all(map(is_, keys, value)) and all(map(is_, items, value.values())):
            return value
        changed: dict[Any, Any] = {}
        for name, item in zip(keys, items, strict=True):
            # Two redacted keys read the same, and neither entry may be lost.
            changed[f"{name} ({len(changed) + 1})" if name in changed else name] = item
        return changed
    if isinstance(value, list | tuple):
        items = [walk(item, change, key, covers) for item in value]
        return value if all(map(is_, items, value)) else items
    return change(value, key)


def shape_table(characters: str) -> bytes:
    """A table for `bytes.translate` that turns these characters into `x` and all others into spaces."""
    return bytes(ord("x" if chr(code) in characters else " ") for code in range(256))
