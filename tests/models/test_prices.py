import math
import os
import random
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from surefoot.errors import UsageError
from surefoot.models import FREE, Model, Price, client_of
from surefoot.models.vendors import AUTO
from surefoot.types import ModelSettings, Usage

DOLLAR = 10**12


def test_cache_writes_have_no_base_charge_on_top():
    usage = Usage(10_000, cache_write_tokens=10_000)
    for model in (Model("anthropic/claude-sonnet-4-5"), Model("openai/mine", price=Price(3, 15, 0.3, 3.75))):
        assert client_of(model).pricing().cost(usage) == 375 * DOLLAR // 10_000


def test_own_prices_are_exact_and_cache_defaults_to_input():
    pricing = client_of(Model("vllm/mine", price=Price(0.1, 0.07))).pricing()
    assert pricing.cost(Usage(3, 1, cached_tokens=1, cache_write_tokens=1)) == 370_000
    assert pricing.rates(10) == (100_000, 70_000, 0)


@pytest.mark.parametrize("value", [-1, math.nan, math.inf, "3", None, True])
def test_bad_prices(value):
    with pytest.raises(UsageError, match="per million"):
        Price(1, value)


def test_long_context_rates_apply_only_past_the_threshold():
    pricing = client_of(Model("anthropic/claude-sonnet-4-5")).pricing()
    assert pricing.rates(200_000) == (3_750_000, 15_000_000, 0)
    assert pricing.rates(200_001) == (7_500_000, 22_500_000, 0)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "azure", "groq", "deepseek", "mistral"])
def test_costs_equal_those_of_genai_prices_and_stay_within_the_rates(provider, monkeypatch):
    listed, rng, checked = {"gemini": "google"}.get(provider, provider), random.Random(provider), 0
    for entry in get_snapshot().find_provider(None, listed, None).models:
        pricing = client_of(Model(f"{provider}/{entry.id}", base_url="http://127.0.0.1:1")).pricing()
        for _ in range(4 if pricing else 0):
            now = rng.uniform(1.7e9, 1.83e9)
            input = rng.choice([200_000, 272_001, rng.randrange(10**6)])
            usage = Usage(input, rng.randrange(9999), rng.randrange(input // 2), rng.randrange(input // 2))
            counts = genai_prices.Usage(
                input_tokens=input,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cached_tokens,
                cache_write_tokens=usage.cache_write_tokens,
            )
            when = datetime.fromtimestamp(now, UTC)
            expected = genai_prices.calc_price(counts, entry.id, provider_id=listed, genai_request_timestamp=when)
            with monkeypatch.context() as clock:
                clock.setattr("time.time", lambda now=now: now - 600)
                per_input, per_output, per_request = pricing.rates(input + 5)
                clock.setattr("time.time", lambda now=now: now)
                cost = pricing.cost(usage)
            assert cost == expected.total_price * DOLLAR, entry.id
            assert cost <= input * per_input + usage.output_tokens * per_output + per_request
            checked += 1
    assert checked > 20


def test_free_and_unpriced_models():
    assert client_of(Model("ollama/qwen3:8b")).pricing() is FREE
    assert client_of(Model("ollama/qwen3:8b", base_url="https://ollama.com/v1")).pricing() is None
    assert client_of(Model("ollama/gpt-oss:120b-cloud")).pricing() is None
    assert client_of(Model("openai/never-heard-of-it")).pricing() is None
    assert all(client_of(Model(id)).pricing() for id in AUTO)


def test_openai_pointed_at_a_known_vendor_has_that_vendors_prices():
    pointed = Model("openai/openai/gpt-oss-120b", base_url="https://api.groq.com/openai/v1")
    assert client_of(pointed).pricing().rates(1) == client_of(Model("groq/openai/gpt-oss-120b")).pricing().rates(1)
    assert client_of(pointed).window() == 131_072


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache folder with XDG_CACHE_HOME")
def test_a_second_process_does_not_load_the_table(tmp_path):
    code = (
        "import sys; from surefoot.models import Model, client_of;"
        "print(client_of(Model('openai/gpt-4o')).pricing().rates(1)[:], 'genai_prices' in sys.modules)"
    )

    def run():
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip()

    assert [run(), run()] == ["(2500000, 10000000, 0) True", "(2500000, 10000000, 0) False"]
    (entry,) = tmp_path.rglob("*.json")
    entry.write_bytes(entry.read_bytes().replace(b"openai/gpt-4o ", b"openai/gpt-4o 1").replace(b"2500000", b"1"))
    assert run() == "(2500000, 10000000, 0) True"


def test_a_window_of_ones_own_wins_but_does_not_lower_what_is_reserved():
    client = client_of(Model("anthropic/claude-haiku-4-5", api_key="key", context_window=8000))
    request = client.prepare([{"role": "user", "content": "x" * 150_000}], (), ModelSettings(), None, False)
    assert client.window() == 8000 and request.input_bound > 150_000
    assert client_of(Model("vllm/mine", context_window=4096)).window() == 4096
    for bad in (0, -1, 1.5, "8k", True):
        with pytest.raises(UsageError, match="context_window"):
            Model("vllm/mine", context_window=bad)
