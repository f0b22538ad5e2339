"""Every function that users hand in may be annotated with a type that only a type checker sees.

From Python 3.14 on that needs neither quotes nor `from __future__ import annotations`.
"""

import runpy
import sys

import pytest

from surefoot import Agent, decorators, evals, runs, tool
from surefoot.errors import RunPaused, UsageError
from surefoot.skills import Skill, arun_skill, check_skill
from surefoot.testing import TestModel
from surefoot.worker import Worker
from tests.support.scripts import calls, script

USERS_MODULE = """
from datetime import date
from typing import TYPE_CHECKING

import surefoot
from surefoot import Happened, RunContext
from surefoot.skills import StepResult

if TYPE_CHECKING:
    import elsewhere
    from elsewhere import Unseen

def plain(ctx: RunContext[Unseen], day: date) -> Unseen:
    return f"{ctx.run_id} {day.year}"

def dotted(context: surefoot.RunContext[elsewhere.Unseen], day: date) -> list[Unseen]:
    return plain(context, day)

def optional(day: date, context: RunContext[Unseen] | None = None) -> Unseen | None:
    return plain(context, day)

class Desk:
    def method(self: Desk, ctx: RunContext[Unseen], day: date) -> Unseen:
        return plain(ctx, day)

def unusable(orders: list[Unseen]): ...

def rule(context: RunContext[Unseen], arguments: Unseen) -> Unseen:
    return context.run_id == "r"

def look_up(ctx: Unseen, arguments: Unseen) -> Unseen:
    return Happened("found")

def make_deps(run_id: Unseen, labels: Unseen) -> Unseen:
    return run_id

def instructions(ctx: RunContext[Unseen]) -> Unseen:
    return f"You have {ctx.deps}."

def step(ctx: Unseen) -> Unseen:
    return StepResult(ctx.entry * 2)

def scorer(case: Unseen, outcome: Unseen) -> Unseen:
    return True
"""


@pytest.fixture
def module(tmp_path):
    header = "from __future__ import annotations" if sys.version_info < (3, 14) else ""
    path = tmp_path / "users_module.py"
    path.write_text(header + USERS_MODULE)
    return runpy.run_path(str(path))


@pytest.mark.parametrize("name", ["plain", "dotted", "optional", "method"])
async def test_a_tools_context_and_result(module, name):
    made = tool(module["Desk"]().method if name == "method" else module[name])
    agent = Agent("a", llm=script(calls((name, {"day": "2031-01-02"}))), tools=[made])
    assert list(made.spec["parameters"]["properties"]) == ["day"]
    assert (await agent.run("Go.", run_id="r")).content == "r 2031"


def test_a_tools_parameter_needs_its_type_and_says_so(module):
    with pytest.raises(UsageError, match=r"parameter orders .*Unseen.* outside TYPE_CHECKING"):
        tool(module["unusable"])


async def test_a_rule_and_a_look_up(module):
    @tool(requires_approval=module["rule"], reconcile=module["look_up"])
    def pay():
        raise TimeoutError

    agent = Agent("a", llm=script(calls("pay")), tools=[pay])
    with pytest.raises(RunPaused) as paused:
        await agent.run("Pay.", run_id="r")
    await runs.approve("r", paused.value.pending[0].id)
    assert (await agent.resume("r")).content == "found"


async def test_a_workers_deps_and_instructions(module):
    agent = decorators.Agent(model := script("Done."), name="a")
    agent.instructions_func(module["instructions"])
    async with Worker([agent], deps=module["make_deps"]) as worker:
        await (await worker.submit(agent, "Go.", run_id="r")).result()
    assert "You have r." in model.seen[0][0]["content"]


async def test_a_step_and_a_scorer(module):
    skill = Skill("double", steps=[Skill("step", module["step"])])
    assert check_skill(skill) == [] and (await arun_skill(skill, 21)).value == 42
    report = await evals.evaluate(Agent("a", llm=TestModel()), [evals.Case("Go.")], scorers=[module["scorer"]])
    assert report.pass_rate == 1
