"""One adapter per contender. Copy one, set its ``# requires:`` line, and write four functions:

    connect(base_url) -> model      the HTTP client and model object, made once per process
    build(model, tools) -> agent    with INSTRUCTIONS, and room for MAX_TURNS model calls
    async run(agent, prompt) -> str                   runs must not share history
    stream(agent, prompt) -> AsyncIterator[str]       one item per text delta

The workloads ``readonly`` and ``chat`` need one more each:

    readonly(tool) -> tool                            declares that it changes nothing
    async converse(agent, prompt, id) -> str          one turn of a stored conversation

One that leaves old results out of long requests also needs ``showing_all(agent) -> agent``, which turns that off.

``# requires:`` words go to ``uv pip install``, run in benchmarks/.
``NAME+aiohttp`` runs the same adapter with aiohttp installed and AIOHTTP set.
"""

import os
from collections.abc import Callable
from typing import Any

Tool = Callable[..., Any]  # Sync or async.

MODEL = "gpt-5.4-mini"
API_KEY = "not-a-key"
INSTRUCTIONS = "You are a helpful assistant."
MAX_TURNS = 1000
TIMEOUT_S = 600  # The OpenAI SDK's 5 s connect timeout fires in fanout when its event loop is busy.
AIOHTTP = "BENCH_AIOHTTP" in os.environ
