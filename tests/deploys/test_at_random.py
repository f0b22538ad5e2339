"""Random programs, stopped at a random effect, changed at random, and resumed."""

import asyncio
import collections
import copy
import random
import re
from dataclasses import dataclass, field

from surefoot import Agent, runs, tool
from surefoot.errors import ReplayMismatchError, RunPaused
from surefoot.skills import Skill, StepResult, parallel
from surefoot.strategies import HybridReActAgentStrategy, NoActionAgentStrategy
from surefoot.testing import FunctionModel
from tests.deploys.shop import Killed, begin
from tests.deploys.test_accounts import as_it_stands
from tests.support.scripts import calls


@dataclass
class Part:
    """A payment, an agent or a skill. `key` is what it is in the world, whatever it is called."""

    kind: str
    key: str
    name: str
    formerly: list = field(default_factory=list)
    parts: list = field(default_factory=list)
    options: dict = field(default_factory=dict)

    def walk(self):
        yield self
        for part in self.parts:
            yield from part.walk()


def grow(rng, keys, depth=0):
    kind = rng.choice(["agent", "skill"] if depth == 0 else ["pay", "pay", "agent", "skill"] if depth < 2 else ["pay"])
    part = Part(kind, key := f"k{next(keys)}", f"{kind}_{key}")
    part.options = {"asks": rng.random() < 0.4, "at_once": rng.random() < 0.3}
    part.parts = [grow(rng, keys, depth + 1) for _ in range(0 if kind == "pay" else rng.randint(2, 3))]
    return part


def change(rng, root, keys):
    part = rng.choice(list(root.walk()))
    how = rng.choice(
        ["rename", "rename", "declared rename", "reorder", "remove", "add", "prompt", "strategy", "currency"]
    )
    if "rename" in how and (part is not root or how != "rename"):
        part.formerly, part.name = [*part.formerly, part.name] * (how != "rename"), f"{part.name}x"
    elif how == "reorder":
        rng.shuffle(part.parts)
    elif how == "remove" and len(part.parts) > 1:
        part.parts.pop(rng.randrange(len(part.parts)))
    elif how == "add" and part.parts:
        part.parts.insert(rng.randint(0, len(part.parts)), grow(rng, keys, 2))
    elif how == "strategy":
        part.options["strategy"] = rng.choice([HybridReActAgentStrategy, NoActionAgentStrategy])
    else:
        part.options[how] = "EUR"


class Program:
    def __init__(self, stop_at):
        self.paid, self.effects, self.stop_at = [], 0, stop_at

    def effect(self):
        self.effects += 1
        if self.effects == self.stop_at:
            raise Killed

    def build(self, part, within=None):
        if part.kind == "pay":
            return self.payment(part, within)
        made = self.agent(part) if part.kind == "agent" else self.skill(part)
        return made.as_tool() if within == "agent" else made.as_skill() if within and part.kind == "agent" else made

    def payment(self, part, within):
        async def pay(currency: str = part.options.get("currency", "USD")):
            await asyncio.sleep(0)
            self.paid.append((part.key, currency))
            self.effect()
            return "ok"

        async def step(ctx):
            return StepResult(await pay())

        if within == "skill":
            return Skill(part.name, step, record=True, formerly=part.formerly)
        return tool(pay, name=part.name, requires_approval=part.options["asks"], formerly=part.formerly)

    def skill(self, part):
        steps = [self.build(inner, "skill") for inner in part.parts]
        if part.options["at_once"]:
            steps = [parallel(f"all_{part.key}", steps)]
        return Skill(part.name, steps=steps, formerly=part.formerly)

    def agent(self, part):
        def answer(messages, info):
            """It does each piece of work until the transcript shows that it is done, as a model would."""
            self.effect()
            asked = {c["id"]: c["function"]["name"] for m in messages for c in m.get("tool_calls", ())}
            good = [asked[m["tool_call_id"]] for m in messages if m["role"] == "tool" and not m.get("is_error")]
            done = {re.search(r"k\d+", name)[0] for name in good}
            left = [spec for spec in info["tools"] if (key := re.search(r"k\d+", spec["name"])) and key[0] not in done]
            wanted = [(spec["name"], dict.fromkeys(spec["parameters"].get("required", ()), "Go")) for spec in left]
            return calls(*wanted[: None if part.options["at_once"] else 1]) if wanted else "Done."

        tools = [self.build(inner, "agent") for inner in part.parts]
        options = {"formerly": part.formerly, "strategy": part.options.get("strategy"), "memory": False}
        return Agent(part.name, part.options.get("prompt", "Work."), llm=FunctionModel(answer), tools=tools, **options)


async def decide(run_id, approved):
    for item in (await runs.get(run_id)).pending:
        if item.kind == "approval":
            approved[re.search(r"k\d+", item.tool)[0]] = item.arguments.get("currency")
            await runs.approve(run_id, item.id)
        else:
            await runs.resolve(run_id, item.id, "ok")


async def trial(seed):
    rng, keys, run_id = random.Random(seed), iter(range(1000)), f"r{seed}"
    old, program, approved = grow(rng, keys), Program(rng.randint(2, 9)), {}
    old.name += f"_{seed}"
    await begin(program.build(old), run_id, "Go")
    if (await runs.get(run_id)).status == "done":
        return "done"
    program.stop_at = 0
    if rng.random() < 0.7:
        await decide(run_id, approved)
    new = copy.deepcopy(old)
    for _ in range(rng.randint(0, 5)):
        change(rng, new, keys)

    before, paid_before = await as_it_stands(run_id), list(program.paid)
    (foretold,) = await runs.check(program.build(new))
    assert (await as_it_stands(run_id), program.paid) == (before, paid_before)
    outcome, code = "continues", new
    for attempt in range(30):
        try:
            await program.build(code).resume(run_id)
            break
        except RunPaused as paused:
            if any(item.reason for item in paused.pending):
                outcome = "asks_again"
            await decide(run_id, approved)
        except ReplayMismatchError:
            assert code is new and new != old
            outcome, code = "blocked", old
            if attempt == 0 and foretold.verdict == "blocked":
                assert (await as_it_stands(run_id), program.paid) == (before, paid_before)
    assert outcome == foretold.verdict
    assert (await runs.get(run_id)).status == "done"
    assert max(collections.Counter(key for key, _ in program.paid).values(), default=1) == 1
    first_currency = {part.key: part.options.get("currency", "USD") for part in code.walk()}
    for key, currency in approved.items():
        assert (key, currency or first_currency[key]) in program.paid or (key, currency or "USD") in program.paid
    return outcome


async def test_no_change_repeats_a_side_effect_or_drops_an_approval():
    outcomes = collections.Counter()
    for seed in range(300, 420):
        try:
            outcomes[await trial(seed)] += 1
        except BaseException as error:
            error.add_note(f"The seed: {seed}")
            raise
    assert outcomes["continues"] > 30 and outcomes["blocked"] > 5, outcomes
