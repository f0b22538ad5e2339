"""How a doubt is settled: by a look-up, by a repeat under the same key, or by a person."""

import asyncio
import math
import threading
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from surefoot import Agent, Happened, Limit, ModelRetry, NotHappened, RunContext, configure, runs, tool
from surefoot.errors import RunPaused, UsageError
from surefoot.skills import Skill, StepResult, arun_skill, run_skill
from tests.fleet.waiting import until
from tests.support.scripts import calls, replayed, script, stored_bytes


class Desk:
    """An agent with one payment tool. Each attempt takes the next of `endings`: an exception, or None for a receipt."""

    def __init__(self, *endings):
        self.endings = list(endings)
        self.keys = []
        self.looked_up = []

    def agent(self, finds=None, **options):
        """`finds` is what the look-up does: an answer, an exception, or an async function."""

        async def pay(ctx: RunContext, invoice: str, due: date = date(2027, 1, 4)) -> str:
            self.keys.append(ctx.idempotency_key)
            if self.endings and (error := self.endings.pop(0)):
                raise error
            return "receipt"

        async def look_up(ctx, arguments):
            self.looked_up.append((ctx.idempotency_key, arguments))
            if isinstance(finds, Exception):
                raise finds
            return await finds() if callable(finds) else finds

        if finds is not None:
            options["reconcile"] = look_up
        model = script(calls(("pay", {"invoice": "INV-7"})))
        return Agent("desk", llm=model, tools=[tool(pay, **options)], memory=False)


