"""A first agent, on a small model that runs on your own machine and needs no key.

    python examples/quickstart.py

It looks a customer up by an email address that the model never sees, asks you before it pays a refund, and answers.
The first run downloads 700 MB. For real work change `llm`, for example to "anthropic/claude-haiku-4-5".
"""

import asyncio
import sys

from surefoot import Agent, runs, tool
from surefoot.errors import RunPaused

CUSTOMERS = {"kim@example.org": {"customer_id": "C-2041", "overcharged": 35}}


@tool(readonly=True)
def find_customer(email: str) -> dict:
    """Look up a customer by email address."""
    return CUSTOMERS.get(email, {"error": "There is no such customer."})


@tool(requires_approval=True)
def refund(customer_id: str, amount: float) -> str:
    """Refund an amount to a customer."""
    return f"Refunded ${amount:.2f} to {customer_id}."


agent = Agent(
    "desk",
    "You handle refunds. Look up the customer first, then refund what they were overcharged.",
    llm="local/ibm-granite/granite-4.0-350m",
    tools=[find_customer, refund],
    cost_budget=0.05,  # Dollars. A local model is free; with a hosted one, the bill stays under this.
)


@agent.on("tool_call")
def show_call(event):
    if event.tool == "find_customer":  # The refund is shown when it pauses.
        print(f"Call:       {event.tool}({event.arguments})")


@agent.on("tool_return")
def show_result(event):
    print(f"Result:     {event.result}")


async def decide(item) -> None:
    """In real use a person decides later, from any process. The run waits in the journal until then."""
    print(f"Paused:     {item.tool}({item.arguments}) needs approval")
    if sys.stdin.isatty() and input("Approve it? [Y/n] ").strip().lower().startswith("n"):
        await runs.deny(item.run_id, item.id, by="you")
    else:
        await runs.approve(item.run_id, item.id, by="you")
        print("Approved.")


async def main() -> None:
    task = "Please refund kim@example.org, who was overcharged."
    print(f"Task:       {task}")
    going_on = agent.run(task)
    while True:
        try:
            result = await going_on
            break
        except RunPaused as paused:
            for item in paused.pending:
                await decide(item)
            going_on = agent.resume(paused.run_id)

    print(f"Answer:     {result.content}")
    print(f"Model saw:  {(await runs.get(result.trace_id)).task}")
    print(f"Cost:       ${result.total_cost:.4f} for {result.total_tokens} tokens")
    print(f"Run:        {result.trace_id}")


if __name__ == "__main__":
    asyncio.run(main())
