"""A tool, a recorded step and an MCP tool each settle their own doubts, under both kinds of worker."""

import pytest

from tests.simulation.unattended import pay_unattended

pytestmark = pytest.mark.xdist_group("fleet")


@pytest.mark.parametrize("backend", ["sqlite", "postgres", "temporal"])
async def test_late_payments_need_no_person(backend, request, tmp_path):
    if backend != "sqlite":
        request.getfixturevalue("url")
    temporal = request.getfixturevalue("temporal").address if backend == "temporal" else None
    kills = 0 if temporal else 2  # Temporal takes half a minute to notice one.
    with (tmp_path / "log").open("w") as log:
        tally = await pay_unattended(10, kills, late_one_in=5, log=log, temporal=temporal)
    assert (tally.kills, tally.left_to_a_person, tally.paid_twice, tally.missing) == (kills, 0, 0, 0)
    assert tally.settled.total() >= 6
