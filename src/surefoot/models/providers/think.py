"""Reasoning that a server leaves in a reply's text, before a </think> tag."""

import re

import orjson

_OPEN = "<think>"
_CLOSE = "</think>"


class ThinkTags:
    """Filters the start of a reply, holding text back until it is clear that it is no reasoning.

    What stands between the tags is added to the list `reasoning`.
    """

    def __init__(self, reasoning: list[str], *, expected: bool) -> None:
        self.expected = expected  # Whether the text may be reasoning that has no opening tag.
        self.closed = False  # Whether a closing tag has been seen.
        self._reasoning = reasoning
        self._held = ""
        self._is_inside = False

    def feed(self, text: str) -> str:
        """The visible text so far. Once there is some, all later text is visible."""
        self._held += text
        if not self._is_inside and not self.closed:
            start = self._held.lstrip()
            if not start.startswith(_OPEN):
                may_be_reasoning = self.expected or _OPEN.startswith(start)
                return "" if may_be_reasoning else self._held
            self._is_inside = True
            self._held = start.removeprefix(_OPEN)
        if self._is_inside:
            thought, closing_tag, after = self._held.partition(_CLOSE)
            if not closing_tag:  # The last few characters may be the start of it.
                self._add_reasoning(thought[: -len(_CLOSE)])
                self._held = thought[-len(_CLOSE) :]
                return ""
            self._add_reasoning(thought)
            self._is_inside = False
            self.closed = True
            self._held = after
        self._held = self._held.lstrip()
        return self._held

    def rest(self) -> str:
        """The visible text that is still held when the reply ends."""
        if self._is_inside:
            self._add_reasoning(self._held)
            return ""
        return self._held

    def _add_reasoning(self, piece: str) -> None:
        if piece:
            self._reasoning.append(piece)


def split_unopened_thought(text: str) -> tuple[str, str] | None:
    """The reasoning and the answer, if the text has a closing tag between them. None if it only speaks of the tag."""
    before, closing_tag, after = text.partition(_CLOSE)
    if not closing_tag or _OPEN in before:
        return None
    is_in_code_block = before.count("```") % 2
    is_in_sentence = re.search(r"\S[ \t]+\Z|[`'\"(]\Z", before[-200:]) and not after.startswith(("\n", "\r\n"))
    if is_in_code_block or is_in_sentence or _is_json(text):
        return None
    return before, after.lstrip()


def _is_json(text: str) -> bool:
    try:
        orjson.loads(text)
    except ValueError:
        return False
    return True
