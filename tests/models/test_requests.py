"""What we send: valid by the official SDKs' types, and by a provider that refuses what the real ones do."""

import base64
import itertools
import json
import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from surefoot.errors import ProviderError, UsageError
from surefoot.models import Model, Price, attachment, client_of, schema_problems
from surefoot.types import ModelSettings, Sealed
from tests.models.server import HELLO, PROVIDERS, Answer, chunk, events, sse, whole
from tests.support.provider import PROTOCOLS, Call, Provider

each_provider = pytest.mark.parametrize("provider", PROVIDERS)
PNG = b"\x89PNG\r\n\x1a\n" + bytes(300_000)
PDF = b"%PDF-1.4\n<< /Type /Pages /Count 2 >> << /Type /Page >> << /Type/Page >>"
WEATHER = {
    "name": "weather",
    "description": "The weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
DEFAULTS = ModelSettings()


def call(id, arguments='{"city": "Oslo"}'):
    return {"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}}


UNTIDY = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "content": None, "tool_calls": [call("functions.weather:0"), call("x" * 90, "{'n': 4}")]},
    {"role": "tool", "tool_call_id": "functions.weather:0", "content": ""},
    {"role": "tool", "tool_call_id": "x" * 90, "content": "No such city", "is_error": True},
    {"role": "user", "content": " "},
    {"role": "assistant", "content": ""},
    {"role": "user", "content": [{"type": "text", "text": "And this?"}, attachment(PNG[:20]), attachment(PDF)]},
    {"role": "system", "content": "Finish now."},
    {"role": "assistant", "content": "One."},
    {"role": "assistant", "content": "Two.", "provider_data": {"by": "other/x", "parts": [["keep", 0, {"a": 1}]]}},
]


class Card(BaseModel):
    kind: Literal["card"]
    digits: str = Field(pattern=r"^\d{4}$", min_length=4)


class Cash(BaseModel):
    kind: Literal["cash"]
    default: float = Field(1.0, gt=0)


class Order(BaseModel):
    payment: Card | Cash = Field(discriminator="kind")
    change: Cash = Field(description="What is given back.")
    items: list[str] = Field(min_length=2)
    note: str | None = None


class Folder(BaseModel):
    children: list["Folder"]


class Counts(BaseModel):
    counts: dict[str, int]


class Loose(BaseModel):
    value: Any


def output(model):
    return {"name": f"list[{model.__name__}]", "schema": model.model_json_schema()}


async def send(model, messages=HELLO, tools=(), settings=DEFAULTS, output=None, stream=False):
    return await client_of(model).send(client_of(model).prepare(messages, tools, settings, output, stream), 2000, None)


@cache
def adapter(provider, stream):
    if provider == "anthropic":
        from anthropic.types import message_create_params as types
    elif provider == "openai":
        from openai.types.chat import completion_create_params as types
    else:
        from openai.types.responses import response_create_params as types
    stem = {"anthropic": "Message", "openai": "Completion"}.get(provider, "Response")
    return TypeAdapter(getattr(types, f"{stem}CreateParams{'' if stream else 'Non'}Streaming"))


def unrolled(value):
    if isinstance(value, dict):
        return {key: unrolled(child) for key, child in value.items()}
    return [unrolled(child) for child in value] if isinstance(value, list | Iterator) else value


def check_with_sdk(provider, body):
    if provider != "gemini":
        # These types drop unknown keys and check lists only as they are read, so read it all and compare.
        assert unrolled(adapter(provider, "stream" in body).validate_python(body)) == body
        return
    from google.genai import types

    kinds = {"contents": list[types.Content], "systemInstruction": types.Content, "tools": list[types.Tool]}
    kinds |= {"toolConfig": types.ToolConfig, "generationConfig": types.GenerationConfig}
    for name, value in body.items():
        TypeAdapter(kinds[name]).validate_json(json.dumps(value))


