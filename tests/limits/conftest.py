import time

import pytest

from tests.support.servers import query


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, db, monkeypatch):
    """Run the test on each back end. Gives what SUREFOOT_DB is set to."""
    if request.param == "sqlite":
        yield str(db)
        return
    monkeypatch.setenv("SUREFOOT_DB", url := request.getfixturevalue("postgres").schema())
    yield url
    query(url, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'surefoot'")


@pytest.fixture
def clock(monkeypatch):
    """`clock(moment)` sets the calendar that periods go by. Leases and time-outs keep the real time."""

    class Calendar:
        moment = None

        def time(self):
            return self.moment or time.time()

    calendar = Calendar()
    monkeypatch.setattr("surefoot.limits.periods.time", calendar)
    return lambda moment: setattr(calendar, "moment", moment.timestamp())
