"""Whether an answer holds what was expected: numbers as numbers, words as words, and objects field by field."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from surefoot.guardrails.text import UNSPACED, regex
from surefoot.journal.codec import as_text

Token = str | Decimal  # A word or a sign; or a number.

# Other letters right after a number make something else of it: 5th, 5G, 5m (which may be millions), the 1990s.
_UNITS = re.compile("kg|mg|lbs?|oz|[kcm]m|ft|mi|ml|mph|ms|sec|min|h|hrs?|[ap]m|[kmgt]b|hz|kwh?|px|usd|eur|gbp")

_SAME_SIGNS = str.maketrans("’‘ʼ“”−‐‑–⁄♯", "'''\"\"----/#")
_LETTER = rf"(?:[^\W\d_{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"
_WORD_CHARACTER = rf"(?:{_LETTER}|\d)"
_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)|\d+)"
_OTHER_THOUSANDS = r"(?<=\d)[\u00a0\u2009\u202f'’](?=\d{3}(?!\d))"  # As France and Switzerland group digits.
_BEFORE_A_POWER = r"(?<=\d)(?=[⁰¹²³⁴-⁹⁻])"  # Normalising would make 102 of 10², and 51/2 of 5½.
_BEFORE_A_FRACTION = r"(?<=\d)(?=[¼-¾⅐-⅞])"
_MULTIPLIER = r"(?:(?:k|bn| ?(?:dozen|hundred|thousand|lakh|million|crore|billion|trillion))\b|[百千万萬億亿])"
_FRACTION = r" \d/\d\d?(?![/\d])"
_MINUS = rf"(?<!{_WORD_CHARACTER})(?<!-)-"  # Only at the start of a word. In INV-7 it is a hyphen.
_TOKEN = (
    rf"(?P<minus>{_MINUS}(?P<currency>[$€£¥])?)?"
    rf"(?P<number>(?>{_DIGITS}(?:\.\d+)?|(?<!{_WORD_CHARACTER})(?<!\.)\.\d+)(?>(?:e[+-]?\d{{1,3}}(?!\w))?))"
    rf"(?![-.:/]\d|\^-?\d|{_LETTER}+\d|{_MULTIPLIER}|{_FRACTION})"
    r"(?:(?!,\d)|(?=,\d+,\d)|(?<=,\d)|(?<=,\d\d))"  # Before a comma and a digit, it must be in a list such as 4,5,6.
    rf"|(?:{_MINUS})?\d+(?:\.\d+)?(?:{_MULTIPLIER}|{_FRACTION})"  # Neither 5 million nor 5 1/2 is 5.
    # A date, a time, a range, a power, a version or 12,50: no one part of it is the number that it says.
    rf"|(?:{_MINUS})?\d+(?:(?:[-.,:/]|\^-?)\d+)+"
    rf"|(?<={_WORD_CHARACTER})(?P<sign>\+\+|[+#♭](?![\w(]))"  # C++, C#, A+ and 5+.
    r"|(?P<grade>(?:(?<=\b[a-z])|(?<=\bab))-(?![\w-]))"  # A- and AB-.
    rf"|(?<={_LETTER})'(?:s|d|m|ll|re|ve)\b"  # In "I'd" there is no answer D.
    rf"|{_LETTER}/{_LETTER}(?![\w+#])"  # Nor is there an A in N/A.
    rf"|{_WORD_CHARACTER}+(?:_{_WORD_CHARACTER}+|(?<=\d)\.\d+|[-.&]{_LETTER}{_WORD_CHARACTER}*|'t\b)*"
    r"|\S"  # A sign, or a character of a script that has no spaces.
)


class _Suffix(str):
    """A token that changes the meaning of the one before it, as in 5th and C++. A match has both, or neither."""


def holds(output: object, expected: object) -> bool:
    """Whether an output holds the expected value. Both are JSON data, or JSON text."""
    expected = from_json_text(expected)
    if isinstance(expected, list):
        return all(holds(output, part) for part in expected) if expected else from_json_text(output) == []
    if expected == {}:  # It has no field to look for, and must not pass every answer.
        return bool(from_json_text(output) == {})
    if isinstance(expected, dict):
        data = _object_within(output) if isinstance(output, str) else output
        return any(_has_fields(each, expected) for each in (data if isinstance(data, list) else [data]))
    wanted = _tokens(expected)
    if '"' in wanted:  # It quotes a piece of JSON, keys and all.
        return _has_run(_tokens(output), wanted)
    return any(_has_run(_tokens(value), wanted) for value in _values(from_json_text(output)))


def from_json_text(value: object) -> object:
    """The object or list that a text spells, as in a spreadsheet's cell. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _object_within(text: str) -> object:
    """The JSON in a text, without the sentence or the code fence that a model often puts around it."""
    data = from_json_text(text)
    return from_json_text(text[text.find("{") : text.rfind("}") + 1]) if isinstance(data, str) else data


