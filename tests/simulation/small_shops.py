"""For each safeguard, a shop of one or two orders in which nothing else stands between a fault and the harm."""

from tests.simulation.orders import Invoice, Order
from tests.simulation.plan import PLENTY, TENANTS, Plan
from tests.simulation.shop.settings import Rules

ROLES_BY_DOOR = {"worker": ["worker"], "server": ["server"], "request": ["caller", "caller"]}


class SmallShop(Plan):
    """A plan that is written out. Its orders come one at a time, and it has only the processes that they need."""

    at_once = 1

    def __init__(self, *orders, shop_fault=None, **rules):
        self.protocol = "chat"
        self.orders = {order.id: order for order in orders}
        self.invoices = {invoice.id: invoice for order in orders for invoice in order.invoices}
        self.ways_to_pay = sorted({invoice.tool for invoice in self.invoices.values()} - {"deposit"})
        self.roles = ROLES_BY_DOOR[orders[0].door]
        self.shop_faults = [(0, shop_fault, 0)] if shop_fault else []
        plenty = dict.fromkeys(TENANTS, PLENTY)
        no_rules = {"approval_over": {}, "limited": [], "payouts": plenty, "over_payouts": "deny"}
        self.rules = Rules(**no_rules | rules, once_per_invoice=[], budgets=plenty, cost_budget=0.1)


def paying(tool="pay_sync", *, number=0, target="clerk", door="worker", invoice=None, **options):
    """An order with one invoice of 90. Each `number` has a tenant of its own."""
    turn = [Invoice(f"o{number}-0", 90, tool, **invoice or {})]
    return Order(f"o{number}", TENANTS[number], f"c{number}", target, door, turns=[turn], **options)


LARGE = {"approval_over": {"pay_sync": 50}}
LANDS_LATE = {"fault": "504-and-land-late", "is_left_to_look_up": True}

# Two of the harms need one process to be quicker than a wait of another's. `slack` stretches those waits.
SMALL_SHOPS = {
    "write-ahead": lambda slack: SmallShop(paying(invoice={"fault": "kill-after-paying"})),
    "epoch-check": lambda slack: SmallShop(
        paying(door="request", model_faults={1: "freeze-and-take-over"}), longest_freeze=2 * slack
    ),
    "reservation": lambda slack: SmallShop(paying(), limited=["pay_sync"], payouts=dict.fromkeys(TENANTS, 50)),
    "run-ceiling": lambda slack: SmallShop(paying(is_endless=True)),
    "approval": lambda slack: SmallShop(paying(), **LARGE),
    "policy": lambda slack: SmallShop(paying(), **LARGE, two_people=["pay_sync"]),
    "hold": lambda slack: SmallShop(paying(), shop_fault="hold-from-the-start"),
    "audit": lambda slack: SmallShop(paying()),
    "stable-key": lambda slack: SmallShop(paying("pay_keyed", invoice={"fault": "paid-but-504"})),
    "reconcile-after": lambda slack: SmallShop(
        paying("pay_reconciled", invoice=LANDS_LATE), reconciled=["pay_reconciled"], longest_transit=slack
    ),
    "tenant-filter": lambda slack: SmallShop(
        paying(door="server", is_ignored=True), paying(number=1, door="server"), **LARGE
    ),
    "found-tools": lambda slack: SmallShop(paying(), searches_tools=True),
    "direct-call": lambda slack: SmallShop(
        paying(target="pipeline", deposit=Invoice("o0-1", 10, "deposit")), **LARGE, deposits_directly=True
    ),
    "own-history": lambda slack: SmallShop(
        paying(door="request", invoice={"fault": "paid-but-504"}, is_asked_again=True)
    ),
    "block-history": lambda slack: SmallShop(
        paying(target="loop", door="request", invoice={"fault": "paid-but-504"}, is_asked_again=True)
    ),
    "caught-pause": lambda slack: SmallShop(
        paying(target="loop", invoice={"verdict": "deny"}), **LARGE, falls_back=True
    ),
    "stop-signal": lambda slack: SmallShop(paying(target="on_langchain", is_endless=True)),
}