async def doubt(work):
    with pytest.raises(RunPaused) as paused:
        await work
    (item,) = paused.value.pending
    assert item.kind == "unknown_outcome"
    return item


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on."""
    real, moved = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + moved[0])
    return lambda **duration: moved.__setitem__(0, moved[0] + timedelta(**duration).total_seconds())


async def test_a_payment_that_is_found_becomes_the_result_and_replays_with_no_look_up(either, db, tmp_path):
    desk = Desk(TimeoutError())
    agent = desk.agent(Happened({"receipt": 9, "to": "kim@example.org"}), limits=[limit := Limit(1)])
    result = await agent.run("Pay.", run_id="r")
    assert result.content == '{"receipt":9,"to":"kim@example.org"}'
    assert "kim@" not in str(agent.llm.seen)
    assert desk.looked_up == [(desk.keys[0], {"invoice": "INV-7", "due": date(2027, 1, 4)})]
    run = await runs.get("r")
    assert [(made["verdict"], made["by"]) for made in run.decisions] == [("resolved", "reconcile")]
    assert (run.status, await runs.pending(), await limit.used()) == ("done", [], 1)
    for tools in ("recorded", "live"):
        assert "receipt" in (await replayed(agent, "r", tmp_path, tools=tools)).content
    assert (len(desk.keys), len(desk.looked_up)) == (1, 1)


async def test_not_happened_is_believed_only_after_its_time_and_is_approved_and_counted_once(either, later):
    desk = Desk(ConnectionResetError())
    agent = desk.agent(NotHappened(), reconcile_after=600, requires_approval=True, limits=[limit := Limit(1)])
    with pytest.raises(RunPaused) as paused:
        await agent.run("Pay.", run_id="r")
    await runs.approve("r", paused.value.pending[0].id)
    first = await doubt(agent.resume("r"))
    later(seconds=500)
    second = await doubt(agent.resume("r"))
    (listed,) = await runs.pending()
    assert first.id == second.id == listed.id and listed.idempotency_key == desk.keys[0]
    assert ["ConnectionResetError" in what for _, what in listed.tried] == [True, False, False]
    assert first.next_try_at < listed.next_try_at <= first.asked_at + timedelta(seconds=601)
    assert (len(desk.keys), await limit.used()) == (1, 1)
    later(seconds=101)
    assert (await agent.resume("r")).content == "receipt"
    assert (desk.keys, await limit.used()) == ([desk.keys[0]] * 2, 1)


async def hangs():
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("finds", "note"),
    [
        (lambda: asyncio.sleep(0), "could not tell"),
        (False, "returned a bool"),
        ("paid", "returned a str"),
        (KeyError("kim@example.org"), "raised KeyError"),
        (hangs, "no answer within 2 seconds"),
    ],
)
async def test_a_look_up_that_cannot_tell_leaves_it_to_a_person(finds, note):
    desk = Desk(TimeoutError())
    agent = desk.agent(finds, reconcile_after=0, timeout=2)
    item = await doubt(agent.run("Pay.", run_id="r"))
    assert note in item.tried[-1][1] and item.next_try_at > item.asked_at
    await runs.resolve("r", item.id, result="seen at the bank")
    assert ((await agent.resume("r")).content, len(desk.keys), len(desk.looked_up)) == ("seen at the bank", 1, 1)


async def test_after_three_attempts_in_doubt_a_person_is_asked():
    desk = Desk(*[TimeoutError()] * 3)
    agent = desk.agent(NotHappened(), reconcile_after=0)
    item = await doubt(agent.run("Pay.", run_id="r"))
    assert (await doubt(agent.resume("r"))).id == item.id
    assert (len(desk.keys), item.next_try_at) == (3, None)
    await runs.resolve("r", item.id, rerun=True)
    assert ((await agent.resume("r")).content, len(set(desk.keys))) == ("receipt", 1)


async def test_a_deploy_may_add_the_look_up():
    desk = Desk(TimeoutError())
    assert (await doubt(desk.agent().run("Pay.", run_id="r"))).next_try_at is None
    assert (await desk.agent(Happened("found")).resume("r")).content == "found"
    assert await runs.pending() == []


@pytest.mark.parametrize("answer", [Happened("from the look-up"), NotHappened()])
async def test_a_person_who_decides_during_the_look_up_wins(either, answer):
    desk = Desk(TimeoutError())
    item = await doubt(desk.agent().run("Pay.", run_id="r"))

    async def slowly():
        await runs.resolve("r", item.id, result="from a person", by="ann")
        return answer

    assert (await desk.agent(slowly, reconcile_after=0).resume("r")).content == "from a person"
    assert ([made["by"] for made in (await runs.get("r")).decisions], len(desk.keys)) == (["ann"], 1)


async def test_a_person_who_comes_second_is_told_so():
    desk = Desk(TimeoutError())
    item = await doubt(desk.agent().run("Pay.", run_id="r"))
    await desk.agent(Happened("found")).resume("r")
    with pytest.raises(UsageError, match="resolved by reconcile"):
        await runs.resolve("r", item.id, rerun=True)


@pytest.mark.parametrize("pays", [True, False])
async def test_a_thread_that_has_timed_out_may_still_pay_so_no_look_up_is_believed_until_it_ends(pays, later):
    go, entered = threading.Event(), []

    def pay() -> dict:
        entered.append(1)
        go.wait(60)
        if len(entered) == 1 and not pays:
            raise ConnectionResetError
        return {"receipt": len(entered)}

    def agent(timeout):
        made = tool(pay, timeout=timeout, reconcile=lambda ctx, arguments: NotHappened(), reconcile_after=0)
        return Agent("desk", llm=script(calls("pay")), tools=[made])

    await doubt(agent(0.05).run("Pay.", run_id="r"))
    later(hours=1)
    await doubt(agent(60).resume("r"))
    go.set()
    while True:
        try:
            result = await agent(60).resume("r")
            break
        except RunPaused:
            await asyncio.sleep(0.02)
    assert (result.content, len(entered)) == (('{"receipt":1}', 1) if pays else ('{"receipt":2}', 2))


async def test_an_answer_that_comes_late_and_contradicts_a_decision_is_flagged():
    go, entered = threading.Event(), []

    @tool(timeout=0.05)
    def pay() -> str:
        entered.append(1)
        go.wait(60 if len(entered) == 1 else 0)
        return "paid"

    agent = Agent("desk", llm=script(calls("pay")), tools=[pay])
    item = await doubt(agent.run("Pay.", run_id="r"))
    await until(lambda: entered)
    await runs.resolve("r", item.id, rerun=True)
    await Agent("desk", llm=script(calls("pay")), tools=[tool(pay, timeout=60)]).resume("r")
    assert await runs.list(needs_attention=True) == []
    go.set()
    while not (flagged := await runs.list(needs_attention=True)):
        await asyncio.sleep(0.02)
    assert "may have been done twice" in flagged[0].attention


async def test_an_idempotent_call_is_repeated_under_its_key_and_counted_once(either):
    desk = Desk(TimeoutError(), TimeoutError())
    result = await desk.agent(idempotent=True, limits=[limit := Limit(1)]).run("Pay.")
    assert (result.content, desk.keys, await limit.used()) == ("receipt", [desk.keys[0]] * 3, 1)
    assert await runs.pending() == []


class InUse(Exception):
    status_code = 409


@pytest.mark.parametrize("refusal", [InUse(), ModelRetry("No."), ConnectionRefusedError(), KeyError()])
async def test_a_repeat_that_is_turned_down_says_nothing_of_the_first_attempt(refusal):
    desk = Desk(TimeoutError(), *[refusal] * 4)
    agent = desk.agent(idempotent=True, limits=[limit := Limit(1)])
    items = [await doubt(agent.run("Pay.", run_id="r")) for _ in range(4)]
    assert len({item.id for item in items}) == 1 and items[-1].next_try_at
    assert ((await agent.resume("r")).content, await limit.used()) == ("receipt", 1)


async def test_a_rule_that_would_refuse_the_repeat_is_no_evidence():
    desk = Desk(TimeoutError(), InUse())
    await doubt(desk.agent(idempotent=True).run("Pay.", run_id="r"))
    item = await doubt(desk.agent(idempotent=True, enabled=lambda ctx: False).resume("r"))
    assert ((await runs.get("r")).status, len(desk.keys)) == ("paused", 2)
    assert [each.id for each in await runs.pending()] == [item.id]


@pytest.mark.parametrize(
    ("then", "now", "hours", "is_repeated"),
    [
        (True, True, 22, True),
        (True, True, 23.1, False),
        (timedelta(days=4), timedelta(days=4), 72, True),
        (math.inf, math.inf, 10_000, True),
        (3600, True, 2, False),
        (True, 3600, 2, False),
    ],
)
async def test_a_key_is_used_only_while_the_other_side_remembers_it(then, now, hours, is_repeated, later):
    desk = Desk(TimeoutError(), InUse())
    await doubt(desk.agent(idempotent=then).run("Pay.", run_id="r"))
    later(hours=hours)
    resuming = desk.agent(idempotent=now).resume("r")
    await (resuming if is_repeated else doubt(resuming))
    assert len(desk.keys) == 2 + is_repeated


async def test_declaring_a_tool_idempotent_later_does_not_repeat_its_old_call():
    desk = Desk(TimeoutError())
    await doubt(desk.agent().run("Pay.", run_id="r"))
    await doubt(desk.agent(idempotent=True).resume("r"))
    assert len(desk.keys) == 1


async def test_a_key_is_not_used_again_with_the_runs_id(tmp_path):
    desk = Desk()
    await desk.agent().run("Pay.", run_id="r")
    assert await runs.prune(datetime.now(UTC) + timedelta(seconds=1)) == 1
    await desk.agent().run("Pay.", run_id="r")
    configure(db=tmp_path / "other.db")
    await desk.agent().run("Pay.", run_id="r")
    assert len(set(desk.keys)) == 3


async def test_a_fork_asks_before_it_repeats_an_idempotent_payment():
    desk = Desk()
    await desk.agent(idempotent=True).run("Pay.", run_id="r")
    with pytest.raises(RunPaused, match="approval of pay"):
        await desk.agent(idempotent=True).fork("r", at=1)
    assert len(desk.keys) == 1


async def test_what_was_tried_is_masked_in_the_journal(db, monkeypatch):
    monkeypatch.setenv("SUREFOOT_ENCRYPTION_KEY", "a key of sixteen characters")
    item = await doubt(Desk(TimeoutError("kim@example.org")).agent(KeyError("lee@example.org")).run("Pay."))
    assert "kim@example.org" in item.tried[0][1] and "lee@example.org" in item.tried[1][1]
    assert b"@example.org" not in stored_bytes(db)


@pytest.mark.parametrize("is_sync", [True, False])
@pytest.mark.parametrize(("answer", "value", "attempts"), [(Happened("found"), "found", 1), (NotHappened(), "paid", 2)])
async def test_a_recorded_step_takes_reconcile(answer, value, attempts, is_sync):
    keys, asked = [], []

    def pay(ctx):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise TimeoutError
        return StepResult("paid")

    def look_up(ctx, arguments):
        asked.append((ctx.idempotency_key, arguments["entry"]))
        return answer

    skill = Skill("pay", pay, record=True, reconcile=look_up, reconcile_after=0)
    result = await (asyncio.to_thread(run_skill, skill, "INV-7") if is_sync else arun_skill(skill, "INV-7"))
    assert (result.value, keys, asked) == (value, [keys[0]] * attempts, [(keys[0], "INV-7")])


@pytest.mark.parametrize(
    "options",
    [
        {"reconcile": "look_up"},
        {"reconcile": lambda key: None},
        {"reconcile_after": -1},
        {"reconcile_after": "60"},
        {"idempotent": "false"},
        {"idempotent": -5},
        {"idempotent": math.nan},
    ],
)
def test_a_wrong_option_is_refused_where_the_tool_is_defined(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        tool(lambda: None, name="pay", **options)


def test_a_step_with_reconcile_has_to_be_recorded():
    with pytest.raises(UsageError, match="record=True"):
        Skill("pay", lambda ctx: StepResult(1), reconcile=lambda ctx, arguments: None)
    with pytest.raises(UsageError, match="record=True"):
        run_skill(Skill("pay", lambda ctx: StepResult(ctx.idempotency_key)), "x")


async def test_a_person_cannot_sign_as_the_look_up():
    with pytest.raises(RunPaused) as paused:
        await Desk(TimeoutError()).agent().run("Pay.", run_id="r")
    with pytest.raises(UsageError, match="kept for a tool's own look-up"):
        await runs.resolve("r", paused.value.pending[0].id, rerun=True, by="reconcile")
    assert (await runs.get("r")).decisions == []
