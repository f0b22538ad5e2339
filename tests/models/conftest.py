import pytest

from tests.models.server import Server


@pytest.fixture
async def server():
    async with Server() as server:
        yield server
