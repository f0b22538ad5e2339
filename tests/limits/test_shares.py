"""Reports of shares: of a ceiling that is used, and of the input that came from a cache."""

import math

import pytest

from surefoot import Agent, Budget, runs
from tests.limits.test_reports import surefoot
from tests.support.provider import Provider


async def test_the_fullest_counts_come_first_whatever_their_size(either):
    ceilings = {"small": 0.05, "free": math.inf}
    budget = Budget(lambda labels: ceilings.get(labels["tenant"], 200), per="tenant")
    with Provider(lambda request: "Done.") as provider:
        agent = Agent("a", llm=provider.model(), budgets=[budget], memory=False)
        for tenant, words in (("free", 3000), ("big", 2000), ("small", 10), ("large", 1000)):
            await agent.run("word " * words, labels={"tenant": tenant})
    assert [row["keys"]["tenant"] for row in await surefoot("limits", "--json")] == ["small", "big", "large", "free"]
    assert "tenant=small" in await surefoot("limits", "--limit", "1")


async def test_the_share_of_the_input_that_came_from_the_cache(either):
    with Provider(lambda request: "Done.", cache=True) as provider:
        agent = Agent("a", "word " * 4000, llm=provider.model(), memory=False)
        for run_id in "abcd":
            await agent.run("Go.", run_id=run_id, labels={"tenant": "acme"})
    assert "Cache   0% of the input" in await surefoot("runs", "show", "a")
    assert (await surefoot("runs", "show", "b", "--json"))["cached_share"] == pytest.approx(1, abs=0.01)
    await runs.delete("b")
    total = (await surefoot("cost", "--by", "tenant", "--json"))["total"]
    assert total["cached_tokens"] / total["input_tokens"] == pytest.approx(0.75, abs=0.01)
    printed = await surefoot("cost")
    assert "CACHED" in printed and "75% of the input came from the cache." in printed
