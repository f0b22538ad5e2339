import time

import pytest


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
