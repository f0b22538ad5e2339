"""Reading replies, sound and broken, in each protocol."""

import asyncio
import json
import random

import pytest

from surefoot.errors import ContextWindowExceededError, ProviderError
from surefoot.types import ModelSettings, Usage
from tests.models.server import HELLO, KEY, PROVIDERS, SSE, Answer, chunk, events, split, sse, whole

each_provider = pytest.mark.parametrize("provider", PROVIDERS)
STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
CALLS = [("c1", "pay", {"to": "Zoë", "amount": 12}), ("c2", "list", {})]


def ignore(text):
    pass


async def error_of(model, stream=False, settings=None):
    with pytest.raises(ProviderError) as caught:
        await model.ask(HELLO, settings=settings, on_text=ignore if stream else None)
    assert str(caught.value).isprintable()
    assert KEY not in str(caught.value) + caught.value.message
    return caught.value


@each_provider
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_a_stream_split_anywhere_equals_the_whole_reply(server, provider, newline):
    text = "One moment, 世界 🙂"
    plain = await server.model(provider, whole(provider, text, CALLS)).ask(HELLO)
    assert (plain.text, plain.finish, plain.usage) == (text, "tool_calls", Usage(30, 7, 20))
    assert [(call.id, call.name, call.arguments) for call in plain.tool_calls] == CALLS

    body = "\ufeff" + ": a comment\n\nevent: x\n".join(sse(*events(provider, text, CALLS)).body)
    body = body.replace("\n", newline).encode()
    for seed in range(5):
        shown = []
        model = server.model(provider, Answer(split(body, random.Random(seed), 150), content_type=SSE))
        assert await model.ask(HELLO, on_text=shown.append) == plain
        assert shown == ["One ", "moment, ", "世界 ", "🙂"]
    assert server.connections == 1


@each_provider
async def test_no_part_of_a_stream_is_an_answer(server, provider):
    body = "".join(sse(*events(provider, "Two words", CALLS[:1])).body).encode().rstrip()
    boundaries = [index + 2 for index in range(len(body)) if body.startswith(b"\n\n", index)]
    for end in {0, len(body) - 1, *boundaries, *random.Random(1).sample(range(len(body)), 20)}:
        for then in ("end", "drop"):
            error = await error_of(server.model(provider, Answer(body[:end], content_type=SSE, then=then)), True)
            assert error.retryable and error.billed


@each_provider
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>Sign in</html>",
        b"{}",
        b"[]",
        b"null",
        b'{"choices": [], "candidates": [], "content": [], "output": []}',
        b'{"choices": [7], "candidates": [7], "content": [7], "output": [7]}',
        b'{"error": {"message": "Try later"}}',
        b"[" * 100_000,
    ],
    ids=lambda body: str(body[:20]),
)
async def test_a_200_that_is_no_reply(server, provider, stream, body):
    error = await error_of(server.model(provider, body), stream)
    assert (error.status, error.retryable, error.billed) == (200, True, True)
    assert (b"Try later" in body) == ("Try later" in error.message)


@each_provider
async def test_damaged_replies_give_an_answer_or_a_provider_error(server, provider):
    rng = random.Random(provider)

    def damage(value):
        if rng.random() < 0.06:
            return rng.choice([None, 7, -1, 1.5, True, "x", "", [], [None], {}, {"a": 1}])
        if isinstance(value, dict):
            return {key: damage(child) for key, child in value.items() if rng.random() > 0.02}
        return [damage(child) for child in value] if isinstance(value, list) else value

    outcomes = set()
    for turn in range(150):
        stream = sse(*map(damage, events(provider, "Hi", CALLS[1:])))
        model = server.model(provider, stream if turn % 2 else json.dumps(damage(whole(provider, "Hi", CALLS))))
        try:
            reply = await model.ask(HELLO, on_text=ignore)
        except ProviderError as error:
            outcomes.add(error.billed and "error")
        else:
            assert isinstance(reply.text, str) and json.dumps(reply.message) and reply.usage.output_tokens >= 0
            outcomes.add("reply")
    assert outcomes == {"error", "reply"}


@each_provider
async def test_an_error_event_ends_the_stream(server, provider):
    failed = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    *start, last = events(provider)
    error = await error_of(server.model(provider, sse(*start, failed, last)), True)
    assert "Overloaded" in error.message and error.retryable and error.billed
    assert error.usage == (Usage(30, 7, 20) if provider in ("openai", "anthropic") else None)


@each_provider
async def test_the_last_call_of_a_cut_off_reply_never_runs(server, provider):
    reply = await server.model(provider, whole(provider, "", CALLS, cut=True)).ask(HELLO)
    assert reply.finish == "length"
    assert [bool(call.error) for call in reply.tool_calls] == [False, True]


