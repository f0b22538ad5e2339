"""A finished run serves its replies only for the task that it had."""

import base64

import pytest

from surefoot import open_run
from surefoot.errors import UsageError
from surefoot.skills import Skill, StepResult, arun_skill
from surefoot.testing import FunctionModel
from tests.adapters.desk import PICTURE

KEY = "AKIA" + "IOSFODNN7EXAMPLF"


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def picture(ending):
    url = f"data:image/png;base64,{base64.b64encode(PICTURE + ending * 1000).decode()}"
    return [{"type": "text", "text": "Read it."}, {"type": "image_url", "image_url": {"url": url}}]


async def ask(*messages, key=None, run_id="r", **options):
    async with open_run("desk", run_id=run_id, **options) as run:
        return (await run.ask(FunctionModel(lambda given, info: str(given[-1]["content"])), messages, key=key)).text


@pytest.mark.parametrize("key", [None, "plan"])
@pytest.mark.parametrize(
    ("first", "other"),
    [
        ([user("Refund order 7.")], [user("Refund order 8.")]),
        ([user("Write to kim@example.org.")], [user("Write to eve@example.org.")]),
        ([user("Order 7"), user("Refund it.")], [user("Order 8"), user("Refund it.")]),
        ([user(picture(b"one"))], [user(picture(b"two"))]),
        ([user(f"Use {KEY} for order 7.")], [user(f"Use {KEY} for order 8.")]),
        ([system("Refund order 7.")], [system("Refund order 8.")]),
    ],
)
async def test_another_task_is_refused(first, other, key):
    answer = await ask(*first, key=key)
    with pytest.raises(UsageError, match="new run_id for a new task"):
        await ask(*other, key=key)
    assert await ask(*first, key=key) == answer


async def test_other_instructions_and_a_longer_history_are_the_same_task():
    answer = await ask(system("Help."), user("Refund order 7."))
    earlier = [user("Hello."), {"role": "assistant", "content": "Hello."}]
    assert await ask(system("Be brief."), *earlier, user("Refund order 7.")) == answer


async def test_a_task_that_a_guard_rewrites_is_still_known():
    class Shouting:
        def check_input(self, messages):
            return [{**message, "content": message["content"].upper()} for message in messages]

    for _ in range(2):
        assert await ask(user("Hello."), guardrails=[Shouting()]) == "HELLO."
    with pytest.raises(UsageError, match="different task"):
        await ask(user("Goodbye."), guardrails=[Shouting()])


async def test_inside_a_skill_its_entry_is_the_task():
    def skill(wording):
        async def step(ctx):
            return StepResult(await ask(user(f"{wording} {ctx.entry}"), run_id=None))

        return Skill("desk", step)

    for wording in ("Refund", "Pay back"):
        assert (await arun_skill(skill(wording), "order 7", run_id="r")).value == "Refund order 7"
