import pytest

from tests.support.servers import query


@pytest.fixture(autouse=True)
def ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))


@pytest.fixture(params=["sqlite", "postgres"])
def either(request, db, monkeypatch):
    """Run the test on both back ends. Gives the journal's path or URL."""
    if request.param == "sqlite":
        yield str(db)
        return
    monkeypatch.setenv("SUREFOOT_DB", url := request.getfixturevalue("postgres").schema())
    yield url
    query(url, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'surefoot'")
