"""From a seed to all that will happen: the shop's rules, its orders, and the faults."""

import random

from tests.simulation.clients import DOORS
from tests.simulation.faults import LOOK_UP_FAULTS, MODEL_FAULTS, PAYMENT_FAULTS, SHOP_FAULTS
from tests.simulation.orders import Invoice, Order
from tests.simulation.shop.settings import Rules
from tests.simulation.shop.targets import TARGETS
from tests.simulation.shop.tools import ERRANDS, WAYS_TO_PAY
from tests.simulation.upkeep import UPKEEP_FAULTS
from tests.support.provider import PROTOCOLS

ORDERS = 30
TENANTS = ["acme", "globex", "initech"]
TABLES = [
    WAYS_TO_PAY,
    ERRANDS,
    TARGETS,
    DOORS,
    PAYMENT_FAULTS,
    LOOK_UP_FAULTS,
    MODEL_FAULTS,
    SHOP_FAULTS,
    UPKEEP_FAULTS,
]
PLENTY = 1_000_000


class Plan:
    """`left_out` names rows of the tables that are not to be drawn."""

    roles = ("worker", "server", "caller", "caller")  # One for each of the shop's processes.
    at_once = 10  # Open orders.

    def __init__(self, seed, left_out=()):
        if unknown := set(left_out).difference(*TABLES):
            raise ValueError(f"No table of the simulation has a row named {sorted(unknown)}.")
        self.seed = seed
        self._left_out = left_out
        self._random = random.Random(seed)
        self.protocol = self._random.choice(PROTOCOLS)
        self.ways_to_pay = self._rows(WAYS_TO_PAY)
        self.rules = self._draw_rules()
        self.orders = {}
        while len(self.orders) < ORDERS:
            self._add_customer()
        self._add_talker()
        self._add_unlucky_payer()
        self.invoices = {invoice.id: invoice for order in self.orders.values() for invoice in order.invoices}
        self.shop_faults = self._draw_faults(SHOP_FAULTS)
        self.rules.two_people = self._some(self.rules.approval_over, 0.5)
        self.rules.frameworks_own = self._some(
            [name for name in self.ways_to_pay if WAYS_TO_PAY[name].can_be_plain], 0.5
        )
        self.rules.searches_tools = seed % 2 == 1
        self.rules.deposits_directly = seed % 4 == 2
        self.rules.falls_back = seed % 3 != 0
        self.shop_faults = sorted(self.shop_faults + self._draw_faults(UPKEEP_FAULTS))

    @property
    def has_frameworks(self):
        return any(TARGETS[order.target].is_on_framework for order in self.orders.values())

    def order_of(self, name):
        """The order with this id, or the one that the invoice with this id belongs to."""
        return self.orders[name.partition("-")[0]]

    def _rows(self, table, but=()):
        return [name for name in table if name not in self._left_out and name not in but]

    def _draw_fault(self, table, victim):
        """A row that fits this invoice or order."""
        fitting = [name for name in self._rows(table) if table[name].fits(victim)]
        return self._random.choices(fitting, [table[name].weight for name in fitting])[0] if fitting else None

    def _chance(self, probability):
        return self._random.random() < probability

    def _some(self, names, probability):
        return [name for name in names if self._chance(probability)]

    def _draw_rules(self):
        """One tenant has little to pay out, and one has little for model calls. That may be the same one."""
        draw = self._random
        # In every shop, one tool has nothing but a Limit in its way, and one asks for approvals.
        only_limited, approved, *others = draw.sample(self.ways_to_pay, len(self.ways_to_pay))
        return Rules(
            approval_over={name: draw.randint(40, 90) for name in [approved, *self._some(others, 0.5)]},
            limited=[only_limited, *self._some([approved, *others], 0.6)],
            payouts=dict.fromkeys(TENANTS, PLENTY) | {draw.choice(TENANTS): draw.randint(60, 250)},
            over_payouts=draw.choice(["deny", "deny", "approve"]),
            once_per_invoice=self._some(self.ways_to_pay, 0.15),
            budgets=dict.fromkeys(TENANTS, PLENTY) | {draw.choice(TENANTS): draw.randint(15, 50) / 100},
            cost_budget=draw.randint(20, 30) / 100,
            reconciled=["pay_reconciled", *self._some(["pay_mcp", "deposit"], 0.6)],
        )

    def _add_customer(self):
        tenant = self._random.choice(TENANTS)
        customer = f"c{len(self.orders)}"
        is_ignored = self._chance(0.1)
        for _ in range(self._random.randint(1, 2)):
            order = self._draw_order(f"o{len(self.orders)}", tenant, customer)
            order.is_ignored = is_ignored
            self.orders[order.id] = order

    def _add_talker(self):
        """In every shop, one early order has nothing to pay, and nothing but its run's ceiling to stop it."""
        tenant = max(TENANTS, key=self.rules.budgets.get)
        talker = Order(f"o{len(self.orders)}", tenant, "talker", "clerk", "worker", is_endless=True)
        self.orders = {talker.id: talker, **self.orders}

    def _add_unlucky_payer(self):
        """In every shop, the first order has its worker killed as it pays, and then a payment that lands late."""
        rules = self.rules
        tenant = max(TENANTS, key=lambda name: min(rules.budgets[name], rules.payouts[name]))
        name = f"o{len(self.orders)}"
        deposit = Invoice(f"{name}-0", 10, "deposit", fault="kill-after-paying")
        late = Invoice(f"{name}-1", 10, "pay_reconciled", fault="504-and-land-late", is_left_to_look_up=True)
        order = Order(name, tenant, "unlucky", "pipeline", "worker", deposit, [[late]])
        if {order.target, order.door, deposit.fault, late.tool, late.fault}.isdisjoint(self._left_out):
            self.orders = {name: order, **self.orders}

    def _draw_order(self, name, tenant, customer):
        draw = self._random
        targets = self._rows(TARGETS)
        [target] = draw.choices(targets, [TARGETS[each].weight for each in targets])
        doors = [door for door in self._rows(DOORS) if TARGETS[target].is_agent or DOORS[door].takes_skills]
        [door] = draw.choices(doors, [DOORS[door].weight for door in doors])
        order = Order(name, tenant, customer, target, door)
        order.in_conversation = TARGETS[target].is_agent and self._chance(0.4)
        order.is_posted_again = self._chance(0.3)
        order.is_endless = self._chance(0.04)
        if TARGETS[target].pays_deposit:
            order.deposit = self._draw_invoice(order, "deposit")
        lacks = TARGETS[target].lacks
        for _ in range(draw.randint(1, 2)):
            order.turns.append(turn := [])
            for _ in range(draw.randint(1, 3)):
                turn.append(self._draw_invoice(order, draw.choice(self._rows(WAYS_TO_PAY, but=lacks))))
            if self._chance(0.3):
                turn.append(draw.choice(self._rows(ERRANDS, but=lacks)))
        if self._chance(0.5):
            order.model_faults[draw.randint(1, len(order.turns))] = self._draw_fault(MODEL_FAULTS, order)
        return order

    def _draw_invoice(self, order, tool):
        draw = self._random
        invoice = Invoice(f"{order.id}-{len(order.invoices)}", draw.randint(10, 100), tool)
        invoice.verdict = draw.choice(["approve", "approve", "edit", "deny"])
        is_reconciled = tool in self.rules.reconciled
        if self._chance(0.4 if is_reconciled else 0.2):
            invoice.fault = self._draw_fault(PAYMENT_FAULTS, invoice)
        if is_reconciled:
            invoice.is_left_to_look_up = self._chance(0.6)
            invoice.look_up_fault = self._draw_fault(LOOK_UP_FAULTS, invoice) if self._chance(0.5) else None
        return invoice

    def _draw_faults(self, table):
        """Each is (how many orders have been placed by then, the fault, the seed of its own choices)."""
        names = [name for name in self._rows(table) if self._chance(table[name].chance)]
        return sorted((self._random.randint(8, ORDERS), name, self._random.getrandbits(32)) for name in names)
