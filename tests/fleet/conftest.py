import os

import pytest
from temporalio.client import Client

from tests.support.servers import PostgresServer, TemporalServer


@pytest.fixture(scope="package")
def postgres():
    with PostgresServer(for_tests=True) as server:
        yield server


@pytest.fixture
def url(postgres, db, monkeypatch):
    """Make a new PostgreSQL schema the journal, for child processes too."""
    monkeypatch.setenv("SUREFOOT_DB", made := postgres.schema())
    return made


@pytest.fixture(scope="package")
def temporal():
    with TemporalServer() as server:
        yield server


@pytest.fixture
async def client(temporal):
    return await Client.connect(temporal.address)


@pytest.fixture
def queue():
    """A name for the test's task queue. Its run ids start with it, since all the tests share one Temporal server."""
    return os.urandom(4).hex()
