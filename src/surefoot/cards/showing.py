"""Values as a card shows them. What a person decides on has to be exactly what they read."""

import json
import unicodedata
from collections.abc import Mapping

from pydantic import BaseModel

_ONE_LINE = 60  # A longer list or object gets a line for each item.


class CardRow(BaseModel):
    """A named value on a card, such as one argument of a call."""

    name: str
    shown: str
    note: str | None = None


def rows_of(values: Mapping[str, object], notes: Mapping[str, str] | None = None) -> list[CardRow]:
    """A row for each value, as JSON text, with the note that has its name."""
    notes = notes or {}
    return [
        CardRow(name=literal(name)[1:-1], shown=literal(value), note=notes.get(name)) for name, value in values.items()
    ]


def literal(value: object) -> str:
    """A value as JSON text. It is made here because a browser would round long integers."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > _ONE_LINE:
        text = json.dumps(value, ensure_ascii=False, indent=2)
    return visible(text)


def visible(text: str) -> str:
    """The text with an escape in place of each character that is invisible, or that reverses what follows it."""
    hidden = {character for character in set(text) - {"\n", " "} if unicodedata.category(character)[0] in "CZ"}
    return text.translate({ord(character): json.dumps(character)[1:-1] for character in hidden})


def in_words(value: object) -> str:
    """A value as a customer would write it, with no quotes or brackets."""
    if value is None or value == []:
        return "None"
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, str):
        return value
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        return ", ".join(map(in_words, value))
    return literal(value)


def label_for(name: str) -> str:
    """A property's name as a label: `first_name` gives "First name"."""
    words = visible(name).replace("_", " ")
    return words[:1].upper() + words[1:]
