"""mypy and pyright flag the lines of a user's program that end in `# wrong`, and no others."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

from pydantic import BaseModel

import surefoot
from surefoot import RunContext
from surefoot.decorators import Agent, AgentRunResult
from surefoot.events import PartialEvent, ResultEvent

class City(BaseModel):
    name: str

@dataclass
class Deps:
    user: str

agent = Agent("m", deps_type=Deps, output_type=City)

@surefoot.tool(idempotent=True)
def double(n: int) -> int: return 2 * n

@agent.tool
def greet(ctx: RunContext[Deps], name: str) -> str: return ctx.deps.user

@agent.tool(readonly=True, requires_approval=lambda arguments: True)
async def count(ctx: RunContext[Deps]) -> int: return 1

@agent.tool
def untyped_deps(ctx: RunContext) -> int: return 1

@agent.tool
def find(names: list[str] | None, city: City) -> str: return ""

@agent.tool(readonly=True)
def add(city: City) -> str: return ""

@agent.tool
def now() -> str: return ""

@agent.tool_plain
def page(*, number: int) -> str: return ""

@agent.output_validator
async def known(ctx: RunContext[Deps], city: City) -> City: return city

@agent.output_validator
def named(city: City) -> None: return None

@agent.instructions_func
def who(ctx: RunContext[Deps]) -> str: return ctx.deps.user

def other_deps(ctx: RunContext[int]) -> str: return ""
def other_output(ctx: RunContext[Deps], output: int) -> int: return output
def other_return(city: City) -> int: return 1
def other_context(ctx: RunContext[int], city: City) -> City: return city

agent.tool(other_deps)  # wrong
agent.tool(readonly=True)(other_deps)  # wrong
agent.instructions_func(other_deps)  # wrong
agent.output_validator(other_output)  # wrong
agent.output_validator(other_return)  # wrong
agent.output_validator(other_context)  # wrong

async def main(deps: Deps) -> None:
    await agent.run("x")  # wrong
    await agent.run("x", deps="kim")  # wrong
    await agent.run("x", response_model=int)  # wrong
    agent.run_sync("x")  # wrong
    agent.stream("x", deps=1)  # wrong
    await agent.resume("id", deps=1)  # wrong
    await Agent("m").run("x", deps=deps)  # wrong
    print(agent.retry)  # wrong

    assert_type((await agent.run("x", deps=deps, run_id="r")).output, City)
    assert_type(agent.clone(name="b").run_sync("x", deps=deps, response_model=int).output, int)
    assert_type((await Agent("m", output_type=City).run("x")).output, City)
    assert_type(Agent("m", output_type=list[City]).run_sync("x").output, list[City])
    assert_type((await Agent("m").run("x")).output, str)
    assert_type((await Agent[int, str]("m", deps_type=int).run("x", deps=1)).output, str)
    assert_type(await surefoot.Agent("a").run("x", response_model=City), City)
    assert_type(await surefoot.Agent("a").run("x"), surefoot.AgentResult)
    assert_type(double(2), int)
    assert_type(agent.retries, int)
    assert_type(find(names=None, city=City(name="")), str)
    async for event in agent.stream("x", deps=deps):
        if event.type == "text":
            assert_type(event.text, str)
        elif isinstance(event, PartialEvent):
            print(event.output)
        elif event.type == "result":
            assert_type(event.result, AgentRunResult[City])
    async with surefoot.Agent("a").stream("x", response_model=City) as stream:
        async for other in stream:
            if isinstance(other, ResultEvent):
                assert_type(other.result, City)
"""


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_mistakes_are_flagged_and_results_are_inferred(checker, tmp_path, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # Or it asks the network for a newer version.
    (program := tmp_path / "use.py").write_text(PROGRAM)
    command = [sys.executable, "-m", *checker, program]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    flagged = {int(line) for line in re.findall(r"use\.py:(\d+)(?::\d+ -|:) error", done.stdout)}
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, done.stdout + done.stderr