def _has_fields(output: object, expected: object) -> bool:
    """Whether the output has all that `expected` has. A field's value must be the same, not just be part of it."""
    if isinstance(expected, dict):
        return isinstance(output, dict) and all(
            key in output and _has_fields(output[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return isinstance(output, list) and _has_items(output, expected)
    if expected is None or output is None or isinstance(output, dict | list):
        return expected is output
    return _tokens(output) == _tokens(expected)


def _has_items(output: list[object], expected: list[object]) -> bool:
    """Whether each expected item has an item of its own in the output, in any order."""
    taken_by: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        """Find it an item, moving an earlier one to another item if that makes room."""
        fitting = [at for at, item in enumerate(output) if at not in tried and _has_fields(item, expected[wanted])]
        tried.update(fitting)
        for at in sorted(fitting, key=taken_by.__contains__):
            if at not in taken_by or place(taken_by[at], tried):
                taken_by[at] = wanted
                return True
        return False

    return all(place(wanted, set()) for wanted in range(len(expected))) if expected else not output


def _values(data: object) -> Iterator[object]:
    """The values at any depth, without the keys: `{"paid": false}` does not say "paid"."""
    if isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _values(part)
    else:
        yield data


def _has_run(tokens: list[Token], wanted: list[Token]) -> bool:
    """Whether the wanted tokens stand in a row, and that row parts no suffix from its word."""
    suffixes = {at for at, token in enumerate(tokens) if isinstance(token, _Suffix)}
    starts = (at for at, token in enumerate(tokens) if [token] == wanted[:1])
    whole = (at for at in starts if at not in suffixes and at + len(wanted) not in suffixes)
    return not wanted or any(tokens[at : at + len(wanted)] == wanted for at in whole)


def _tokens(value: object) -> list[Token]:
    text = regex(_OTHER_THOUSANDS).sub(",", as_text(value))
    text = regex(_BEFORE_A_POWER).sub("^", text)
    text = regex(_BEFORE_A_FRACTION).sub(" ", text)
    text = unicodedata.normalize("NFKC", text).casefold().translate(_SAME_SIGNS)
    return [token for match in regex(_TOKEN).finditer(text) for token in _read(match)]


def _read(match: re.Match[str]) -> list[Token]:
    if _is_suffix(match):
        return [_Suffix(match[0])]
    digits = match["number"]
    if digits is None or re.match(r"0\d", digits):  # 007 is an id, and not the number 7.
        return [match[0]]
    number = Decimal(("-" if match["minus"] else "") + digits.replace(",", ""))
    return [match["currency"], number] if match["currency"] else [number]


def _is_suffix(match: re.Match[str]) -> bool:
    if match["sign"] or match["grade"]:
        return True
    follows_a_digit = match.string[match.start() - 1 : match.start()].isdigit()
    return follows_a_digit and not _UNITS.fullmatch(match[0]) and bool(regex(_LETTER).match(match[0]))
