"""What a tool says about calls whose outcome is in doubt: how to look one up, and for how long a repeat is safe."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from surefoot.callbacks import accepts
from surefoot.errors import UsageError
from surefoot.tools.context import RunContext
from surefoot.types import Json

KEY_LASTS = 23 * 3600.0  # Seconds, for `idempotent=True`. Stripe may forget a key after 24 hours.
RECONCILE_AFTER = 60.0  # Seconds, by default.


@dataclass(frozen=True, slots=True)
class Happened:
    """The answer of a `reconcile` function that has found the call's effect. `result` becomes the call's result."""

    result: object = None


@dataclass(frozen=True, slots=True)
class NotHappened:
    """The answer of a `reconcile` function that is sure that the other side has no trace of the call."""


_Finding = Happened | NotHappened | None
Reconcile = Callable[[RunContext[Any], Json], _Finding | Awaitable[_Finding]]


# The names, former ones included, of this process's tools and steps that have a `reconcile`. A worker resumes a run
# that older code left in doubt only if its tool is among them. The worker cannot ask its agents instead: a tool may
# belong to an agent or a block that only some function's body knows of. A name too many costs one idle resume.
names_with_reconcile: set[str] = set()


def register_reconcile(reconcile: Reconcile | None, name: str, formerly: Sequence[str] = ()) -> Reconcile | None:
    """Give the option back, after adding its tool or step to `names_with_reconcile`.

    Raises UsageError unless it is None or a function of `(ctx, arguments)`.
    """
    if reconcile is None:
        return None
    if not (callable(reconcile) and accepts(reconcile, 2)):
        raise UsageError(
            f"reconcile of {name} must be a function of (ctx, arguments) that returns Happened(result), "
            "NotHappened() or None."
        )
    names_with_reconcile.update((name, *formerly))
    return reconcile


def check_reconcile_after(value: object, name: str) -> float:
    """The option in seconds. Raises UsageError unless it is a duration of zero or more."""
    seconds = as_seconds(value)
    if seconds is None:
        raise UsageError(f"reconcile_after of {name} must be seconds, zero or more, or a timedelta, not {value!r:.80}.")
    return seconds


def key_lasts(idempotent: object, name: str) -> float:
    """For how many seconds a call may be repeated under its key. Raises UsageError for a bad `idempotent` option."""
    if idempotent is None or isinstance(idempotent, bool):
        return KEY_LASTS if idempotent else 0.0
    seconds = as_seconds(idempotent)
    if seconds is None:
        raise UsageError(
            f"idempotent of {name} must be True or False, or how long the other side remembers a key, as seconds or "
            f"a timedelta. It cannot be {idempotent!r:.80}."
        )
    return seconds


def as_seconds(value: object) -> float | None:
    """A number or a timedelta as seconds. None unless it is one of those, and zero or more."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or math.isnan(seconds) or seconds < 0:
        return None
    return float(seconds)
