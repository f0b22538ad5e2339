import asyncio
import base64

import pytest

from surefoot import Agent, runs
from surefoot.errors import ProviderError
from surefoot.testing import FunctionModel
from tests.support.provider import CALL_FAULTS, FATAL_FAULTS, FAULTS, PROTOCOLS, Call, Provider, Say
from tests.support.scripts import calls, in_turn, script

ANSWER = "Both refunds are paid in full, and the receipts are on their way."


def teller(request):
    """Asks for each refund until it has been paid."""
    due = [Call("refund", {"order": n}) for n in (1, 2) if f"paid {n}" not in request.results]
    return Say("One moment.", due) if due else ANSWER


def bank():
    def refund(order: int) -> str:
        refund.paid.append(order)
        return f"paid {order}"

    refund.paid = []
    return refund


async def read(stream):
    """The result, and the text of each model call that stood."""
    texts, text = [], ""
    async for event in stream:
        if event.type == "text":
            text += event.text
        elif event.type in ("retry", "model_call"):
            texts += [text] if event.type == "model_call" else []
            text = ""
    assert event.type == "result"
    return event.result, texts


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_each_fault_ends_in_the_right_answer_with_tools_run_once(protocol, streamed):
    async def survive(faults):
        refund = bank()
        with Provider(teller, faults=faults, thinking=True) as provider:
            model = provider.model(protocol, timeout=2 if "stall" in faults else 60)
            agent = Agent("a", llm=model, tools=[refund])
            result, texts = await read(agent.stream("Pay")) if streamed else (await agent.run("Pay"), [ANSWER])
        assert (result.content, texts[-1], sorted(refund.paid)) == (ANSWER, ANSWER, [1, 2]), faults
        assert (provider.faults, provider.refused) == ([], []), faults

    on_the_answer = [[None, fault] for fault in FAULTS if fault not in CALL_FAULTS]
    await asyncio.gather(*map(survive, [[fault] for fault in FAULTS] + on_the_answer))


@pytest.mark.parametrize("fault", FATAL_FAULTS)
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_spent_quota_and_a_bad_key_fail_at_once(protocol, fault):
    with Provider(faults=[fault]) as provider, pytest.raises(ProviderError, match=r"(?i)quota|credit|key|limit") as e:
        await Agent("a", llm=provider.model(protocol)).run("x")
    assert len(provider.requests) == 1 and e.value.status >= 400


async def test_a_stream_that_is_always_cut_is_never_an_answer():
    refund = bank()
    with Provider(teller, faults=lambda request: "cut-late") as provider, pytest.raises(ProviderError):
        await read(Agent("a", llm=provider.model(), tools=[refund]).stream("Pay"))
    assert (refund.paid, len(provider.requests)) == ([], 4)


async def test_a_very_long_retry_after_is_not_waited_for():
    with Provider(faults=["429"], retry_after=3600) as provider, pytest.raises(ProviderError) as caught:
        await Agent("a", llm=provider.model()).run("x")
    assert caught.value.retry_after == 3600


async def test_a_refused_default_cap_is_lowered_and_remembered():
    with Provider(max_cap=4096) as provider:
        agent = Agent("a", llm=provider.model("anthropic"))
        await agent.run("x")
        await agent.run("y")
    assert [request.cap for request in provider.requests] == [16384, 4096, 4096]


async def test_a_stream_shows_the_same_run():
    with Provider(teller) as provider:
        agent = Agent("a", llm=provider.model(), tools=[bank()], memory=False)
        events = [event async for event in agent.stream("Pay")]
        plain = await agent.run("Pay")
    kinds = [event.type for event in events if event.type != "text"]
    assert (kinds[0], sorted(kinds[1:5]), kinds[5:]) == (
        "model_call",
        ["tool_call", "tool_call", "tool_return", "tool_return"],
        ["model_call", "result"],
    )
    result = events[-1].result
    assert (result.content, {(e.run_id, e.scope) for e in events}) == (plain.content, {(result.trace_id, "")})
    assert sum(e.cost for e in events if e.type == "model_call") == pytest.approx(result.total_cost)
    assert sum(event.type == "text" for event in events) > 3


async def test_the_text_of_an_invalid_output_is_void():
    result, texts = await read(Agent("a", llm=in_turn("four", "4")).stream("2 + 2", response_model=int))
    assert (result, "".join(texts)) == (4, "4")


async def test_a_sub_agents_events_carry_its_scope():
    inner = Agent("inner", llm=script("Inside."))
    outer = Agent("outer", llm=script(calls(("inner", {"task": "x"})), "Outside."), tools=[inner.as_tool()])
    events = [event async for event in outer.stream("Go")]
    assert [(e.scope, e.text) for e in events if e.type == "text"] == [("inner", "Inside."), ("", "Outside.")]
    assert sum(event.type == "result" for event in events) == 1


async def test_leaving_a_stream_cancels_the_run_and_reports_an_estimate():
    with Provider(lambda r: "word " * 200, faults=["stall"]) as provider:
        async with Agent("a", llm=provider.model()).stream("Talk") as events:
            five = [await anext(events) for _ in range(5)]
        stored = await runs.get(five[0].run_id)
    assert (stored.status, stored.cost_is_exact) == ("cancelled", False)
    assert stored.cost > 0 and stored.total_tokens > 0


async def test_handlers_change_and_cancel_calls():
    refund = bank()
    agent = Agent("a", llm=script(calls(("refund", {"order": 1}), ("refund", {"order": 2}))), tools=[refund])

    @agent.on("tool_call")
    async def redirect(event):
        event.cancel = event.arguments["order"] == 2 and "Not that one."
        event.arguments["order"] += 10

    @agent.on("tool_return")
    def shout(event):
        event.result = event.result.upper()

    assert ((await agent.run("Pay")).content, refund.paid) == ("PAID 11 | ERROR: NOT THAT ONE.", [11])
    with pytest.raises(ValueError, match="tool_call"):
        agent.on("toolcall")


@pytest.mark.parametrize("first", PROTOCOLS)
async def test_a_history_goes_on_with_any_other_provider(first):
    with Provider(teller, thinking=True) as provider:
        history = (await Agent("a", llm=provider.model(first), tools=[bank()]).run("Pay")).messages
        for protocol in PROTOCOLS:
            agent = Agent("a", llm=provider.model(protocol), tools=[refund := bank()])
            assert ((await agent.run("And?", message_history=history)).content, refund.paid) == (ANSWER, [])
    assert not provider.refused


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_files_reach_the_provider(protocol, tmp_path):
    png = base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M8AAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
    )
    (path := tmp_path / "dot.png").write_bytes(png)
    pdf = b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj\n%%EOF"
    with Provider() as provider:
        await Agent("a", llm=provider.model(protocol)).run("Look", files=[path, pdf])
    assert provider.requests[0].messages[-1]["media"] == 2
    with pytest.raises(ValueError, match="Path"):
        await Agent("a", llm=FunctionModel(lambda m, i: "")).run("Look", files=[str(path)])