@pytest.mark.parametrize("provider", ["openai", "openai-responses"])
@pytest.mark.parametrize("arguments", ["{'n': 4}", '{"amount": 12', "[1]", '"x"', '{"a":' * 70 + "1" + "}" * 70])
async def test_unreadable_arguments(server, provider, arguments):
    reply = await server.model(provider, whole(provider, "", [("c", "pay", arguments)])).ask(HELLO)
    assert reply.tool_calls[0].error and reply.message["tool_calls"][0]["function"]["arguments"] == "{}"


@each_provider
async def test_call_ids_are_unique_in_the_conversation(server, provider):
    model = server.model(provider, whole(provider, "", [(id, "pay", {}) for id in ("a", "a", "", None)]))
    first = await model.ask(HELLO)
    results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in first.tool_calls]
    second = await model.ask([*HELLO, first.message, *results])
    ids = [call.id for call in first.tool_calls + second.tool_calls]
    assert ids[0] == "a" and all(ids) and len(set(ids)) == 8


@pytest.mark.parametrize("ids", [("a", "b"), ("a", "a"), (None, None)])
async def test_streamed_calls_that_share_an_index(server, ids):
    calls = [{"index": 0, "id": id, "function": {"name": "f", "arguments": f'{{"n":{n}}}'}} for n, id in enumerate(ids)]
    model = server.model("openai", sse(*(chunk(tool_calls=[call]) for call in calls), STOP, "[DONE]"))
    assert [call.arguments for call in (await model.ask(HELLO, on_text=ignore)).tool_calls] == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize(
    ("content", "visible"),
    [
        ("<think>hm</think>Yes", "Yes"),
        ("\n<think>a < b</think>\n\n Yes no", "Yes no"),
        ("<think>never closed", ""),
        ("<thin", "<thin"),
        (" <b>Use <think>x</think>", " <b>Use <think>x</think>"),
    ],
)
async def test_a_leading_think_block_is_hidden(server, content, visible):
    for cut in range(len(content)):
        shown = []
        model = server.model(
            "groq", sse(chunk(content=content[:cut]), *(chunk(content=c) for c in content[cut:]), STOP, "[DONE]")
        )
        assert (await model.ask(HELLO, on_text=shown.append)).text == "".join(shown) == visible


@each_provider
async def test_missing_usage_is_estimated(server, provider):
    reply = {key: value for key, value in whole(provider).items() if not key.startswith("usage")}
    usage = (await server.model(provider, reply).ask(HELLO)).usage
    assert usage.estimated and usage.input_tokens > 0 and usage.output_tokens > 0


@pytest.mark.parametrize(
    ("provider", "body"),
    [
        ("openai", {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}),
        ("openai", {"choices": [{"message": {"content": ""}, "finish_reason": "content_filter"}]}),
        ("openai-responses", {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]}),
        ("anthropic", {"content": [], "stop_reason": "refusal"}),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}),
        ("gemini", {"candidates": [{"finishReason": "RECITATION"}]}),
    ],
)
async def test_refusals(server, provider, body):
    assert (await server.model(provider, body).ask(HELLO)).finish == "refusal"


async def test_an_anthropic_reply_without_content_is_an_answer_only_if_the_model_ran(server):
    silent = whole("anthropic") | {"content": []}
    assert (await server.model("anthropic", silent).ask(HELLO)).text == ""
    silent["usage"]["output_tokens"] = 0
    assert (await error_of(server.model("anthropic", silent))).retryable


async def test_a_malformed_gemini_call_comes_with_feedback(server):
    body = whole("gemini") | {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}
    error = await error_of(server.model("gemini", body))
    assert error.retryable and error.feedback and error.usage == Usage(30, 7, 20)


@pytest.mark.parametrize(
    ("status", "fields", "headers", "retryable", "retry_after", "billed"),
    [
        (429, {}, {"Retry-After": "1.5"}, True, 1.5, False),
        (429, {}, {"Retry-After": "9", "retry-after-ms": "20"}, True, 0.02, False),
        (429, {}, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, True, 0, False),
        (429, {}, {"Retry-After": "nan"}, True, None, False),
        (429, {"details": [{"retryDelay": "36s"}]}, {}, True, 36, False),
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerDay"}]}]}, {}, False, None, False),
        (429, {"code": "insufficient_quota"}, {}, False, None, False),
        (429, {"details": {"error_code": "workspace_spend_limit_reached"}}, {}, False, None, False),
        (401, {}, {}, False, None, False),
        (402, {}, {}, False, None, False),
        (400, {}, {"x-should-retry": "true"}, True, None, False),
        (500, {}, {"x-should-retry": "false"}, False, None, False),
        (529, {}, {}, True, None, False),
        (504, {}, {}, True, None, True),
        (200, {"code": "insufficient_quota"}, {}, False, None, True),
    ],
)
async def test_what_an_error_means(server, status, fields, headers, retryable, retry_after, billed):
    body = {"error": {"message": f"Not\nnow,\x1b {KEY}.", **fields}}
    error = await error_of(server.model("openai", Answer(body, status, headers=headers)))
    assert (error.status, error.retryable, error.retry_after, error.billed) == (status, retryable, retry_after, billed)
    assert "Not now, ***." in error.message


