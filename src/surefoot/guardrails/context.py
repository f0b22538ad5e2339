"""What a guard may use of the run that it is guarding."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from surefoot.guardrails.vault import Vault
from surefoot.types import Message


@dataclass(slots=True)
class GuardContext:
    """The run's services to its guards. Guards are shared between runs, so they find these in `active`."""

    vault: Vault
    # Takes a guard's name and its action, and never the matched text.
    report: Callable[[str, str], None]
    # Takes a model or None for the agent's own, messages and an output type. It asks within the run's budget.
    judge: Callable[[Any, list[Message], Any], Awaitable[Any]]


active: ContextVar[GuardContext | None] = ContextVar("surefoot_guard_context", default=None)


@contextmanager
def masking_into(vault: Vault) -> Iterator[None]:
    """A context for guards that only hide values: nothing is reported, and no model is asked."""
    token = active.set(GuardContext(vault, _ignore, _ignore))
    try:
        yield
    finally:
        active.reset(token)


def _ignore(*_: Any) -> Any:
    return None


def report(guard: str, action: str) -> None:
    """Tell the run, if there is one, that a guard has acted. It becomes a `guardrail` event."""
    if context := active.get():
        context.report(guard, action)
