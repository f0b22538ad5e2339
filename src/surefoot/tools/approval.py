"""`Approval`: who has to agree before a tool runs."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from surefoot.callbacks import accepts, signature_of
from surefoot.config import check_count, check_id
from surefoot.errors import UsageError
from surefoot.tools.context import RunContext
from surefoot.types import Json

ApprovalRule = Callable[[Json], Any] | Callable[[RunContext[Any], Json], Any]


@dataclass(frozen=True, slots=True)
class Approval:
    """A policy for `requires_approval`. It is stored with each call that it applies to, and enforced by the journal.

    Args:
        when: True, or a function of `(arguments)` or `(ctx, arguments)` that says which calls need it.
        count: How many different people must approve. Each has to be named, with `by=`.
        role: A role that each of them must have.
        by_requester: Whether the run's `requested_by` may be one of them.
        editable: Whether an approver may change the arguments. That voids the approvals before it.

    Raises:
        UsageError: If an option is not of its kind.
    """

    when: bool | ApprovalRule = True
    _: KW_ONLY
    count: int = 1
    role: str | None = None
    by_requester: bool = False
    editable: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.when, bool) or callable(self.when)):
            raise UsageError(
                f"An Approval's when must be True, False or a function of the arguments, not {self.when!r:.80}. "
                "For the number of people, write count=."
            )
        uniform_rule(self.when, "an Approval")
        check_count(self.count, "An Approval's count")
        if self.role is not None:
            check_id(self.role, "An Approval's role")
        if not (isinstance(self.by_requester, bool) and isinstance(self.editable, bool)):
            raise UsageError("An Approval's by_requester and editable must each be True or False.")


def uniform_rule(rule: Any, tool: str) -> bool | Callable[[RunContext[Any], Json], Any]:
    """`requires_approval` as True, False or a function of `(ctx, arguments)`, however it was written."""
    if rule is Approval:
        raise UsageError(f"requires_approval of {tool} is the class Approval. Call it: Approval().")
    if isinstance(rule, Approval):
        rule = rule.when
    if not callable(rule):
        return bool(rule)
    context_at = _context_position(rule)
    if context_at is None and accepts(rule, 1):
        return lambda ctx, arguments: rule(arguments)
    if context_at in (None, 0) and accepts(rule, 2):
        return rule  # type: ignore[no-any-return]
    raise UsageError(
        f"The requires_approval rule of {tool} must take (arguments) or (ctx, arguments), "
        f"not {signature_of(rule)}. `arguments` is a dict of the call's arguments."
    )


def _context_position(fn: Callable[..., Any]) -> int | None:
    try:
        parameters = signature_of(fn).parameters.values()
    except ValueError:
        return None
    return next((i for i, p in enumerate(parameters) if p.name == "ctx" or "RunContext" in str(p.annotation)), None)
