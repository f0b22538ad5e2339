"""A form for a value of some JSON schema: its fields, and the value that is made of what was entered in them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final

from pydantic import BaseModel

from surefoot.cards.controls import Control, ControlKind, Entered, EntryError, Shape
from surefoot.cards.misfits import misfit
from surefoot.cards.showing import CardRow, in_words, label_for
from surefoot.types import Json

ABSENT: Final = object()  # In place of a value that is not given. None would be a value.
_DEEPEST_GROUP = 3  # An object that is nested more deeply is entered as JSON.
_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}

ValuePath = tuple[str, ...]


class FormField(BaseModel):
    """One input of a form, as the page draws it."""

    key: str
    label: str
    help: str | None
    control: ControlKind
    is_required: bool
    options: list[str]
    initial: Entered


class FormError(Exception):
    """Some of what was entered does not fit. `by_field` has a sentence for each such field, by its key."""

    def __init__(self, by_field: dict[str, str]) -> None:
        super().__init__(" ".join(by_field.values()))
        self.by_field = by_field


@dataclass(slots=True)
class _FormPart:
    """A value within a form. It is either entered in a control, or an object that is made of `members`."""

    path: ValuePath
    label: str
    schema: Json
    control: Control
    is_required: bool  # Its object has to have it, if only as null.
    current: object  # What it is unless it is changed.
    members: "list[_FormPart]"

    @property
    def key(self) -> str:
        return key_of(self.path)

    def leaves(self) -> "Iterator[_FormPart]":
        if not self.members:
            yield self
        for member in self.members:
            yield from member.leaves()

    @property
    def initial(self) -> object:
        return self.schema.get("default") if self.current is ABSENT else self.current

    @property
    def may_be_empty(self) -> bool:
        return not self.is_required or self.control.shape.is_nullable


class Form:
    """A form for a new value or, given `current`, for changing one."""

    def __init__(self, schema: Json, current: object = ABSENT) -> None:
        self._schema = schema
        self._whole = self._part((), "", schema, current, is_required=True)

    def fields(self) -> list[FormField]:
        """Its inputs, in order."""
        return list(self._fields(self._whole, is_optional=False))

    def read(self, entered: Mapping[str, Entered]) -> object:
        """The value, given the fields that were changed, by key. The others never pass through the browser.

        Raises:
            FormError: If a field does not fit, or a required one is empty.
        """
        errors: dict[str, str] = {}
        if entered.keys() - {leaf.key for leaf in self._whole.leaves()}:
            raise FormError({"": "This form has changed. Reload the page."})
        value = self._read(self._whole, entered, errors)
        if errors:
            raise FormError(errors)
        return value

    def summary(self) -> list[CardRow]:
        """The current value in plain words, a row for each field that has one."""
        given = (leaf for leaf in self._whole.leaves() if leaf.current is not ABSENT)
        return [CardRow(name=leaf.label or "Answer", shown=in_words(leaf.current)) for leaf in given]

    def _part(self, path: ValuePath, label: str, schema: object, current: object, *, is_required: bool) -> _FormPart:
        if not isinstance(schema, dict) or not schema:
            schema = _schema_like(current)
        shape = Shape.of(schema, self._schema)
        part = _FormPart(path, label, schema, Control.fitting(shape), is_required, current, [])
        properties = shape.get("properties")
        may_be_an_object = isinstance(current, dict) or current is None or current is ABSENT
        if isinstance(properties, dict) and may_be_an_object and len(path) < _DEEPEST_GROUP:
            part.members = self._members(part, properties)
        part.control = part.control.holding(part.initial)
        return part

    def _members(self, group: _FormPart, properties: Json) -> list[_FormPart]:
        values = group.current if isinstance(group.current, dict) else {}
        required = group.control.shape.branches[0].get("required", ())
        members = []
        for name in {**properties, **values}:
            schema = properties.get(name)
            title = schema.get("title") if isinstance(schema, dict) else None
            label = " › ".join(filter(None, [group.label, title or label_for(name)]))
            path = (*group.path, name)
            members.append(self._part(path, label, schema, values.get(name, ABSENT), is_required=name in required))
        return members

    def _fields(self, part: _FormPart, *, is_optional: bool) -> Iterator[FormField]:
        is_optional = is_optional or part.may_be_empty
        for member in part.members:
            yield from self._fields(member, is_optional=is_optional)
        if not part.members:
            control = part.control
            yield FormField(
                key=part.key,
                label=part.label or "Your answer",
                help=part.schema.get("description"),
                control=control.kind,
                is_required=not is_optional and control.kind not in ("choices", "list"),
                options=[in_words(option) for option in control.options],
                initial=control.write(part.initial),
            )

    def _read(self, part: _FormPart, entered: Mapping[str, Entered], errors: dict[str, str]) -> object:
        is_changed = any(leaf.key in entered for leaf in part.leaves())
        if not is_changed and (part.current is not ABSENT or not part.is_required):
            return part.current
        if not is_changed and part.control.shape.is_nullable:
            return None
        if part.members:
            values = {member.path[-1]: self._read(member, entered, errors) for member in part.members}
            return {name: value for name, value in values.items() if value is not ABSENT}
        try:
            return self._read_field(part, entered.get(part.key, ""))
        except EntryError as error:
            errors[part.key] = str(error)
            return ABSENT

    def _read_field(self, part: _FormPart, entered: Entered) -> object:
        is_empty = not entered or (isinstance(entered, str) and entered.isspace())
        value = _value_when_empty(part) if is_empty else part.control.read(entered)
        if value is not ABSENT and (reason := misfit(value, part.schema, self._schema)):
            raise EntryError(reason)
        return value


def key_of(path: ValuePath) -> str:
    """The key of the field for the value at this path."""
    return json.dumps(path)


def _value_when_empty(part: _FormPart) -> object:
    if part.control.shape.is_nullable:
        return None
    if part.control.kind in ("choices", "list"):
        return []
    if part.control.kind == "text" and part.initial:  # The text that was there has been deleted.
        return ""
    if part.is_required:
        raise EntryError("Choose one." if part.control.kind == "choice" else "Fill this in.")
    return ABSENT


def _schema_like(value: object) -> Json:
    """For a value that has no schema, one that keeps its type."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {}}
    return {"type": _TYPE_NAMES[type(value)]} if type(value) in _TYPE_NAMES else {}
