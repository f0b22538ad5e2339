"""Runs that a release left in the middle of something go on in this one, with nothing done twice.

`python -m tests.formats.test_cut_off FOLDER` makes the samples with whichever release is imported. Release 0997e65
made those in format-2/, and test_format_3.py those in format-3/. Never remake them once they are released.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from surefoot import Agent, Limit, RunContext, Wait, configure, runs, tool
from surefoot.errors import RunPaused
from surefoot.skills import Skill, StepResult, arun_skill
from surefoot.testing import FunctionModel, replay
from surefoot.worker import Worker
from tests.formats.make_samples import dump, restore
from tests.support.scripts import calls, results, since_task, task_of

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("format-*/cut-off.sql"))
ACME = {"tenant": "acme"}
KILLED = ("pay", "transfer", "delegate", "step", "submitted")
REQUESTS = {
    "pay": ("pay", {"order": 1}),
    "submitted": ("pay", {"order": 2}),
    "cancelled": ("pay", {"order": 3}),
    "decided": ("pay", {"order": 4}),
    "order 5": ("pay", {"order": 5}),
    "delegate": ("clerk", {"task": "order 5"}),
    "transfer": ("transfer", {}),
    "approved": ("write_off", {"amount": 900}),
    "invoice": ("wait_for_payment", {}),
    "deadline": ("ask_briefly", {}),
    "answered": ("ask_size", {}),
}


def obey(messages, info):
    """Makes the call that the task stands for, and answers with its result."""
    if done := results(since_task(messages)):
        return done[-1]
    return calls(REQUESTS[task_of(messages)])


class Bank:
    """The agents of the samples. `after_acting` is called once a side effect has happened, before it returns."""

    def __init__(self, after_acting=lambda act: None):
        self.acts = []
        self.limit = Limit(1, per="order")

        def act(what):
            self.acts.append(what)
            after_acting(what)
            return "Paid to kim@example.org"

        @tool(limits=[self.limit])
        def pay(order: int) -> str:
            return act(f"pay {order}")

        @tool(idempotent=True)
        def transfer(ctx: RunContext) -> str:
            return act(f"transfer {ctx.idempotency_key}")

        @tool(requires_approval=True)
        def write_off(amount: int) -> str:
            return act(f"write off {amount}")

        def wait_for_payment() -> Wait:
            return Wait(key="invoice-7", timeout=86_400)

        def ask_briefly() -> Wait:
            return Wait(prompt="Still there?", timeout=5)

        def ask_size() -> Wait:
            return Wait(prompt="Which size?", type=int)

        clerk = Agent("clerk", llm=FunctionModel(obey), tools=[pay], memory=False)
        tools = [pay, transfer, write_off, wait_for_payment, ask_briefly, ask_size, clerk.as_tool()]
        self.desk = Agent("desk", llm=FunctionModel(obey), tools=tools, memory=False)
        self.skill = Skill("payroll", steps=[Skill("send", fn=lambda ctx: StepResult(act("send")), record=True)])

    async def start(self, name):
        if name == "step":
            return await arun_skill(self.skill, "March", run_id=name)
        if name == "submitted":
            async with Worker([self.desk]) as worker:
                return await (await worker.submit(self.desk, name, run_id=name, labels=ACME)).result()
        return await self.desk.run(name, run_id=name, labels=ACME)

    async def resume(self, name):
        if name == "step":
            return (await arun_skill(self.skill, "March", run_id=name)).value
        return (await self.desk.resume(name)).content


async def item_of(run_id):
    (item,) = (await runs.get(run_id)).pending
    return item


def die(act):
    print(act, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


async def make(folder, db):
    configure(db=db)
    acts = {}
    for name in ("cancelled", "decided", *KILLED):
        command = [sys.executable, "-m", __spec__.name, "--die", name, db]
        acts[name] = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.strip()
    await runs.cancel("cancelled")
    await runs.resolve("decided", (await item_of("decided")).id, result="It went through.", by="lee@example.org")
    for name in ("approved", "invoice", "deadline", "answered"):
        with suppress(RunPaused):
            await Bank().start(name)
    await runs.approve("approved", (await item_of("approved")).id, {"amount": 437}, by="lee@example.org")
    await runs.answer("answered", (await item_of("answered")).id, 42, by="lee")
    (folder / "cut-off.sql").write_text(dump(db), encoding="utf-8")
    (folder / "cut-off.json").write_text(json.dumps({"made": time.time(), "acts": acts}, indent=2) + "\n")


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def acts_before(request, either):
    """Loads the samples as if they had been made an hour ago. Gives what each killed run had done."""
    facts = json.loads((request.param / "cut-off.json").read_text())
    shift = time.time() - 3600 - facts["made"]
    statements = (request.param / "cut-off.sql").read_text(encoding="utf-8")
    moment = r"\b(\d{10}\.\d+|\d\.\d+e\+09)\b"
    restore(re.sub(moment, lambda found: repr(float(found[0]) + shift), statements), either)
    return facts["acts"]


async def assert_replays(bank, run_id, answer, folder):
    await runs.export(run_id, folder / "run.jsonl")
    before = list(bank.acts)
    result = await replay(bank.skill if run_id == "step" else bank.desk, folder / "run.jsonl")
    replayed = result.value if run_id == "step" else result.content
    assert replayed.split()[0] == answer.split()[0] and bank.acts == before


async def test_a_side_effect_that_was_cut_off_stays_in_doubt_and_counted(acts_before, tmp_path):
    bank = Bank()
    in_doubt = {item.run_id for item in await runs.pending(kind="unknown_outcome")}
    assert in_doubt >= {"pay", "delegate", "step", "submitted", "cancelled"}
    assert [await bank.limit.used(order=order) for order in range(1, 7)] == [1, 1, 1, 1, 1, 0]
    for run_id in ("pay", "delegate", "step", "cancelled"):
        with pytest.raises(RunPaused):
            await bank.resume(run_id)
        await runs.resolve(run_id, (await item_of(run_id)).id, result="It went through.")
        assert await bank.resume(run_id) == "It went through."
        await assert_replays(bank, run_id, "It went through.", tmp_path)
    assert await bank.resume("decided") == "It went through." and bank.acts == []


async def test_a_submitted_call_that_did_not_happen_is_made_again_and_counted_once(acts_before):
    bank = Bank()
    await runs.resolve("submitted", (await item_of("submitted")).id, rerun=True)
    async with Worker([bank.desk]) as worker:
        assert (await worker.handle("submitted").result()).content == "Paid to kim@example.org"
    assert bank.acts == ["pay 2"] and await bank.limit.used(order=2) == 1


async def test_an_idempotent_call_is_repeated_under_the_key_that_it_had(acts_before, tmp_path):
    bank = Bank()
    assert await bank.resume("transfer") == "Paid to kim@example.org"
    assert bank.acts == [acts_before["transfer"]]
    await assert_replays(bank, "transfer", "Paid", tmp_path)


async def test_decisions_and_waits_hold(acts_before, tmp_path):
    bank = Bank()
    await runs.signal("invoice-7", "Settled by max@example.org")
    answers = {name: await bank.resume(name) for name in ("approved", "invoice", "deadline", "answered")}
    assert answers["invoice"] == "Settled by max@example.org" and answers["answered"] == "42"
    assert [made["verdict"] for made in (await runs.get("deadline")).decisions] == ["expired"]
    assert bank.acts == ["write off 437"] and (await runs.get("approved")).decisions[0]["by"] == "lee@example.org"
    for run_id, answer in answers.items():
        await assert_replays(bank, run_id, answer, tmp_path)


if __name__ == "__main__":
    if sys.argv[1] == "--die":
        configure(db=sys.argv[3])
        asyncio.run(Bank(die).start(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(make(Path(sys.argv[1]), f"{scratch}/journal.db"))
