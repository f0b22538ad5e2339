"""CI's share of the simulation. `python dev.py simulate` runs it for longer."""

import pytest

from tests.simulation import report
from tests.simulation.databases import PostgreSQL, SQLite
from tests.simulation.plan import Plan
from tests.simulation.shop import sabotage
from tests.simulation.simulation import simulate

SEEDS = {"sqlite": [1, 2], "postgres": [5, 6]}

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize(("backend", "seed"), [(backend, seed) for backend in SEEDS for seed in SEEDS[backend]])
async def test_the_shop_keeps_its_promises(backend, seed, tmp_path, request):
    database = SQLite(tmp_path) if backend == "sqlite" else PostgreSQL(request.getfixturevalue("postgres"))
    outcome = await simulate(Plan(seed), database, tmp_path)
    if outcome.findings:
        pytest.fail(report.failure(outcome, seed, backend), pytrace=False)
    assert outcome.payments >= 20  # A shop that does nothing breaks no promise.
    assert outcome.faults.total() >= 10


@pytest.mark.parametrize("safeguard", sabotage.SAFEGUARDS)
async def test_it_finds_a_safeguard_that_is_missing(safeguard, tmp_path):
    sabotage.find(safeguard)
    for seed in range(1, 9):
        (folder := tmp_path / str(seed)).mkdir()
        outcome = await simulate(Plan(seed), SQLite(folder), folder, without=safeguard)
        # A seed stops at its first findings, and those may be of some other harm that the lack does.
        if any(finding.rule in sabotage.SAFEGUARDS[safeguard].breaks for finding in outcome.findings):
            return
    pytest.fail(f"No seed has shown it. The last one found: {outcome.findings}")


def test_a_seed_gives_the_same_plan_each_time():
    first, again, other = Plan(1), Plan(1), Plan(2)
    assert (first.rules, first.orders, first.shop_faults) == (again.rules, again.orders, again.shop_faults)
    assert first.orders != other.orders
