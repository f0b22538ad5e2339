import asyncio
import fcntl
import gc
import os
import sqlite3
import time
from contextlib import closing

import pytest

from surefoot import configure, runs
from tests.support import new_journals
from tests.support.servers import PostgresServer, end_journals_connections

LONGEST_GROUPS = ("browser", "fleet", "local", "simulation")
SLOW_TESTS = (
    "tests/agent/test_type_checkers.py",
    "tests/server/test_chat_page",
    "tests/server/test_limits.py",
    "tests/server/test_processes.py",
    "tests/worker/test_processes.py",
    "tests/test_docs.py",
    "tests/test_install.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection():
    gc.disable()
    new_journals.take_the_short_way()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """One process at a time imports a file. So on a first run only one compiles it, and the libraries that it uses."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Several processes end together only if the long work starts first, and the many short tests fill the gaps."""

    def rank(item):
        group = item.get_closest_marker("xdist_group")
        if group:
            return 0 if group.args[0] in LONGEST_GROUPS else 1
        return 2 if item.nodeid.startswith(SLOW_TESTS) else 3

    if hasattr(config, "workerinput"):
        items.sort(key=rank)


def pytest_collection_finish():
    gc.freeze()  # Or a test that collects would go through all the libraries that the tests import.
    # At the default of 700, collecting takes a tenth of the tests' time. A full collection would also stop
    # some test for long enough to trip its time-outs, so there is none.
    gc.set_threshold(20_000, 10, 10**9)
    gc.enable()


def pytest_runtest_setup():
    # Collecting what the last test left may warn or log, which must not happen inside a test that watches for that.
    gc.collect(1)
    # No test starts just before midnight in UTC, when the counts of a day or a month start again.
    until_midnight = -time.time() % 86_400
    if until_midnight < 30:
        time.sleep(until_midnight)


def pytest_sessionfinish():
    gc.freeze()  # Pytest is about to collect five times.


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    """Give each test its own journal, and none of the developer's keys or settings. Child processes inherit it."""
    for name in list(os.environ):
        if name.startswith("SUREFOOT_") or name.endswith(("_API_KEY", "_BASE_URL", "_AUTH_TOKEN")):
            monkeypatch.delenv(name)
    path = tmp_path / "journal.db"
    monkeypatch.setenv("SUREFOOT_DB", str(path))
    yield path
    configure(model=None, cost_budget=None, budgets=None, max_turns=None, guardrails=None, db=None, encryption_key=None)
    end_journals_connections()


@pytest.fixture
def same_placeholders(db):
    """Make the journal with a fixed key. A real model's replies depend on the placeholders, and those on that key."""
    asyncio.run(runs.list())
    with closing(sqlite3.connect(db)) as journal, journal:
        assert journal.execute("UPDATE surefoot SET value = ? WHERE name = 'key'", ("00" * 32,)).rowcount == 1


@pytest.fixture(scope="session")
def postgres():
    """One server for all the tests that do not stop it. `postgres.schema()` gives the URL of an empty journal."""
    with PostgresServer(for_tests=True) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def either(request, db, monkeypatch):
    """Run the test on both back ends. Gives the journal's path or URL."""
    if request.param == "sqlite":
        return str(db)
    monkeypatch.setenv("SUREFOOT_DB", url := request.getfixturevalue("postgres").schema())
    return url