@each_provider
@pytest.mark.filterwarnings("error:.*is not a valid")
@pytest.mark.xdist_group("sdks")
async def test_requests_fit_the_official_types(server, provider):
    model = server.model(provider, whole(provider))
    stop = None if provider == "openai-responses" else "END"
    for choice, stream in itertools.product((None, "none", "required", "weather"), (False, True)):
        settings = ModelSettings(
            temperature=0.5, top_p=1, seed=1, stop=stop, tool_choice=choice, reasoning_effort="low"
        )
        await send(model, UNTIDY, [WEATHER], settings, output(Order), stream)
    await model.ask(UNTIDY)
    await model.ask([{"role": "user", "content": [attachment("https://example.org/cat.png")]}])
    for seen in server.seen:
        check_with_sdk(provider, seen.body)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("tools", [[], [WEATHER]])
async def test_an_untidy_history_is_accepted(protocol, tools):
    with Provider(thinking=True) as provider:
        assert (await provider.model(protocol).ask(UNTIDY, tools)).text == "Hello."
    assert provider.requests[0].results[1] == "No such city"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.xdist_group("sdks")
async def test_one_conversation_moves_between_providers(stream):
    messages, tools = [Sealed(HELLO[0])], [Sealed(WEATHER)]
    with Provider(lambda _: [Call("weather", {"city": "Oslo"}), Call("weather", {})], thinking=True) as provider:
        for protocol in [*PROTOCOLS, *PROTOCOLS[::-1]]:
            reply = await send(provider.model(protocol), messages, tools, stream=stream)
            assert reply.provider_data
            messages.append(Sealed(json.loads(json.dumps(reply.message))))
            messages += [Sealed(role="tool", tool_call_id=call.id, content="Rain") for call in reply.tool_calls]
    assert len(provider.requests[-1].results) == 14
    for request in provider.requests:
        if request.protocol != "chat":  # reasoning_content is not OpenAI's own.
            check_with_sdk({"responses": "openai-responses"}.get(request.protocol, request.protocol), request.body)


@each_provider
async def test_rewritten_text_and_arguments_are_what_goes_back(server, provider):
    body = whole(provider, "kim@example.org", [("c1", "weather", {"city": "Kimville"})])
    if provider == "anthropic":
        body["content"].insert(0, {"type": "thinking", "thinking": "", "signature": "SEAL"})
    elif provider == "gemini":
        body["candidates"][0]["content"]["parts"][1]["thoughtSignature"] = "SEAL"
    elif provider == "openai":
        body["choices"][0]["message"]["reasoning_content"] = "SEAL"
    else:
        body["output"].insert(0, {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEAL"})
    model = server.model(provider, body)
    reply = await model.ask(HELLO)
    reply.text, reply.tool_calls[0].arguments = "[EMAIL]", {"city": "[CITY]"}
    await model.ask([*HELLO, reply.message, {"role": "tool", "tool_call_id": "c1", "content": "Rain"}], [WEATHER])
    sent = server.seen[1].raw.decode()
    assert [sent.count(word) for word in ("SEAL", "[EMAIL]", "[CITY]")] == [1, 1, 1]
    assert "kim" not in (sent + json.dumps(reply.provider_data)).lower()


async def test_streamed_reasoning_details_go_back_joined(server):
    pieces = [{"text": "Let me "}, {"text": "see."}, {"signature": "SEAL"}]
    details = [chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **piece}]) for piece in pieces]
    model = server.model("openrouter", sse(*details, *events("openai")))
    await model.ask([*HELLO, (await send(model, stream=True)).message, *HELLO])
    joined = {"type": "reasoning.text", "index": 0, "text": "Let me see.", "signature": "SEAL"}
    assert server.seen[1].body["messages"][1]["reasoning_details"] == [joined]


async def test_mistral_and_deepseek_get_what_they_insist_on(server):
    await server.model("mistral", whole("openai")).ask(UNTIDY, settings=ModelSettings(seed=1), on_text=[].append)
    await server.model("deepseek", whole("openai")).ask(UNTIDY)
    mistral, deepseek = (seen.body for seen in server.seen)
    messages = mistral["messages"]
    ids = [call["id"] for call in messages[1]["tool_calls"]]
    assert all(len(id) == 9 and id.isalnum() for id in ids) and ids == [m["tool_call_id"] for m in messages[2:4]]
    assert (messages[4]["role"], messages[-1]["role"]) == ("assistant", "user")
    assert messages[6]["content"][2]["type"] == "document_url"
    assert mistral.keys() == {"model", "messages", "max_tokens", "random_seed", "stream"}
    assert all(m["reasoning_content"] == "" for m in deepseek["messages"] if m["role"] == "assistant")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("type", [Order, Folder, Counts, Loose])
