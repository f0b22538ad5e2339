"""What the workers of unattended.py serve: a skill that pays in a recorded step, by a tool and by an MCP tool."""

import os
from types import SimpleNamespace

from surefoot import Agent, tool
from surefoot.mcp import MCPServer
from surefoot.skills import Skill, StepResult
from surefoot.testing import FunctionModel
from tests.simulation.bank import LONGEST_TRANSIT
from tests.simulation.shop.tools import ask_bank, look_up_for, payment, post_with_aiohttp, post_with_urllib
from tests.support.scripts import task_of

WAYS = ["deposit", "pay", "pay_mcp"]  # The invoices of the order `o7` are `o7-deposit`, and so on.


def payables(bank_url, gateway_url, has_look_up):
    settings = SimpleNamespace(bank_url=bank_url, impatient=[])

    def deposit(ctx):
        post_with_urllib(settings, payment(f"{ctx.entry}-deposit", 10, "kim"))
        return StepResult(ctx.entry)

    async def find_deposit(ctx, arguments):
        return await ask_bank(settings, f"{arguments['entry']}-deposit")

    async def pay(invoice: str, amount: int, payee: str) -> str:
        return await post_with_aiohttp(settings, payment(invoice, amount, payee))

    def brain(messages, info):
        left = WAYS[1 + sum(message["role"] == "tool" for message in messages) :]
        if not left:
            return "Paid."
        arguments = {"invoice": f"{task_of(messages).split()[0]}-{left[0]}", "amount": 10, "payee": "kim"}
        return {"tool_calls": [{"name": left[0], "arguments": arguments}]}

    def given(look_up):
        return {"reconcile": look_up, "reconcile_after": LONGEST_TRANSIT} if has_look_up else {}

    look_up = look_up_for(settings)
    gateway = MCPServer(url=gateway_url, headers={"x-pid": str(os.getpid())}, **given({"pay_mcp": look_up}))
    clerk = Agent("clerk", llm=FunctionModel(brain), tools=[tool(pay, **given(look_up)), gateway])
    return Skill("payables", steps=[Skill("deposit", deposit, record=True, **given(find_deposit)), clerk.as_skill()])


if "BANK_URL" in os.environ:
    served = payables(os.environ["BANK_URL"], os.environ["GATEWAY_URL"], os.environ["HAS_LOOK_UP"] == "True")
