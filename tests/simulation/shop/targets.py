"""The agents, skills and loops that take orders."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from surefoot import Agent, ContextPolicy, Limit, Model, ModelSettings, Price, decorators, tool
from surefoot.skills import Skill, StepResult
from tests.simulation.shop import loops
from tests.simulation.shop.settings import LONGEST_REPLY
from tests.simulation.shop.tools import ERRANDS, WAYS_TO_PAY, PayingTool, ask_bank, payment, post_with_urllib


class Parts:
    """What the targets of one process share."""

    def __init__(self, settings, ways_to_pay):
        self.settings = settings
        self.tools = [*ERRANDS.values()]
        self.tools_for_frameworks = [*ERRANDS.values()]
        self.rules_for_adapters = {}
        for name in ways_to_pay:
            self._add(name, WAYS_TO_PAY[name].make(settings))
        self.instructions = f"You work in a shop. This is release {settings.release}."
        arguments = dict(settings.model, headers={"x-pid": str(os.getpid())})
        arguments["price"] = Price(*arguments["price"])
        self.model = Model(arguments.pop("id"), **arguments)
        self.controls = {"settings": ModelSettings(max_tokens=LONGEST_REPLY), "max_turns": 100}
        if settings.rules.searches_tools:
            self.controls["context"] = ContextPolicy(search_tools_over=1)

    def _add(self, name, way):
        if not isinstance(way, PayingTool):
            self.tools.append(way)
            return
        self.tools.append(way.as_surefoots())
        if name in self.settings.rules.frameworks_own:
            self.tools_for_frameworks.append(way.as_plain_function())
            self.rules_for_adapters[way.name] = way.options
        else:
            self.tools_for_frameworks.append(self.tools[-1])

    def agent(self, name, tools):
        return Agent(name, self.instructions, llm=self.model, tools=tools, **self.controls)


def clerk(parts):
    return parts.agent("clerk", parts.tools)


def manager(parts):
    """A typed agent that has a sub-agent do the work."""
    tools = [clerk(parts).as_tool("delegate")]
    return decorators.Agent(parts.model, name="manager", instructions=parts.instructions, tools=tools, **parts.controls)


def pipeline(parts):
    """A skill that pays the deposit in one step, and leaves the rest to an agent."""

    pattern = re.compile(r"Deposit (\S+) of (\d+)\. Payee (\S+)")

    def deposit(entry: str) -> str:
        invoice, amount, payee = pattern.search(entry).groups()
        return post_with_urllib(parts.settings, payment(invoice, int(amount), payee))

    async def look_up(ctx, arguments):
        return await ask_bank(parts.settings, pattern.search(arguments["entry"])[1])

    rules = parts.settings.rules
    options = {
        "reconcile": look_up if "deposit" in rules.reconciled else None,
        "reconcile_after": rules.longest_transit,
    }
    if rules.deposits_directly:
        pay = tool(deposit, limits=[Limit(10, per="entry")], **options)
        step = Skill("deposit", lambda ctx: StepResult(pay(ctx.entry)))
    else:
        step = Skill("deposit", lambda ctx: StepResult(deposit(ctx.entry)), record=True, **options)
    return Skill("pipeline", steps=[step, clerk(parts).as_skill()])


def front_desk(parts):
    """An agent that has that skill as a tool."""
    return parts.agent("front_desk", [pipeline(parts).as_tool(name="delegate")])


@dataclass(frozen=True)
class Target:
    make: Callable  # From the parts to an agent or a skill, which has the name of its row.
    is_agent: bool = True  # It takes a conversation, and can stand behind OpenAI's protocol.
    pays_deposit: bool = False
    lacks: tuple[str, ...] = ()  # The rows of WAYS_TO_PAY and ERRANDS that it has no use of.
    loop: Callable | None = None  # A web process calls this directly. Workers have it as a skill of one step.
    is_on_framework: bool = False  # It has an adapter, which masks nothing on its way to the provider.
    weight: float = 1


def target_for(loop, lacks=(), **options):
    """For one of the functions in loops.py."""

    def make(parts):
        async def async_step(ctx):
            return StepResult(await loop(parts, ctx.entry))

        def sync_step(ctx):
            return StepResult(loop(parts, ctx.entry))

        return Skill(loop.__name__, async_step if inspect.iscoroutinefunction(loop) else sync_step)

    return Target(make, is_agent=False, lacks=("read_statement", *lacks), loop=loop, **options)


def on_framework(loop, lacks=()):
    return target_for(loop, ("pay_mcp", *lacks), is_on_framework=True, weight=0.7)


TARGETS = {
    "clerk": Target(clerk),
    "manager": Target(manager),
    "pipeline": Target(pipeline, is_agent=False, pays_deposit=True),
    "front_desk": Target(front_desk, pays_deposit=True),
    "loop": target_for(loops.loop),
    "sync_loop": target_for(loops.sync_loop),
    "keyed_loop": target_for(loops.keyed_loop),
    "on_pydantic_ai": on_framework(loops.on_pydantic_ai),
    "on_langchain": on_framework(loops.on_langchain, lacks=("pay_async", "pay_short_key")),
    "on_langgraph": on_framework(loops.on_langgraph),
    "on_openai_agents": on_framework(loops.on_openai_agents),
}
