"""Code that catches a pause, as a bare `except:` does, is paused again when it starts other work.

The call that waits may still run, so a fallback would pay a second time. Calls in other tasks and threads go on.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from surefoot.errors import Pause
from surefoot.kernel.scope import Scope

# When a pause last reached this task or thread. It may have been one of an earlier pass, or of another run.
_paused_at: ContextVar[float] = ContextVar("surefoot_paused_at", default=-math.inf)


def note_pause() -> None:
    """Remember that a pause is on its way to the code in this task or thread."""
    _paused_at.set(time.monotonic())


@contextmanager
def noting_pauses() -> Iterator[None]:
    """Call `note_pause` if a pause leaves the block."""
    try:
        yield
    except Pause:
        note_pause()
        raise


def stay_paused(scope: Scope) -> None:
    """Raise Pause if the calling code, which is in `scope`, has caught one for a call that still waits."""
    if _paused_at.get() < scope.run.opened_at:
        return
    waiting = list(scope.run.waiting)  # A copy, since this may not be the run's thread.
    if any(address.is_beneath(scope.address) for address in waiting):
        raise Pause
