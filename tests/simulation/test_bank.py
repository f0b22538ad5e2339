"""The judge is only as good as the bank's books."""

import time

import httpx
import pytest

from tests.simulation.bank import HANG_UP, LONGEST_TRANSIT, Bank, Request


@pytest.fixture
def bank():
    faultless = (lambda request: bank.take(request), lambda invoice: bank.tell(invoice))
    with Bank(*faultless, has_died=lambda pid: pid == 9, note=lambda *_: None) as bank:
        yield bank


def request(key=None, age=0, pid=1):
    return Request("o1-0", 10, "kim", pid, time.monotonic() - age, key)


def look_up(bank):
    return httpx.post(f"{bank.url}/look-up", json={"invoice": "o1-0"}, trust_env=False)


def test_only_a_key_that_it_remembers_keeps_it_from_paying_again(bank):
    for key, payments in [("a", 1), ("a", 1), ("b", 2), (None, 3), (None, 4)]:
        assert httpx.post(f"{bank.url}/pay", json=vars(request(key)), trust_env=False).text == "receipt-o1-0-ok"
        assert len(bank.ledger) == payments
    bank.forget("a")
    bank.take(request("a"))
    assert len(bank.ledger) == 5


def test_a_look_up_misses_a_request_in_transit_which_then_lands_beside_its_repeat(bank):
    bank.delay(request(age=-3600))  # It stays young, however long this test takes.
    assert look_up(bank).status_code == 404
    bank.take(request(age=-3600))
    assert len(bank.ledger) == 2


def test_a_look_up_is_final_for_what_was_sent_long_enough_ago(bank):
    assert look_up(bank).status_code == 404
    assert bank.take(request(age=3600)) is HANG_UP
    assert bank.take(request(pid=9)) is HANG_UP
    assert bank.ledger == []


def test_a_delayed_request_has_landed_once_its_time_is_up(bank):
    bank.delay(request(age=LONGEST_TRANSIT))
    assert look_up(bank).text == "receipt-o1-0-ok"


def test_it_drops_one_request_that_was_given_up_however_late_that_is_dated(bank):
    bank.stop_next("o1-0")
    assert bank.take(request(age=-3600)) is HANG_UP
    bank.take(request())
    assert len(bank.ledger) == 1
