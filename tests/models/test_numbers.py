"""Integers past 64 bits, from the model to the tool and back into the next request."""

import pytest

from surefoot import Agent, Price
from tests.models.server import PROVIDERS, events, sse, whole

LARGE, SMALL = 123456789012345678901234567890123456789, -(2**63) - 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_tool_gets_long_integers_exactly(server, provider, stream):
    got = []

    def transfer(amount: int, offsets: list[int], to: str):
        got.append((amount, offsets, to))

    calls = [("c1", "transfer", {"amount": LARGE, "offsets": [SMALL], "to": "kim@example.org"})]
    answers = [sse(*events(provider, "Hi", c)) if stream else whole(provider, "Hi", c) for c in (calls, ())]
    agent = Agent("bank", "Pay.", llm=server.model(provider, *answers, price=Price(1, 1)), tools=[transfer])
    if stream:
        assert [event async for event in agent.stream("Pay")][-1].type == "result"
    else:
        await agent.run("Pay")
    assert got == [(LARGE, [SMALL], "kim@example.org")]
    assert b"%d" % LARGE in server.seen[1].raw
    assert b"[%d]" % SMALL in server.seen[1].raw
