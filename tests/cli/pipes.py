"""The user's skills, and agents with mistakes in them, for the tests of the command."""

from surefoot import Agent, Model, decorators, tool
from surefoot.guardrails import ModelGuard
from surefoot.skills import Skill, StepResult, lm
from surefoot.testing import TestModel


def double(ctx):
    return StepResult(ctx.entry["x"] * 2)


def add(ctx):
    return StepResult({"sum": ctx.trace["double"].value + 1})


def misspelt(ctx):
    return StepResult(ctx.trace["duoble"].value)


@lm("openai/gpt-4o-mini")
def ask(ctx, call):
    return StepResult(call(messages=[{"role": "user", "content": ctx.entry}]))


def book(seat: str) -> str:
    return seat


def größe(maß: int) -> int:
    return maß


sums = Skill("sums", steps=[Skill("double", double), Skill("add", add)])
asks = Skill("asks", steps=[Skill("ask", ask)])

picky = Agent("picky", llm="anthropic/claude-haiku-4-5", tools=[tool(größe, name="size")])
spare = Agent(
    "spare", llm=Model("openai/unheard-of", api_key="k"), guardrails=[ModelGuard("Be kind.", "gemini/gemini-2.5-flash")]
)
typo = Skill("typo", steps=[Skill("double", double), Skill("oops", misspelt), Skill("ask", ask), picky.as_skill()])
ruled = decorators.Agent(TestModel(), name="ruled", tools=[book], tool_permissions={"deny": ["boook"]})
messy = Agent("messy", llm=TestModel(), tools=[typo.as_tool(), ruled.as_tool()], fallback=spare)
