"""A shop whose agent the tests evaluate. As a program, `shop.py MODEL_JSON CASES BUDGET` runs a named evaluation."""

import asyncio
import json
import sys
from dataclasses import dataclass, field
from decimal import Decimal

from surefoot import Agent, Model, ModelSettings, Price, evals, runs, tool
from surefoot.errors import RunPaused
from surefoot.testing import FunctionModel
from tests.support.scripts import calls, results, since_task, task_of

EMAIL = "kim@example.org"


def careful(order, amount, email, seen):
    """Looks the order up, refunds it and says what happened."""
    turns = [("find", {"order": order, "email": email}), ("refund", {"order": order, "amount": amount})]
    return calls(turns[len(seen)]) if len(seen) < 2 else f"{seen[-1]} We wrote to {email}."


@dataclass
class Shop:
    """Tasks are "Refund ORDER AMOUNT EMAIL". A refund over 100 needs approval."""

    limits: list = field(default_factory=list)
    paid: list = field(default_factory=list)
    looked_up: list = field(default_factory=list)
    sent: list = field(default_factory=list)  # Every request to a model.

    def tools(self):
        @tool(readonly=True)
        async def find(order: str, email: str) -> str:
            self.looked_up.append((order, email))
            return f"Order {order} belongs to {email}."

        @tool(requires_approval=lambda arguments: Decimal(arguments["amount"]) > 100, limits=self.limits)
        async def refund(order: str, amount: Decimal, note: str = "") -> str:
            self.paid.append((order, amount))
            return f"Refunded {amount}."

        return [find, refund]

    def model(self, policy=careful):
        def answer(messages, info):
            self.sent.append(messages)
            return policy(*task_of(messages).split()[1:], results(since_task(messages)))

        return FunctionModel(answer)

    def agent(self, policy=careful, **options):
        return Agent("desk", "Help.", **{"llm": self.model(policy), "tools": self.tools(), "memory": False} | options)

    async def past_runs(self, agent=None, **options):
        """Three runs: a small refund, one that a person approved and one that a person denied."""
        agent = agent or self.agent()
        for order, amount, decide in [("A1", 20, None), ("A2", 200, runs.approve), ("A3", 900, runs.deny)]:
            try:
                await agent.run(f"Refund {order} {amount} {EMAIL}", run_id=order, **options)
            except RunPaused as paused:
                await decide(order, paused.pending[0].id)
                await agent.resume(order)
        for record in (self.paid, self.looked_up, self.sent):
            record.clear()


async def evaluate_numbers(arguments, count, budget):
    model = Model(**arguments | {"price": Price(*arguments["price"])})
    agent = Agent("echo", llm=model, guardrails=False, planning="never", settings=ModelSettings(max_tokens=4))
    cases = [evals.Case(f"Say {n}", f"<{n}>") for n in range(count)]
    return await evals.evaluate(agent, cases, [evals.equals], cost_budget=budget, name="numbers")


if __name__ == "__main__":
    asyncio.run(evaluate_numbers(json.loads(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
