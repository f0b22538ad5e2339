"""Calling the functions that users hand in."""

import inspect
from collections.abc import Callable
from typing import Any


async def resolved(value: Any) -> Any:
    """The value that a user's function returned, after awaiting it if the function was async."""
    return await value if type(value) is not str and inspect.isawaitable(value) else value


def accepts(fn: Callable[..., Any], count: int) -> bool:
    """Whether `fn` can be called with `count` positional arguments."""
    try:
        inspect.signature(fn).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # A built-in that does not tell its signature.
        return True
    return True
