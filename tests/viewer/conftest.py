import asyncio
from contextlib import suppress
from urllib.parse import urlencode

import aiohttp
import pytest
from yarl import URL

from surefoot.viewer import serve
from tests.support.browser import open_page


class Viewer:
    def __init__(self, url, session):
        self.url, self.session = URL(url), session

    def page_of(self, run_id):
        return f"{self.url}#{urlencode({'run': run_id})}"

    async def request(self, path, query=None, method="GET", token=True, **options):
        url = self.url.with_path(path).with_query(dict(self.url.query if token else {}) | (query or {}))
        response = await self.session.request(method, url, **options)
        await response.read()
        return response

    async def get(self, name, **query):
        response = await self.request(f"/api/{name}", query)
        assert response.status == 200, await response.text()
        return await response.json()


@pytest.fixture
async def viewer(capsys):
    """The real server, at the address that it printed."""
    serving = asyncio.create_task(serve())
    while not (printed := capsys.readouterr().out):
        await asyncio.wait([serving], timeout=0.005)
        assert not serving.done(), serving.exception()
    async with aiohttp.ClientSession() as session:
        yield Viewer(printed.split()[-1], session)
    serving.cancel()
    with suppress(asyncio.CancelledError):
        await serving


@pytest.fixture
async def page(viewer):
    async with open_page(str(viewer.url.origin())) as page:
        yield page
