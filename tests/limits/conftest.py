import asyncio
import time

import pytest

from surefoot.limits import waiting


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


@pytest.fixture
def waits_for_room(monkeypatch):
    """An event that is set once a call has begun to wait for others' reservations."""
    began = asyncio.Event()
    wait_until = waiting.wait_until

    def noting(*arguments, **options):
        began.set()
        return wait_until(*arguments, **options)

    monkeypatch.setattr(waiting, "wait_until", noting)
    return began
