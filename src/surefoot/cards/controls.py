"""One value of a form: the control that fits its JSON schema, and how what was entered in it is read."""

import json
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, NoReturn

from surefoot.cards.showing import in_words, literal
from surefoot.models.tool_schemas import referred_to
from surefoot.types import Json

# `choices` allows several of the options, and `list` takes one value on each line.
ControlKind = Literal["text", "number", "date", "datetime", "time", "choice", "choices", "list", "json"]
Entered = str | list[str]  # Text, or the number of an option. For `choices`, a list of such numbers.

_CONTROL_OF_FORMAT: dict[object, ControlKind] = {"date": "date", "date-time": "datetime", "time": "time"}
_LONGEST_NUMBER = 400  # Characters.
_DEEPEST_REFERENCE = 16


class EntryError(Exception):
    """What was entered does not fit. The message is a plain sentence, to be shown beside the field."""


@dataclass(frozen=True, slots=True)
class Shape:
    """What a schema allows, with its references followed and its unions taken apart."""

    branches: list[Json]  # The alternatives, other than null.
    is_nullable: bool
    root: Json

    @classmethod
    def of(cls, schema: object, root: Json) -> "Shape":
        """`root` is the whole schema, which references point into."""
        branches = _branches(schema, root, _DEEPEST_REFERENCE)
        given = [branch for branch in branches if branch.get("type") != "null"]
        return cls(given, len(given) < len(branches), root)

    @property
    def types(self) -> set[object]:
        """The JSON types of its branches. None stands for any."""
        return {branch.get("type") for branch in self.branches}

    def get(self, keyword: str) -> object:
        """The value of a keyword in its only branch. None if it has several."""
        return self.branches[0].get(keyword) if len(self.branches) == 1 else None

    @property
    def items(self) -> "Shape":
        """The shape of a list's items."""
        return Shape.of(self.get("items"), self.root)

    @property
    def options(self) -> list[object]:
        """All the values that it allows, if it lists them."""
        options: list[object] = []
        for branch in self.branches:
            if "const" in branch:
                options.append(branch["const"])
            elif "enum" in branch:
                options += branch["enum"]
            elif branch.get("type") == "boolean":
                options += [True, False]
            else:
                return []
        return options


def _branches(schema: object, root: Json, depth: int) -> list[Json]:
    if not isinstance(schema, dict) or depth == 0:
        return [{}]
    if "$ref" in schema:
        return _branches(referred_to(schema, root), root, depth - 1)
    if union := schema.get("anyOf") or schema.get("oneOf"):
        return [branch for member in union for branch in _branches(member, root, depth - 1)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    return [schema]


@dataclass(frozen=True, slots=True)
class Control:
    """A kind of input, for values of one shape."""

    kind: ControlKind
    shape: Shape

    @classmethod
    def fitting(cls, shape: Shape) -> "Control":
        """The easiest control that can take a value of this shape."""
        return cls(_kind_for(shape), shape)

    @property
    def options(self) -> list[object]:
        """The values to choose from."""
        return self.shape.items.options if self.kind == "choices" else self.shape.options

    def holding(self, value: object) -> "Control":
        """This control, or a more general one if this one could not show the value faithfully."""
        if value is None:
            return self
        if self.kind in ("datetime", "time"):  # A browser's control has no time zone.
            return Control("text", self.shape)
        try:
            entered = self.write(value)
            is_faithful = self.write(self.read(entered)) == entered
            if self.kind in ("text", "list"):
                is_faithful = self.read(entered) == value
        except (EntryError, ValueError, TypeError):
            is_faithful = False
        return self if is_faithful else Control("json", self.shape)

    def write(self, value: object) -> Entered:
        """What the control shows for a value."""
        if value is None:
            return [] if self.kind == "choices" else ""
        if self.kind == "choice":
            return str(self.options.index(value))
        if self.kind == "choices" and isinstance(value, list):
            return [str(self.options.index(item)) for item in value]
        if self.kind == "list" and isinstance(value, list):
            return "\n".join(map(in_words, value))
        if self.kind != "json" and isinstance(value, str):
            return value
        return literal(value)

    def read(self, entered: Entered) -> object:
        """The value that was entered. Raises EntryError if it is not one of the control's kind."""
        if isinstance(entered, list) != (self.kind == "choices"):
            raise EntryError("This field has changed. Reload the page.")
        if isinstance(entered, list):
            return [self._option(number) for number in entered]
        match self.kind:
            case "choice":
                return self._option(entered)
            case "number":
                return _number(entered.strip(), self.shape)
            case "list":
                return self._lines(entered)
            case "json":
                return json_value(entered)
        return entered

    def _option(self, number: str) -> object:
        by_number = {str(index): option for index, option in enumerate(self.options)}
        if number not in by_number:
            raise EntryError("Choose one of the options.")
        return by_number[number]

    def _lines(self, text: str) -> list[object]:
        control = Control.fitting(self.shape.items)
        values = []
        for number, line in enumerate(text.splitlines(), 1):
            try:
                if line.strip():
                    values.append(control.read(line.strip()))
            except EntryError as error:
                raise EntryError(f"Line {number}: {error}") from None
        return values


def _kind_for(shape: Shape) -> ControlKind:
    types = shape.types
    if shape.options:
        return "choice"
    if types == {"array"}:
        return _kind_for_list(shape)
    if types == {"number", "string"}:  # A Decimal.
        return "number"
    if types and types <= {"integer", "number"}:
        return "number"
    if types & {"string", None}:
        return _CONTROL_OF_FORMAT.get(shape.get("format"), "text")
    return "json"


def _kind_for_list(shape: Shape) -> ControlKind:
    if shape.get("prefixItems"):  # A tuple.
        return "json"
    if shape.items.options:
        return "choices"
    return "json" if shape.items.types & {"array", "object"} else "list"


def _number(text: str, shape: Shape) -> int | float | str:
    if len(text) > _LONGEST_NUMBER:
        raise EntryError("That number is too long.")
    if re.fullmatch(r"[+-]?\d+", text):
        return int(text)
    if shape.types == {"integer"}:
        raise EntryError("Enter a whole number, such as 12, with no unit or comma.")
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", text):
        raise EntryError("Enter a number, such as 1234.5, with no unit or comma.")
    if "string" in shape.types and not _fits_a_float(text):  # A Decimal takes its digits as text, too.
        return text
    return _exact_float(text)


def json_value(text: str) -> object:
    """The value that a person wrote as JSON. Raises EntryError, also for a number that would be rounded."""
    try:
        return json.loads(text, parse_float=_exact_float, parse_constant=_refuse_number)
    except (ValueError, RecursionError):
        raise EntryError('This is not JSON. Write text in double quotes, and a list as ["a", "b"].') from None


def _fits_a_float(text: str) -> bool:
    number = float(text)
    return math.isfinite(number) and Decimal(repr(number)) == Decimal(text)


def _exact_float(text: str) -> float:
    if not _fits_a_float(text):
        _refuse_number(text)
    return float(text)


def _refuse_number(text: str) -> NoReturn:
    raise EntryError(f"No number holds {text:.40} exactly.")
