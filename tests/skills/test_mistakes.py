"""What a newcomer gets wrong."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import BaseModel

from surefoot import Agent
from surefoot.errors import UsageError
from surefoot.skills import Skill, StepResult, aiter_skill, iter_skill, lm, run_skill


def test_an_agent_among_the_steps():
    with pytest.raises(UsageError, match=r"agent\.as_skill\(\)"):
        run_skill(Skill("desk", steps=[Agent("clerk")]), "Hi.")


def test_lm_without_a_model():
    @lm
    def label(ctx, call):
        return StepResult(call(messages=[]))

    with pytest.raises(UsageError, match="@lm needs a model"):
        run_skill(Skill("label", label), "Hi.")


async def test_whoever_iterates_cannot_steer_the_walk():
    first = Skill("first", lambda ctx: StepResult({"items": [1]}, {"sure": False}))
    second = Skill("second", lambda ctx: StepResult((ctx.prev.value, ctx.trace["first"].metadata)))

    def meddle(result):
        if isinstance(result.value, dict):
            result.value["items"].append(2)
            result.metadata["sure"] = result.resolved = True
        return result.value

    skill = Skill("s", steps=[first, second])
    seen = [meddle(result) for _, result in iter_skill(skill, "x")]
    assert seen == [meddle(result) async for _, result in aiter_skill(skill, "x")]
    assert seen[-1] == ({"items": [1]}, {"sure": False})


def test_any_kind_of_data_is_copied_for_whoever_iterates_and_the_rest_is_shared():
    @dataclass(frozen=True, slots=True)
    class Basket:
        items: list

    class Order(BaseModel):
        basket: Any
        lock: Any

    order, circle = Order(basket=Basket([1]), lock=threading.Lock()), defaultdict(list)
    circle["all"].append(circle)
    ((_, result),) = iter_skill(Skill("s", lambda ctx: StepResult((order, circle))), None)
    seen, seen_circle = result.value
    seen.basket.items.append(2)
    assert (order.basket.items, seen.lock) == ([1], order.lock)
    assert seen_circle["all"][0] is seen_circle is not circle
