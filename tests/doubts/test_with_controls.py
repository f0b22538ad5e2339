"""Where a call in doubt meets a conversation, an approval policy or a hold."""

import asyncio

import pytest

from surefoot import Agent, Approval, ConversationMemory, NotHappened, open_run, runs, tool
from surefoot.errors import RunPaused
from surefoot.skills import Skill
from surefoot.worker import Worker
from tests.controls.office import paused
from tests.support import warm
from tests.support.scripts import calls, script


class Desk:
    """Its first payment goes through, and then times out."""

    def __init__(self, **options):
        self.paid = []

        def pay(to: str, memo: str = "") -> str:
            self.paid.append(to)
            if len(self.paid) == 1:
                raise TimeoutError
            return "Paid."

        self.tools = [tool(pay, **options)]

    def agent(self, **arguments):
        return Agent("desk", llm=script(calls(("pay", {"to": "kim@example.org", **arguments}))), tools=self.tools)


async def test_a_later_turn_does_not_repeat_a_call_in_doubt(either):
    desk = Desk()
    agent = desk.agent()
    doubt = await paused(agent.run("Pay.", run_id="first", conversation_id="c"))

    assert "may have taken effect" in (await agent.run("Try again.", conversation_id="c")).content
    reworded = await paused(desk.agent(memo="Second try").run("Try again!", conversation_id="c"))
    assert reworded.kind == "approval" and "left in doubt (run first)" in reworded.reason
    await runs.resolve("first", doubt.id, result="Paid.")
    assert "may have taken effect" in (await agent.run("And now?", conversation_id="c")).content
    assert len(desk.paid) == 1

    assert (await agent.run("Pay.", conversation_id="another")).content == "Paid."
    await agent.resume("first")
    assert (await agent.run("Pay as much again.", conversation_id="c")).content == "Paid."


@pytest.mark.parametrize("has_happened", [True, False])
async def test_a_turn_that_was_stopped_in_doubt_is_repeated_unasked_only_if_it_did_not_happen(has_happened):
    desk = Desk()
    agent = desk.agent()
    doubt = await paused(agent.run("Pay.", run_id="first", conversation_id="c"))
    await runs.cancel("first")
    assert "may have taken effect" in (await agent.run("Try again.", conversation_id="c")).content

    if has_happened:
        await runs.resolve("first", doubt.id, result="Paid.")
        assert (await paused(agent.run("Try again.", conversation_id="c"))).kind == "approval"
    else:
        await runs.resolve("first", doubt.id, rerun=True)
        assert (await agent.run("Try again.", conversation_id="c")).content == "Paid."


async def test_a_later_turn_does_not_repeat_a_skills_step_that_is_in_doubt():
    desk = Desk()
    skill = Skill("refund", lambda ctx: desk.tools[0](ctx.entry), record=True)
    agent = Agent("desk", llm=script(calls(("refund", {"entry": "kim"}))), tools=[skill.as_tool()])
    await paused(agent.run("Pay.", conversation_id="c"))
    assert "may have taken effect" in (await agent.run("Try again.", conversation_id="c")).content
    assert desk.paid == ["kim"]


async def test_the_same_holds_for_the_conversation_of_an_agent_within_a_run(either):
    desk = Desk()

    async def turn(task):
        async with open_run("front"):
            return await desk.agent().run(task, conversation_id="c")

    await paused(turn("Pay."))
    assert "may have taken effect" in (await turn("Try again.")).content and len(desk.paid) == 1


async def approved_by_two(agent, item):
    for name in ("ann@example.org", "bob"):
        await runs.approve("r", item.id, by=name)
    return await agent.resume("r")


@pytest.mark.parametrize(("by", "is_asked_again"), [("rita", True), (None, True), ("Ann@example.org", False)])
async def test_under_a_policy_only_an_approvers_word_has_a_payment_made_again(by, is_asked_again, either):
    desk = Desk(requires_approval=Approval(count=2))
    agent = desk.agent()
    asked = await paused(agent.run("Pay.", run_id="r", requested_by="rita"))
    doubt = await paused(approved_by_two(agent, asked))
    await runs.resolve("r", doubt.id, rerun=True, by=by)

    if is_asked_again:
        again = await paused(agent.resume("r"))
        assert (again.kind, again.needs, again.approvals, len(desk.paid)) == ("approval", 2, [], 1)
        await approved_by_two(agent, again)
    assert (await agent.resume("r")).content == "Paid." and len(desk.paid) == 2


