"""The agents and skills that made the samples in `format-1/`. Their prompts, tools and names must never change.

The models keep no state, so each gives the same reply to the same request in any process. Most runs end with a
`pay` that needs approval, so that all that comes before it is stored as part of a paused run.
"""

import asyncio
import json
import math
import sys
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from surefoot import Agent, ModelSettings, RunContext, decorators, tool
from surefoot.errors import ContextWindowExceededError, ModelRetry
from surefoot.guardrails import ModelGuard, PIIGuard
from surefoot.mcp import MCPServer
from surefoot.skills import Skill, StepResult, arun_skill, lm
from surefoot.steering import accept, discard, guide, proceed, steer_after_model, steer_before_tool
from surefoot.strategies import AgentStrategy
from surefoot.testing import FunctionModel
from tests.formats.world import call, follow, since_task
from tests.support.provider import Call, Provider

TASK = "Refund kim@example.org"
WINDOW = 2400  # In characters. A small model refuses a longer request.


def desk(world, *replies, tools=(), **options):
    """Gives `replies`, then pays, then answers."""
    model = world.script("desk", *replies, call("pay"))
    return Agent("desk", "Help.", llm=model, tools=[*world.desk_tools(), *tools], memory=False, **options)


def clerk(world, *replies):
    return Agent("clerk", "File.", llm=world.script("clerk", *replies), tools=world.desk_tools(), memory=False)


def flaky(world, inside=None):
    """A tool that is tried again after the fault "outage". It first runs the coroutine function `inside`."""

    @tool(idempotent=math.inf, retries=2)
    async def fetch(ctx: RunContext) -> str:
        """Fetch the order."""
        world.events.append(f"fetch {ctx.idempotency_key}")
        found = await inside() if inside else "the order"
        if world.strikes("outage"):
            raise ConnectionError("The line dropped.")
        world.die_if_told()
        return f"fetched {found}"

    return desk(world, call("fetch"), tools=[fetch])


def retried_sub_agent(world):
    async def inside():
        return (await clerk(world, call("look")).run("Find it.")).content

    return flaky(world, inside)


def paused_in_a_retry(world):
    async def inside():
        seen = (await clerk(world, call("look")).run("Find it.")).content
        if world.strikes("outage"):
            raise ConnectionError("The line dropped.")
        paid = await clerk(world, call("ship"), call("pay")).run("Pay it.")
        return f"{seen} and {paid.content}"

    return flaky(world, inside)


def retried_record(world):
    class Stamped(AgentStrategy):
        @classmethod
        def get_category(cls):
            return "workflow"

        async def run(self):
            stamp = await self.record("stamp", lambda: world.events.append("stamp") or "no. 7")
            self.finish(f"{stamp}: {(await self.ask()).text}")

    async def inside():
        return (await Agent("stamper", llm=world.script("stamper", "Stamped."), strategy=Stamped).run("Stamp.")).content

    return flaky(world, inside)


def small_model(world, name, reply):
    """Refuses a long request. Its summary keeps the words that start with "fact-", and the placeholders."""

    def answer(messages, info):
        text = " ".join(message["content"] or "" for message in messages)
        facts = sorted({word for word in text.split() if word.startswith(("fact-", "[EMAIL"))})
        if len(text) > WINDOW:
            raise ContextWindowExceededError("The request is too long.", 400)
        if messages[0]["role"] == "system" and messages[0]["content"] != "Remember.":
            world.events.append("ask for a summary")
            return " ".join(facts)
        world.events.append(f"ask {name}")
        return reply(facts) or " ".join(facts)

    return FunctionModel(answer)


def compaction(world):
    def read(page: int) -> str:
        """Read a page."""
        world.events.append(f"read {page}")
        return f"fact-{page} " + "word " * 130

    @tool(requires_approval=True)
    def pay() -> str:
        """Pay."""
        world.events.append("pay")
        return "fact-paid"

    def reply(facts):
        pages = sum(fact[5:].isdigit() for fact in facts)
        return call("read", page=pages + 1) if pages < 5 else None if "fact-paid" in facts else call("pay")

    return Agent("reader", "Remember.", llm=small_model(world, "reader", reply), tools=[read, pay], memory=False)


def chat(world):
    """Answers with every fact and address that its conversation holds, and pays when it is told "fact-pay"."""

    @tool(requires_approval=True)
    def pay() -> str:
        """Pay."""
        world.events.append("pay")
        return "fact-paid"

    model = small_model(world, "chat", lambda facts: "fact-pay" in facts and "fact-paid" not in facts and call("pay"))
    return Agent("chat", "Remember.", llm=model, tools=[pay])


