"""The one way that values are stored: JSON."""

import json
from hashlib import blake2b
from typing import Any

import orjson
from pydantic_core import to_jsonable_python

PICO = 10**12  # Money is counted in whole picodollars, so that sums do not drift.


def encode(value: Any) -> bytes:
    """Plain data as JSON."""
    try:
        return orjson.dumps(value)
    except TypeError:  # A lone surrogate or an integer past 64 bits.
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def decode(data: str | bytes) -> Any:
    return json.loads(data)  # orjson would round long integers to floats.


def plain(value: Any) -> Any:
    """What `value` is once stored and read back: models and dataclasses become dicts, tuples lists."""
    return decode(encode(to_jsonable_python(value, inf_nan_mode="null", by_alias=True)))


def digest(data: bytes, size: int = 8) -> str:
    return blake2b(data, digest_size=size).hexdigest()
