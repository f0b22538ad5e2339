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
    vault: Vault
    report: Callable[[str, str], None]  # (guard, action); never the matched text.
    judge: Callable[[Any, list[Message], Any], Awaitable[Any]]  # (model or None, messages, output type)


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
    if context := active.get():
        context.report(guard, action)
