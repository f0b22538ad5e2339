"""Finding the JSON in a reply that also has prose, code fences or reasoning."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

MOST_CANDIDATES = 100

_THOUGHT = re.compile(r"\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_OPENING = re.compile(r"""\{\s*(?:["'}]|\w+\s*:)|\[\s*(?:[-\d"'{\[\]]|true|false|null)""")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]', re.DOTALL)
_FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)
_FOOTNOTE = re.compile(r"\[\d+\]")


class _Span(NamedTuple):
    """An object or an array in a text. The greater of two is the likelier answer."""

    is_fenced: bool
    is_no_footnote: bool
    end: int
    text: str


def candidates_in(reply: str) -> Iterator[str]:
    """Pieces of a reply's text that may be the answer, likeliest first. None is ever a part of a larger value."""
    thought = _THOUGHT.match(reply)
    text = reply[thought.end() if thought else 0 :].strip()
    yield text

    spans: list[_Span] = []
    position = 0
    while len(spans) < MOST_CANDIDATES and (opening := _OPENING.search(text, position)):
        end = _end_of_value(text, opening.start())
        if end is None:
            return  # The text ends inside a value, so anything before that was not the answer.
        value = text[opening.start() : end]
        is_fenced = text[end : end + 20].lstrip().startswith("```")
        spans.append(_Span(is_fenced, not _FOOTNOTE.fullmatch(value), end, value))
        position = end
    yield from (span.text for span in sorted(spans, reverse=True))

    if not spans:  # It may be a bare scalar, or a choice from an enum.
        fence = _FENCED.search(text)
        bare = fence[1].strip() if fence else text
        yield bare
        yield json.dumps(bare)


def _end_of_value(text: str, start: int) -> int | None:
    """Where the bracket at `start` is closed, if it is."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token[0] in ("{", "["):
            depth += 1
        elif token[0] in ("}", "]"):
            depth -= 1
        if depth == 0:
            return token.end()
    return None
