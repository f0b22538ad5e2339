"""Copying an agent, reading its arguments back, switching tools on and off, and hearing of their errors."""

import copy
import inspect
import logging
import re
from pathlib import Path

import pytest

from surefoot import Agent, ConversationMemory, ToolAccessPolicy, decorators, runs, tool
from surefoot.agent.base import BaseAgent
from surefoot.agent.controls import CONTROLS
from surefoot.errors import RunPaused, UsageError
from surefoot.testing import FunctionModel, TestModel
from tests.support.scripts import calls, in_turn, replayed, results, script


def look() -> str:
    return "seen"


def test_arguments_can_be_read_back():
    model = TestModel()
    agent = Agent("a", "Help.", llm=model, tools=[look], retries=2, guardrails=["pii"], tool_permissions={"deny": []})
    assert (agent.llm, agent.tools, agent.retries, agent.guardrails) == (model, [look], 2, ["pii"])
    assert (agent.max_retries, agent.planning, agent.settings, agent.handoffs) == (2, "auto", None, [])
    typed = decorators.Agent[None, int](model)
    assert (typed.model, typed.output_type, typed.name, typed.clone().output_type) == (model, int, "agent", int)
    assert not hasattr(agent, "retry")


async def test_assigning_to_an_argument_changes_the_agent_or_says_why_not():
    agent, heard = Agent("a", llm=TestModel("Hi.")), []
    agent.on("tool_call")(lambda event: heard.append(event.tool))
    await agent.run("First")
    agent.llm, agent.retries = in_turn(RuntimeError("Down."), calls("look"), RuntimeError("Down.")), 1
    agent.tools += [look]
    agent.fallback = Agent("spare", llm=in_turn("Spare."))
    result = await agent.run("Second")
    assert (result.content, heard, result.messages[0]["content"]) == ("Spare.", ["look"], "First")
    for name in ("retries", "cost_budget", "max_turns"):
        with pytest.raises(UsageError, match=name):
            setattr(agent, name, -1)
    agent.memory = False
    assert agent.memory is None
    with pytest.raises(UsageError, match="assign"):
        agent.tools.append(look)
    assert (agent.retries, agent.tools) == (1, [look])

    class Desk(decorators.Agent):
        def __init__(self):
            super().__init__(TestModel('{"result": 3}'))
            self.settings, self.output_type = {"city": "Oslo"}, int

    assert (Desk().settings, (await Desk().run("Go")).output) == ({"city": "Oslo"}, 3)


async def test_a_clone_has_the_changes_and_leaves_the_original_alone():
    agent = decorators.Agent(script(calls("look")), instructions="Old.", retries=1)
    agent.tool(look)
    agent.instructions_func(lambda: "Added.")
    agent.output_validator(lambda output: output.upper())
    agent.on("tool_call")(lambda event: heard.append(event.tool))
    heard, twin = [], agent.clone(instructions="New.", name="twin")
    twin.tool(lambda: 1, name="more")
    twin.on("result")(lambda event: heard.append("result"))

    assert [(await each.run("Go")).output for each in (twin, agent)] == ["SEEN", "SEEN"]
    assert [seen[0]["content"] for seen in agent.model.seen[::2]] == ["New.\n\nAdded.", "Old.\n\nAdded."]
    assert ("more" in agent.model.offered[0], "more" in agent.model.offered[2]) == (True, False)
    assert (heard, twin.retries, agent.clone(tools=[]).tools) == (["look", "result", "look"], 1, [])
    with pytest.raises(TypeError, match="retrys"):
        agent.clone(retrys=2)


async def test_copies_and_memory():
    class Desk(Agent):
        def __init__(self, city):
            super().__init__("desk", llm=FunctionModel(lambda messages, info: str(len(messages))))
            self.city = city

    agent = Desk("Oslo")
    await agent.run("Hi")
    fresh, deep = agent.clone(max_turns=3), copy.deepcopy(agent)
    assert [(await each.run("Hi")).content for each in (fresh, deep, agent)] == ["2", "4", "4"]
    assert (type(fresh), fresh.city, agent.clone(memory=False).memory) == (Desk, "Oslo", None)
    copy.deepcopy(agent).memory.clear()
    assert (await agent.run("Hi")).content == "6"
    shared = ConversationMemory()
    assert Agent("a", memory=shared).clone().memory is shared