async def test_output_is_native_where_the_schema_fits(protocol, type):
    native = {Order: PROTOCOLS, Folder: ["chat", "responses"], Counts: ["gemini"], Loose: []}[type]
    with Provider() as provider:
        await send(provider.model(protocol, "gpt-5"), tools=[WEATHER], output=output(type))
    request = provider.requests[0]
    assert request.tools == ["weather"]
    assert bool(request.schema) == (protocol in native) != ("JSON Schema" in request.system)
    if request.schema and type is Order:
        assert request.schema["$defs"]["Cash"]["properties"].keys() == {"kind", "default"}


async def test_a_refused_schema_becomes_an_instruction(server):
    refusal = Answer({"error": {"message": "'response_format' is not supported with this model."}}, 400)
    model = server.model("openai", refusal, whole("openai"))
    request = client_of(model).prepare(UNTIDY[:1] + HELLO, (), DEFAULTS, output(Order), False)
    with pytest.raises(ProviderError) as caught:
        await client_of(model).send(request, 100, None)
    assert caught.value.retryable
    await client_of(model).send(request, 100, None)
    body = server.seen[1].body
    assert "response_format" not in body and len(server.seen[1].raw) + 2048 <= request.input_bound
    assert body["messages"][0]["content"].startswith("Be brief.") and "digits" in body["messages"][0]["content"]


@pytest.mark.xdist_group("sdks")
async def test_past_tools_are_declared_to_a_server_that_wants_them(server):
    refusal = {"error": {"message": "Requests which include `tool_use` blocks must define `tools`."}}
    model = server.model("anthropic", Answer(refusal, 400), whole("anthropic"))
    with pytest.raises(ProviderError) as caught:
        await model.ask(UNTIDY)
    await model.ask(UNTIDY)
    first, second = (seen.body for seen in server.seen)
    assert caught.value.retryable and "tools" not in first
    assert (second["tools"][0]["name"], second["tool_choice"]) == ("weather", {"type": "none"})
    check_with_sdk("anthropic", second)


async def test_anthropic_caches_and_keeps_thinking_below_the_cap(server):
    model = server.model("anthropic/claude-haiku-4-5", whole("anthropic"))
    await model.ask(HELLO, settings=ModelSettings(reasoning_effort="high", max_tokens=4000))
    await model.ask(HELLO, settings=ModelSettings(extra={"cache_control": None}))
    assert server.seen[0].body["thinking"] == {"type": "enabled", "budget_tokens": 2000}
    assert ["cache_control" in seen.body for seen in server.seen] == [True, False]
    assert client_of(model).prepare(HELLO, (), ModelSettings(reasoning_effort="medium"), None, False).min_cap == 4097
    with pytest.raises(UsageError, match="above the thinking budget"):
        await model.ask(HELLO, settings=ModelSettings(reasoning_effort="low", max_tokens=500))


async def test_extra_is_merged_beside_the_cap(server):
    settings = ModelSettings(max_tokens=50, top_p=0.5, extra={"generation_config": {"topK": 3}})
    await server.model("gemini", whole("gemini")).ask(HELLO, settings=settings)
    assert server.seen[0].body["generationConfig"] == {"maxOutputTokens": 50, "topP": 0.5, "topK": 3}


@pytest.mark.parametrize(
    "extra",
    [
        {"max_tokens": 10**6},
        {"max_completion_tokens": None},
        {"n": 8},
        {"model": "dearer"},
        {"generationConfig": {"max_output_tokens": 10**6}},
        {"generation_config": {"candidateCount": 8}},
        {"generationConfig": None},
        {"tools": [{"type": "web_search"}]},
        {"reasoning": {"mode": "pro"}},
        {"service_tier": "priority"},
        {"cache_control": {"ttl": "1h"}},
    ],
)
@each_provider
async def test_extra_cannot_raise_the_bill(server, provider, extra):
    with pytest.raises(UsageError, match=r"extra|listed price"):
        await server.model(provider).ask(HELLO, settings=ModelSettings(extra=extra))


