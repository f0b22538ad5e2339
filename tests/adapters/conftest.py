import pytest

from tests.adapters.desk import PAY, script
from tests.adapters.frameworks import FOUR
from tests.support.provider import Provider


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:  # The frameworks are slow to import, so one process runs all of these.
        if item.path.parent.name == "adapters" and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("adapters"))


@pytest.fixture(autouse=True)
def checkpoints(tmp_path, monkeypatch):
    monkeypatch.setenv("CHECKPOINTS", str(tmp_path / "checkpoints.db"))


@pytest.fixture
def provider():
    with Provider(script(PAY)) as provider:
        yield provider
    assert not provider.refused


@pytest.fixture(params=FOUR)
def framework(request):
    return request.param
