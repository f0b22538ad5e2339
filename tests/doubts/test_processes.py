"""Doubts that a real kill or freeze leaves."""

import os
import signal
import subprocess

import pytest

from surefoot import runs
from surefoot.errors import RunPaused
from tests.doubts.payer import desk
from tests.support import ROOT, warm


def payer(ledger, *arguments):
    return warm.Process("-m", "tests.doubts.payer", ledger, *arguments, cwd=ROOT, stderr=subprocess.PIPE)


def frozen(ledger, stop):
    process = payer(ledger, stop)
    process.wait_until_frozen()
    return process


@pytest.mark.parametrize(("stop", "answer"), [("before SIGKILL", "paid"), ("after SIGKILL", "found")])
async def test_a_killed_payment_settles_itself(either, tmp_path, stop, answer):
    ledger = tmp_path / "ledger"
    assert payer(ledger, stop).wait() == -signal.SIGKILL
    (item,) = await runs.pending()
    if answer == "paid":  # Nothing says when its owner died, so the time counts from when that is noticed.
        with pytest.raises(RunPaused, match=item.id):
            await desk(ledger, reconcile_after=3600).resume("r")
    assert (await desk(ledger, reconcile_after=0).resume("r")).content == answer
    assert ledger.read_text().split() == [item.idempotency_key]


async def test_a_killed_idempotent_payment_whose_tool_is_switched_off_stays_in_doubt(tmp_path):
    ledger = tmp_path / "ledger"
    assert payer(ledger, "after SIGKILL", "idempotent").wait() == -signal.SIGKILL
    with pytest.raises(RunPaused, match="unknown outcome"):
        await desk(ledger, reconcile=None, idempotent=True, enabled=lambda ctx: False).resume("r")
    assert len(ledger.read_text().split()) == 1


@pytest.mark.parametrize(("stop", "payments"), [("before SIGSTOP", 2), ("after SIGSTOP", 1)])
async def test_a_frozen_owners_late_answer_is_flagged_only_if_it_contradicts(tmp_path, stop, payments):
    ledger = tmp_path / "ledger"
    process = frozen(ledger, stop)
    try:
        await desk(ledger, reconcile_after=0).resume("r", take_over=True)
    finally:
        os.kill(process.pid, signal.SIGCONT)
    process.wait()
    assert len(ledger.read_text().split()) == payments
    flagged = await runs.list(needs_attention=True)
    assert ["may have been done twice" in run.attention for run in flagged] == [True] * (payments - 1)


async def test_the_next_turn_of_an_applications_own_history_cannot_repeat_a_killed_payment(either, tmp_path):
    ledger = tmp_path / "ledger"
    assert payer(ledger, "after SIGKILL").wait() == -signal.SIGKILL
    again = await desk(ledger).run("Try again.", message_history=[{"role": "user", "content": "Pay."}])
    assert "may have taken effect" in again.content and len(ledger.read_text().split()) == 1
