import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from surefoot import Agent, otel, runs, tool
from surefoot.errors import RunPaused, UsageError
from surefoot.worker import Worker
from tests.fleet.waiting import reaches, until
from tests.support.provider import Call, Provider
from tests.support.scripts import calls, script


@pytest.fixture
def read():
    """Gives a metric's values by the values of some of its attributes."""
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    for _ in range(2):  # The second call must count nothing twice.
        otel.instrument(meter_provider=provider)

    def values(name, *keys, field="value"):
        data = reader.get_metrics_data()
        found = (
            [metric for metric in data.resource_metrics[0].scope_metrics[0].metrics if metric.name == name]
            if data
            else []
        )
        points = [point for metric in found for point in metric.data.data_points]
        return {" ".join(point.attributes.get(key, "-") for key in keys): getattr(point, field) for point in points}

    yield values
    otel.uninstrument()


async def test_tokens_time_and_cost_match_the_bill_and_a_resume_counts_nothing_twice(read):
    pay = tool(lambda: "Paid.", name="pay", requires_approval=True)
    with Provider(lambda request: "Done." if request.results else Call("pay"), faults=["503"]) as provider:
        agent = Agent("desk", llm=provider.model(), tools=[pay])
        with pytest.raises(RunPaused) as paused:
            await agent.run("Pay kim@example.org.", run_id="r")
        await runs.approve("r", paused.value.pending[0].id)
        await agent.resume("r")
    assert read("surefoot.cost", "gen_ai.agent.name") == {"desk": pytest.approx(float(provider.bill))}
    tokens = read("gen_ai.client.token.usage", "gen_ai.token.type", field="sum")
    assert tokens["input"] > tokens["output"] and sum(tokens.values()) == (await runs.get("r")).total_tokens
    assert read("gen_ai.client.operation.duration", "error.type", field="count") == {"-": 2, "ProviderError": 1}
    assert read("surefoot.runs", "surefoot.status") == {"paused": 1, "done": 1}


async def test_calls_are_counted_by_outcome(read):
    def raising(name, error):
        def fn():
            raise error

        return tool(fn, name=name)

    tools = [tool(lambda: "Fine.", name="fine"), raising("broken", KeyError()), raising("silent", TimeoutError())]
    agent = Agent("desk", llm=script(calls("fine", "broken", "made_up"), calls("silent")), tools=tools)
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go.", run_id="r")
    await runs.resolve("r", paused.value.pending[0].id, result="It was paid.")
    await agent.resume("r")
    expected = ["fine ok", "broken failed", "- refused", "silent in_doubt", "silent resolved"]
    assert read("surefoot.calls", "gen_ai.tool.name", "surefoot.outcome") == dict.fromkeys(expected, 1)


async def test_gauges_show_what_waits_in_the_journal(read, either):
    agent = Agent("desk", llm=script(calls("pay")), tools=[tool(lambda: "Paid.", name="pay", requires_approval=True)])
    async with Worker([agent]) as worker:
        await reaches(await worker.submit(agent, "Pay."), "paused")
        await until(lambda: read("surefoot.queue.depth", "surefoot.state")["waiting"])
    for _ in range(2):
        await worker.submit(agent, "Pay.")
    assert read("surefoot.queue.depth", "surefoot.state") == {"ready": 2, "running": 0, "waiting": 1, "set_aside": 0}
    count, age = (read(f"surefoot.pending.{name}", "surefoot.kind") for name in ("count", "age"))
    assert (count["approval"], count["input"], age["input"]) == (1, 0, 0) and 0 < age["approval"] < 200
    otel.uninstrument()
    assert read("surefoot.queue.depth") == {}


def test_a_wrong_provider_is_refused():
    with pytest.raises(UsageError, match="meter_provider"):
        otel.instrument(meter_provider="prometheus")
