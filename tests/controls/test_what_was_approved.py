"""What a person is shown is what runs, and an approval is not lost to a cause that can be mended."""

import json
import re
from datetime import date
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from surefoot import Agent, Limit, ModelRetry, Wait, runs, tool
from surefoot.errors import RunPaused
from surefoot.guardrails import PIIGuard
from surefoot.worker import Worker
from tests.cli.conftest import surefoot
from tests.controls.office import Office, paused, pending_of, sign, story
from tests.fleet.waiting import until
from tests.support.scripts import calls, replayed, script

Dozens = Annotated[int, AfterValidator(lambda count: -(-count // 12) * 12)]


class Address(BaseModel):
    town: Annotated[str, AfterValidator(str.upper)]
    post_code: str = Field("0150", alias="postCode")


def shop(ordered, **arguments):
    @tool(requires_approval=True)
    def order(
        count: Dozens,
        cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)] = 0,
        express: bool = True,
        to: Address | None = None,
        price: Decimal = Decimal("1.50"),
        day: date | None = None,
        pin: SecretStr | None = None,
        token: UUID = Field(default_factory=uuid4),  # noqa: B008
    ) -> str:
        ordered.append((count, cents, express))
        return "ordered"

    return Agent("shop", llm=script(calls(("order", arguments))), tools=[order])


async def test_every_interface_shows_what_will_run():
    given = {"count": 13, "to": {"town": "oslo", "floor": 3}, "price": 2.5, "day": "2027-01-04", "pin": "1"}
    item = await paused(shop([], **given).run("Order.", run_id="r"))
    will_run = given | {"count": 24, "to": {"town": "OSLO", "postCode": "0150"}, "cents": 0, "express": True}
    assert item.arguments == (await runs.pending())[0].arguments == will_run
    assert json.loads(surefoot("runs", "pending", "--json").stdout)[0]["arguments"] == will_run
    said = surefoot("runs", "approve", "r").stdout
    assert "count=24" in said and "express=true" in said
    assert (await runs.audit())[0].arguments == will_run


async def test_an_edit_of_what_was_shown_is_not_validated_twice_and_one_that_a_validator_changes_is_shown():
    agent = shop(ordered := [], count=13, cents=5)
    item = await paused(agent.run("Order.", run_id="r"))
    await sign(item, "ann", arguments=item.arguments | {"express": False})
    await agent.resume("r")
    assert ordered == [(24, 500, False)]

    item = await paused(agent.run("Order.", run_id="s"))
    await sign(item, "ann", arguments=item.arguments | {"count": 25})
    again = await paused(agent.resume("s"))
    assert again.arguments["count"] == 36 and "count=36" in again.reason
    await sign(again, "ann")
    assert '"count":36' in (await agent.resume("s")).content and ordered[1] == (36, 500, True)


async def test_the_model_is_told_what_ran(tmp_path):
    office = Office(requires_approval=True)
    agent = office.agent(900, 50)
    edited, plain = await pending_of(agent.run("Pay.", run_id="r"))
    await sign(edited, "ann", arguments={"invoice": "kim@example.org", "amount": 437})
    await sign(plain, "ann")
    first, second = (await agent.resume("r")).content.split(" | ")
    assert "A person edited" in first and '"amount":437' in first and second == "paid"
    assert "kim@" not in str(agent.llm.seen)
    for tools in ("recorded", "live"):
        assert "437" in (await replayed(agent, "r", tmp_path, tools=tools)).content


async def test_an_edit_is_masked_as_the_runs_own_guards_would_have_it():
    paid = []
    lookup = tool(lambda: {"payee": "Kim Walrus"}, name="look_up", readonly=True)
    pay = tool(lambda payee, memo: paid.append((payee, memo)), name="pay", requires_approval=True)
    model = script(calls("look_up"), calls(("pay", {"payee": "Kim Walrus", "memo": ""})))
    agent = Agent("a", llm=model, tools=[lookup, pay], guardrails=[PIIGuard(fields=["payee", "memo"])])
    item = await paused(agent.run("Pay.", run_id="r"))
    await sign(item, "ann", arguments={"payee": "Lou Otter", "memo": "For Max Narwhal"})
    await agent.resume("r")
    assert paid == [("Lou Otter", "For Max Narwhal")] and "A person edited" in str(model.seen)
    assert not re.search("Otter|Narwhal", f"{model.seen} {await runs.audit()}")


def names(text):
    return [(*found.span(), "name") for found in re.finditer("Kim Walrus|Lou Otter", text)]


@pytest.mark.parametrize("guard", [PIIGuard(fields=["payee"]), PIIGuard(detectors=[names])])
async def test_an_edit_is_masked_at_any_depth(guard):
    paid = []
    lookup = tool(lambda: {"payee": "Kim Walrus"}, name="look_up", readonly=True)
    pay = tool(lambda lines: paid.extend(lines), name="pay", requires_approval=True)
    model = script(calls("look_up"), calls(("pay", {"lines": [{"payee": "Kim Walrus", "amount": 1}]})))
    agent = Agent("a", llm=model, tools=[lookup, pay], guardrails=[guard])
    item = await paused(agent.run("Pay.", run_id="r"))
    lines = [{"payee": "Kim Walrus", "amount": 2}, {"payee": "Lou Otter", "amount": 3}]
    await sign(item, "ann", arguments={"lines": lines})
    await agent.resume("r")
    assert paid == lines and not re.search("Walrus|Otter", f"{model.seen} {await runs.audit()}")


async def test_the_result_that_a_person_gives_for_a_doubt_is_masked_by_its_fields(tmp_path):
    def pay():
        raise TimeoutError

    agent = Agent("a", llm=script(calls("pay")), tools=[pay], guardrails=[PIIGuard(fields=["payee"])])
    item = await paused(agent.run("Pay.", run_id="r"))
    await runs.resolve("r", item.id, result={"payee": "Lou Otter"})
    assert "Lou Otter" in (await agent.resume("r")).content
    await runs.export("r", tmp_path / "r.jsonl")
    assert "Otter" not in (tmp_path / "r.jsonl").read_text()


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        ({"amount": "120,50"}, "valid decimal"),
        ({"amount": "abc"}, "valid decimal"),
        ({"amount": -5}, "zero or more"),
        ({"amount": 5_000}, "would pass pay's limit"),
        ({"amonut": 5}, "amonut"),
        ({"invoice": "BLOCKED"}, "Not that one"),
    ],
)
async def test_an_edit_that_cannot_run_is_asked_again_with_the_reason(edit, why):
    office = Office(requires_approval=True, limits=[Limit(1_000, of="amount")])
    agent = office.agent(900)

    @agent.on("tool_call")
    def block(event):
        event.cancel = event.arguments["invoice"] == "BLOCKED" and "Not that one."

    item = await paused(agent.run("Pay.", run_id="r"))
    await sign(item, "ann", arguments=item.arguments | edit)
    again = await paused(agent.resume("r"))
    assert why in again.reason and again.arguments == item.arguments and office.paid == []
    await sign(again, "ann", arguments=item.arguments | {"amount": "120.50"})
    await agent.resume("r")
    assert office.paid == [("INV-1", Decimal("120.50"))]
    assert await story() == ["approved ann", "voided ann", "approved ann", "call done"]


