"""The tests here share one browser, which is slow to start, and so also one process and one event loop."""

import asyncio
from contextlib import suppress
from urllib.parse import urlencode

import aiohttp
import pytest
import pytest_asyncio
from yarl import URL

from surefoot.viewer import serve
from tests.support.browser import open_browser, page_in

SHARED_LOOP = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.xdist_group("browser")]


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def update(page):
    """What the page does by itself every second."""
    await page.evaluate("Promise.all([refresh(), refreshHeader()])")


async def press(target):
    """Click as a person does: only once the cards have stood still for a moment."""
    await target.hover()
    await target.page.evaluate(
        "new Promise((done) => setTimeout(done, Math.max(0, movedAt + REACTION_MS - performance.now())))"
    )
    await target.click()


async def fits_a_phone(page):
    await page.set_viewport_size({"width": 360, "height": 700})
    width = await page.evaluate("document.documentElement.scrollWidth")
    await page.set_viewport_size({"width": 1280, "height": 720})
    return width <= 360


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

    async def get(self, name, /, **query):
        response = await self.request(f"/api/{name}", query)
        assert response.status == 200, await response.text()
        return await response.json()

    async def post(self, name, body):
        response = await self.request(f"/api/{name}", method="POST", json=body)
        assert response.status == 200, await response.text()
        return await response.json()


@pytest_asyncio.fixture(loop_scope="session")
async def viewer(capsys, request):
    """The real server, at the address that it printed."""
    serving = asyncio.create_task(serve(**getattr(request, "param", {})))
    while not (printed := capsys.readouterr().out):
        await asyncio.wait([serving], timeout=0.005)
        assert not serving.done(), serving.exception()
    async with aiohttp.ClientSession() as session:
        yield Viewer(printed.split()[-1], session)
    serving.cancel()
    with suppress(asyncio.CancelledError):
        await serving


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def browser():
    async with open_browser() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser, viewer):
    async with page_in(browser, str(viewer.url.origin())) as page:
        yield page
