"""CI's share of the simulation. `python dev.py simulate` runs it for longer."""

import asyncio

import pytest

from surefoot import runs
from tests.simulation import report
from tests.simulation.databases import PostgreSQL, SQLite
from tests.simulation.orders import Invoice
from tests.simulation.plan import Plan
from tests.simulation.shop import sabotage
from tests.simulation.simulation import simulate
from tests.simulation.small_shops import SMALL_SHOPS, SmallShop, paying

SEEDS = {"sqlite": [1, 2], "postgres": [5, 6]}

# One process runs all of these, since the parent of the shop's processes is slow to start.
pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("simulation")]


@pytest.mark.parametrize(("backend", "seed"), [(backend, seed) for backend in SEEDS for seed in SEEDS[backend]])
async def test_the_shop_keeps_its_promises(backend, seed, tmp_path, request):
    database = SQLite(tmp_path) if backend == "sqlite" else PostgreSQL(request.getfixturevalue("postgres"))
    outcome = await simulate(Plan(seed), database, tmp_path)
    if outcome.findings:
        pytest.fail(report.failure(outcome, seed, backend), pytrace=False)
    assert outcome.payments >= 20  # A shop that does nothing breaks no promise.
    assert outcome.faults.total() >= 10


async def rules_broken_in(plan, folder, without=None):
    folder.mkdir()
    outcome = await simulate(plan, SQLite(folder), folder, without)
    return {finding.rule: finding.text for finding in outcome.findings}


@pytest.mark.parametrize("safeguard", sabotage.SAFEGUARDS)
async def test_it_finds_a_safeguard_that_is_missing(safeguard, tmp_path):
    sabotage.find(safeguard)
    small_shop = SMALL_SHOPS[safeguard]
    assert await rules_broken_in(small_shop(1), tmp_path / "whole") == {}
    for slack in (2, 10, 50):  # A busy machine may miss the moment at which the harm is done.
        broken = await rules_broken_in(small_shop(slack), tmp_path / str(slack), without=safeguard)
        if broken:
            break
    assert broken.keys() & sabotage.SAFEGUARDS[safeguard].breaks, broken


async def test_a_run_that_goes_on_by_itself_while_the_journal_is_copied_is_judged_as_it_ends(tmp_path, monkeypatch):
    async def audit_once_the_run_is_done():
        records = await audit()
        while (await runs.get("o0")).status != "done":
            await asyncio.sleep(0.05)
        return records

    audit = runs.audit
    monkeypatch.setattr(runs, "audit", audit_once_the_run_is_done)
    faults = {"fault": "paid-but-504", "look_up_fault": "look-up-raises"}
    order = paying("pay_reconciled", invoice=faults, is_ignored=True)
    order.turns.append([Invoice("o0-1", 10, "pay_sync")])
    assert await rules_broken_in(SmallShop(order, reconciled=["pay_reconciled"]), tmp_path / "shop") == {}


def test_a_seed_gives_the_same_plan_each_time():
    first, again, other = Plan(1), Plan(1), Plan(2)
    assert (first.rules, first.orders, first.shop_faults) == (again.rules, again.orders, again.shop_faults)
    assert first.orders != other.orders
