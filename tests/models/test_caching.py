"""What runs cost on a server that bills by each vendor's caching rules, and that the budget knows it."""

import json

import pytest

from surefoot import Agent, ModelSettings, decorators, tool
from surefoot.models import client_of, occasional_tool, quote_for
from tests.support.provider import Call, Provider
from tests.support.provider_cache import least_possible
from tests.support.provider_hosted import Hosted
from tests.support.provider_rules import Refused

CLAUDE = "anthropic/claude-sonnet-4-6"
ROUTED = "openrouter/anthropic/claude-sonnet-4.6"
GPT = "openai/gpt-5.6"
CLAUDE_PRICE = (3, 15, 0.3, 3.75)
PRICES = {
    CLAUDE: CLAUDE_PRICE,
    ROUTED: CLAUDE_PRICE,
    GPT: (5, 30, 0.5, 6.25),
    "openrouter/openai/gpt-5.6-sol": (5, 30, 0.5, 6.25),
}
POLICY = "Follow the returns policy to the letter. " * 1000  # 10,000 tokens.


@tool(readonly=True)
def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} has shipped."


def one_call(request):
    if request.results or not request.tools:
        return "It has shipped."
    return Call("look_up", {"order": len(request.task)})


def spec(name):
    return {"name": name, "description": f"Does {name}. " * 100, "parameters": {"type": "object", "properties": {}}}


@pytest.mark.parametrize("tools", [[look_up], []], ids=["one tool call", "no tools"])
@pytest.mark.parametrize("id", PRICES)
async def test_twenty_runs_that_share_instructions_cost_near_the_least_possible(id, tools):
    with Hosted(one_call, cache=True) as provider:
        agent = Agent("desk", POLICY, llm=provider.named(id), tools=tools, memory=False, cost_budget=1)
        results = [await agent.run(f"Where is my order{'?' * ticket}") for ticket in range(20)]
    assert not provider.refused
    assert provider.bill <= 1.1 * least_possible(provider.requests, PRICES[id])
    assert all(request.cached_tokens > 10_000 for request in provider.requests[1:])
    assert sum(result.total_cost for result in results) == pytest.approx(float(provider.bill))


@pytest.mark.parametrize("id", PRICES)
async def test_dynamic_instructions_stay_behind_the_static_ones(id):
    with Hosted(one_call, cache=True) as provider:
        agent = decorators.Agent(provider.named(id), instructions=POLICY, tools=[look_up])
        agent.instructions_func(lambda ctx: f"You speak with {ctx.deps}.")
        for name in ("Ann", "Bo"):
            await agent.run("Hello", deps=name)
    assert provider.requests[2].cached_tokens > 10_000
    assert provider.requests[2].system.startswith(POLICY) and provider.requests[2].system.endswith("with Bo.")


@pytest.mark.parametrize("id", [CLAUDE, ROUTED, GPT])
async def test_a_tool_that_comes_and_goes_stays_behind_those_that_do_not(id):
    @tool(enabled=lambda ctx: ctx.labels["plan"] == "gold")
    def upgrade() -> str:
        """Upgrade the delivery."""

    def catalogue() -> str: ...

    catalogue.__doc__ = "Lists all that we sell. " * 400
    with Hosted(cache=True) as provider:
        agent = Agent("desk", POLICY, llm=provider.named(id), tools=[upgrade, catalogue], memory=False)
        for number, plan in enumerate(["gold", "basic", "gold", "basic"]):
            await agent.run(f"Hello {number}", labels={"plan": plan})
    assert ["upgrade" in request.tools for request in provider.requests] == [True, False, True, False]
    # Claude's tools all come before its instructions, so there each set of tools has its own entry for those.
    assert provider.requests[1].cached_tokens > (12_000 if id == GPT else 2400)
    assert all(request.input_tokens - request.cached_tokens < 20 for request in provider.requests[2:])


