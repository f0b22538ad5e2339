from __future__ import annotations

import asyncio
import datetime
import enum
import functools
import json
import threading
import uuid
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from surefoot import Agent, ModelRetry, RunContext, tool
from surefoot.errors import RunPaused, UsageError
from surefoot.testing import TestModel
from surefoot.tools import ToolAccessPolicy
from tests.support.provider import Call, Provider
from tests.support.scripts import calls, results, script

if TYPE_CHECKING:
    from fractions import Fraction

    from nowhere import Deps


class Folder(BaseModel):
    name: str
    children: list[Folder] = []


class Card(BaseModel):
    last4: str


class Cash(BaseModel):
    currency: str


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Point:
    x: int


async def run_with(fn, arguments, **options):
    made = tool(fn)
    return await Agent("a", llm=script(calls((made.name, arguments))), tools=[fn]).run("Go", **options)


def offered(fn):
    return tool(fn).spec["parameters"]


async def test_the_context_is_injected_and_hidden():
    def find(q: str, c: RunContext[Deps]) -> str:
        return f"{q} for {c.deps}"

    assert list(offered(find)["properties"]) == ["q"]
    assert (await run_with(find, {"q": "tea"}, deps="kim")).content == "tea for kim"
    assert (await run_with(find, {"q": "tea", "c": "forged"}, deps="kim")).tool_calls_failed == ["find"]


def test_a_type_that_is_not_there_names_the_tool_and_the_type():
    def split(share: Fraction) -> str: ...

    with pytest.raises(ValueError, match=r"split.*Fraction"):
        Agent("a", tools=[split])


def test_what_cannot_come_from_json_is_refused():
    def wait(event: threading.Event): ...
    def many(*names: str): ...
    def lines():
        yield ""

    for fn, message in [(wait, "wait"), (many, r"\*names"), (lines, "generator"), (lambda: 1, "name=")]:
        with pytest.raises(ValueError, match=message):
            tool(fn)
    with pytest.raises(ValueError, match="idempotent"):
        tool(many, retries=1)
    with pytest.raises(ValueError, match="reserved"):
        Agent("a", tools=[tool(lambda: 1, name="decompose")])


@pytest.mark.parametrize(
    "doc",
    [
        "Find it.\n\nArgs:\n    q: What to find.\n",
        "Find it.\n\n:param q: What to find.\n",
        "Find it.\n\nParameters\n----------\nq : str\n    What to find.\n",
    ],
)
def test_docstrings_describe_the_tool_and_its_parameters(doc):
    def find(q: str): ...

    find.__doc__ = doc
    assert (tool(find).description, offered(find)["properties"]["q"]["description"]) == ("Find it.", "What to find.")


