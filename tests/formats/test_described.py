from pathlib import Path

import pytest

from surefoot import tool
from surefoot.errors import ReplayMismatchError
from surefoot.testing import replay
from tests.formats.described import Quote, agent, price

EXPORT = Path(__file__).with_name("export-1-described.jsonl")


async def test_a_recording_with_fewer_descriptions_replays_but_an_edit_still_shows():
    assert isinstance((await replay(agent, EXPORT)).output, Quote)
    with pytest.raises(ReplayMismatchError):
        await replay(agent.clone(tools=[tool(price, description="Look up a discount.")]), EXPORT)
