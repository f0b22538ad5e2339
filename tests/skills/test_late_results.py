"""A sync step cannot be stopped, so what it returns after a cancellation is kept."""

import asyncio
import threading

import pytest

from surefoot import runs
from surefoot.skills import Skill, StepResult, arun_skill, run_skill


async def until(condition):
    async with asyncio.timeout(20):
        while not await condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("place", ["by itself", "started by sync code"])
async def test_a_step_that_returns_after_its_run_was_cancelled_is_recorded(place):
    paid, entered, may_return = [], threading.Event(), threading.Event()

    def pay(ctx):
        paid.append(ctx.entry)
        entered.set()
        may_return.wait(20)
        return StepResult({"to": "kim@example.org"}, resolved=True)

    async def is_answered():
        return not await runs.pending()

    skill = paying = Skill("pay", pay, record=True)
    if place != "by itself":
        skill = Skill("outer", lambda ctx: StepResult(run_skill(paying, 1).value))
    task = asyncio.create_task(arun_skill(skill, 1, run_id="r"))
    await asyncio.to_thread(entered.wait, 20)
    task.cancel()
    await asyncio.wait([task])
    assert [item.kind for item in await runs.pending()] == ["unknown_outcome"]
    may_return.set()
    await until(is_answered)
    assert (await skill.resume("r")).value == {"to": "kim@example.org"} and paid == [1]
