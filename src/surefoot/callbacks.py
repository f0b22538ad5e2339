"""Calling the functions that users hand in."""

import inspect
from collections.abc import Callable
from typing import Any


async def resolved(value: Any) -> Any:
    """What a user's function gave, sync or async."""
    return await value if type(value) is not str and inspect.isawaitable(value) else value


def accepts(fn: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with that many arguments."""
    try:
        inspect.signature(fn).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # A built-in that does not tell its signature.
        return True
    return True