async def test_a_tool_gets_exactly_the_validated_values():
    class Local(BaseModel):
        n: int

    got = []

    def take(
        pair: tuple[int, str],
        /,
        m: Card | Cash,
        tree: Folder,
        when: datetime.date,
        price: Decimal,
        size: Size,
        tags: set[str],
        point: Point,
        local: Local,
        model_config: int,
        _hidden: int = Field(7, gt=0),
    ):
        got.extend([pair, m, tree, when, price, size, tags, point, local, model_config, _hidden])

    tree = {"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}
    arguments = {"pair": [1, "x"], "m": {"last4": "4242"}, "tree": tree, "when": "2026-01-02", "price": "0.10"}
    arguments |= {"size": "s", "tags": ["t"], "point": {"x": 1}, "local": {"n": 2}, "model_config": 10**30}
    assert not (await run_with(take, arguments)).tool_calls_failed
    expected = [(1, "x"), Card(last4="4242"), Folder(**tree), datetime.date(2026, 1, 2), Decimal("0.10"), Size.SMALL]
    assert got == [*expected, {"t"}, Point(1), Local(n=2), 10**30, 7]
    assert len(json.dumps(offered(take))) < 3000


async def test_the_test_model_makes_valid_arguments():
    def take(
        n: Annotated[int, Field(gt=10, multiple_of=5)],
        ratio: Annotated[float, Field(gt=0, lt=1)],
        code: Annotated[str, Field(pattern=r"^[A-Z]{2}-\d{3}$")],
        word: Annotated[str, Field(min_length=8)],
        letters: Annotated[str, Field(pattern=r"^\p{L}+$")],
        some: Annotated[set[int], Field(min_length=3)],
        pair: tuple[int, bool],
        choice: Literal["a", "b"],
        ids: dict[str, uuid.UUID],
        when: datetime.datetime,
        price: Decimal,
        path: Path,
        tree: Folder | None,
        size: Size,
    ):
        return n

    agent = Agent("a", llm=TestModel(custom_tool_args={"take": {"n": 25}}), tools=[take])
    for _ in range(2):  # Memory from the first run does not stop it calling tools in the second.
        result = await agent.run("Go")
        assert (result.tool_calls_made, results(result.messages)[-1]) == (["take"], "25")
    assert not (await Agent("a", llm=TestModel(), tools=[take]).run("Go")).tool_calls_failed


async def test_methods_and_partials():
    class Cart:
        def __init__(self):
            self.items = []

        @tool
        def add(self, sku: str) -> int:
            self.items.append(sku)
            return len(self.items)

    def send(key: str, to: str, region: str) -> str:
        return f"{key} {to} {region}"

    mine, other, bound = Cart(), Cart(), functools.partial(send, "k", region="eu")
    assert (list(offered(mine.add)["properties"]), list(offered(bound)["properties"])) == (["sku"], ["to"])
    await run_with(mine.add, {"sku": "tea"})
    assert (mine.items, other.items, mine.add("pot")) == (["tea", "pot"], [], 2)
    assert (await run_with(bound, {"to": "x"})).content == "k x eu"
    assert (await run_with(bound, {"to": "x", "region": "us"})).tool_calls_failed == ["send"]
    with pytest.raises(ValueError, match="instance"):
        Agent("a", tools=[Cart.add])


async def test_wrapping_a_tool_keeps_its_approval_rule():
    @tool(requires_approval=True)
    def pay(account: str, amount: int): ...

    for wrapped in (functools.partial(pay, "main"), tool(pay, description="Pay.")):
        with pytest.raises(RunPaused):
            await Agent("a", llm=TestModel(), tools=[wrapped]).run("Go")


async def test_calls_run_together_and_results_keep_their_order():
    second_ran = asyncio.Event()

    async def first() -> str:
        await second_ran.wait()
        return "1"

    async def second() -> dict:
        second_ran.set()
        return {"n": Decimal("2")}

    result = await Agent("a", llm=script(calls("first", "second")), tools=[first, second]).run("Go")
    assert result.content == '1 | {"n":"2"}'


async def test_failures_go_back_to_the_model():
    def boom():
        raise KeyError("sku")

    def hint():
        raise ModelRetry("Try the other one.")

    def square(n: int): ...

    @tool(timeout=0.01, readonly=True)
    async def slow():
        await asyncio.Event().wait()

    model = script(calls("boom", "hint", ("square", {"n": "x"}), "nope", "slow"))
    result = await Agent("a", llm=model, tools=[boom, hint, square, slow]).run("Go")
    assert result.tool_calls_failed == result.tool_calls_made == ["boom", "hint", "square", "nope", "slow"]
    expected = ["KeyError: 'sku'", "Try the other one.", "n: Input should be", "boom, hint, square, slow", "timed out"]
    assert all(part in text for part, text in zip(expected, results(result.messages), strict=True))


async def test_arguments_that_are_not_json_leave_a_valid_transcript():
    def square(n: int): ...

    with Provider(lambda r: r.results[0] if r.results else Call("square", "{'n': 4}")) as provider:
        result = await Agent("a", llm=provider.model(), tools=[square]).run("Go")
    assert ("JSON" in result.content, result.tool_calls_failed, provider.refused) == (True, ["square"], [])


async def test_retries_share_one_idempotency_key():
    keys = []

    @tool(idempotent=True, retries=2)
    def flaky(ctx: RunContext) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) % 3:
            raise ConnectionError
        return "ok"

    assert (await Agent("a", llm=script(calls("flaky"), calls("flaky")), tools=[flaky]).run("Go")).content == "ok | ok"
    assert keys == [keys[0]] * 3 + [keys[3]] * 3 and keys[0] != keys[3]


async def test_a_huge_result_is_cut_with_a_marker():
    def dump() -> str:
        return "x " * 10_000_000

    (text,) = results((await run_with(dump, {})).messages)
    assert len(text) < 10_000_100 and text.endswith("[cut: the result had 20,000,000 characters]")


async def test_forty_blocked_sync_tools_do_not_hold_up_another_run():
    arrived, release = threading.Semaphore(0), threading.Event()

    def block(n: int):
        arrived.release()
        release.wait(60)

    def quick() -> str:
        return "quick"

    agent = Agent("a", llm=script(calls(*[("block", {"n": n}) for n in range(40)])), tools=[block])
    blocked = asyncio.create_task(agent.run("Go"))
    assert await asyncio.to_thread(lambda: all(arrived.acquire(timeout=60) for _ in range(40)))
    assert (await run_with(quick, {})).content == "quick" and not blocked.done()
    release.set()
    assert not (await blocked).tool_calls_failed


def test_a_flag_given_as_text_and_a_rule_for_several_tools_are_refused():
    with pytest.raises(UsageError, match="True or False"):
        tool(lambda: "Paid.", name="pay", idempotent="false")
    with pytest.raises(UsageError, match="for one tool"):
        ToolAccessPolicy().cap_output(["a", "b"], 10)
