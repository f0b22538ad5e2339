"""A provider's readable reasoning is handed up, apart from the answer."""

import pytest

from surefoot import ModelSettings
from surefoot.models import client_of
from tests.models.server import HELLO, chunk, sse, whole
from tests.support.provider import PROTOCOLS, Provider

END = [{"choices": [{"delta": {}, "finish_reason": "stop"}]}, "[DONE]"]


async def ask(model, stream):
    """The reply, and the pieces of reasoning and text in the order in which they came."""
    client, pieces = client_of(model), []

    async def on_reasoning(piece):
        pieces.append(("reasoning", piece))

    request = client.prepare(HELLO, (), ModelSettings(), None, stream)
    request.on_reasoning = on_reasoning
    reply = await client.send(request, 100, (lambda piece: pieces.append(("text", piece))) if stream else None)
    assert "".join(piece for kind, piece in pieces if kind == "reasoning") == reply.reasoning
    return reply, [kind for kind, _ in pieces]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_each_protocol_gives_its_reasoning_before_the_answer(protocol, stream):
    with Provider(thinking=True) as provider:
        reply, kinds = await ask(provider.model(protocol), stream)
    assert reply.reasoning.startswith("Let me think.") and reply.text == "Hello."
    assert kinds == sorted(kinds) and "reasoning" not in reply.message


@pytest.mark.parametrize(
    "deltas",
    [
        [{"content": piece} for piece in ("<thi", "nk>It is a ", "plain greeting.</th", "ink>Hi")],
        [{"content": "It is a plain greeting.</think>Hi"}],
        [{"reasoning": "It is a plain greeting.", "reasoning_details": [{"text": "It is a plain greeting."}]}],
        [{"reasoning_details": [{"type": "reasoning.summary", "summary": "It is a plain greeting."}]}],
        [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "It is a plain greeting."}]}]}],
    ],
    ids=["tags", "closing tag", "OpenRouter", "details only", "Mistral"],
)
async def test_each_chat_servers_own_form_is_read_once(server, deltas):
    reply, _ = await ask(server.model("vllm", sse(*(chunk(**delta) for delta in deltas), *END)), stream=True)
    assert reply.reasoning == "It is a plain greeting." and "greeting" not in reply.text


async def test_reasoning_that_is_only_encrypted_gives_nothing(server):
    body = whole("openai-responses")
    body["output"].insert(0, {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "secret"})
    reply, kinds = await ask(server.model("openai-responses", body), stream=False)
    assert (reply.reasoning, kinds) == ("", [])
