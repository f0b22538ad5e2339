"""A first agent, on a tiny model that runs on your own machine and needs no key.

    python examples/quickstart.py

The first run downloads 270 MB. For real work change `llm`, for example to "anthropic/claude-haiku-4-5".
"""

from surefoot import Agent

ORDERS = {
    "1042": "Order 1042 left Leeds today and arrives on Friday.",
    "2077": "Order 2077 was delivered on Monday.",
}


def track_order(order_id: str) -> str:
    """Find out where an order is."""
    return ORDERS.get(order_id, f"There is no order {order_id}.")


agent = Agent(
    "shop",
    "You help customers with their orders.",
    llm="local/HuggingFaceTB/SmolLM2-135M-Instruct",
    tools=[track_order],
    cost_budget=0.05,  # Dollars. A local model is free; with a hosted one, the bill stays under this.
)

if __name__ == "__main__":

    @agent.on("tool_call")
    def show(event):
        print(f"Call:     {event.tool}({event.arguments})")

    question = "When will my order 1042 arrive?"
    print(f"Question: {question}")
    result = agent.run_sync(question)
    print(f"Answer:   {result.content}")
    print(f"Cost:     ${result.total_cost:.4f} for {result.total_tokens} tokens")
    print(f"Run:      {result.trace_id}")
