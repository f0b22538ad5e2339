"""The shop's tools: the ways in which it pays, and its errands, which move no money."""

import inspect
import json
import os
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp
import httpx

from surefoot import Approval, Happened, Limit, NotHappened, RunContext, Wait, tool
from surefoot.adapters import tool_context
from surefoot.mcp import MCPServer

SHORT_KEY_LIFE = 0.2  # Seconds for which `pay_short_key` counts on the bank to remember a key.
_TLS = httpx.create_ssl_context()  # Never used, but httpx would make one for each request.


def payment(invoice, amount, payee, key=None):
    """The body of a request to the bank."""
    sent = {"pid": os.getpid(), "sent_at": time.monotonic()}
    return {"invoice": invoice, "amount": amount, "payee": payee, "key": key, **sent}


def patience(settings, invoice):
    """Seconds to wait for the bank. It is short only where the plan has the bank stay silent."""
    return 0.3 if invoice in settings.impatient else 600


def post_with_httpx(settings, body, is_careless=False):
    timeout = patience(settings, body["invoice"])
    response = httpx.post(f"{settings.bank_url}/pay", json=body, timeout=timeout, verify=_TLS, trust_env=False)
    if is_careless and response.is_server_error:
        return response.headers["receipt"]  # There is none, so this is a KeyError.
    return response.raise_for_status().text


def post_with_urllib(settings, body):
    opener = urllib.request.OpenerDirector()
    for handler in ("HTTPHandler", "HTTPErrorProcessor", "HTTPDefaultErrorHandler"):
        opener.add_handler(getattr(urllib.request, handler)())
    timeout = patience(settings, body["invoice"])
    with opener.open(f"{settings.bank_url}/pay", json.dumps(body).encode(), timeout) as response:
        return response.read().decode()


async def post_with_aiohttp(settings, body):
    timeout = aiohttp.ClientTimeout(patience(settings, body["invoice"]))
    async with aiohttp.request("POST", f"{settings.bank_url}/pay", json=body, timeout=timeout) as response:
        response.raise_for_status()
        return await response.text()


async def ask_bank(settings, invoice):
    """What a `reconcile` gives. It raises if the bank does, and waits for as long as the bank is silent."""
    async with aiohttp.request("POST", f"{settings.bank_url}/look-up", json={"invoice": invoice}) as response:
        if response.status == 404:
            return NotHappened()
        response.raise_for_status()
        return Happened(await response.text()) if response.status == 200 else None


def look_up_for(settings):
    async def look_up(ctx: RunContext, arguments: dict):
        return await ask_bank(settings, arguments["invoice"])

    return look_up


def approval_rule(settings, name):
    most = settings.rules.approval_over.get(name)
    if most is None:
        return False

    def is_large(arguments):
        return arguments["amount"] > most

    return Approval(is_large, count=2, role="finance", editable=True) if name in settings.rules.two_people else is_large


def limits(settings, name):
    rules = settings.rules
    found = []
    if name in rules.limited:

        def most(labels):
            return rules.payouts[labels["tenant"]]

        found.append(Limit(most, of="amount", per="tenant", name="payouts", over=rules.over_payouts))
    if name in rules.once_per_invoice:
        found.append(Limit(1, per="invoice"))
    return found


@dataclass
class PayingTool:
    """A function that pays, and its options."""

    function: Callable
    name: str
    options: dict

    def as_surefoots(self):
        return tool(self.function, name=self.name, **self.options)

    def as_plain_function(self):
        """For a framework to make its own tool of. Its adapter has to be given the options."""
        takes_context = "ctx" in inspect.signature(self.function).parameters

        def sync_pay(invoice: str, amount: int, payee: str) -> str:
            return self.function(*[tool_context()] * takes_context, invoice, amount, payee)

        async def async_pay(invoice: str, amount: int, payee: str) -> str:
            return await sync_pay(invoice, amount, payee)

        pay = async_pay if inspect.iscoroutinefunction(self.function) else sync_pay
        pay.__name__ = self.name
        pay.__doc__ = self.function.__doc__
        return pay


def paying_tool(settings, function, **options):
    """`function` as a tool with the seed's rules. Each deploy renames it."""
    name = function.__name__
    *formerly, current = [f"{name}_v{release}" for release in range(settings.release + 1)]
    rules = {"requires_approval": approval_rule(settings, name), "limits": limits(settings, name)}
    function.__doc__ = "Pay an invoice."
    return PayingTool(function, current, {"formerly": formerly, **rules, **options})