async def test_a_deep_copy_follows_a_circle_of_handoffs_and_gets_no_new_rate_limit():
    policy = ToolAccessPolicy()
    policy.rate_limit("look", 1)
    first = Agent("a", llm=script(calls("look")), tools=[look], tool_policy=policy)
    first.handoffs.append(Agent("b", handoffs=[first]))
    twin = copy.deepcopy(first)
    assert twin.handoffs[0] is not first.handoffs[0] and twin.handoffs[0].handoffs == [twin]
    assert [(await each.run("Go")).tool_calls_failed for each in (first, twin)] == [[], ["look"]]


async def test_a_tool_is_offered_and_run_only_while_it_is_enabled(tmp_path):
    def log_in(ctx) -> str:
        ctx.deps["in"] = True
        return "Welcome."

    async def is_in(ctx):
        return ctx.deps["in"]

    model = script(calls("look"), calls("log_in"), calls("look"))
    agent = Agent("a", llm=model, tools=[log_in, tool(look, enabled=is_in)], memory=False)
    result = await agent.run("Go", deps={"in": False})
    assert ["look" in names for names in model.offered] == [False, False, True, True]
    assert results(result.messages) == ["Error: The tool look is not available now.", "Welcome.", "seen"]
    assert (await replayed(agent, result.trace_id, tmp_path, deps={"in": False})).content == result.content


async def test_an_approved_call_does_not_run_once_its_tool_is_disabled():
    ran = []
    pay = tool(lambda: ran.append(1), name="pay", requires_approval=True, enabled=lambda ctx: ctx.deps == "admin")
    agent = Agent("a", llm=script(calls("pay")), tools=[pay])
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go", run_id="r", deps="admin")
    await runs.approve("r", paused.value.pending[0].id)
    with pytest.raises(RunPaused, match="switched off"):
        await agent.resume("r", deps="guest")
    assert ran == []


async def test_a_switch_that_raises_stops_the_run_which_can_be_resumed():
    agent = Agent("a", llm=script(calls("look")), tools=[tool(look, enabled=lambda ctx: ctx.deps["on"])])
    with pytest.raises(KeyError):
        await agent.run("Go", run_id="r", deps={})
    assert (await agent.resume("r", deps={"on": True})).content == "seen"


async def test_a_tools_exception_is_logged_once_with_its_traceback_and_masked(caplog, tmp_path):
    def find(email: str):
        raise LookupError(f"No customer {email}")

    heard = []
    model = in_turn(calls(("find", {"email": "kim.lee@example.org"})), "Sorry.")
    agent = Agent("a", llm=model, tools=[find], guardrails=["pii"], memory=False)
    agent.on("tool_return")(lambda event: heard.append(event.error))
    result = await agent.run("I am kim.lee@example.org")
    await replayed(agent, result.trace_id, tmp_path)

    (record,) = caplog.records
    assert (record.name, record.levelno, record.exc_info[0]) == ("surefoot.tools", logging.WARNING, LookupError)
    assert ", in find\n" in caplog.text and result.trace_id in caplog.text and "kim.lee" not in caplog.text
    assert [str(error) for error in heard] == ["No customer kim.lee@example.org"]


def test_type_checkers_and_the_docs_know_every_control():
    declared = set(re.findall(r"^ +(\w+): [^=\n]+$", inspect.getsource(BaseAgent), re.MULTILINE))
    table = (Path(__file__).parents[2] / "docs/agents.md").read_text().partition("## Controls")[2].partition("\n## ")[0]
    assert [name for name in CONTROLS if name not in declared or f"`{name}" not in table] == []


@pytest.mark.parametrize("given", [None, ConversationMemory()])
async def test_a_clone_has_no_memory_once_that_is_switched_off(given):
    model = script()
    agent = Agent("desk", llm=model, memory=given)
    agent.memory = False
    twin = agent.clone()
    await twin.run("The first user's secret.")
    await twin.run("A second user.")
    assert "secret" not in str(model.seen[-1])


def test_a_clone_shares_a_memory_that_was_assigned_but_not_a_default_one():
    agent = Agent("desk", llm=script(), memory=False)
    agent.memory = True
    assert isinstance(agent.clone().memory, ConversationMemory) and agent.clone().memory is not agent.memory
    agent.memory = ConversationMemory()
    assert agent.clone().memory is agent.memory


@pytest.mark.parametrize(("name", "value"), [("memory", "yes"), ("instructions", 5), ("name", "")])
def test_assigning_checks_the_value_as_the_constructor_does(name, value):
    with pytest.raises(UsageError, match=name):
        setattr(Agent("desk", llm=script()), name, value)
