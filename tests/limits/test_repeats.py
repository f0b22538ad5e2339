"""The idempotency key of a call that the model repeats."""

import asyncio

import aiohttp
import pytest

from surefoot import Agent, RunContext, runs, tool
from surefoot.errors import OutcomeUnknown, RunPaused
from tests.support.scripts import calls, script


def wrapped():
    error = RuntimeError("The bank failed.")
    error.__cause__ = ConnectionResetError()
    return error


async def keys_of(failures, *orders, pause_after=None, **options):
    """Which calls share a key, as 0, 0, 1 and so on. The model asks for one order in each turn."""
    keys = []

    async def charge(ctx: RunContext, order: int) -> str:
        keys.append(ctx.idempotency_key)
        if failure := failures.pop(0) if failures else None:
            if failure == "hang":
                await asyncio.Event().wait()
            raise failure
        return "charged"

    replies = [calls(("charge", {"order": order})) for order in orders]
    if pause_after:
        replies.insert(pause_after, calls("ask"))
    tools = [tool(charge, **options), tool(lambda: "ok", name="ask", requires_approval=True)]
    agent = Agent("a", llm=script(*replies), tools=tools)
    try:
        await agent.run("Charge.")
    except RunPaused as paused:
        await runs.approve(paused.run_id, paused.pending[0].id)
        await agent.resume(paused.run_id)
    return [list(dict.fromkeys(keys)).index(key) for key in keys]


@pytest.mark.parametrize(
    "error", [ConnectionResetError(), TimeoutError(), aiohttp.ServerDisconnectedError(), wrapped()]
)
async def test_a_repeat_of_a_lost_call_has_its_key_until_one_is_answered(error):
    assert await keys_of([error, None, error], 1, 2, "1", 1, 1) == [0, 1, 0, 0, 2]


@pytest.mark.parametrize("failure", ["hang", OutcomeUnknown("No reply.")])
async def test_so_has_a_repeat_of_an_idempotent_call_that_timed_out(failure):
    assert await keys_of([failure], 1, 1, idempotent=True, timeout=0.5) == [0, 0]


@pytest.mark.parametrize("pause_after", [1, 2, 3])
async def test_the_key_lasts_through_a_resume(pause_after):
    assert await keys_of([ConnectionError(), ValueError()], 1, 1, 1, 1, pause_after=pause_after) == [0, 0, 0, 1]


async def test_a_call_that_was_answered_or_plainly_failed_gets_a_new_key():
    assert await keys_of([None, ValueError("No such card.")], 1, 1, 1) == [0, 1, 2]
