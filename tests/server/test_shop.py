"""The example shop, on the real local model."""

import runpy

import pytest

from tests.server.conftest import path_of
from tests.support import ROOT


@pytest.mark.xdist_group("local")
async def test_a_refund_with_approval_and_limits_and_a_webhook(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop = await serve(runpy.run_path(str(ROOT / "examples/shop.py"))["app"])
    kim, sam, lee = (shop.at(shop.url + "/chat").as_(name) for name in ("kim", "sam", "lee"))

    item, paused_at = await kim.paused("Refund 250 for order 1042", agent="support")
    assert await lee.ok("/pending") == []
    await sam.ok(path_of(item), {"verdict": "approve"})
    assert (await kim.events(item["run_id"], after=paused_at))[-1]["type"] == "result"
    again = await sam.events(await kim.start("Refund 50 for order 1042", agent="support"))
    assert "limit" in next(event["result"] for event in again if event["type"] == "tool_return").lower()
    assert (tmp_path / "payments.txt").read_text() == "acme 1042 250.00\n"

    item, paused_at = await kim.paused("Book a pickup for order 1042", agent="support")
    assert (await shop.call("/webhooks/collected/acme/1042", {}))[0] == 401
    await shop.call("/webhooks/collected/acme/1042", {}, headers={"X-Carrier-Secret": "demo"})
    assert "has been collected" in str(await sam.events(item["run_id"], after=paused_at))