def fallback(world):
    def ship_then_fail(messages):
        if since_task(messages):
            raise ConnectionError("The provider is down.")
        return call("ship")

    tools = world.desk_tools()
    spare = Agent("spare", "Take over.", llm=world.script("spare", None, call("pay")), tools=tools)
    return Agent(
        "first", llm=world.model("first", ship_then_fail), tools=tools, retries=1, fallback=spare, memory=False
    )


class Quote(BaseModel):
    dollars: int


def validators(world):
    """A typed agent with dynamic instructions. Its first answer is no JSON, and a validator refuses the second."""
    replies = [call("ship"), "Thirty.", '{"dollars": 0}', call("pay"), '{"dollars": 30}']
    model = world.model("pricer", lambda messages: replies[sum(m["role"] == "assistant" for m in messages)])
    agent = decorators.Agent(model, name="pricer", output_type=Quote, instructions="Quote.", tools=world.desk_tools())

    @agent.instructions_func
    def customer(ctx) -> str:
        world.events.append("instructions 1")
        return "The customer is lou@example.org."

    @agent.instructions_func
    def day(ctx) -> str:
        world.events.append("instructions 2")
        return "It is Monday."

    @agent.output_validator
    def not_free(ctx, quote: Quote) -> Quote:
        if not quote.dollars:
            raise ModelRetry("Nothing is free.")
        return quote

    return agent


def model_guard(world):
    judge = world.model("judge", lambda messages: '{"violates_policy": false}')
    return desk(world, call("ship"), guardrails=[PIIGuard(), ModelGuard("Be kind.", llm=judge)])


def refusals(world):
    """A discarded reply, and calls that steering, permissions, validation and a handler refuse, or that fail."""

    def broken(count: int) -> str:
        """Fails."""
        world.events.append("broken")
        raise KeyError(count)

    @steer_before_tool
    def no_boxes(tool_name, arguments, ctx):
        return guide("Not to a box.") if arguments.get("to") == "box" else proceed()

    @steer_after_model
    def no_promises(reply, ctx):
        return discard("Promise nothing.") if "promise" in reply.text else accept()

    wrong = [call("ship", to="box"), call("look"), call("broken", count="many"), call("broken", count=1), call("nope")]
    at_once = {"tool_calls": [each["tool_calls"][0] for each in [*wrong, call("ship", to="Mars"), call("ship")]]}

    def reply(messages):
        corrected = sum(message["role"] == "user" for message in messages) > 1
        if not corrected and not since_task(messages):
            return "I promise."
        return follow([at_once, call("pay")], messages)

    rules = {"steering": [no_boxes, no_promises], "tool_permissions": {"deny": ["look"]}, "memory": False}
    agent = Agent("desk", llm=world.model("desk", reply), tools=[*world.desk_tools(), broken], **rules)

    @agent.on("tool_call")
    def not_to_mars(event):
        event.cancel = event.arguments.get("to") == "Mars" and "Too far."

    return agent


def cut_off(world):
    @tool(timeout=0.05 if "hang" in world.faults else 60)
    async def wire() -> str:
        """Wire the money."""
        world.events.append("wire")
        world.die_if_told()
        await asyncio.sleep(60 * world.strikes("hang"))
        return "wired"

    return desk(world, call("ship"), call("wire"), tools=[wire])


def killed_in_a_request(world):
    def reply(messages):
        if since_task(messages):
            world.die_if_told()
        return follow([call("ship"), call("pay")], messages)

    return Agent("desk", llm=world.model("desk", reply), tools=world.desk_tools(), memory=False)


def failed(world):
    def reply(messages):
        if since_task(messages) and world.strikes("outage"):
            raise ConnectionError("The provider is down.")
        return follow([call("ship"), call("pay")], messages)

    return Agent("desk", llm=world.model("desk", reply), tools=world.desk_tools(), memory=False)


def plan(world):
    """Steps b and c both follow a, and both pause, c inside a sub-agent. Step d follows them."""
    needs = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}
    dag = [{"id": name, "description": f"Part {name}", "depends_on": after} for name, after in needs.items()]
    rounds = {
        "a": [call("ship", to="a")],
        "b": [call("ship", to="b"), call("pay", to="b")],
        "c": [call("clerk", task="Pay c.")],
        "d": [call("ship", to="d")],
    }

    def reply(messages):
        task = messages[-len(since_task(messages)) - 1]["content"]
        if task.startswith("Step "):
            return follow(rounds[task[5]], messages)
        if not since_task(messages):
            return call("decompose", needs_decomposition=True, dag=dag, reason="It has parts.")
        return " ".join(sorted(f"{verb} {n}" for n in needs for verb in ("ship", "pay") if done(verb, n, messages)))

    def done(verb, name, messages):
        return f"{verb} done for {name}" in messages[-1]["content"]

    tools = [*world.desk_tools(), clerk(world, call("ship", to="c"), call("pay", to="c")).as_tool()]
    return Agent("planner", llm=world.model("planner", reply), tools=tools, memory=False)


