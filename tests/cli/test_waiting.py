"""Questions, signals and following, from the command line."""

import asyncio
import json

from surefoot.worker import Worker
from tests.cli import shop
from tests.cli.conftest import is_inert, ledger, surefoot, surefoot_json
from tests.cli.test_terminal import without_our_colours


def test_a_question_is_asked_at_the_terminal_until_the_answer_fits(terminal):
    session = terminal("run", "shop:asker", "Go")
    session.expect("count asks: How many?")
    session.expect("Answer")
    session.type("a few\n")
    session.expect("did not fit")
    session.expect("Answer")
    session.type("-3\n")
    session.expect("Results: -3")
    assert session.finish() == 0 and ledger() == ["count"] and is_inert(without_our_colours(session.text))


async def test_a_submitted_run_is_followed_listed_answered_and_signalled():
    def commands():
        assert "surefoot runs signal payment-A7 VALUE" in surefoot("runs", "follow", "r1", code=3).stderr
        assert "postcode asks: Which postcode?" in surefoot("runs", "pending", "--label", "tenant=acme").stdout
        (question,) = [item for item in surefoot_json("runs", "pending", "--kind", "input") if item["prompt"]]
        surefoot("runs", "answer", "r1", question["id"], "10115")
        surefoot("runs", "signal", "payment-A7", '{"paid": true}')
        return surefoot("runs", "follow", "r1", "--json").stdout

    async with Worker([shop.waiter]) as worker:
        await worker.submit("waiter", "Go", run_id="r1", labels={"tenant": "acme"})
        events = [json.loads(line) for line in (await asyncio.to_thread(commands)).splitlines()]
    assert {event["result"] for event in events if event["type"] == "tool_return" and event["tool"] == "postcode"} == {
        "10115"
    }
    assert events[-1]["result"]["content"] == 'Results: 10115; {"paid":true}'
