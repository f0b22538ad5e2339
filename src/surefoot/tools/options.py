"""The options of a tool, and the checks that catch a wrong one where the tool is defined."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from surefoot.callbacks import accepts
from surefoot.errors import UsageError
from surefoot.limits import Limit
from surefoot.tools.approval import Approval, ApprovalRule
from surefoot.tools.context import RunContext
from surefoot.tools.reconciling import Reconcile, as_seconds
from surefoot.types import Json

_FOR_EVER = 1000 * 365 * 86_400  # Seconds. A much later deadline would be past the last year that a date can have.


class ToolOptions(TypedDict, total=False):
    """Each is also a keyword of `Tool`, and an attribute of the same name."""

    name: str | None
    description: str | None
    timeout: float | timedelta | None
    retries: int
    idempotent: bool | float | timedelta
    reconcile: Reconcile | None
    reconcile_after: float | timedelta
    readonly: bool
    always_offered: bool
    enabled: Callable[[RunContext[Any]], Any] | None
    requires_approval: bool | ApprovalRule | Approval
    approval_timeout: float | timedelta | None
    formerly: str | Sequence[str]
    limits: Sequence[Limit]
    untrusted: bool
    trusted_fields: str | Sequence[str]
    targets: str | Sequence[str]


def check_seconds(value: object, what: str) -> float | None:
    """A duration as seconds, where None stands for no limit. Raises UsageError unless it is above zero."""
    if value is None:
        return None
    seconds = as_seconds(value)
    if not seconds:
        raise UsageError(f"{what} must be a number of seconds above zero, or a timedelta, not {value!r:.80}.")
    return seconds if seconds < _FOR_EVER else None


def check_names(value: object, what: str) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    if value is None:
        return ()
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set | frozenset) or not all(isinstance(n, str) and n for n in names):
        raise UsageError(f"{what} must be a name or a list of names, not {value!r:.80}.")
    return tuple(dict.fromkeys(names))


def check_targets(value: object, tool: str, schema: Json) -> tuple[str, ...]:
    """A tool's `targets`, as a tuple. Raises UsageError for a misspelt one, which would go unchecked."""
    targets = check_names(value, f"targets of {tool}")
    parameters = schema.get("properties", {})
    if unknown := [name for name in targets if name not in parameters]:
        raise UsageError(
            f"targets of {tool} names {unknown[0]}, which it does not take. "
            f"Its parameters: {', '.join(parameters) or 'none'}."
        )
    return targets


def check_enabled(rule: Any, tool: str) -> Callable[[RunContext[Any]], Any] | None:
    """Give `rule` back. Raises UsageError unless it is None or a function of one argument."""
    if rule is not None and not (callable(rule) and accepts(rule, 1)):
        raise UsageError(f"enabled of {tool} must be a function of (ctx), such as lambda ctx: ctx.deps.is_admin.")
    return rule  # type: ignore[no-any-return]


def name_in_use(first: str, second: str, shared: str) -> UsageError:
    """The error for two tools or steps that share a name, present or former."""
    return UsageError(
        f"{first} and {second} both go by the name {shared}, so a stored run could take one for the other. "
        "A name that is in formerly= can be used again only once it has been taken out there."
    )
