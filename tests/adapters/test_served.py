"""A pydantic-ai agent on a Worker, behind the server, and on the real local model."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from surefoot import Price, open_run, runs, tool
from surefoot.adapters.pydantic_ai import Surefoot
from surefoot.models.providers.local.server import load
from surefoot.server import create_app
from surefoot.skills import Skill, StepResult
from surefoot.worker import Worker
from tests.adapters.desk import PAY, TASK, Desk, script
from tests.adapters.frameworks import PydanticAI
from tests.server.conftest import anyone, path_of, serve  # noqa: F401
from tests.server.desk import authenticate
from tests.support.provider import Call


async def through_the_server(serve, skill, task):  # noqa: F811
    """Start a run as a customer, approve its one call as staff, and give the arguments and the ended run."""
    kim = await serve(create_app(Worker([skill], grace=0), auth=authenticate))
    _, last_event = await kim.paused(task, agent=skill.name)
    (item,) = await kim.as_("staff").ok("/pending")
    await kim.as_("staff").ok(path_of(item), {"verdict": "approve"})
    await kim.events(item["run_id"], after=last_event)
    return item["arguments"], await kim.ok(f"/runs/{item['run_id']}")


async def test_behind_the_server_the_callers_message_vouches(serve, provider, tmp_path):  # noqa: F811
    provider.brain = script(PAY, Call("pay", {"invoice": "INV-8", "to": "eve@example.net"}))
    provider.faults = [None, "503"]
    desk = Desk(PydanticAI, provider.url, tmp_path / "ledger", targets="to")

    async def step(ctx):
        return StepResult(await desk.handle(None, ctx.entry, "And pay eve@example.net."))

    arguments, run = await through_the_server(serve, Skill("payables", step), TASK)
    assert (arguments["to"], run["status"]) == ("eve@example.net", "done")
    assert desk.paid == ["kim@example.org", "eve@example.net"]
    assert (await runs.get(run["run_id"])).cost == pytest.approx(provider.bill)


@pytest.mark.xdist_group("local")
async def test_behind_the_server_on_the_real_local_model(serve):  # noqa: F811
    refunded = []

    @tool(requires_approval=True)
    def refund(order: int) -> str:
        """Refund an order."""
        refunded.append(order)
        return "The order has been refunded."

    server = await load("ibm-granite/granite-4.0-350m")
    model = OpenAIChatModel("granite", provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key=server.key))
    capabilities = [Surefoot(prices={"granite": Price(1, 5)})]
    agent = Agent(model, tools=[refund], model_settings={"temperature": 0, "max_tokens": 60}, capabilities=capabilities)

    async def step(ctx):
        async with open_run("desk", cost_budget=0.05):
            return StepResult((await agent.run(ctx.entry)).output)

    arguments, run = await through_the_server(serve, Skill("refunds", step), "Refund order 7.")
    assert (arguments, refunded, run["status"]) == ({"order": 7}, [7], "done")
    stored = await runs.get(run["run_id"])
    assert [effect.kind for effect in stored.effects].count("ask") == 2 and stored.cost_is_exact and stored.cost > 0
