"""Where spans begin and end. Until `surefoot.otel.instrument()` sets a tracer, this does nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from surefoot.engine.run import Run

Kind = Literal["agent", "skill", "step", "ask", "call"]

tracer: Callable[[Kind, Run, Any], AbstractContextManager[None]] | None = None
_OFF = nullcontext()


def span(kind: Kind, run: Run, subject: Any) -> AbstractContextManager[None]:
    """Put around live work. otel.py says what `subject` is for each kind."""
    return _OFF if tracer is None or run.tape.replay else tracer(kind, run, subject)
