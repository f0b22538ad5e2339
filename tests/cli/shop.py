"""The user's code in the tests of the command. Each test gets a copy in its own folder."""

import os
import time
from dataclasses import dataclass

from surefoot import Agent, Model, Price, RunContext, Wait, decorators, tool
from surefoot.testing import FunctionModel, TestModel

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202edcba\x08\r[bold red]markup[/] end"


def note(text):
    with open("ledger", "a") as ledger:
        ledger.write(f"{text}\n")


def track(order: str) -> str:
    print("noise from a tool")
    return f"{order} is in Leeds"


@tool(requires_approval=True)
def refund(to: str, amount: int) -> str:
    note(f"refund {amount} {to}")
    return "refunded"


@tool(requires_approval=True)
def erase(what: str) -> str:
    note("erase")
    return "erased"


def ship() -> str:
    """Waits for as long as the file `hold` exists."""
    note("ship")
    while os.path.exists("hold"):
        time.sleep(0.02)
    return "shipped"


def count() -> Wait:
    note("count")
    return Wait(f"How many? {HOSTILE}", type=int)


def postcode() -> Wait:
    return Wait("Which postcode?", type=str)


def payment() -> Wait:
    return Wait(key="payment-A7", timeout=3600)


def calling(*calls):
    """A model that makes these calls, and then repeats their results."""

    def reply(messages, info):
        if results := [message["content"] for message in messages if message["role"] == "tool"]:
            return f"Results: {'; '.join(results)}"
        return {"tool_calls": [{"name": name, "arguments": arguments} for name, arguments in calls]}

    return FunctionModel(reply)


def hosted(name="fake", price=Price(3, 15)):  # noqa: B008
    return Model(f"openai/{name}", price=price)


REFUND = ("refund", {"to": "kim@example.org", "amount": 40})

echo = Agent("echo", llm=FunctionModel(lambda messages, info: f"{len(messages)}: {messages[-1]['content']}"))
tracker = Agent("tracker", llm=hosted(), tools=[track])
refunder = Agent("refunder", llm=calling(REFUND), tools=[refund])
clerk = Agent("clerk", llm=calling(REFUND, ("erase", {"what": HOSTILE + "x" * 300})), tools=[refund, erase])
shipper = Agent("shipper", llm=calling(("ship", {})), tools=[ship])
asker = Agent("asker", llm=calling(("count", {})), tools=[count])
waiter = Agent("waiter", llm=calling(("postcode", {}), ("payment", {})), tools=[postcode, payment])
boss = Agent("boss", llm=hosted("large", Price(30, 150)), tools=[tracker.as_tool()])


@dataclass
class Bank:
    name: str


@dataclass
class Receipt:
    text: str


async def open_bank():
    return Bank("north")


typed = decorators.Agent(TestModel('{"text": "caf\\u00e9 \\u202e"}'), deps_type=Bank, output_type=Receipt, name="typed")


@typed.tool(requires_approval=True)
def pay(ctx: RunContext[Bank]) -> str:
    note(f"pay {ctx.deps.name}")
    return "paid"