async def test_a_look_up_that_finds_nothing_needs_no_second_approval():
    desk = Desk(requires_approval=Approval(count=2), reconcile=lambda ctx, arguments: NotHappened(), reconcile_after=0)
    agent = desk.agent()
    assert (await approved_by_two(agent, await paused(agent.run("Pay.", run_id="r")))).content == "Paid."


async def test_a_hold_stops_a_tools_retries():
    tries = []

    @tool(idempotent=True, retries=2)
    async def pay() -> str:
        tries.append(await runs.hold())
        raise ConnectionRefusedError

    held = await paused(Agent("desk", llm=script(calls("pay"), calls("pay")), tools=[pay]).run("Pay."))
    assert (held.kind, len(tries)) == ("held", 1)


def said(*texts):
    return [{"role": role, "content": text} for text in texts for role in ("user", "assistant")]


async def test_an_agents_memory_cannot_repeat_a_call_in_doubt(either):
    desk = Desk()
    memory = ConversationMemory()
    agent, reworded = desk.agent(), desk.agent(memo="Second try")
    agent.memory = reworded.memory = memory
    await paused(agent.run("Pay."))
    assert "may have taken effect" in (await agent.run("Try again.")).content
    assert (await paused(reworded.run("Try again!"))).kind == "approval"
    assert len(desk.paid) == 1


async def test_an_applications_own_history_cannot_repeat_a_call_in_doubt(either):
    desk = Desk()
    agent, reworded = desk.agent(), desk.agent(memo="Second try")
    task = "Pay kim@example.org."
    doubt = await paused(agent.run(task, run_id="first", message_history=said("Hi")))
    for history in (said("Hi", task), said(task, "Hello?")):
        assert "may have taken effect" in (await agent.run("Try again.", message_history=history)).content
    assert (await paused(reworded.run("Try again.", message_history=said("Hi", task)))).kind == "approval"
    for history in (said("Hi"), []):  # The application has dropped the turn that gave no answer.
        assert "run first" in (await paused(agent.run("Do pay.", message_history=history))).reason
    assert len(desk.paid) == 1

    # These are other people's.
    assert (await reworded.run("Thanks.", message_history=said("Good day", task))).content == "Paid."
    for who in ({"labels": {"tenant": "globex"}}, {"requested_by": "lou"}):
        assert (await agent.run("Again.", message_history=said("Hi", task), **who)).content == "Paid."
    await runs.resolve("first", doubt.id, result="Paid.")
    await agent.resume("first")
    assert (await agent.run("As much again.", message_history=said("Hi", task))).content == "Paid."


async def test_one_doubt_does_not_stop_a_batch_on_the_default_memory():
    desk = Desk()
    agent = desk.agent()
    await paused(agent.run("Pay."))
    assert "may have taken effect" in (await agent.run("Try again.")).content
    with agent.override(model=script(calls(("pay", {"to": "lee@example.org"})))):
        assert (await agent.run("Now pay Lee.")).content == "Paid."
    assert desk.paid == ["kim@example.org", "lee@example.org"]


async def test_one_doubt_does_not_stop_submitted_runs_that_have_no_history(either):
    desk = Desk()
    agent = desk.agent()
    await paused(agent.run("Pay.", message_history=[]))
    async with Worker([agent]) as worker:
        handle = await worker.submit(agent, "Pay.")
        assert [event.type async for event in runs.follow(handle.run_id)][-1] == "result"
    assert len(desk.paid) == 2


async def test_a_block_needs_approval_for_the_very_call_that_another_has_left_in_doubt(either):
    desk = Desk()

    async def pay(to, run_id):
        async with open_run("desk", run_id=run_id) as run:
            return await run.call(desk.tools[0], {"to": to})

    await paused(pay("kim@example.org", "first"))
    asked = await paused(pay("kim@example.org", "second"))
    assert asked.kind == "approval" and "run first" in asked.reason
    assert await pay("lee@example.org", "other") == "Paid."
    await runs.approve("second", asked.id)
    assert await pay("kim@example.org", "second") == "Paid."


KILLED_AS_IT_PAYS = """
import os, surefoot
def pay(to: str, memo: str = ""):
    os.kill(os.getpid(), 9)
with surefoot.open_run("desk", run_id="killed") as run:
    run.call_sync(pay, {"to": "kim"})
"""


async def test_the_same_holds_at_once_for_a_block_that_was_killed():
    await asyncio.to_thread(warm.python, "-c", KILLED_AS_IT_PAYS)
    desk = Desk()
    with pytest.raises(RunPaused) as raised:
        async with open_run("desk") as run:
            await run.call(desk.tools[0], {"to": "kim"})
    assert "run killed" in raised.value.pending[0].reason and desk.paid == []
