import asyncio
import subprocess
import sys

import pytest

from surefoot import Agent, ConversationMemory, Model, Price, RunContext, SharedMemorySpace, runs, tool
from surefoot.errors import ContextWindowExceededError, RunPaused
from surefoot.testing import FunctionModel, TestModel, replay
from tests.fleet.waiting import has_finished
from tests.support.provider import PROTOCOLS, Call, Provider
from tests.support.scripts import calls, script, stored_bytes


def recite(messages, info=None):
    return "/".join(message["content"] for message in messages if message["role"] == "user")


async def test_the_classic_agent_remembers_unless_told_otherwise():
    agent, forgetful = Agent("a", llm=FunctionModel(recite)), Agent("a", llm=FunctionModel(recite), memory=False)
    assert [(await agent.run(task)).content for task in "xy"] == ["x", "x/y"]
    assert [(await forgetful.run(task)).content for task in "xy"] == ["x", "y"]
    assert (await agent.run("c", conversation_id="c")).content == "c"
    assert (await agent.run("h", message_history=[{"role": "user", "content": "g"}])).content == "g/h"
    assert (await agent.run("z")).content == "x/y/z"


@pytest.mark.parametrize(
    ("limits", "kept"), [({"max_messages": 2}, 0), ({"max_messages": 7}, 4), ({"max_tokens": 40}, 4)]
)
async def test_memory_trims_by_whole_exchanges(limits, kept):
    agent = Agent("a", llm=TestModel(), tools=[tool(lambda: 1, name="t")], memory=ConversationMemory(**limits))
    for task in "xyz":
        await agent.run(task)
    assert [m["role"] for m in agent.memory.messages] == ["user", "assistant", "tool", "assistant"][:kept]


@pytest.mark.parametrize(
    ("text", "count"), [("word " * 6800, 1), ("語" * 34_000, 1), ("word " * 700, 30)], ids=range(3)
)
async def test_large_results_are_cut_before_exchanges_are_dropped(text, count):
    def brain(messages, info):
        return calls(*[("read", {"n": n}) for n in range(count)]) if messages[-1]["content"] == "Read." else "Noted."

    agent = Agent("a", llm=FunctionModel(brain), tools=[tool(lambda n: text, name="read")], guardrails=False)
    await agent.run("I am Kim.")
    assert (await agent.run("Read.")).messages[-2]["content"] == text
    await agent.run("And?")
    kept = agent.memory.messages
    assert [m["content"] for m in kept if m["role"] == "user"][-2:] == ["Read.", "And?"]
    assert count > 1 or kept[0]["content"] == "I am Kim."
    first = next(m["content"] for m in kept if m["role"] == "tool")
    assert first.startswith(text[:150]) and first.endswith("not remembered]")
    assert sum(len((m["content"] or "").encode()) for m in kept) <= 32_000


async def test_a_long_task_does_not_empty_the_memory():
    agent = Agent("a", llm=TestModel())
    for task in ("I am Kim.", "word " * 8000):
        await agent.run(task)
    assert [m["content"][:9] for m in agent.memory.messages[::2]] == ["I am Kim.", "word word"]


async def test_overlapping_runs_on_one_memory_warn_once():
    agent = Agent("a", llm=TestModel())
    with pytest.warns(UserWarning, match="overlap") as warned:
        await asyncio.gather(*(agent.run(task) for task in "xyz"))
    assert ([each.category for each in warned].count(UserWarning), len(agent.memory.messages)) == (1, 6)


@pytest.mark.parametrize("options", [{}, {"conversation_id": "c"}])
async def test_a_cancelled_run_leaves_a_valid_history_that_shows_what_ran(options):
    entered = asyncio.Event()

    async def quick() -> str:
        return "ran"

    async def slow():
        entered.set()
        await asyncio.Event().wait()

    with Provider(lambda r: "Hi." if r.task == "hello" else [Call("slow"), Call("quick")]) as provider:
        agent = Agent("a", llm=provider.model("anthropic"), tools=[quick, slow])
        running = asyncio.create_task(agent.run("Go", run_id="r", **options))
        await entered.wait()
        await has_finished("r", "quick")
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert (await agent.run("hello", **options)).content == "Hi."
    assert provider.requests[-1].results[1] == "ran" and not provider.refused


async def test_fifty_conversations_stay_apart_and_go_on_in_a_new_process():
    agent = Agent("a", llm=FunctionModel(recite))

    async def chat(n):
        await agent.run(f"p{n}@example.org", conversation_id=f"c{n}")
        return (await agent.run(f"q{n}", conversation_id=f"c{n}")).content

    assert await asyncio.gather(*map(chat, range(50))) == [f"p{n}@example.org/q{n}" for n in range(50)]
    code = """
from surefoot import Agent, testing
agent = Agent("a", llm=testing.FunctionModel(lambda m, i: "/".join(x["content"] for x in m if x["role"] == "user")))
print(*(agent.run_sync("r", conversation_id=f"c{n}").content for n in range(50)))
"""
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert said.split() == [f"p{n}@example.org/q{n}/r" for n in range(50)]


async def test_two_runs_at_once_in_one_conversation_lose_nothing():
    agent = Agent("a", llm=FunctionModel(recite))
    await asyncio.gather(*(agent.run(task, conversation_id="c") for task in "xy"))
    assert sorted((await agent.run("z", conversation_id="c")).content.split("/")) == ["x", "y", "z"]


