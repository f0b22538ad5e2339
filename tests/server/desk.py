"""The agents that the tests serve, in this process or another. They keep their state in files beside the journal."""

import asyncio
import base64
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from surefoot import Agent, Wait, tool
from surefoot.server import Caller, create_app
from surefoot.testing import FunctionModel
from surefoot.types import text_of
from surefoot.worker import Worker

CALLERS = {
    "kim": Caller("kim", {"tenant": "acme", "customer": "kim"}),
    "lee": Caller("lee", {"tenant": "acme", "customer": "lee"}),
    "staff": Caller("sam", {"tenant": "acme"}, can_approve=True),
    "rival": Caller("kim", {"tenant": "globex", "customer": "kim"}, can_approve=True),
    "rival-staff": Caller("sam", {"tenant": "globex"}, can_approve=True),
}
STORY = "One two three four five six seven eight … nine ten eleven twelve."  # It stops at the dots until `go_on`.
SECRET = "warehouse-7"  # In tools' arguments and results and in errors, and never in an answer.
PNG = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PDF = "data:application/pdf;base64," + base64.b64encode(b"%PDF-1.4 <</Type /Page>> " + b"Receipt. " * 200).decode()
asked = []  # Each request's messages.


def beside_journal(name):
    return Path(os.environ["SUREFOOT_DB"]).with_name(name)


def go_on():
    beside_journal("go").touch()


def payments():
    return file.read_text().splitlines() if (file := beside_journal("payments")).exists() else []


def authenticate(request):
    return CALLERS.get(request.headers.get("authorization", "").removeprefix("Bearer "))


@tool(readonly=True)
def look_up(shelf: str) -> str:
    """Find an order."""
    return f"It is in {SECRET}."


@tool(requires_approval=True)
def refund(order: str, amount: int, note: str = "") -> str:
    """Pay a customer back."""
    with beside_journal("payments").open("a") as file:
        print(order, amount, file=file)
    return f"Paid from {SECRET}."


class Parcel(BaseModel):
    size: Literal["small", "large"] | None = None
    wrapped: bool | None
    tags: list[int] | None = None


@tool
def ask_parcel() -> Wait:
    """Ask the customer for several things."""
    return Wait(prompt="What parcel?", type=Parcel, timeout=3600)


@tool
def ask_size() -> Wait:
    """Ask the customer."""
    return Wait(prompt="Which size?", type=Literal["small", "large"])


@tool
def await_payment() -> Wait:
    """Wait for the bank."""
    return Wait(key=f"payment-{SECRET}")


def call(name, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


def brain(messages, info):
    asked.append(messages)
    tasks = [text_of(message) for message in messages if message["role"] == "user"]
    task, last = tasks[-1], messages[-1]
    if last["role"] == "tool":
        if "size" in task or "parcel" in task:
            return f"A {last['content']} one it is."
        return "It was turned down." if last.get("is_error") else STORY if "slowly" in task else "That is settled."
    if "delegate" in task:
        return call("clerk", task="Refund it.")
    if "wo refunds" in task:
        return {"tool_calls": [{"name": "refund", "arguments": {"order": name, "amount": 5}} for name in ("A1", "B2")]}
    if "efund" in task:
        return {"content": "Let me see."} | call("refund", order="A1", amount=250, note=SECRET)
    if "fail" in task and not beside_journal("mended").exists():
        raise RuntimeError(f"{SECRET} is on fire")
    calls = {"order": call("look_up", shelf=SECRET), "size": call("ask_size"), "pay": call("await_payment")}
    calls["parcel"] = call("ask_parcel")
    if task.startswith("Echo "):
        return task.removeprefix("Echo ")
    said = STORY if "slowly" in task else f"You said: {' / '.join(tasks)}"
    return next((reply for word, reply in calls.items() if word in task), said)


def clerks_brain(messages, info):
    return f"Done, from {SECRET}." if messages[-1]["role"] == "tool" else call("refund", order="B2", amount=5)


clerk = Agent("clerk", "Refund.", llm=FunctionModel(clerks_brain), tools=[refund])
desk = Agent(
    "desk", "Help.", llm=FunctionModel(brain), tools=[look_up, refund, ask_size, ask_parcel, await_payment, clerk]
)


@desk.on("text")
async def hold(event):
    while "…" in event.text and not beside_journal("go").exists():
        await asyncio.sleep(0.01)


def make_app(**options):
    return create_app(Worker([desk], grace=0), auth=authenticate, **options)
