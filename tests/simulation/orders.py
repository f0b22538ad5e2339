"""What the shop is asked to do."""

import re
from dataclasses import dataclass, field

from tests.simulation.shop.tools import marker_of

MAIL_DOMAIN = "customers.example.org"


@dataclass
class Invoice:
    """Something to pay, at most once."""

    id: str
    amount: int
    tool: str  # A row of WAYS_TO_PAY, or "deposit" for the skill's own step.
    verdict: str = "approve"  # What the staff do if they are asked: "approve", "edit" or "deny".
    fault: str | None = None  # A row of PAYMENT_FAULTS, which strikes its first request to the bank.
    look_up_fault: str | None = None  # A row of LOOK_UP_FAULTS, which strikes the shop's first look-up of it.
    is_left_to_look_up: bool = False  # The staff leave its doubts alone for as long as the shop can settle them.


@dataclass
class Order:
    id: str
    tenant: str
    customer: str
    target: str  # A row of TARGETS.
    door: str  # A row of DOORS.
    deposit: Invoice | None = None
    turns: list[list[Invoice | str]] = field(default_factory=list)  # The calls of each reply. Text is a row of ERRANDS.
    model_faults: dict[int, str] = field(default_factory=dict)  # Rows of MODEL_FAULTS, by the number of the request.
    in_conversation: bool = False
    is_posted_again: bool = False  # Its client posts it twice, as if the first reply had been lost.
    is_asked_again: bool = False  # Once it pauses, the customer says to try again, in a history that the client keeps.
    is_ignored: bool = False  # The staff never decide anything about it.
    is_endless: bool = False  # The model goes on talking until a budget stops it.

    @property
    def invoices(self):
        calls = [self.deposit, *(call for turn in self.turns for call in turn)]
        return [call for call in calls if isinstance(call, Invoice)]

    @property
    def labels(self):
        return {"tenant": self.tenant, "customer": self.customer}

    @property
    def payee(self):
        return f"{self.customer}@{MAIL_DOMAIN}"

    @property
    def task(self):
        deposit = f"Deposit {self.deposit.id} of {self.deposit.amount}. " if self.deposit else ""
        return f"Order {self.id}, {marker_of(self.tenant)}. {deposit}Payee {self.payee} please."


def order_named_in(task):
    """The id of the order that a task is about."""
    found = re.search(r"Order (o\d+)", task)
    assert found, f"This is about no order: {task!r}"
    return found[1]