def sub_agent(world):
    inner = clerk(world, call("ship", to="inner"), call("pay", to="inner"))
    return desk(world, call("ship"), call("clerk", task="File it."), tools=[inner.as_tool()])


def skill(world):
    def recorded(name):
        def step(ctx):
            world.events.append(name)
            world.die_if_told()
            return StepResult({name: ctx.prev.value})

        return Skill(name, fn=step, record=True)

    @lm(world.script("sort", "billing"))
    def sort(ctx, call):
        return StepResult(call(messages=[{"role": "user", "content": json.dumps(ctx.entry)}]))

    agent = clerk(world, call("ship"), call("pay")).as_skill()
    return Skill("inbox", steps=[Skill("sort", fn=sort), recorded("note"), agent, recorded("send")])


def skill_in_a_tool(world):
    return desk(world, call("inbox", entry="Charged twice."), tools=[skill(world).as_tool()])


def mcp(world):
    script = Path(__file__).parents[1] / "support" / "mcp_server.py"
    command = [sys.executable, str(script), str(world.folder / "mcp.log"), "--names", "add", "refund"]
    server = MCPServer(command=command, requires_approval=["refund"])
    model = world.script("desk", call("add", a=1, b=2), call("refund"))
    return Agent("desk", llm=model, tools=[server], memory=False)


def billed(world):
    """On a priced model over HTTP, whose replies carry signed thinking that has to be sent back."""

    def brain(request):
        world.events.append(f"ask billed, with {sum(len(m.get('signed', ())) for m in request.messages)} signatures")
        turn = sum(message["role"] == "tool" for message in request.messages)
        return [[Call("ship", {})], [Call("pay", {})], "Shipped and paid."][turn]

    class Any(set):
        def __contains__(self, signature):
            return True

    provider = world.servers.enter_context(Provider(brain, thinking=True))
    provider._signatures = Any()  # The stored ones were signed by another server.
    model = provider.model("anthropic")
    return Agent("desk", llm=model, tools=world.desk_tools(), cost_budget=2, memory=False)


@dataclass
class Sample:
    """`build(world)` gives the agent or skill. Its first pass meets `faults`, and is given `options`."""

    build: object
    faults: tuple = ()
    options: dict = field(default_factory=dict)

    async def start(self, world, run_id):
        target = self.build(world)
        if isinstance(target, Skill):
            return await arun_skill(target, {"text": TASK}, run_id=run_id)
        return await target.run(TASK, run_id=run_id, **self.options)


PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b550000000a49444154789c636000000002000148afa471"
    "0000000049454e44ae426082"
)
EARLIER = [{"role": "user", "content": "I am lou@example.org"}, {"role": "assistant", "content": "Hello."}]
SAMPLES = {
    "retried-tool": Sample(flaky, ("outage", "outage")),
    "retried-sub-agent": Sample(retried_sub_agent, ("outage",)),
    "retried-record": Sample(retried_record, ("outage",)),
    "paused-in-a-retry": Sample(paused_in_a_retry, ("outage",)),
    "compaction": Sample(compaction),
    "fallback": Sample(fallback),
    "validators": Sample(validators),
    "model-guard": Sample(model_guard),
    "refusals": Sample(refusals),
    "timed-out": Sample(cut_off, ("hang",)),
    "killed-in-a-tool": Sample(cut_off, ("kill",)),
    "killed-in-an-idempotent-tool": Sample(flaky, ("kill",)),
    "killed-in-a-request": Sample(killed_in_a_request, ("kill",)),
    "killed-in-a-skill": Sample(skill, ("kill",)),
    "failed": Sample(failed, ("outage",)),
    "plan": Sample(plan),
    "sub-agent": Sample(sub_agent),
    "skill": Sample(skill),
    "skill-in-a-tool": Sample(skill_in_a_tool),
    "mcp": Sample(mcp),
    "billed": Sample(billed),
    "given": Sample(desk, options={"message_history": EARLIER, "files": [PNG], "settings": ModelSettings(seed=7)}),
}
# What made each stored run, by its id without "-done".
BUILDERS = {name: sample.build for name, sample in SAMPLES.items()} | {
    "fork": sub_agent,
    "edited": desk,
    "denied": desk,
    "cancelled": desk,
    "chat": chat,
    "chat-summarising": chat,
}
QUEUED = {
    "queued-agent": ("chat", "I am lou@example.org fact-z", {"conversation_id": "short", "cost_budget": 2}),
    "queued-skill": ("inbox", {"text": TASK}, {}),
}


def build(run_id, world):
    return BUILDERS[run_id.removesuffix("-done")](world)
