"""Replies with no finish reason, and reasoning that only a closing tag marks."""

import pytest

from surefoot import Agent, ModelSettings
from surefoot.errors import ProviderError
from tests.models.server import HELLO, chunk, events, sse, whole
from tests.models.test_replies import STOP, ignore
from tests.support.provider import PROTOCOLS, Provider

USAGE = {"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 7}}
CALL = {"index": 0, "id": "c1", "function": {"name": "pay", "arguments": "{}"}}


@pytest.mark.parametrize("delta", [{"content": "The total is 1"}, {"tool_calls": [CALL]}])
async def test_half_a_reply_and_then_done_is_asked_again(server, delta):
    model = server.model("openai", sse(chunk(**delta), "[DONE]"), sse(*events("openai", "The total is 12")))
    *_, last = [event async for event in Agent("a", llm=model).stream("Add up")]
    assert (last.result.content, last.result.tool_calls_failed, len(server.seen)) == ("The total is 12", [], 2)


async def test_usage_ends_a_reply_only_from_a_vendor_that_gives_no_reasons(server):
    reasonless = sse(chunk(content="Hi"), USAGE, "[DONE]")
    model = server.model("openai", reasonless, reasonless, sse(*events("openai")), reasonless)
    assert (await model.ask(HELLO, on_text=ignore)).finish == "stop"
    assert (await model.ask(HELLO, settings=ModelSettings(max_tokens=7), on_text=ignore)).finish == "length"
    await model.ask(HELLO, on_text=ignore)
    with pytest.raises(ProviderError, match="no finish reason"):
        await model.ask(HELLO, on_text=ignore)


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("thinking...\n</think>\n\nbilling", "billing"),
        ("It is about money.</think>billing", "billing"),
        ('A draft: {"a": 1} </think>\n{"a": 2}', '{"a": 2}'),
        ("</think>\n\nbilling", "billing"),
        ("Close it with </think> as usual.", None),
        ("The tag is `</think>`.", None),
        ("```\nx\n</think>\n```", None),
        ('{"tag": "a</think>b"}', None),
    ],
)
async def test_reasoning_before_a_lone_closing_tag_is_not_the_answer(server, content, answer):
    stream = sse(*(chunk(content=character) for character in content), STOP, "[DONE]")
    assert (await server.model("vllm", stream).ask(HELLO, on_text=ignore)).text == (answer or content)
    taught = server.model("vllm", whole("openai", content))
    assert (await taught.ask(HELLO)).text == (answer or content)
    for model in (taught, server.model("vllm/Qwen/QwQ-32B", stream)):
        shown = []
        assert (await model.ask(HELLO, on_text=shown.append)).text == "".join(shown) == (answer or content)


async def test_reasoning_in_its_own_field_lets_the_text_stream(server):
    pieces, shown = ["a\n", "</think>", "\nb"], []
    stream = sse(chunk(reasoning_content="Hm."), *(chunk(content=piece) for piece in pieces), STOP, "[DONE]")
    reply = await server.model("vllm/deepseek-r1", stream).ask(HELLO, on_text=shown.append)
    assert (shown, reply.text) == (pieces, "".join(pieces))


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_reply_keeps_its_id_its_model_and_its_reasoning_tokens(streamed):
    with Provider(thinking=True) as provider:
        replies = [await provider.model(p).ask(HELLO, on_text=ignore if streamed else None) for p in PROTOCOLS]
    assert [(reply.response_id, reply.response_model) for reply in replies] == [(n, "fake") for n in "1234"]
    assert [reply.usage.reasoning_tokens for reply in replies] == [4] * 4
