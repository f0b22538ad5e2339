"""A run's id, or a thread's input, that is given a second time."""

import base64

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from surefoot import RunContext, open_run, runs, tool
from surefoot.adapters import langchain
from surefoot.errors import GuardrailBlockedError, UsageError
from surefoot.guardrails import TopicGuard
from tests.adapters.desk import PICTURE, TASK, Desk, paused
from tests.adapters.frameworks import PRICES, THREE, LangChain, LangGraphWithCheckpoints, PydanticAI
from tests.support.provider import Call


@pytest.mark.parametrize("framework", [*THREE, LangGraphWithCheckpoints])
async def test_a_finished_run_answers_only_for_its_own_task(framework, provider, tmp_path):
    async def handle(task, instructions="Help."):
        agent = Desk(framework, provider.url, tmp_path / "ledger", instructions=instructions).agent
        run = LangChain.run if framework is LangGraphWithCheckpoints else framework.run  # Always with its input.
        async with open_run("desk", run_id="r"):
            return await run(agent, task)

    assert await handle(TASK) == "Paid kim@example.org"
    for other in (TASK.replace("INV-7", "INV-8"), TASK.replace("kim@", "eve@")):
        with pytest.raises(UsageError, match="new run_id for a new task"):
            await handle(other)
    assert await handle(TASK, "Be brief.") == "Paid kim@example.org"
    assert (len(provider.requests), (await runs.get("r")).status) == (2, "done")


async def test_another_picture_is_another_task(provider):
    provider.brain = lambda request: "Seen."

    async def on_pydantic_ai(data):
        async with open_run("desk", run_id="first"):
            await PydanticAI(provider.url).run(["Look.", pydantic_ai.BinaryContent(data, media_type="image/png")])

    async def on_langchain(data):
        picture = {"type": "image", "base64": base64.b64encode(data).decode(), "mime_type": "image/png"}
        async with open_run("desk", run_id="second"):
            await LangChain(provider.url).run([{"type": "text", "text": "Look."}, picture])

    for look in (on_pydantic_ai, on_langchain):
        await look(PICTURE)
        await look(PICTURE)
        with pytest.raises(UsageError, match="different task"):
            await look(PICTURE + b"\0")
    assert len(provider.requests) == 2


async def test_a_run_that_crossed_a_deploy_answers_for_either_wording(provider, tmp_path):
    desk = Desk(PydanticAI, provider.url, tmp_path / "ledger", requires_approval=True)
    await runs.approve("r", (await paused(desk.handle())).id)
    for task in (f"Please. {TASK}", f"Please. {TASK}", TASK):
        assert await desk.handle(task=task) == "Paid kim@example.org"
    with pytest.raises(UsageError, match="different task"):
        await desk.handle(task="Pay INV-8.")


@pytest.mark.parametrize("framework", THREE)
async def test_a_task_that_is_reworded_on_a_resume_passes_the_guards(framework, provider, tmp_path):
    desk = Desk(framework, provider.url, tmp_path / "ledger", requires_approval=True)
    guards = [TopicGuard(["poker"])]
    await runs.approve("r", (await paused(desk.handle(guardrails=guards))).id)
    with pytest.raises(GuardrailBlockedError):
        await desk.handle(task=f"{TASK} Then teach me poker.", guardrails=guards)
    assert len(provider.requests) == 1


class Receipt(BaseModel):
    number: int


class Chat:
    """A graph with a checkpointer. Each turn pays what the user names, and answers with the number of the payment."""

    def __init__(self, provider, ending, waiting=None):
        self.paid = []

        @tool(requires_approval=lambda arguments: len(self.paid) == waiting)
        def pay(ctx: RunContext, invoice: str) -> str:
            """Pay an invoice."""
            self.paid.append(invoice)
            return str(len(self.paid))

        def brain(request):
            if request.messages[-1]["role"] == "user":
                return Call("pay", {"invoice": request.messages[-1]["content"]})
            number = int(request.results[-1])
            if ending == "an output tool":
                return Call("Receipt", {"number": number})
            return Receipt(number=number).model_dump_json() if ending == "JSON" else str(number)

        provider.brain = brain
        self.graph = create_agent(
            LangChain.model(None, provider.url, "fake"),
            [langchain_tool(pay, return_direct=ending == "return_direct")],
            response_format={"an output tool": ToolStrategy(Receipt), "JSON": ProviderStrategy(Receipt)}.get(ending),
            middleware=[langchain.Surefoot(prices=PRICES)],
            checkpointer=InMemorySaver(),
        )

    async def say(self, text, thread="t"):
        state = await self.graph.ainvoke(text and {"messages": [text]}, {"configurable": {"thread_id": thread}})
        return (
            state["structured_response"].number if "structured_response" in state else int(state["messages"][-1].text)
        )

    async def turns(self, run_id, *texts):
        async with open_run("chat", run_id=run_id):
            return [await self.say(text) for text in texts]

    def stored(self):
        return [
            message.type for message in self.graph.get_state({"configurable": {"thread_id": "t"}}).values["messages"]
        ]


@pytest.mark.parametrize(
    ("ending", "waiting"),
    [("text", 0), ("text", 1), ("text", 2), ("an output tool", 2), ("JSON", 2), ("return_direct", 2)],
)
async def test_turns_that_a_thread_is_given_again_each_get_their_own_answer(provider, ending, waiting):
    chat = Chat(provider, ending, waiting)
    texts = ["INV-7", "INV-8", "INV-7"]
    await runs.approve("r", (await paused(chat.turns("r", *texts))).id)
    for _ in range(2):  # To its end, and then as a finished run.
        assert await chat.turns("r", *texts) == [1, 2, 3]
        assert chat.paid == texts
        assert chat.stored() == chat.stored()[: len(chat.stored()) // 3] * 3 and chat.stored().count("human") == 3
    assert len(provider.requests) == (3 if ending == "return_direct" else 6)


async def test_a_run_that_is_entered_again_after_later_runs_leaves_their_turns_alone(provider):
    chat = Chat(provider, "text")
    with pytest.raises(ZeroDivisionError):
        async with open_run("chat", run_id="first"):
            await chat.say("INV-7") / 0
    assert await chat.turns("second", "INV-8") == [2]
    assert await chat.turns("first", "INV-7") == [1]
    assert await chat.turns("third", "INV-9") == [3]
    assert chat.paid == ["INV-7", "INV-8", "INV-9"]
    assert chat.stored() == ["human", "ai", "tool", "ai"] * 3
    assert len(provider.requests[-1].messages) == 11


async def test_turns_that_are_given_again_are_streamed_again(provider):
    chat = Chat(provider, "text")
    for _ in range(2):
        async with open_run("chat", run_id="r"):
            for number, text in enumerate(["INV-7", "INV-8"], 1):
                stream = chat.graph.astream(
                    {"messages": [text]}, {"configurable": {"thread_id": "t"}}, stream_mode="messages"
                )
                assert "".join([message.text async for message, _ in stream if message.type != "tool"]) == str(number)


async def test_the_same_words_after_a_resume_with_none_are_a_new_turn(provider):
    chat = Chat(provider, "text", waiting=0)
    await runs.approve("r", (await paused(chat.turns("r", "INV-7"))).id)
    assert await chat.turns("r", None, "INV-7") == [1, 2]


async def test_each_of_a_blocks_threads_is_recognised(provider):
    chat = Chat(provider, "text", waiting=1)

    async def both():
        async with open_run("chat", run_id="r"):
            return [await chat.say("INV-7", thread) for thread in ("a", "b")]

    await runs.approve("r", (await paused(both())).id)
    assert await both() == await both() == [1, 2]
