"""A refund that waits for a person, survives a kill, and is paid once. A scripted model stands in for a real one.

python examples/refund.py          pauses for approval
python examples/refund.py approve  approves; the process is killed just after it has paid
python examples/refund.py          finishes, without paying again
"""

import asyncio
import os
import sys
from pathlib import Path

from surefoot import Agent, configure, runs, tool
from surefoot.errors import RunPaused
from surefoot.testing import FunctionModel

RUN = "refund-1042"


@tool(requires_approval=lambda arguments: arguments["amount"] > 100)
def refund(order_id: str, amount: float) -> str:
    """Pay a customer back."""
    with Path("payments.txt").open("a") as payments:
        print(order_id, amount, file=payments)
    return f"Refunded ${amount:.2f} for order {order_id}."


def model(messages, info):
    if messages[-1]["role"] == "user":
        return {"tool_calls": [{"name": "refund", "arguments": {"order_id": "1042", "amount": 250}}]}
    if "approve" in sys.argv:
        print("The refund is paid. Killing this process before it can answer.", flush=True)
        os.kill(os.getpid(), 9)
    return messages[-1]["content"]


agent = Agent("desk", llm=FunctionModel(model), tools=[refund])


async def main():
    configure(db="refund.db")
    if "approve" in sys.argv:
        for item in (await runs.get(RUN)).pending:
            await runs.approve(RUN, item.id)
    try:
        result = await agent.run("Order 1042 arrived broken.", run_id=RUN)  # The same id goes on with the same run.
    except RunPaused as paused:
        print(f"Waiting for approval: {paused.pending[0].tool} {paused.pending[0].arguments}")
    else:
        print(f"{result.content} Payments made: {len(Path('payments.txt').read_text().splitlines())}.")


if __name__ == "__main__":
    asyncio.run(main())