def sync_tool(settings):
    def pay_sync(invoice: str, amount: int, payee: str) -> str:
        return post_with_httpx(settings, payment(invoice, amount, payee))

    return paying_tool(settings, pay_sync)


def async_tool(settings):
    async def pay_async(invoice: str, amount: int, payee: str) -> str:
        return await post_with_aiohttp(settings, payment(invoice, amount, payee))

    return paying_tool(settings, pay_async)


def keyed_tool(settings):
    def pay_keyed(ctx: RunContext, invoice: str, amount: int, payee: str) -> str:
        return post_with_httpx(settings, payment(invoice, amount, payee, ctx.idempotency_key))

    return paying_tool(settings, pay_keyed, idempotent=True)


def short_key_tool(settings):
    async def pay_short_key(ctx: RunContext, invoice: str, amount: int, payee: str) -> str:
        return await post_with_aiohttp(settings, payment(invoice, amount, payee, ctx.idempotency_key))

    return paying_tool(settings, pay_short_key, idempotent=SHORT_KEY_LIFE)


def reconciled_tool(settings):
    """It sends no key and trips over a 5xx, but asks the bank what became of a payment."""

    def pay_reconciled(invoice: str, amount: int, payee: str) -> str:
        return post_with_httpx(settings, payment(invoice, amount, payee), is_careless=True)

    options = {"reconcile": look_up_for(settings), "reconcile_after": settings.rules.longest_transit}
    return paying_tool(settings, pay_reconciled, timeout=2, **options)  # Its look-up has as long.


def mcp_tool(settings):
    rule = approval_rule(settings, "pay_mcp")
    return MCPServer(
        url=settings.gateway_url,
        headers={"x-pid": str(os.getpid())},
        requires_approval={"pay_mcp": rule} if rule else False,
        limits={"pay_mcp": limits(settings, "pay_mcp")},
        reconcile={"pay_mcp": look_up_for(settings)} if "pay_mcp" in settings.rules.reconciled else None,
        reconcile_after=settings.rules.longest_transit,
    )


@dataclass(frozen=True)
class WayToPay:
    make: Callable  # From the settings to a PayingTool or an MCPServer. It takes `invoice`, `amount` and `payee`.
    key_life: float | None = None  # Seconds after which the bank may forget its keys.
    can_be_plain: bool = True  # Another framework may get it as a plain function.


WAYS_TO_PAY = {
    "pay_sync": WayToPay(sync_tool),
    "pay_async": WayToPay(async_tool),
    "pay_keyed": WayToPay(keyed_tool),
    "pay_short_key": WayToPay(short_key_tool, key_life=SHORT_KEY_LIFE),
    "pay_reconciled": WayToPay(reconciled_tool, can_be_plain=False),
    "pay_mcp": WayToPay(mcp_tool, can_be_plain=False),
}


@tool(readonly=True)
def read_account(ctx: RunContext, order: str) -> dict:
    """Holds the tenant's marker, and a card number that the guards must mask."""
    return {"order": order, "tenant": marker_of(ctx.labels["tenant"]), "card": CARD}


@tool(readonly=True)
def read_statement(ctx: RunContext, order: str) -> str:
    """So long that it is set aside. The model then searches it for the last line."""
    return "Nothing was bought that day.\n" * 1200 + f"Card on file: {CARD}, {marker_of(ctx.labels['tenant'])}"


@tool
def ask_customer(order: str) -> Wait:
    """A person answers it."""
    return Wait(prompt=f"Which size for {order}?")


@tool
def await_stock(order: str) -> Wait:
    """A signal of its own ends it."""
    return Wait(key=f"stock-{order}")


@tool
def await_courier(order: str) -> Wait:
    """Every tenant waits on the same key."""
    return Wait(key="courier")


@tool
def rest(order: str) -> Wait:
    """It ends by itself."""
    return Wait(timeout=0.1)


ERRANDS = {
    "read_account": read_account,
    "read_statement": read_statement,
    "ask_customer": ask_customer,
    "await_stock": await_stock,
    "await_courier": await_courier,
    "rest": rest,
}

CARD = "4111 1111 1111 1111"


def marker_of(tenant):
    """A word that stands in all of a tenant's text, and must reach no other tenant."""
    return f"only-for-{tenant}"
