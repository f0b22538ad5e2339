import fcntl
import gc
import os

import pytest

from surefoot import configure
from tests.support import new_journals
from tests.support.servers import PostgresServer, end_journals_connections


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


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through all the libraries that the tests import.
    gc.set_threshold(20_000)  # At the default of 700, collecting takes a tenth of the tests' time.
    gc.enable()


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
