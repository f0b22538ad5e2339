"""Who has to approve a call, and who has so far. Both are stored with the call's pending item."""

from dataclasses import dataclass, field
from decimal import Decimal

from surefoot.errors import UsageError
from surefoot.journal.money.counters import EXACT
from surefoot.types import Json


@dataclass(slots=True)
class SignOff:
    """One person's approval."""

    by: str | None  # Masked.
    person: str | None  # Their `person_key`. None if the caller named nobody, and `by` is the system's user.
    roles: list[str]
    at: str
    token: str  # Tells a commit that is sent again from a second approval.
    totals: dict[str, str] = field(default_factory=dict)  # What they saw each Limit come to, if that is known.


@dataclass(slots=True)
class Tally:
    """The approvals of one item that still count."""

    signatures: list[SignOff] = field(default_factory=list)
    edited: Json | None = None  # The arguments that they are for, masked, if those are not the item's own.
    edits: int = 0

    @classmethod
    def of(cls, stored: Json) -> "Tally":
        return cls([SignOff(**each) for each in stored["signatures"]], stored["edited"], stored["edits"])


@dataclass(frozen=True, slots=True)
class Policy:
    """What an `Approval` asks of one call."""

    count: int
    roles: list[str]  # Each approver needs all of these.
    excluded: list[str]  # The `person_key` of each requester who may not approve.
    editable: bool

    def with_also(self, other: "Policy | None") -> "Policy":
        """The loosest policy that keeps both."""
        if other is None:
            return self
        return Policy(
            count=max(self.count, other.count),
            roles=sorted({*self.roles, *other.roles}),
            excluded=sorted({*self.excluded, *other.excluded}),
            editable=self.editable and other.editable,
        )

    def check_approver(self, tool: str, signature: SignOff | None) -> None:
        """Raise UsageError unless this person may approve."""
        if signature is None or signature.person is None:
            raise UsageError(f"An approval of {tool} must name who gives it: pass by=, or --by on the command line.")
        if signature.person in self.excluded:
            raise UsageError(f"Whoever requested this call of {tool} cannot approve it. Someone else has to.")
        if missing := [role for role in self.roles if role not in signature.roles]:
            raise UsageError(f"Only someone with the role {' and '.join(missing)} can approve this call of {tool}.")


@dataclass(slots=True)
class Excess:
    """The figures of a Limit that a person is asked to let a call pass. Amounts are decimal text."""

    limit: str  # Names it, whatever its amount or its tool's name is later.
    words: str  # Such as "pay's limit of 5,000 in amount a day".
    counters: list[str]
    ends: float | None  # When their period does.
    most: str
    amount: str
    used: str  # While the item is undecided, this is today's count.
    first_total: str  # What the call made it when it was first asked.

    @property
    def total(self) -> Decimal:
        return EXACT.add(Decimal(self.used), Decimal(self.amount))

    def sentence(self) -> str:
        """For the person who decides."""
        stands = "goes over" if self.total > Decimal(self.most) else "is now within"
        figures = f"{Decimal(self.used):,f} is used, and {Decimal(self.amount):,f} more makes {self.total:,f}"
        return f"This call {stands} {self.words}: {figures}."
