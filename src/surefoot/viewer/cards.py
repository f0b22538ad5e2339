"""An item that awaits a decision, with its real values: what a person decides on has to be what they read."""

import json
import unicodedata
from collections.abc import Mapping
from typing import Literal, TypedDict

from surefoot.guardrails.vault import Vault
from surefoot.journal.pending import PendingItem
from surefoot.kernel import as_pending
from surefoot.types import Json

# What an item waits for. The last two need no person.
Need = Literal["approval", "unknown_outcome", "question", "signal", "timer", "held"]

_ONE_LINE = 60  # A longer list or object gets a line for each item.
_EXPECTED = {"integer": "A whole number", "number": "A number", "array": 'A JSON list, such as ["a", "b"]'}


class Argument(TypedDict):
    name: str
    shown: str
    note: str | None


class Field(TypedDict):
    """An argument that can be edited, or a part of an answer."""

    key: str
    name: str  # As it is shown.
    text: str
    is_json: bool  # If not it is a string, which is typed without quotes or escapes.
    is_required: bool
    choices: list[list[str]]
    expects: str | None


class Card(TypedDict):
    id: str
    run: str
    need: Need
    tool: str
    address: str
    arguments: list[Argument]
    reason: str | None
    asked: float
    expires: float | None
    prompt: str | None
    key: str | None
    choices: list[list[str]]  # All the answers that would fit, if they are few: each as it is shown, and as JSON.
    expects: str | None  # What an answer must be, unless text will do.
    fields: list[Field]


def need_of(item: PendingItem) -> Need:
    if item.kind != "input":
        return item.kind
    return "question" if item.prompt else "signal" if item.wait_key else "timer"


def card_of(item: PendingItem, run_id: str, vault: Vault) -> Card:
    real, unsaid = as_pending(item, run_id, vault), unsaid_defaults(item, vault)
    schema, need = real.schema or {}, need_of(item)
    shown = arguments_of(real.arguments) + arguments_of(unsaid, dict.fromkeys(unsaid, "the default"))
    return {
        "id": item.id,
        "run": run_id,
        "need": need,
        "tool": item.tool,
        "address": item.address,
        "arguments": shown,
        "reason": real.reason and _visible(real.reason),
        "asked": item.asked_at,
        "expires": item.expires_at,
        "prompt": real.prompt,
        "key": real.key,
        "choices": _choices(schema),
        "expects": _expects(schema),
        "fields": _edits(real.arguments | unsaid) if is_editable(item) else _parts(schema),
    }


def unsaid_defaults(item: PendingItem, vault: Vault) -> Json:
    """The arguments that the call leaves to their defaults. Those with a dot are the fields of nested models."""
    defaults: Json = vault.unmask(item.defaults or {})
    return {name: value for name, value in defaults.items() if "." not in name and name not in item.arguments}


def is_editable(item: PendingItem) -> bool:
    """A skill's step takes its input from the steps before it, and only a model's call has an id."""
    return item.kind == "approval" and (item.call_id is not None or "entry" not in item.arguments)


def arguments_of(values: Json, notes: Mapping[str, str] | None = None) -> list[Argument]:
    return [
        {"name": _name(key), "shown": literal(value), "note": (notes or {}).get(key)} for key, value in values.items()
    ]


def _edits(arguments: Json) -> list[Field]:
    return [
        _field(key, value, is_json=False) if isinstance(value, str) else _field(key, literal(value), is_json=True)
        for key, value in arguments.items()
    ]


def _parts(schema: Json) -> list[Field]:
    """A field for each part of an answer that is an object."""
    fields = []
    for key, part in schema.get("properties", {}).items():
        kinds = [each for each in part.get("anyOf", [part]) if each.get("type") != "null"]  # It may be left empty.
        kind = kinds[0] if len(kinds) == 1 else part
        kind = schema.get("$defs", {}).get(kind.get("$ref", "").rpartition("/")[2], kind)
        choices, expects = _choices(kind), _expects(kind)
        field = _field(key, "", is_json=bool(choices or expects))
        fields.append(
            field | {"is_required": key in schema.get("required", ()), "choices": choices, "expects": expects}
        )
    return fields


def _field(key: str, text: str, *, is_json: bool) -> Field:
    return Field(key=key, name=_name(key), text=text, is_json=is_json, is_required=False, choices=[], expects=None)


def _name(key: str) -> str:
    return literal(key)[1:-1]


def _expects(schema: Json) -> str | None:
    if not schema or (kind := schema.get("type")) == "string":
        return None
    return _EXPECTED.get(str(kind), 'JSON, such as 12 or "text"')


def _choices(schema: Json) -> list[list[str]]:
    if schema.get("type") == "boolean":
        return [["Yes", "true"], ["No", "false"]]
    return [[value if isinstance(value, str) else literal(value), literal(value)] for value in schema.get("enum", ())]


def literal(value: object) -> str:
    """A value as JSON text. It is made here because a browser would round long integers."""
    line = json.dumps(value, ensure_ascii=False)
    return _visible(line if len(line) <= _ONE_LINE else json.dumps(value, ensure_ascii=False, indent=2))


def _visible(text: str) -> str:
    hidden = {c for c in set(text) - {"\n", " "} if unicodedata.category(c)[0] in "CZ"}
    return text.translate({ord(c): json.dumps(c)[1:-1] for c in hidden})
