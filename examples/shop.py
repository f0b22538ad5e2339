"""Support chat for several shops, inside a FastAPI app. It runs on a small local model, and needs no key.

    pip install ".[server,local]"
    uvicorn examples.shop:app

As a customer, open http://127.0.0.1:8000/chat/#token=kim and write "Refund 250 for order 1042". To approve that, open
http://127.0.0.1:8000/chat/#token=sam in another tab. "Book a pickup for order 1042" waits until the carrier calls:

    curl -X POST -H "X-Carrier-Secret: demo" http://127.0.0.1:8000/webhooks/collected/acme/1042

The first message downloads 700 MB. For real work change `llm`, and put your own sign-in in `authenticate`.
"""

import secrets
from contextlib import asynccontextmanager
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException, Request

from surefoot import Agent, Budget, Limit, ModelRetry, RunContext, Wait, runs, tool
from surefoot.server import Caller, create_app
from surefoot.worker import Worker

CARRIER_SECRET = b"demo"
PEOPLE = {
    "kim": Caller("kim", {"tenant": "acme", "customer": "kim"}),
    "sam": Caller("sam", {"tenant": "acme"}, can_approve=True),  # Sees the runs of all of Acme's customers.
    "lee": Caller("lee", {"tenant": "globex", "customer": "lee"}),
}
PRICES = {("acme", "kim", "1042"): 250, ("acme", "kim", "1043"): 40, ("globex", "lee", "2077"): 90}


def authenticate(request: Request) -> Caller | None:
    return PEOPLE.get(request.headers.get("authorization", "").removeprefix("Bearer "))


def price_of(ctx: RunContext, order_id: str) -> int:
    """The labels come from `authenticate`, so no message can talk a tool into another customer's order."""
    if (price := PRICES.get((ctx.labels["tenant"], ctx.labels.get("customer"), order_id))) is None:
        raise ModelRetry(f"This customer has no order {order_id}.")
    return price


@tool(
    requires_approval=lambda arguments: arguments["amount"] > 100,
    limits=[
        Limit(1, per=["tenant", "order_id"]),
        Limit(500, of="amount", per="tenant", period="day", over="approve"),
    ],
)
def refund(ctx: RunContext, order_id: str, amount: Decimal) -> str:
    """Refund an amount of money for an order."""
    if amount > (price := price_of(ctx, order_id)):
        raise ModelRetry(f"Order {order_id} cost only ${price}.")
    with Path("payments.txt").open("a") as payments:
        print(ctx.labels["tenant"], order_id, f"{amount:.2f}", file=payments)
    return f"Refunded ${amount:.2f} for order {order_id}."


@tool
def book_pickup(ctx: RunContext, order_id: str) -> Wait:
    """Book a pickup of a parcel."""
    price_of(ctx, order_id)
    return Wait(key=f"collected-{ctx.labels['tenant']}-{order_id}", timeout=timedelta(days=3))


support = Agent(
    "support",
    "You help customers with their orders.",
    llm="local/ibm-granite/granite-4.0-350m",
    tools=[refund, book_pickup],
    budgets=[Budget(200, per="tenant", period="month")],  # Dollars. A local model is free; a hosted one counts.
)
worker = Worker([support])


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with worker:  # Leaving the block hands the unfinished runs to the next process.
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/chat", create_app(worker, auth=authenticate))


@app.post("/webhooks/collected/{tenant}/{order_id}", status_code=204)
async def collected(tenant: str, order_id: str, x_carrier_secret: Annotated[str, Header()] = "") -> None:
    if not secrets.compare_digest(x_carrier_secret.encode(), CARRIER_SECRET):
        raise HTTPException(401)
    await runs.signal(f"collected-{tenant}-{order_id}", f"The parcel of order {order_id} has been collected.")
