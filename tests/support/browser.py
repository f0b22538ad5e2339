import shutil
from contextlib import asynccontextmanager

from tests.support import need

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@asynccontextmanager
async def open_page(origin):
    """A page in headless Chromium. A script error, a breach of the CSP or an outside request fails the test."""
    from playwright.async_api import async_playwright, expect

    need(chromium := shutil.which("chromium") or shutil.which("google-chrome"), "Chromium is not on PATH.")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        context, faults = await browser.new_context(), []
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        yield await context.new_page()
        await browser.close()
    assert not faults
