import shutil
from contextlib import asynccontextmanager

from tests.support import need

PROGRAMS = ["chromium-headless-shell", "chromium", "google-chrome"]  # The first takes half the time of the others.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@asynccontextmanager
async def open_browser():
    from playwright.async_api import async_playwright, expect

    need(chromium := next(filter(None, map(shutil.which, PROGRAMS)), None), "Chromium is not on PATH.")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        await browser.close()


@asynccontextmanager
async def page_in(browser, origin):
    """A script error, a breach of the CSP or an outside request fails the test."""
    context, faults = await browser.new_context(), []
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    context.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
    yield await context.new_page()
    await context.close()
    assert not faults


@asynccontextmanager
async def open_page(origin):
    """A page in a headless Chromium of its own."""
    async with open_browser() as browser, page_in(browser, origin) as page:
        yield page
