"""Finds the values under given keys in JSON text, also where it is cut short, quoted again or written as Python."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from surefoot.guardrails.detectors.known import pieces
from surefoot.guardrails.placeholders import kind_named
from surefoot.guardrails.text import Span, regex, unescape

_TOKEN = (
    r"(?:\s|\\++[nrt])*+(?:(?P<quote>\\*+[\"'])|(?P<open>[\[{]|[\w.]*+\()|(?P<close>[\]})])"
    r"|(?P<number>-?\d[\d.eE+-]*+(?!\w))|[,:=]|[^\s,:=\[\]{}()\"'\\]++)"
)


@lru_cache(maxsize=4096)
def _plain(key: str) -> str:
    """One spelling for first_name, firstName and First Name."""
    return regex(r"[\s_-]").sub("", key).lower()


class Fields:
    """A finder of the values under some keys, in whatever style the keys are written."""

    def __init__(self, names: Iterable[str]) -> None:
        self._kinds = {_plain(name): kind_named(name) for name in names}
        letters = (
            [f"(?:{re.escape(c)}|{_escaped(c)})" if ord(c) > 127 else re.escape(c) for c in n] for n in self._kinds
        )
        keys = "|".join("[ _-]{0,2}".join(name) for name in letters)
        self._key = re.compile(
            rf"(?i)(?<=[\"'])_?(?P<quoted>{keys})\\*+[\"']\s*:|(?<=[(, ])(?P<named>{keys})=(?=\\*+[\"'\[{{]|[\w.]++\()"
        )

    def kind_of(self, key: Any) -> str | None:
        """The kind for placeholders under this key, or None if it is not one of the keys."""
        return self._kinds.get(_plain(key)) if isinstance(key, str) and len(key) < 200 else None

    def has_key(self, text: str) -> bool:
        """Whether one of the keys stands in the text as a key."""
        return bool(self._key.search(text))

    def find(self, text: str) -> list[Span]:
        """Where each text and number stands that is under one of the keys, at any depth."""
        spans: list[Span] = []
        place = 0
        while key := self._key.search(text, place):
            name = key["quoted"] or key["named"]
            kind = self.kind_of(unescape(name)) or kind_named(name)
            place = key.end()
            for start, end, place in _leaves(text, key.end()):  # noqa: B007 (the search goes on from `place`)
                spans += pieces(text, start, end, kind)
        return spans


def _escaped(character: str) -> str:
    return r"\\+" + json.dumps(character)[2:-1].replace("\\", r"\\+")


def _leaves(text: str, place: int) -> Iterator[tuple[int, int, int]]:
    """(start, end, how far the text is read) for each string and number in the value that begins at `place`."""
    depth = 0
    while token := regex(_TOKEN).match(text, place):
        start = end = place = token.end()
        if token["quote"]:
            end, place = _string_end(text, start, token["quote"])
            if depth and regex(r"\s*:").match(text, place):
                end = start  # A key of a nested object.
        elif token["number"]:
            start = token.start("number")
        depth += bool(token["open"]) - bool(token["close"])
        yield start, end, place
        if depth <= 0:
            return


def _string_end(text: str, start: int, opening: str) -> tuple[int, int]:
    """Where a string's text ends, and where its closing quote does.

    Each time that JSON is quoted again its backslashes double, and each quote gains one more.
    """
    slashes = len(opening) - 1
    for quote in regex(rf"(?<!\\)\\*+{opening[-1]}").finditer(text, start):
        if (len(quote[0]) - 1) % (2 * slashes + 2) == slashes:
            return quote.end() - len(opening), quote.end()
    line = regex(r"[^\n]*").match(text, start)  # It was cut short.
    return (line.end(), line.end()) if line else (start, start)
