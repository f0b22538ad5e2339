"""A support desk in versions. Each keyword of `desk` is one change that a deploy might make."""

import asyncio
import json
import re
from contextlib import suppress

from pydantic import BaseModel

from surefoot import ModelSettings, decorators, runs, tool
from surefoot.errors import RunPaused
from surefoot.skills import Skill, StepResult, arun_skill
from surefoot.testing import FunctionModel
from tests.support.scripts import calls, results, since_task, task_of


class Killed(BaseException):
    """To the kernel this is as a kill: no `except Exception` sees it, and the call gets no outcome."""


class Answer(BaseModel):
    note: str


class World:
    def __init__(self, stop):
        """`stop` is how the first version stops at the refund: "paused" or "killed"."""
        self.stop, self.ledger, self.requests, self.kills = stop, [], [], int(stop == "killed")

    def model(self, plans=False):
        def answer(messages, info):
            self.requests.append(messages)
            names = [spec["name"] for spec in info["tools"]]
            if "needs_decomposition" in json.dumps(info["output_schema"]):
                return json.dumps({"needs_decomposition": False, "dag": [], "reason": "Simple."})
            if plans and not re.match("Step", task_of(messages)) and not results(messages):
                dag = [{"id": "a", "description": "Refund", "depends_on": []}]
                return calls(("decompose", {"needs_decomposition": True, "dag": dag, "reason": "Parts."}))
            done = len(results(since_task(messages)))
            if names and done < 2 and (not plans or re.match("Step", task_of(messages))):
                return calls([("ship", {"order": 7}), ("refund", {"to": "kim@example.org", "amount": 40})][done])
            return json.dumps({"note": "Done."}) if info["output_schema"] else "Done."

        return FunctionModel(answer)

    def desk(self, *, plans=False, doc="Pay back.", ship=True, refund_name="refund", more=(), dynamic=(), **options):
        def refund(to: str, amount: int) -> str:
            self.ledger.append(("refund", to, amount))
            if self.kills:
                self.kills -= 1
                raise Killed
            return "Refunded."

        def ship_it(order: int) -> str:
            self.ledger.append(("ship", order))
            return "Shipped."

        former = {"formerly": "refund"} if refund_name != "refund" else {}
        paying = tool(refund, name=refund_name, description=doc, requires_approval=self.stop == "paused", **former)
        tools = [*more, paying, *([tool(ship_it, name="ship")] if ship else [])]
        options = {"instructions": "Be kind.", "name": "desk", "tools": tools} | options
        agent = decorators.Agent(options.pop("model", None) or self.model(plans), **options)
        for function in dynamic:
            agent.instructions_func(function)
        return agent

    def target(self, place, **changes):
        """The desk by itself, with a plan, as a sub-agent or as a skill's step."""
        desk = self.desk(plans=place == "plan", **changes)
        if place == "skill":
            note = Skill("note", lambda ctx: StepResult(self.ledger.append(("note",))), record=True)
            return Skill("inbox", steps=[note, desk.as_skill()])
        if place == "sub-agent":
            boss = FunctionModel(lambda m, info: "Done." if results(m) else calls(("desk", {"task": "Refund kim"})))
            return decorators.Agent(boss, name="boss", tools=[desk.as_tool()])
        return desk


def weather(city: str) -> str:
    return "Rain."


def today(ctx):
    return "It is Friday."


async def shout(ctx):
    return "BE BRIEF."


def changes(world):
    from surefoot.guardrails import ModelGuard, PIIGuard, TopicGuard
    from surefoot.steering import proceed, steer_before_tool
    from surefoot.strategies import HybridReActAgentStrategy

    judge = FunctionModel(lambda messages, info: json.dumps({"violates_policy": False, "reason": ""}))
    return {
        "instructions": {"instructions": "Be brief."},
        "instructions_func": {"dynamic": [today, shout]},
        "docstring": {"doc": "Give money back."},
        "new tool": {"more": [weather]},
        "finished tool removed": {"ship": False},
        "tool renamed": {"refund_name": "pay_back"},
        "agent renamed": {"name": "counter", "formerly": "desk"},
        "settings": {"settings": ModelSettings(temperature=0.2)},
        "no guards": {"guardrails": False},
        "more guards": {"guardrails": [PIIGuard(), TopicGuard(["tennis"]), ModelGuard("Be polite.", llm=judge)]},
        "output type": {"output_type": Answer},
        "planning never": {"planning": "never"},
        "planning always": {"planning": "always"},
        "max_turns": {"max_turns": 1},
        "retries and a fallback": {"retries": 2, "fallback": decorators.Agent(world.model(), name="spare")},
        "steering": {"steering": [steer_before_tool(lambda name, arguments, ctx: proceed())]},
        "strategy": {"strategy": HybridReActAgentStrategy},
        "on_complete": {"on_complete": lambda result: None},
    }


async def begin(target, run_id="r", task="Refund kim@example.org"):
    """Run it until it pauses or is killed."""
    with suppress(RunPaused, Killed):
        await (
            arun_skill(target, task, run_id=run_id) if isinstance(target, Skill) else target.run(task, run_id=run_id)
        )
    await asyncio.sleep(0)


async def settle(run_id="r"):
    """Approve all that waits, and say that whatever was cut off did happen."""
    for item in (await runs.get(run_id)).pending:
        await (runs.approve(run_id, item.id) if item.kind == "approval" else runs.resolve(run_id, item.id, "Refunded."))
