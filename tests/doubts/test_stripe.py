"""The real `stripe` package against the guide's mock, in the cases that the guide does not show."""

import runpy
import time

import pytest

from surefoot import RunContext, open_run, tool
from surefoot.errors import RunPaused
from tests.support import ROOT


@pytest.fixture
def bank():
    mock = runpy.run_path(str(ROOT / "examples/mock_stripe.py"))["MockStripe"]()
    yield mock
    mock.stalled.set()
    mock.shutdown()
    mock.server_close()


def pay_back(bank, idempotent=True):
    import stripe

    refunds = stripe.StripeClient("sk_test", base_addresses={"api": bank.url}, max_network_retries=0).v1.refunds

    @tool(idempotent=idempotent)
    def refund(ctx: RunContext) -> str:
        return refunds.create({"payment_intent": "pi_1", "amount": 5}, {"idempotency_key": ctx.idempotency_key}).id

    with open_run("refunds", run_id="r") as run:
        return run.call_sync(refund)


def land(bank):
    bank.stalled.set()
    while not all(use.answer for use in bank.keys.values()):
        time.sleep(0.01)


def test_a_key_that_is_in_use_leaves_the_doubt_until_the_first_request_has_landed(bank):
    bank.faults = ["stall"]
    with pytest.raises(RunPaused) as paused:
        pay_back(bank)
    assert "This key is in use" in paused.value.pending[0].tried[-1][1]
    land(bank)
    assert (pay_back(bank), len(bank.refunds)) == ("re_1", 1)


def test_a_key_that_stripe_has_forgotten_is_not_used(bank, monkeypatch):
    bank.faults = ["stall"]
    with pytest.raises(RunPaused):
        pay_back(bank)
    land(bank)
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 25 * 3600)
    with pytest.raises(RunPaused, match="unknown outcome"):
        pay_back(bank)
    assert len(bank.refunds) == 1
    (key,) = bank.keys
    assert bank.answer_for_known_key(key, {}) is None  # The mock would have paid again.
