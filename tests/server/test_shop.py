"""The example shop, on the real local model."""

import runpy

import pytest

from tests.server.conftest import events_in, path_of
from tests.support import ROOT


async def result_of_call(staff, run_id):
    """The run is then stopped, since the model is slow to word its answer."""
    async with staff.open(f"/runs/{run_id}/events") as response:
        result = await anext(event["result"] async for event in events_in(response) if event["type"] == "tool_return")
    await staff.ok(f"/runs/{run_id}/cancel", {})
    return result


@pytest.mark.xdist_group("local")
async def test_a_refund_with_approval_and_limits_and_a_webhook(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop = await serve(runpy.run_path(str(ROOT / "examples/shop.py"))["app"])
    kim, sam, lee = (shop.at(shop.url + "/chat").as_(name) for name in ("kim", "sam", "lee"))

    item, _ = await kim.paused("Refund 250 for order 1042", agent="support")
    assert await lee.ok("/pending") == []
    await sam.ok(path_of(item), {"verdict": "approve"})
    assert await result_of_call(sam, item["run_id"]) == "Refunded $250.00 for order 1042."
    assert "limit" in (await result_of_call(sam, await kim.start("Refund 50 for order 1042", agent="support"))).lower()
    assert (tmp_path / "payments.txt").read_text() == "acme 1042 250.00\n"

    item, _ = await kim.paused("Book a pickup for order 1042", agent="support")
    assert (await shop.call("/webhooks/collected/acme/1042", {}))[0] == 401
    await shop.call("/webhooks/collected/acme/1042", {}, headers={"X-Carrier-Secret": "demo"})
    assert "has been collected" in await result_of_call(sam, item["run_id"])
