"""The viewer's evaluation pages, in headless Chromium."""

from itertools import combinations
from math import dist

from playwright.async_api import expect

from surefoot import evals, runs
from surefoot.evals import Case
from tests.evals.shop import EMAIL
from tests.evals.test_evaluate import shouter
from tests.viewer.conftest import SHARED_LOOP, fits_a_phone, update

pytestmark = SHARED_LOOP
MARKUP = '<img src=x onerror="document.title=1">'


async def test_from_the_list_to_two_side_by_side_to_a_trials_run(either, viewer, page):
    await page.goto(str(viewer.url))
    await page.get_by_role("link", name="Evaluations").click()
    await expect(page.get_by_text("No evaluations yet")).to_be_visible()

    cases = [Case(f"w{n}", f"W{n}") for n in range(50)] + [Case(f"{MARKUP} {EMAIL}", "img"), Case("boom", "x")]
    await evals.evaluate(shouter(mute=[f"w{n}" for n in range(10)]), cases, name=MARKUP)
    await evals.evaluate(shouter(mute=["w20"]), cases, name="after")
    await update(page)
    await expect(page.locator(".plot circle")).to_have_count(2)
    await page.get_by_role("link", name="after").click()
    await expect(page.locator(".overview")).to_contain_text("96.2%")
    await page.get_by_role("link", name="Next").click()
    await expect(page.locator(".case .badge")).to_have_text(["passed", "error"])
    assert MARKUP in await page.locator(".case h3").first.inner_text() and EMAIL not in await page.content()

    await page.get_by_label("Compare with").select_option(MARKUP)
    await expect(page.locator(".verdict")).to_contain_text("Better: 10 of 52 cases got better and 1 got worse")
    await expect(page.locator(".case").first.locator(".badge")).to_have_text(["worse", "failed", "passed"])
    this, baseline = [await page.locator(f"[data-role={r}] circle").bounding_box() for r in ("this", "baseline")]
    assert this["y"] < baseline["y"]
    assert await fits_a_phone(page)

    await page.get_by_role("link", name="Worse 1").click()
    await expect(page.locator(".case")).to_have_count(1)
    await page.get_by_role("link", name="Run", exact=True).first.click()
    await expect(page.locator(".task")).to_have_text("w20")
    await expect(page.locator(".origin")).to_contain_text("a trial of an evaluation")
    assert (await viewer.get("runs"))["runs"] == []
    assert (await viewer.request("/api/evaluation", {"name": "none"})).status == 404


async def test_dots_in_one_place_can_be_told_apart_and_erased_texts_go(viewer, page):
    for name in "abcdefgh":
        await evals.evaluate(shouter(), [Case("secret", "SECRET", labels={"tenant": "acme"})], name=name)
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto(f"{viewer.url}#evaluations=all")
    await expect(page.locator(".legend li")).to_have_text([f"{n}{name}" for n, name in enumerate("hgfedcba", 1)])
    await expect(page.locator(".point text")).to_have_text(list("12345678"))
    dots = [await dot.bounding_box() for dot in await page.locator(".point circle").all()]
    assert all(dist((a["x"], a["y"]), (b["x"], b["y"])) >= a["width"] for a, b in combinations(dots, 2))

    await page.get_by_role("link", name="a", exact=True).click()
    await expect(page.locator(".case h3")).to_have_text("secret")
    await runs.erase({"tenant": "acme"})
    await update(page)
    await expect(page.locator(".case h3")).to_have_text("(deleted with its run)")


async def test_a_trial_that_never_started_has_no_link(viewer):
    await evals.evaluate(shouter(), [Case("a", "A"), Case(12, "x")], name="n")
    trials = [case["sides"][0][0] for case in (await viewer.get("evaluation", name="n"))["cases"]]
    assert [(trial["status"], bool(trial["run"])) for trial in trials] == [("passed", True), ("error", False)]
