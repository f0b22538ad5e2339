import pytest

from tests.support.servers import PostgresServer


@pytest.fixture(scope="package")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def url(postgres, db, monkeypatch):
    """Make a new PostgreSQL database the journal, for child processes too."""
    monkeypatch.setenv("SUREFOOT_DB", made := postgres.database())
    return made
