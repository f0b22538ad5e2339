"""Where spans begin and end. Until `surefoot.otel.instrument()` sets a tracer, this does nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from surefoot.kernel.scope import Scope

Kind = Literal["agent", "skill", "step", "ask", "call"]

tracer: Callable[[Kind, Scope, Any], AbstractContextManager[None]] | None = None
_OFF = nullcontext()


def span(kind: Kind | None, scope: Scope, subject: object) -> AbstractContextManager[None]:
    """Put around live work. otel.py says what `subject` is for each kind."""
    return _OFF if tracer is None or kind is None or scope.run.mode.is_offline else tracer(kind, scope, subject)
