"""All that a process of the shop is told when it starts."""

import json
import os
from dataclasses import asdict, dataclass, field

from tests.simulation.bank import LONGEST_TRANSIT

VARIABLE = "SHOP_SETTINGS"
LONGEST_REPLY = 400  # Tokens.


@dataclass
class Rules:
    """What the shop's owner has asked Surefoot to enforce. The judge reads the same rules."""

    approval_over: dict[str, int]  # By tool: a larger amount needs a person's approval.
    limited: list[str]  # The tools whose amounts count towards a tenant's payouts.
    payouts: dict[str, int]  # By tenant: the most that those tools may pay together.
    over_payouts: str  # "deny" or "approve".
    once_per_invoice: list[str]  # The tools that also have a Limit of one call for each invoice.
    budgets: dict[str, float]  # By tenant: dollars for model calls.
    cost_budget: float  # Dollars for one run's model calls.
    two_people: list[str] = field(default_factory=list)  # The tools whose approvals take two people in finance.
    reconciled: list[str] = field(default_factory=list)  # The tools and steps that look their doubts up at the bank.
    searches_tools: bool = False  # The clerk's model is not shown its tools until it has searched for them.
    deposits_directly: bool = False  # A plain step pays the deposit, by calling a tool with a Limit as a function.
    falls_back: bool = False  # The loop takes a pause for a failure, and pays in another way.
    # The tools that another framework gets as plain functions. Their rules go to its adapter.
    frameworks_own: list[str] = field(default_factory=list)
    longest_transit: float = LONGEST_TRANSIT  # Seconds within which the bank promises to take a request, or never.
    longest_freeze: float = 2  # Seconds for which a frozen owner waits to be replaced.


@dataclass
class Settings:
    rules: Rules
    bank_url: str
    gateway_url: str
    model: dict  # The arguments of `Model`.
    impatient: list[str]  # The invoices for which a tool soon gives up waiting for the bank.
    folder: str  # Where notices go, and where a file says that something is down.
    release: int = 0  # Each deploy adds one.
    without: str | None = None  # A safeguard to remove.

    def as_environment(self):
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls):
        fields = json.loads(os.environ[VARIABLE])
        fields["rules"] = Rules(**fields["rules"])
        return cls(**fields)
