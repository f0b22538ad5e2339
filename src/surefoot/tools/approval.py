"""`Approval`: who has to agree before a tool runs."""

from dataclasses import KW_ONLY, dataclass

from surefoot.config import check_count, check_id
from surefoot.errors import UsageError
from surefoot.tools.options import ApprovalRule, check_flag, uniform_rule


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
        check_flag(self.by_requester, "An Approval's by_requester")
        check_flag(self.editable, "An Approval's editable")
