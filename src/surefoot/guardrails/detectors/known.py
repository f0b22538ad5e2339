"""Finds values that are already known to be personal, wherever they stand as whole words."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from unicodedata import normalize

from surefoot.guardrails.text import UNSPACED, Span, plain_view, regex

# Accents that are typed apart, and the vowel signs of Indian scripts, belong to their word.
_WORD = rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]++|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])++"
_GAP = r"[\s.,'’()/#&+@-]{0,8}"  # What may stand between two words of a value, if it is not spelled as it was.
_DEEPEST = 8  # The rest of a longer value is compared as text, which bounds the work at each word.
# Masking a customer called Will must not take the verb from the model. In lower case, these count only if given so.
_EVERYDAY_WORDS = (
    "will may mark bill grant chase hope faith joy grace rose lily daisy ivy holly dawn summer autumn april june "
    "march august art pat sue rob ray max miles frank drew don guy jack penny rich sunny chance page price cash banks "
    "day week love best good long short young little small strong white black brown green gray grey gold king park "
    "hall hill wood woods stone field lane street road west east north south bell cook baker case call card key post "
    "read rice ball bird fox wolf reading mobile bath nice split sale orange can man men son sun the and for not you "
    "her his new old one home work main unit suite floor "
)
_EVERYDAY = frozenset(_EVERYDAY_WORDS.split())
_SAYS_NOTHING = frozenset({"n/a", "na", "none", "null", "nil", "unknown", "true", "false", "yes", "no"})


@dataclass(slots=True)
class _WordNode:
    """The values that begin with the same words."""

    next: "dict[str, _WordNode]" = field(default_factory=dict)
    kind: str = ""  # Set if a value ends here that counts however its words are spaced.
    spellings: dict[tuple[int, int], dict[str, str]] = field(default_factory=dict)  # (lead, length): {folded: kind}
    exact: set[str] | None = None  # For a word that counts only as it was given.


def _fold(word: str) -> str:
    return word.lower() if word.isascii() else normalize("NFC", word.casefold())


def pieces(text: str, start: int, end: int, kind: str) -> Iterator[Span]:
    """A span without its quotes, line breaks, escapes and placeholders, and without the spaces next to those.

    What a placeholder stands for then reads the same in plain text and inside a JSON string.
    """
    breaks = regex(
        r"\\++(?:u00(?:[01][0-9a-fA-F]|22|5[cC])|[nrtbf]|(?!u[0-9a-fA-F]{4}))|[\"\x00-\x1f]"
        r"|\[(?:REDACTED_\w{1,32}|[A-Z]\w{0,32}_[0-9a-f]{6,64})\]"
    )
    for stop, resume in [*(match.span() for match in breaks.finditer(text, start, end)), (end, end)]:
        piece = text[start:stop]
        if regex(r"\w").search(piece):
            yield start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip()), kind
        start = resume


class KnownValues:
    """A set of values to look for in texts.

    It is a tree of their words, so that the cost of a search does not grow with the number of values.
    """

    __slots__ = ("_kinds", "_root", "is_empty")

    def __init__(self) -> None:
        self.is_empty = True  # There is nothing to look for.
        self._root = _WordNode()
        self._kinds: dict[str, str] = {}

    def __bool__(self) -> bool:
        return not self.is_empty

    def __contains__(self, value: str) -> bool:
        return value in self._kinds

    def add(self, kind: str, value: str) -> str:
        """Look for this value from here on. Returns the kind that it was first given."""
        if value in self._kinds:
            return self._kinds[value]
        self._kinds[value] = kind
        view = plain_view(value)[0]
        words = list(regex(_WORD).finditer(view))
        # An initial or a house number on its own identifies nobody, and stands in every text.
        if not words or len(view) < (4 if view.isdecimal() else 2) or view.lower() in _SAYS_NOTHING:
            return kind
        self.is_empty = False
        node = self._root
        for word in words[:_DEEPEST]:
            node = node.next.setdefault(_fold(word[0]), _WordNode())
        node.spellings.setdefault((words[0].start(), len(view)), {}).setdefault(view.lower(), kind)
        if len(words) <= _DEEPEST and not all(word[0].isdecimal() for word in words):  # A number must be as it was.
            node.kind = node.kind or kind
        if len(words) == 1 and (len(words[0][0]) <= 2 or _fold(words[0][0]) in _EVERYDAY):
            word_given = words[0][0]
            usual = {word_given.title(), word_given.upper()} if len(word_given) > 2 else set()
            node.exact = {word_given, *usual, *(node.exact or ())}
        return kind

    def find(self, text: str) -> list[Span]:
        """Where the values stand in a text's plain view, in any letter case. The spans may overlap."""
        folded = list(map(_fold, regex(_WORD).findall(text)))
        first = self._root.next
        if first.keys().isdisjoint(folded):
            return []
        places = [word.span() for word in regex(_WORD).finditer(text)]
        spans: list[Span] = []
        for index, word in enumerate(folded):
            if word in first and (span := self._longest(text, folded, places, index)):
                spans += pieces(text, *span)
        return spans

    def unfinished_length(self, text: str) -> int:
        """How many characters at the end of a stream so far could still become part of a value."""
        words = list(regex(_WORD).finditer(text)) if self else []
        text_end = words.pop().start() if words and words[-1].end() == len(text) else len(text)  # A word may go on.
        for index, first in enumerate(words):
            node: _WordNode | None = self._root
            for word in words[index : index + _DEEPEST]:
                node = node and node.next.get(_fold(word[0]))
            if node and (node.next or any(first.start() - lead + n > text_end for lead, n in node.spellings)):
                return len(text) - first.start()
        return len(text) - text_end

    def _longest(self, text: str, folded: list[str], places: list[tuple[int, int]], index: int) -> Span | None:
        start = places[index][0]
        node = self._root
        best: Span | None = None
        joined = True
        for last in range(index, min(index + _DEEPEST, len(folded))):
            if folded[last] not in node.next:
                break
            node = node.next[folded[last]]
            end = places[last][1]
            if last > index:
                joined = joined and bool(regex(_GAP).fullmatch(text, places[last - 1][1], places[last][0]))
            if node.exact and text[start:end] not in node.exact:
                continue
            if node.kind and joined:
                best = (start, end, node.kind)
            # As it was given, with any punctuation at its ends, it gets the placeholder that it has elsewhere.
            for (lead, length), kinds in node.spellings.items():
                stop = start - lead + length
                kind = start >= lead and kinds.get(text[start - lead : stop].lower())
                if kind and (not best or stop >= best[1]):
                    best = (start - lead, stop, kind)
        return best
