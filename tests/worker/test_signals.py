"""Whom a signal reaches, and what its sender is told."""

import asyncio

import pytest

from surefoot import Agent, Wait, runs, tool
from surefoot.errors import RunPaused, UsageError
from tests.support.scripts import calls, script

ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}


def shop(timeout=600):
    wait = tool(lambda: Wait(key="payment-A1", timeout=timeout), name="wait")
    return Agent("shop", llm=script(calls("wait")), tools=[wait], memory=False)


async def waits(run_id, labels=None, timeout=600):
    with pytest.raises(RunPaused):
        await shop(timeout).run("Go.", run_id=run_id, labels=labels)


async def has_timed_out(run_id, labels=None):
    await waits(run_id, labels, timeout=0.2)
    while (await runs.get(run_id)).pending:
        await asyncio.sleep(0.05)


async def test_labels_choose_between_tenants_and_without_them_it_is_an_error(either):
    await waits("acme", ACME | {"user": "kim"})
    await waits("globex", GLOBEX)
    with pytest.raises(UsageError, match="labels="):
        await runs.signal("payment-A1", "Paid.")
    assert [await runs.signal("payment-A1", "Paid.", GLOBEX) for _ in range(2)] == ["delivered", "repeat"]
    assert await runs.signal("payment-A1", "Paid.") == "repeat"
    assert [item.run_id for item in await runs.pending()] == ["acme"]
    assert await runs.signal("payment-A1", "Paid.", labels=ACME) == "delivered"
    assert [(await shop().resume(name)).content for name in ("acme", "globex")] == ["Paid."] * 2


async def test_a_kept_signal_is_only_for_its_tenant_and_is_erased_with_it(either):
    assert await runs.signal("payment-A1", "First.", ACME) == "kept"
    assert await runs.signal("payment-A1", "Second.", ACME) == "kept"
    await waits("globex", GLOBEX)
    await waits("nobody")
    assert (await shop().run("Go.", labels=ACME)).content == "First."
    await runs.erase(labels=ACME)
    await waits("again", ACME)


async def test_a_signal_after_its_wait_timed_out_is_late_and_answers_no_other(either):
    await has_timed_out("first", ACME)
    assert await runs.signal("payment-A1", "Paid.") == "late"  # Nobody has yet taken the run up again.
    assert "timed out" in (await shop().resume("first")).content
    assert await runs.signal("payment-A1", "Paid.", ACME) == "late"
    await waits("second", ACME)
    assert await runs.signal("payment-A1", "Paid.") == "delivered"
    assert await runs.signal("payment-A1", "For the third.") == "kept"


async def test_one_tenants_late_signal_does_not_go_to_another(either):
    await has_timed_out("acme", ACME)
    assert await runs.signal("payment-A1", "Early.", {"tenant": "initech"}) == "kept"
    await waits("globex", GLOBEX)
    with pytest.raises(UsageError, match="labels="):
        await runs.signal("payment-A1", "Paid.")
    assert await runs.signal("payment-A1", "Paid.", ACME) == "late"
    assert [item.run_id for item in await runs.pending()] == ["globex"]
