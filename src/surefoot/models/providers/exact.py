"""JSON for tool arguments, where an integer past 64 bits must not be rounded to a float as orjson would."""

from contextlib import suppress
from typing import Any

import orjson
from pydantic_core import from_json, to_json

_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19


def loads(data: bytes) -> Any:
    value = orjson.loads(data)  # The stricter reader, so it decides what is valid.
    if data.translate(_ZEROS).find(_LONG_NUMBER) >= 0:
        with suppress(ValueError):  # Nested too deeply, for which the arguments are refused anyway.
            return from_json(data)
    return value


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:
        return to_json(value)
