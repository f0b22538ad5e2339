"""Where spans begin and end, and who measures runs. Until `surefoot.otel.instrument()` is called, nobody does."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from surefoot.kernel.extensions import Observer
from surefoot.kernel.run import Run
from surefoot.kernel.scope import Scope

Kind = Literal["agent", "skill", "step", "ask", "call"]

Tracer = Callable[[Kind, Scope, Any], AbstractContextManager[None]]

tracer: Tracer | None = None
observer_for: Callable[[Run], Observer] | None = None  # Makes an observer for each pass over a run that is stored.
_OFF = nullcontext()


@dataclass(slots=True)
class Workflow:
    """What the span of a whole skill or `open_run` block is about."""

    name: str
    outcome: BaseException | None = None  # What its run ended with. It is set before the span ends.


def observed(run: Run) -> Run:
    """The run, with the observer that every run in this process gets, if there is one."""
    if observer_for:
        run.observers.append(observer_for(run))
    return run


def span(kind: Kind | None, scope: Scope, subject: object) -> AbstractContextManager[None]:
    """Put around live work. otel/spans.py says what `subject` is for each kind."""
    return _OFF if tracer is None or kind is None or scope.run.mode.is_offline else tracer(kind, scope, subject)
