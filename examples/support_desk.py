"""A support desk that uses the cheapest thing that can answer: a rule, then one typed model call, then an agent.

    python examples/support_desk.py

It runs on a small local model and needs no key. The first run downloads 700 MB.
"""

import asyncio
import re
from typing import Literal

from pydantic import BaseModel

from surefoot import Agent, runs, tool
from surefoot.errors import RunPaused
from surefoot.skills import Skill, SkillContext, StepResult, arun_skill, lm

MODEL = "local/ibm-granite/granite-4.0-350m"
TICKETS = [
    "What are your opening hours?",
    "I forgot my password and cannot log in.",
    "Please refund order A-1042, it arrived broken.",
]
RULES = {r"\b(opening hours|when .* open)\b": "We are open from 9 to 5, Monday to Friday."}
STOCK_ANSWERS = {
    "password": "Choose 'Forgot password' on the sign-in page, and we will send you a link.",
    "delivery": "Parcels take three working days. Your receipt has a tracking link.",
}
ORDERS = {"A-1042": 59}
refunded: list[str] = []


def rules(ctx: SkillContext) -> StepResult:
    """Answer the questions that a pattern can recognise. This costs nothing."""
    for pattern, answer in RULES.items():
        if re.search(pattern, ctx.entry, re.IGNORECASE):
            return StepResult(answer, resolved=True)
    return StepResult(None)


class Triage(BaseModel):
    topic: Literal["password", "delivery", "refund"]


@lm(MODEL, system_prompt="Classify the customer's request.")
def classify(ctx: SkillContext, call) -> StepResult:
    """Find the topic, and give its stock answer if it has one."""
    topic = call(messages=[{"role": "user", "content": ctx.entry}], response_model=Triage).topic
    return StepResult(STOCK_ANSWERS.get(topic), {"topic": topic}, resolved=topic in STOCK_ANSWERS)


@tool(requires_approval=True)
def refund(order_id: str) -> str:
    """Refund an order."""
    if order_id not in ORDERS:
        return f"There is no order {order_id}."
    refunded.append(order_id)
    return f"Refunded ${ORDERS[order_id]} for order {order_id}."


clerk = Agent("clerk", "You help customers with their orders.", llm=MODEL, tools=[refund])
desk = Skill("desk", steps=[Skill("rules", fn=rules), Skill("classify", fn=classify), clerk.as_skill()])


async def main() -> None:
    for ticket in TICKETS:
        print(f"\nTicket:   {ticket}")
        try:
            result = await arun_skill(desk, ticket, cost_budget=0.05)
        except RunPaused as paused:
            for item in paused.pending:  # In real use a person decides, later and from any process.
                print(f"Approved: {item.tool}({item.arguments})")
                await runs.approve(paused.run_id, item.id, by="the example")
            result = await desk.resume(paused.run_id)
        print(f"Answer:   {result.value}")
        print(f"By:       {' > '.join(result.resolved_by)}, for ${result.cost:.4f}")
    print(f"\nRefunded: {refunded}")


if __name__ == "__main__":
    asyncio.run(main())