async def test_an_html_error_page(server):
    error = await error_of(server.model("openai", Answer("<html><h1>Bad\nGateway</h1></html>", 502, "text/html")))
    assert error.message.endswith("502: Bad Gateway") and error.retryable and not error.billed


@pytest.mark.parametrize(
    "message",
    [
        "prompt is too long: 210000 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit: 190000 + 16384 > 200000",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        "This model's maximum context length is 128000 tokens. You requested 140000 (16384 in the completion).",
    ],
)
async def test_context_overflow(server, message):
    error = await error_of(server.model("openai", Answer({"error": {"message": message}}, 400)))
    assert isinstance(error, ContextWindowExceededError) and not error.retryable


@pytest.mark.parametrize(
    ("message", "cap"),
    [
        ("max_tokens is too large: 16384. This model supports at most 4096 completion tokens.", 4096),
        ("max_tokens: 16384 > 8192, which is the maximum allowed for claude-3-5-haiku-20241022", 8192),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8,000]", 8000),
        ("maxOutputTokens value of 16384 but the supported range is from 1 (inclusive) to 8193 (exclusive)", 8192),
        ("max_completion_tokens is too large", 8192),
        ("This model's maximum context length is 8192 tokens. You requested 16400 (16384 in the completion).", 2048),
    ],
)
async def test_a_default_cap_that_is_too_large_is_lowered(server, message, cap):
    refusal = Answer({"error": {"message": message}}, 400)
    model = server.model("openai", refusal, refusal, whole("openai"))
    assert not (await error_of(model, settings=ModelSettings(max_tokens=16384))).retryable
    error = await error_of(model)
    assert (error.retryable, error.retry_after, error.billed) == (True, 0, False)
    await model.ask(HELLO)
    assert [seen.body["max_completion_tokens"] for seen in server.seen] == [16384, 16384, cap]


async def test_a_server_that_wants_the_newer_cap_field(server):
    refusal = Answer({"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}}, 400)
    model = server.model("openai/house-model", refusal, whole("openai"))
    assert (await error_of(model)).retryable
    await model.ask(HELLO)
    caps = [[key for key in seen.body if key.startswith("max_")] for seen in server.seen]
    assert caps == [["max_tokens", "max_completion_tokens"], ["max_completion_tokens"]]


@pytest.mark.parametrize("refusals", [1, 2])
async def test_an_unknown_server_gets_both_caps_unless_one_is_all_that_it_takes(server, refusals):
    model = server.model("openai/house-model", *[Answer({"error": "Unknown field"}, 400)] * refusals, whole("openai"))
    await (model.ask(HELLO) if refusals == 1 else error_of(model))
    await model.ask(HELLO)
    assert [sum(key.startswith("max_") for key in seen.body) for seen in server.seen] == [2, 1, refusals]


@pytest.mark.parametrize("start", [b'{"a": "', b"data: "])
async def test_a_reply_past_the_size_limit_is_refused_before_it_ends(server, start):
    error = await error_of(server.model("openai", Answer((start, *[b"x" * 2**20] * 18), then="stall")), True)
    assert "16 MB" in error.message and error.billed and not error.retryable


async def test_an_endless_stream_is_refused(server):
    pieces = sse(chunk(content="x" * 2**20)).body * 66
    assert "64 MB" in (await error_of(server.model("openai", Answer(pieces, then="stall")), True)).message


async def test_plain_json_in_answer_to_a_stream_still_reaches_on_text(server):
    shown = []

    async def on_text(text):
        await asyncio.sleep(0)
        shown.append(text)

    await server.model("openai", whole("openai")).ask(HELLO, on_text=on_text)
    assert shown == ["Hi"]


@pytest.mark.parametrize("kind", [TimeoutError, KeyError, ConnectionResetError])
async def test_an_exception_from_on_text_passes_through(server, kind):
    def on_text(text):
        raise kind("mine")

    with pytest.raises(kind, match="mine"):
        await server.model("openai", sse(*events("openai"))).ask(HELLO, on_text=on_text)


@pytest.mark.parametrize(("reason", "finish"), [("content_filter", "refusal"), ("length", "length")])
async def test_a_refusal_or_cut_off_with_no_message_is_not_a_fault(server, reason, finish):
    ending = {"choices": [{"delta": {}, "finish_reason": reason}]}
    for answer in (ending, sse(ending, "[DONE]")):
        reply = await server.model("openai", answer).ask(HELLO)
        assert (reply.text, reply.finish) == ("", finish)