@pytest.mark.parametrize("id", [CLAUDE, GPT])
async def test_a_found_tool_leaves_all_before_it_cached(id):
    def brain(request):
        return Call("found") if "found" in request.tools else Call("search")

    with Hosted(brain, cache=True) as provider:
        model = provider.named(id)
        messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": "Go on. " * 500}]
        tools = [spec("search")]
        for turn in range(3):
            reply = await model.ask(messages, tools)
            [call] = reply.tool_calls
            messages += [reply.message, {"role": "tool", "tool_call_id": call.id, "content": "Done."}]
            if turn == 0:
                tools.append(occasional_tool(spec("found"), found_by=call.id))
        assert call.name == "found"
        await model.ask(messages[:2], tools)  # The search has been summarised away.
    first, second, third, summarised = provider.requests
    assert (second.cached_tokens, third.cached_tokens) == (first.input_tokens, second.input_tokens)
    assert second.input_tokens > first.input_tokens + 300 and "found" in summarised.tools


@pytest.mark.parametrize("id", [CLAUDE, ROUTED, GPT])
async def test_a_turn_of_many_calls_does_not_lose_the_transcript(id):
    def brain(request):
        return "Done." if request.results else [Call("look_up", {"order": order}) for order in range(25)]

    with Hosted(brain, cache=True) as provider:
        await Agent("desk", POLICY, llm=provider.named(id), tools=[look_up]).run("Check them all. " * 500)
    assert provider.requests[1].cached_tokens == provider.requests[0].input_tokens


@pytest.mark.parametrize("tools", [[look_up], []])
@pytest.mark.parametrize("id", [CLAUDE, ROUTED, GPT])
async def test_caching_can_be_turned_off(id, tools):
    with Hosted(cache=True) as provider:
        messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": "Hello"}]
        reply = await provider.named(id).ask(messages, tools, ModelSettings(extra={"cache_control": None}))
    assert (reply.usage.cache_write_tokens, reply.usage.cached_tokens) == (0, 0)


async def test_every_breakpoint_has_the_lifetime_that_was_chosen():
    with Provider(cache=True) as provider:
        messages = [{"role": "system", "content": text} for text in "abcde"] + [{"role": "user", "content": "Hi"}]
        settings = ModelSettings(extra={"cache_control": {"ttl": "1h"}})
        await provider.model("anthropic").ask(messages, [look_up], settings)
    body = json.dumps(provider.requests[0].body)
    assert body.count('"cache_control"') == body.count('"ttl": "1h"') == 4


@pytest.mark.parametrize(
    ("id", "field"),
    [(CLAUDE, "cache_control"), (GPT, "prompt_cache_breakpoint"), (CLAUDE, "defer_loading"), (GPT, "additional_tools")],
)
async def test_a_gateway_that_refuses_the_marks_is_asked_without_them(id, field):
    class Gateway(Hosted):
        def _admit(self, request):
            if field in json.dumps(request.body):
                raise Refused(f"Unknown parameter: {field}.")
            return super()._admit(request)

    with Gateway(lambda request: Call("search")) as provider:
        model = provider.named(id)
        messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Hello"}]
        reply = await model.ask(messages, [spec("search")])
        call_id = reply.tool_calls[0].id
        messages += [reply.message, {"role": "tool", "tool_call_id": call_id, "content": "Done."}]
        for _ in range(2):
            await model.ask(messages, [spec("search"), occasional_tool(spec("found"), found_by=call_id)])
    assert len(provider.refused) == 1 and provider.requests[-1].tools == ["search", "found"]


def test_writes_through_a_gateway_are_reserved_though_the_table_lacks_their_price():

    with Hosted() as provider:
        client = client_of(provider.named("openrouter/anthropic/claude-3.5-haiku"))
        request = client.prepare([{"role": "user", "content": "Hi"}], (), ModelSettings(), None, False)
    assert quote_for(client, request, 10**6, budget_is_chosen=True).fixed == 1.25 * 0.8 * 10**12