async def test_a_dearer_tier_works_with_its_price(server):
    model = server.model("openai", whole("openai"), price=Price(5, 20))
    await model.ask(HELLO, settings=ModelSettings(extra={"service_tier": "priority"}))
    assert server.seen[0].body["service_tier"] == "priority"


@each_provider
@pytest.mark.parametrize(
    "messages",
    [
        "Hello",
        [],
        ["Hello"],
        [{"content": "x"}],
        [{"role": "robot"}],
        [{"role": "tool"}],
        [{"role": "user", "content": 5}],
    ],
    ids=str,
)
async def test_bad_messages(server, provider, messages):
    with pytest.raises(UsageError, match=r"(?i)message"):
        await server.model(provider).ask(messages)


def bound(id, *files, text="Hi", settings=DEFAULTS, **options):
    content = [{"type": "text", "text": text}, *map(attachment, files)]
    request = client_of(Model(id, api_key="k", **options)).prepare(
        [{"role": "user", "content": content}], (), settings, None, False
    )
    assert bool(request.media_tokens) == bool(files)
    return request.input_bound


@each_provider
async def test_the_input_bound_covers_the_bytes_sent(server, provider):
    model = server.model(provider, whole(provider))
    request = client_of(model).prepare([{"role": "user", "content": "世" * 999}], [WEATHER], DEFAULTS, None, False)
    await client_of(model).send(request, 128_000, None)
    assert 2048 <= request.input_bound - len(server.seen[0].raw) < 2148


def test_the_input_bound_of_files_and_long_prompts():
    packed = b"%PDF-1.7\n<< /Type /ObjStm >>\nstream\n" + zlib.compress(PDF[9:]) + b"\nendstream"
    assert 16_384 < bound("openai/gpt-4o", PNG) < 19_000
    assert 48_169 < bound("openai/gpt-4o-mini", PNG) < 52_000
    assert bound("openai/gpt-4o-mini", PNG, PNG, PNG) > 3 * 48_169
    for pdf in (PDF, packed):
        assert 24_000 < bound("anthropic/claude-haiku-4-5", pdf) < 27_000
    for unknown in (b"%PDF-1.7", "https://example.org/a.pdf"):
        assert bound("anthropic/claude-haiku-4-5", unknown) == 200_000
    assert bound("gemini/gemini-3.5-flash", settings=ModelSettings(extra={"cachedContent": "c/1"})) >= 2**20
    assert bound("openai/gpt-4o", text="x" * 500_000) == 128_000
    assert bound("openai/gpt-4o", text="x" * 500_000, base_url="http://127.0.0.1:1") > 500_000


def test_attachments(tmp_path):
    path = tmp_path / "picture.pdf"
    path.write_bytes(PNG)
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert attachment(path) == attachment(PNG) == attachment(url) == {"type": "image_url", "image_url": {"url": url}}
    for file, words in [
        (str(path), "pass a Path"),
        (path.as_uri(), "pass a Path"),
        (tmp_path / "absent", "Cannot read"),
        (b"plain text", "not a PNG"),
        (PNG * 70, "20 MB"),
        ("data:image/png;base64,a", "valid base64"),
        (7, "must be a Path"),
    ]:
        with pytest.raises(UsageError, match=words):
            attachment(file)


def test_schema_problems():
    tools = [WEATHER, {"name": "files.read"}, {"name": "1st"}, {"name": "odd", "parameters": {"type": "string"}}]

    def refused(id):
        return [problem.split("'")[1] for problem in schema_problems(Model(id), tools)]

    assert refused("openai/gpt-4o") == refused("anthropic/claude-haiku-4-5") == ["files.read", "odd"]
    assert refused("gemini/gemini-3.5-flash") == ["1st", "odd"]
