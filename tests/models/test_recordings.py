"""Real provider traffic, served again."""

import json
import random

import pytest

from surefoot.errors import ProviderError
from surefoot.models.vendors import VENDORS
from tests.models.server import HELLO, Answer, split
from tests.support import SHARED, need

RECORDINGS = sorted((SHARED / "wire").glob("*/*.json"))


def test_the_recordings_are_there():
    need(RECORDINGS, "../shared/wire is missing")


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
async def test_recording_whole_and_split(server, path):
    recording = json.loads(path.read_text(encoding="utf-8"))
    provider, expect, body = recording["protocol"], recording["expect"], recording["body"].encode()
    if provider == "openai-chat":
        provider = recording["vendor"] if recording["vendor"] in VENDORS else "openai"
    splits = random.Random(path.name)
    for pieces in (body, split(body, splits), split(body, splits, 200)):
        model = server.model(provider, Answer(pieces, recording["status"], recording["content_type"]))
        shown = []
        asking = model.ask(HELLO, on_text=shown.append if recording["stream"] else None)
        if "error" in expect:
            with pytest.raises(ProviderError) as caught:
                await asking
            assert expect["error"] in str(caught.value)
            assert caught.value.status == recording["status"]
            assert caught.value.retryable == (b"tool_use_failed" in body)
            continue
        reply = await asking
        assert expect == {
            "text": reply.text,
            "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls],
            "input_tokens": reply.usage.input_tokens,
            "output_tokens": reply.usage.output_tokens,
            "cached_tokens": reply.usage.cached_tokens,
            "finish": reply.finish,
        }
        assert "".join(shown) == (reply.text if recording["stream"] else "")
        assert all(call.id and not call.error for call in reply.tool_calls)
