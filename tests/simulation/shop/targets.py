"""The agents and skills that take orders."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from surefoot import Agent, Model, ModelSettings, Price, decorators
from surefoot.skills import Skill, StepResult
from tests.simulation.shop.tools import ERRANDS, WAYS_TO_PAY, payment, post_with_urllib

LONGEST_REPLY = 400  # Tokens.


class Parts:
    """What the targets of one process share."""

    def __init__(self, settings, ways_to_pay):
        self.settings = settings
        self.tools = [*ERRANDS.values(), *(WAYS_TO_PAY[name].make(settings) for name in ways_to_pay)]
        self.instructions = f"You work in a shop. This is release {settings.release}."
        arguments = dict(settings.model, headers={"x-pid": str(os.getpid())})
        arguments["price"] = Price(*arguments["price"])
        self.model = Model(arguments.pop("id"), **arguments)
        self.controls = {"settings": ModelSettings(max_tokens=LONGEST_REPLY), "max_turns": 100}

    def agent(self, name, tools):
        return Agent(name, self.instructions, llm=self.model, tools=tools, **self.controls)


def clerk(parts):
    return parts.agent("clerk", parts.tools)


def manager(parts):
    """A typed agent that has a sub-agent do the work."""
    tools = [clerk(parts).as_tool("delegate")]
    return decorators.Agent(parts.model, name="manager", instructions=parts.instructions, tools=tools, **parts.controls)


def pipeline(parts):
    """A skill that pays the deposit in a recorded step, and leaves the rest to an agent."""

    def deposit(ctx):
        invoice, amount, payee = re.search(r"Deposit (\S+) of (\d+)\. Payee (\S+)", ctx.entry).groups()
        return StepResult(post_with_urllib(parts.settings, payment(invoice, int(amount), payee)))

    return Skill("pipeline", steps=[Skill("deposit", fn=deposit, record=True), clerk(parts).as_skill()])


def front_desk(parts):
    """An agent that has that skill as a tool."""
    return parts.agent("front_desk", [pipeline(parts).as_tool(name="delegate")])


@dataclass(frozen=True)
class Target:
    make: Callable  # From the parts to an agent or a skill, which has the name of its row.
    is_agent: bool = True  # It takes a conversation, and can stand behind OpenAI's protocol.
    pays_deposit: bool = False


TARGETS = {
    "clerk": Target(clerk),
    "manager": Target(manager),
    "pipeline": Target(pipeline, is_agent=False, pays_deposit=True),
    "front_desk": Target(front_desk, pays_deposit=True),
}