async def test_a_tool_that_is_switched_off_keeps_its_approval(either):
    is_on = True
    office = Office(requires_approval=True, enabled=lambda ctx: is_on)
    agent = office.agent(900)
    await sign(await paused(agent.run("Pay.", run_id="r")), "ann")
    is_on = False
    held = await paused(agent.resume("r"))
    assert held.kind == "held" and "switched off" in held.reason
    assert (await paused(agent.resume("r"))).id == held.id
    is_on = True
    assert (await agent.resume("r")).content == "paid"
    assert (office.approved_by, await runs.pending()) == ([["ann"]], [])


async def test_a_worker_goes_on_once_the_tool_is_switched_on(monkeypatch):
    monkeypatch.setattr("surefoot.kernel.checks.approval._SOONEST_LOOK", 0.2)
    looks = []
    office = Office(requires_approval=True, enabled=lambda ctx: looks.pop() if looks else True)
    agent = office.agent(900)
    async with Worker([agent]) as worker:
        handle = await worker.submit(agent, "Pay.")
        await until(runs.pending)
        (item,) = await runs.pending()
        looks += [False] * 3
        await sign(item, "ann")
        assert (await handle.result()).content == "paid" and not looks
    assert office.paid == [("INV-1", 900)]


@pytest.mark.parametrize("looks_again", [False, True])
async def test_an_approval_covers_only_the_total_that_it_showed(either, looks_again):
    daily = Limit(5_000, of="amount", period="day", over="approve")
    office = Office(limits=[daily])
    await office.agent(1_210).run("Pay.")
    agent = office.agent(4_000)
    first = await paused(agent.run("Pay.", run_id="first"))
    second = await paused(agent.run("Pay.", run_id="second"))
    await sign(first, "ann")
    await agent.resume("first")

    (current,) = await runs.pending()
    assert "makes 5,210" in second.reason and "5,210 is used, and 4,000 more makes 9,210" in current.reason
    await sign(second, "ann", version=current.version if looks_again else None)
    if not looks_again:
        again = await paused(agent.resume("second"))
        assert "makes 9,210" in again.reason and await daily.used() == 5_210
        await sign(again, "ann")
    await agent.resume("second")
    assert await daily.used() == 9_210
    passed = [each.reason for each in await runs.audit() if each.kind == "limit"]
    assert len(passed) == 2 and passed[1].endswith("makes 9,210.")