async def test_placeholders_resolve_only_in_their_conversation_and_go_with_it(db):
    model = script("Noted.")
    first = await Agent("a", llm=model).run("kim@example.org", conversation_id="c")
    placeholder = model.seen[0][1]["content"]
    await runs.delete(first.trace_id)
    parrot = Agent("a", llm=TestModel(placeholder))
    assert (await parrot.run("x", conversation_id="other")).content == placeholder
    assert (await parrot.run("x", conversation_id="c", run_id="r")).content == "kim@example.org"
    await runs.delete("r")
    await runs.delete_conversation("c")
    assert b"kim@" not in stored_bytes(db)


async def test_a_resumed_run_keeps_the_history_that_it_started_with():
    pay = tool(lambda: "paid", name="pay", requires_approval=True)
    model = FunctionModel(lambda m, i: calls("pay") if m[-1]["content"] == "pay" else recite(m))
    agent = Agent("a", llm=model, tools=[pay])
    await agent.run("before")
    with pytest.raises(RunPaused) as paused:
        await agent.run("pay", run_id="r")
    await agent.run("meanwhile")
    await runs.approve("r", paused.value.pending[0].id)
    assert (await agent.resume("r")).content == "before/pay"
    assert sorted(recite(agent.memory.messages).split("/")) == ["before", "meanwhile", "pay"]


async def test_shared_memory():
    async def peek(ctx: RunContext) -> str:
        return await ctx.shared_memory.get("writer_output")

    space, heard = SharedMemorySpace(), []
    space.subscribe("writer_output", lambda key, value: heard.append(value))
    await Agent("writer", llm=TestModel("A draft."), shared_memory=space).run("Write")
    await Agent("editor", llm=script(calls("peek")), tools=[peek], shared_memory=space).run("Edit")
    assert (await space.get_all(), heard) == ({"writer_output": "A draft.", "editor_output": "A draft."}, ["A draft."])


def reader(pages):
    """Reads pages in order, and knows from a summary where it had got to."""

    def brain(request):
        text = " ".join(message["content"] for message in request.messages)
        last = max((int(word[5:]) for word in text.split() if word.startswith("page-")), default=0)
        if request.system.startswith("Summarise"):
            return f"Read up to page-{last} so far."
        assert any("Read the book" in message["content"] for message in request.messages)
        return Call("page", {"n": last + 1}) if last < pages else "The end."

    return brain


def book(size):
    def page(n: int) -> str:
        page.read.append(n)
        return f"page-{n} " + "words " * size

    page.read = []
    return page


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_transcript_that_the_provider_finds_too_long_is_summarised(protocol, tmp_path):
    with Provider(reader(20), window=3000, thinking=True) as provider:
        agent = Agent("a", llm=provider.model(protocol), tools=[page := book(200)])
        result = await agent.run("Read the book")
    assert (result.content, page.read, len(result.messages)) == ("The end.", [*range(1, 21)], 42)
    assert provider.refused and result.total_cost == float(provider.bill)
    await runs.export(result.trace_id, tmp_path / "r")
    assert (await replay(agent, tmp_path / "r")).content == "The end."


async def test_a_known_window_is_never_reached(tmp_path):
    with Provider(reader(12), window=8192) as provider:
        model = Model(**provider.model_arguments(name="gpt-4") | {"price": Price(1, 1)})
        result = await Agent("a", llm=model, tools=[book(800)]).run("Read the book")
    assert (result.content, provider.refused) == ("The end.", [])
    await runs.export(result.trace_id, tmp_path / "r")
    assert (await replay(Agent("a", llm=TestModel(), tools=[book(1)]), tmp_path / "r")).content == "The end."


async def test_one_result_larger_than_the_window_is_summarised_in_pieces():
    with Provider(reader(1), window=3000) as provider:
        assert (await Agent("a", llm=provider.model(), tools=[book(12_000)]).run("Read the book")).content == "The end."


async def test_a_task_that_is_too_long_by_itself():
    with Provider(window=3000) as provider, pytest.raises(ContextWindowExceededError):
        await Agent("a", llm=provider.model()).run("words " * 5000)
    assert len(provider.requests) == 1


async def test_a_task_that_got_nowhere_does_not_spoil_the_conversation():
    with Provider(window=3000) as provider:
        agent = Agent("a", llm=provider.model())
        with pytest.raises(ContextWindowExceededError):
            await agent.run("words " * 5000, conversation_id="c")
        assert len((await agent.run("hello", conversation_id="c")).messages) == 2


async def test_a_long_conversation_is_summarised_once_and_forgets_nothing():
    def brain(request):
        text = " ".join(message["content"] for message in request.messages)
        return " ".join(sorted({word for word in text.split() if word.startswith("fact-")}))

    with Provider(brain, window=3000) as provider:
        agent = Agent("a", llm=provider.model("anthropic"))
        for n in range(40):
            result = await agent.run(f"fact-{n:02} " + "words " * 150, conversation_id="c")
    assert result.content.split() == [f"fact-{n:02}" for n in range(40)]
    assert len(provider.requests) < 70 and len(result.messages) < 30
