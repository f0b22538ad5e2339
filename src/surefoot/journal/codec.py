"""The one way that values are stored: JSON."""

import hmac
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from hashlib import blake2b
from math import isfinite
from typing import Any

import orjson
from pydantic import BaseModel
from pydantic_core import from_json, to_jsonable_python

from surefoot.types import well_formed

PICO = 10**12  # Money is counted in whole picodollars, so that sums do not drift.
DEEPEST = 100

# Wraps what `encode` gave, so that it can be a part of a larger value without being encoded again.
encoded: Callable[[bytes], Any] = orjson.Fragment


def encode(value: object, sort_keys: bool = False) -> bytes:
    """Plain data as JSON. Stored digests are of these very bytes, so no other library can take orjson's place."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS) if sort_keys else orjson.dumps(value)
    except TypeError:  # A lone surrogate or an integer past 64 bits.
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)).encode()


def decode(data: str | bytes) -> Any:
    """The plain data in stored JSON."""
    return json.loads(data)  # orjson would round long integers to floats.


def plain(value: object) -> Any:
    """What `value` is once stored and read back: models and dataclasses become dicts, tuples lists."""
    return decode(encode(to_jsonable_python(value, inf_nan_mode="null", by_alias=True)))


def digest(data: bytes, size: int = 8) -> str:
    """A short name for some bytes. Anyone can compute it, so it must not stand for a secret."""
    hasher = _blank_hasher(size).copy()  # A copy is quicker to make than a new one.
    hasher.update(data)
    return hasher.hexdigest()


@cache
def _blank_hasher(size: int) -> blake2b:
    return blake2b(digest_size=size)


def fingerprint(key: bytes, data: bytes) -> str:
    """A name for some bytes that only a holder of the key can compute."""
    return hmac.digest(key, data, "sha256").hex()[:24]


def comparable(value: object, around: tuple[int, ...] = ()) -> Any:
    """Any value as JSON data that is the same in every process. What has no such form is named by its type.

    `around` has the ids of the objects that it lies in, by which a cycle is noticed.
    """
    if value is None or type(value) in (int, bool):
        return value
    if type(value) is float and isfinite(value):
        return value
    if type(value) is str:
        return well_formed(value)
    if len(around) < DEEPEST and id(value) not in around:
        around = (*around, id(value))
        if isinstance(value, BaseModel):
            return comparable(dict(value), around)
        if is_dataclass(value) and not isinstance(value, type):
            return {f.name: comparable(getattr(value, f.name, None), around) for f in fields(value)}
        if isinstance(value, Mapping):
            return {as_text(comparable(key, around)): comparable(item, around) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            items = [comparable(item, around) for item in value]
            return items if isinstance(value, list | tuple) else sorted(items, key=repr)
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):  # Reading a stream would use it up.
            with suppress(ValueError):
                return plain(to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null"))
    return f"<{type(value).__name__}>"


def json_or_text(text: str) -> Any:
    """What a person typed: the value, or the text itself if it is not JSON."""
    with suppress(ValueError):
        return from_json(text.encode(), allow_inf_nan=False)
    return text


def as_text(data: object) -> str:
    """Text as it is, and any other plain data as JSON."""
    return data if isinstance(data, str) else encode(data).decode()
