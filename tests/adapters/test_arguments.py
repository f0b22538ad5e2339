"""Rules judge the values that a framework's own tool will get."""

import pytest
from pydantic import BaseModel

from surefoot import open_run, runs
from tests.adapters.desk import TASK, paused, script
from tests.adapters.frameworks import THREE
from tests.support.provider import Call


class Line(BaseModel):
    account: int | None
    memo: str


@pytest.mark.parametrize("framework", THREE)
async def test_a_rule_sees_numbers_and_booleans_that_the_model_wrote_as_text(provider, framework):
    paid = []

    def pay(lines: list[Line], dry_run: bool) -> str:
        """Pay some lines."""
        paid.append((lines, dry_run))
        return "Paid."

    async def handle():
        async with open_run("desk", run_id="r"):
            return await agent.run(TASK)

    provider.brain = script(Call("pay", {"lines": [{"account": "7", "memo": "8"}], "dry_run": "false"}))
    rules = {"pay": {"requires_approval": lambda arguments: not arguments["dry_run"]}}
    agent = framework(provider.url, [pay], rules=rules)

    item = await paused(handle())
    assert item.arguments == {"lines": [{"account": 7, "memo": "8"}], "dry_run": False}
    assert not paid
    await runs.approve("r", item.id)
    assert await handle() == "Paid."
    assert paid == [([Line(account=7, memo="8")], False)]


@pytest.mark.parametrize("framework", THREE)
async def test_a_rule_sees_the_defaults_of_a_frameworks_own_tool(provider, framework):
    paid = []

    def pay(order: int, amount: int = 100) -> str:
        """Pay for an order."""
        paid.append(amount)
        return "Paid."

    async def handle():
        async with open_run("desk", run_id="r"):
            return await agent.run(TASK)

    provider.brain = script(Call("pay", {"order": 7}))
    rules = {"pay": {"requires_approval": lambda arguments: arguments.get("amount", 0) > 50}}
    agent = framework(provider.url, [pay], rules=rules)

    item = await paused(handle())
    assert not paid
    await runs.approve("r", item.id)
    assert (await handle(), paid) == ("Paid.", [100])
