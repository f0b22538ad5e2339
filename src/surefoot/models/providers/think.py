"""Reasoning that a server leaves in a reply's text, before a </think> tag."""

import re

import orjson

from surefoot.models.families import Traits

_OPEN, _CLOSE = "<think>", "</think>"


class Thought:
    """Holds a reply's first text back until it is clear that it is no reasoning."""

    def __init__(self, traits: Traits) -> None:
        self.expected = traits.starts_in_thought  # Whether the text may be reasoning that has no opening tag.
        self.closed = False
        self._held = ""
        self._inside = False

    def feed(self, text: str) -> str:
        """The visible text so far. Once there is some, all later text is visible."""
        self._held += text
        if not self._inside and not self.closed:
            start = self._held.lstrip()
            if not start.startswith(_OPEN):
                return "" if self.expected or _OPEN.startswith(start) else self._held
            self._inside = True
        if self._inside:
            _, closed, after = self._held.partition(_CLOSE)
            if not closed:
                self._held = self._held[-len(_CLOSE) :]
                return ""
            self._inside, self.closed, self._held = False, True, after
        self._held = self._held.lstrip()
        return self._held

    def rest(self) -> str:
        return "" if self._inside else self._held


def after_unopened_thought(text: str) -> str | None:
    """The answer, if the text is reasoning, a closing tag and an answer. None if it only speaks of the tag."""
    before, closed, after = text.partition(_CLOSE)
    if not closed or _OPEN in before or before.count("```") % 2:
        return None
    if re.search(r"\S[ \t]+\Z|[`'\"(]\Z", before[-200:]) and not after.startswith(("\n", "\r\n")):
        return None  # It stands in a sentence, or in quotes.
    try:
        orjson.loads(text)
    except ValueError:
        return after.lstrip()
    return None
