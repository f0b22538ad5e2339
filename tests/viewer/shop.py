"""A support agent that plans, asks a sub-agent and pauses before a refund."""

import re

import pytest

from surefoot import Agent, tool
from surefoot.errors import RunPaused
from surefoot.testing import FunctionModel, TestModel
from tests.support.scripts import calls, results, since_task, task_of

EMAIL, PHONE = "kim@example.org", "+44 20 7946 0958"
TASK = f"The kettle in order 1042 arrived broken. Please refund {EMAIL}."
DAG = [
    {"id": "order", "description": "Look up order 1042 and its payment", "depends_on": []},
    {"id": "policy", "description": "Check the returns policy for damaged goods", "depends_on": []},
    {"id": "refund", "description": "Refund the kettle if the policy allows it", "depends_on": ["order", "policy"]},
    {"id": "reply", "description": "Write to the customer", "depends_on": ["refund", "order"]},
]


def think(messages, info=None):
    step, got = re.match(r"Step (\w+)|", task_of(messages))[1], results(since_task(messages))
    if step is None:
        plan = {"needs_decomposition": True, "dag": DAG, "reason": "Several systems are involved."}
        return "Your request is settled." if got else calls(("decompose", plan))
    if got or step == "reply":
        return got[-1] if got else "We are sorry about the kettle."
    customer = re.search(r"\[EMAIL_\w+\]", str(messages))[0]
    return {
        "order": calls(("find_order", {"number": 1042})),
        "policy": calls(("returns", {"task": "Is a broken kettle refundable?"})),
        "refund": calls(("refund", {"order": 1042, "amount": 49.9, "customer": customer})),
    }[step]


def support(paid, llm=None, adviser=None, **options):
    def find_order(number: int):
        """Look up an order."""
        return f"Order {number}: one kettle, $49.90, delivered. Phone {PHONE}."

    @tool(requires_approval=True)
    def refund(order: int, amount: float, customer: str):
        """Pay money back."""
        paid.append((order, amount, customer))
        return f"Refunded ${amount:.2f}."

    returns = Agent("returns", "Know the policy.", llm=adviser or TestModel("Yes, in full, within 30 days."))
    tools = [find_order, returns.as_tool("returns"), refund]
    return Agent("support", "Help customers.", llm=llm or FunctionModel(think), tools=tools, memory=False, **options)


async def paused(agent, task=TASK, **options):
    with pytest.raises(RunPaused) as caught:
        await agent.run(task, **options)
    return caught.value
