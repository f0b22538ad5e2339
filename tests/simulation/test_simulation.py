"""CI's share of the simulation. `python dev.py simulate` runs it for longer."""

import pytest

from tests.simulation import report
from tests.simulation.databases import PostgreSQL, SQLite
from tests.simulation.plan import Plan
from tests.simulation.simulation import simulate
from tests.simulation.unfixed import UNFIXED

SEEDS = {"sqlite": [1, 2, 3, 4], "postgres": [5, 6, 7]}


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("backend", "seed"), [(backend, seed) for backend in SEEDS for seed in SEEDS[backend]])
async def test_the_shop_keeps_its_promises(backend, seed, tmp_path, request):
    database = SQLite(tmp_path) if backend == "sqlite" else PostgreSQL(request.getfixturevalue("postgres"))
    outcome = await simulate(Plan(seed, UNFIXED), database, tmp_path)
    if outcome.findings:
        pytest.fail(report.failure(outcome, seed, backend, UNFIXED), pytrace=False)
    assert outcome.payments >= 20 and outcome.faults.total() >= 10  # A shop that does nothing breaks no promise.