async def test_two_calls_of_one_reply_do_not_both_pass_on_the_same_figures():
    office = Office(limits=[Limit(3_000, of="amount", over="approve")])
    agent = office.agent(4_000, 4_000)
    for item in await pending_of(agent.run("Pay.", run_id="r")):
        await sign(item, "ann")
    assert "makes 8,000" in (await paused(agent.resume("r"))).reason
    assert len(office.paid) == 1


async def test_runs_that_need_attention_are_found_though_they_are_done(either):
    def fail(error):
        raise error

    office = Office(requires_approval=True, limits=[Limit(1)])
    agent = office.agent(5)
    for run_id in ("paid", "approved but refused", "denied", "waiting", "not resumed"):
        await paused(agent.run("Pay.", run_id=run_id))
    for item in (await runs.pending())[:3]:
        await (runs.deny if item.run_id == "denied" else runs.approve)(item.run_id, item.id)
        await agent.resume(item.run_id)
    await sign((await runs.get("not resumed")).pending[0], "ann")
    tools = {
        "tool raised": tool(lambda: fail(KeyError()), name="t"),
        "tool declined": tool(lambda: fail(ModelRetry("No.")), name="t", idempotent=True),
        "look-up raised": tool(lambda: fail(KeyError()), name="t", readonly=True),
    }
    for run_id, each in tools.items():
        await Agent("a", llm=script(calls("t")), tools=[each]).run("Go.", run_id=run_id)
    endless = Agent("a", llm=script(*[calls("t")] * 3), tools=[tool(lambda: 1, name="t")], max_turns=2)
    await endless.run("Go.", run_id="out of turns")

    found = {run.id: run.attention for run in await runs.list(needs_attention=True)}
    assert found.keys() - {"waiting", "not resumed"} == {
        "approved but refused",
        "tool raised",
        "tool declined",
        "out of turns",
    }
    assert found["approved but refused"] == "A call of pay was approved, and did not run."
    assert [run.id for run in await runs.list(status="paused", needs_attention=True)] == ["not resumed", "waiting"]


async def test_a_wait_for_a_signal_needs_nobody_even_if_its_tool_takes_a_prompt():
    for run_id, wait in {"signal": Wait(key="video"), "question": Wait(prompt="How long?")}.items():
        render = tool(lambda seconds, prompt: wait, name="render")  # noqa: B023
        agent = Agent("a", llm=script(calls(("render", {"seconds": 5, "prompt": "A cat"}))), tools=[render])
        with pytest.raises(RunPaused):
            await agent.run("Go.", run_id=run_id)
    assert [run.id for run in await runs.list(needs_attention=True)] == ["question"]
