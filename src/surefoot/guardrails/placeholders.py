"""How placeholders are written: by us, and by models that do not copy them exactly."""

import re
from dataclasses import dataclass
from functools import lru_cache

from surefoot.guardrails.text import regex

INT_CARD = "CARDNUMBER"  # The kind of a card number that nested data held as an int.
NUMBER = "NUMBER"  # The same for any other number.
PIECE = "PIECE"  # A part of a value in a stored piece of a stream. It resolves, but is not looked for elsewhere.
PATTERN_KINDS = frozenset({"EMAIL", "PHONE", "CARD", "IBAN", "SSN", "IP"})
BUILT_IN_KINDS = PATTERN_KINDS | {INT_CARD, NUMBER}
ANY = r"\[[A-Z][A-Z0-9_]{0,31}_[0-9a-f]{6,64}\]"


def kind_named(name: str) -> str:
    """The kind for a field, or for what a detector calls its find."""
    kind = regex(r"[^A-Z0-9]+").sub("_", name.upper())[:32].strip("_")
    return kind if kind[:1].isalpha() and kind not in (INT_CARD, NUMBER, PIECE, "FRAGMENT") else "FIELD"


def kind_of(placeholder: str) -> str:
    """The kind in a placeholder: EMAIL, for [EMAIL_3fa9c2]."""
    return placeholder[1:].rpartition("_")[0]


@dataclass(frozen=True, slots=True)
class Spellings:
    """Patterns for the placeholders of some kinds."""

    sure: re.Pattern[str]  # Whole ones: bare, or in brackets and then perhaps escaped or in another letter case.
    unfinished: re.Pattern[str]  # The end of a text, if more could make it one of those.
    loose: re.Pattern[str]  # Whatever looks meant as one.


@lru_cache(maxsize=64)
def spellings(kinds: frozenset[str]) -> Spellings:
    """The patterns that find placeholders of these kinds, however a model has written them."""
    names = sorted(kinds, key=len, reverse=True)
    bare = "|".join(names)
    escaped = bare.replace("_", r"\\{0,2}_")
    name = rf"(?i:(?:{escaped})\\{{0,2}}_[0-9a-f]{{6,64}})"
    sure = (
        rf"(\\{{0,2}})\[(?P<name>{name})\1\]|%5[Bb](?P<url>{name})%5[Dd]"
        rf"|(?P<bare>(?:{bare})_[0-9a-f]{{6,64}})(?![0-9a-z])"
    )

    starts = "|".join(sorted({kind[:length] for kind in names for length in range(1, len(kind) + 1)}))
    escaped_starts = starts.replace("_", r"\\{0,2}_")
    inside = rf"(?i:(?:{escaped})\\{{0,2}}_[0-9a-f]{{0,64}}|{escaped_starts}|)"
    unfinished = (
        rf"(?:(?:\\{{0,2}}\[|%5[Bb]){inside}(?:\\{{1,2}}|%5?)?|(?:{bare})_[0-9a-f]{{0,64}}|{starts}|\\{{1,2}}|%5?)\Z"
    )

    kind = bare.replace("_", r"\\?[ _-]?").replace("EMAIL", "E-?MAIL")
    loose = (
        rf"(?i)(?:\\?\[|<|\{{\{{?) ?(?P<kind>{kind})(?:\\?[ _-](?:ADDRESS|NUMBER))?"
        rf"(?:\\?[ _:-]{{1,2}}(?P<digest>[0-9a-f]{{0,64}})(?:\.\.\.|…)?)? ?"
        rf"(?:\\?\]|>|\}}\}}?)|(?<![a-z0-9])\[?(?P<bare_kind>{kind})\\?_(?P<bare_digest>[0-9a-f]{{6,64}})(?![a-z0-9])"
    )
    return Spellings(re.compile(sure), re.compile(unfinished), re.compile(loose))


def well_written(name: str) -> str:
    """The placeholder that a match of `Spellings.sure` spells."""
    kind, _, digest = name.replace("\\", "").rpartition("_")
    return f"[{kind.upper()}_{digest.lower()}]"
