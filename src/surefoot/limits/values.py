"""Amounts as exact numbers, and keys as text that is the same for equal values."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from enum import Enum
from numbers import Integral, Real

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from surefoot.journal.codec import PICO
from surefoot.journal.money.counters import EXACT

DIGITS = 40  # On each side of the point, at most. Sums of such numbers are exact.


def as_number(value: object) -> Decimal | None:
    """A float is taken as it is written, so that 0.1 and 0.2 make 0.3."""
    if isinstance(value, bool) or not isinstance(value, Real | Decimal | str):
        return None
    if isinstance(value, Integral):
        return Decimal(int(value))
    try:
        return Decimal(repr(float(value)) if isinstance(value, Real) else value)
    except InvalidOperation:
        return None


def as_amount(value: object) -> Decimal | None:
    """None unless it is a finite number, zero or more, that can be added exactly."""
    number = as_number(value)
    return number.copy_abs() if number is not None and _is_ordinary(number) and number >= 0 else None


def to_dollars(picodollars: int) -> Decimal:
    return EXACT.divide(picodollars, PICO)


def to_picodollars(dollars: Decimal) -> float:
    return int(EXACT.multiply(dollars, PICO)) if dollars.is_finite() else float(dollars)


def shown(amount: Decimal) -> str:
    return f"{amount:,f}" if amount.is_finite() else "no limit"


def key_text(value: object) -> str:
    """1042, 1042.0 and "1042" give the same text, so a label, an argument and a question to `used` all agree."""
    plain = _plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, sort_keys=True)


def _plain(value: object) -> object:
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, str | bool | None):
        return value
    if (number := as_number(value)) is not None:
        return f"{EXACT.plus(number).normalize(EXACT):f}" if _is_ordinary(number) else str(number)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, BaseModel):
        return _plain(dict(value))
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key_text(name): _plain(item) for name, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(key_text, value))
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if reveal := getattr(value, "get_secret_value", None):  # As JSON, all of pydantic's secrets are the same stars.
        return _plain(reveal())
    return to_jsonable_python(value, fallback=str, bytes_mode="hex")


def _is_ordinary(number: Decimal) -> bool:
    exponent = number.as_tuple().exponent
    return isinstance(exponent, int) and exponent >= -DIGITS and number.adjusted() < DIGITS
