"""`runs.prune` takes what is over, and nothing that is still in question."""

import asyncio
import os
import signal
from datetime import UTC, datetime, timedelta

import pytest

from surefoot import RunContext, runs, tool
from surefoot.errors import RunPaused, UsageError
from tests.journal.helpers import Child, command, everything_stored, posix, sql
from tests.journal.shop import clerk, pay, payments
from tests.support.scripts import script

pytestmark = posix
NOW = timedelta(0)
CARD = "4111 1111 1111 1111"


@pytest.mark.parametrize("ending", ["killed and cancelled", "cancelled by its caller", "failed beside it"])
async def test_a_run_with_a_call_in_doubt_stays_until_that_is_settled(either, ending):
    entered = asyncio.Event()

    async def pay_and_hang(ctx: RunContext) -> str:
        await pay(ctx)
        if ending == "killed and cancelled":
            os.kill(os.getpid(), signal.SIGKILL)
        entered.set()
        await asyncio.Event().wait()

    agent = clerk(tools=[tool(pay_and_hang, name="pay")])
    if ending == "killed and cancelled":
        with pytest.raises(EOFError):
            Child(lambda: agent.run_sync("Pay.", run_id="r")).result()
        await runs.cancel("r")
    else:
        run = asyncio.create_task(agent.run("Pay.", run_id="r"))
        await entered.wait()
        run.cancel()
        await asyncio.wait([run])
        assert (await runs.get("r")).status == "cancelled"
        if ending == "failed beside it":
            sql("UPDATE runs SET status = 'failed'")
    await clerk().run("Pay.", run_id="over")

    assert await runs.prune(NOW) == 1
    (item,) = await runs.pending()
    with pytest.raises(RunPaused):
        await agent.resume("r")
    await runs.cancel("r")
    assert await runs.prune(NOW) == 0 and payments() == ["r", "over"]
    await runs.resolve("r", item.id, result="paid")
    assert await runs.prune(NOW) == 1 and await runs.list() == []


async def test_idle_conversations_go_only_when_asked_for(either, postgres):
    talker = clerk(llm=script("Noted."))
    await talker.run(f"My card is {CARD}", conversation_id="old")
    await talker.run("Hello.", conversation_id="waiting")
    with pytest.raises(RunPaused):
        await clerk(tools=[tool(pay, requires_approval=True)]).run("Pay.", conversation_id="waiting")
    between = datetime.now(UTC)
    await talker.run("Hello.", conversation_id="recent")

    assert await runs.prune(NOW) == 3 and CARD.encode() in everything_stored(postgres)
    assert await runs.prune(between, conversations=True) == 0
    assert [bool(await runs.conversation(name)) for name in ("old", "waiting", "recent")] == [False, True, True]
    assert CARD.encode() not in everything_stored(postgres)
    assert command("runs", "prune", "--older-than", datetime.now(UTC).isoformat(), "--conversations")[0] == 0
    assert sql("SELECT id FROM conversation_versions") == [("waiting",)]
    with pytest.raises(UsageError, match="True or False"):
        await runs.prune(NOW, conversations="no")
