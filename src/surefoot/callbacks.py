"""Calling the functions that users hand in."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


async def resolved(value: Any) -> Any:
    """The value that a user's function returned, after awaiting it if the function was async."""
    return await value if type(value) is not str and inspect.isawaitable(value) else value


def accepts(fn: Callable[..., Any], count: int) -> bool:
    """Whether `fn` can be called with `count` positional arguments."""
    try:
        signature_of(fn).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # A built-in that does not tell its signature.
        return True
    return True


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """Like `inspect.signature`, but also for a function whose annotations name types that only a type checker sees.

    From Python 3.14 on, such a function needs no quotes, and each name that is not defined becomes a ForwardRef here.
    """
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(fn, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(fn)
