"""The fake provider is itself checked, with the vendors' own SDKs as its clients."""

import json
import urllib.error
import urllib.request
from fractions import Fraction

import pytest

from tests.support.provider import KEY, Call, Provider, Say

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
USER = {"role": "user", "content": "Weather?"}


def brain(request):
    return f"It is {request.results[0]}." if request.results else Say("Looking.", [Call("weather", {"city": "Oslo"})])


def chat(url, stream):
    import openai
    from openai.lib.streaming.chat import ChatCompletionStreamState

    messages, tools = [USER], [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    with openai.OpenAI(base_url=url + "/v1", api_key=KEY) as client:
        while True:
            if stream:
                options = {"stream": True, "stream_options": {"include_usage": True}}
                state = ChatCompletionStreamState()
                for chunk in client.chat.completions.create(model="m", messages=messages, tools=tools, **options):
                    state.handle_chunk(chunk)
                reply = state.get_final_completion()
            else:
                reply = client.chat.completions.create(model="m", messages=messages, tools=tools)
            message = reply.choices[0].message
            yield message.content, reply.usage.total_tokens
            messages.append(message.model_dump(include={"role", "content", "tool_calls", "reasoning_content"}))
            messages.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "sunny"})


def responses(url, stream):
    import openai

    items, tools = [USER], [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]
    with openai.OpenAI(base_url=url + "/v1", api_key=KEY) as client:
        while True:
            if stream:
                with client.responses.stream(model="m", input=items, tools=tools) as events:
                    reply = events.get_final_response()
            else:
                reply = client.responses.create(model="m", input=items, tools=tools)
            yield reply.output_text, reply.usage.total_tokens
            items += [i.model_dump(exclude_none=True, warnings=False) for i in reply.output]
            items.append({"type": "function_call_output", "call_id": reply.output[-1].call_id, "output": "sunny"})


def anthropic(url, stream):
    import anthropic

    messages = [USER]
    options = {"model": "m", "max_tokens": 99, "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    with anthropic.Anthropic(base_url=url, api_key=KEY) as client:
        while True:
            if stream:
                with client.messages.stream(messages=messages, **options) as events:
                    reply = events.get_final_message()
            else:
                reply = client.messages.create(messages=messages, **options)
            yield reply.content[1].text, reply.usage.input_tokens + reply.usage.output_tokens
            result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "sunny"}
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


def gemini(url, stream):
    from google import genai

    contents = [{"role": "user", "parts": [{"text": "Weather?"}]}]
    with genai.Client(api_key=KEY, http_options={"base_url": url}) as client:
        while True:
            ask = client.models.generate_content_stream if stream else client.models.generate_content
            reply = ask(model="m", contents=contents)
            chunks = list(reply) if stream else [reply]
            parts = [part for chunk in chunks for part in chunk.parts or ()]
            yield "".join(p.text or "" for p in parts if not p.thought), chunks[-1].usage_metadata.total_token_count
            result = {"function_response": {"name": "weather", "response": {"output": "sunny"}}}
            contents += [{"role": "model", "parts": parts}, {"role": "user", "parts": [result]}]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", [chat, responses, anthropic, gemini])
@pytest.mark.xdist_group("sdks")
def test_the_official_sdks_hold_a_conversation_with_it(client, stream):
    with Provider(brain, thinking=True) as provider:
        turns = client(provider.url, stream)
        texts, tokens = zip(next(turns), next(turns), strict=True)
        turns.close()
    assert texts == ("Looking.", "It is sunny.")
    assert sum(tokens) == provider.tokens


def post(provider, key=KEY, **body):
    data = json.dumps({"model": "m", "messages": [USER], **body}).encode()
    request = urllib.request.Request(provider.url + "/v1/chat/completions", data, {"Authorization": f"Bearer {key}"})
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.status


def calling(id="a", arguments="{}", **fields):
    call = {"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call], **fields}


def result(id="a"):
    return {"role": "tool", "tool_call_id": id, "content": "ok"}


def test_it_refuses_what_a_real_api_refuses():
    loose = {"type": "json_schema", "json_schema": {"name": "o", "schema": SCHEMA, "strict": True}}
    bad_histories = [
        [calling()],
        [result()],
        [calling(""), result("")],
        [calling(), result(), calling(), result()],
        [calling(arguments="{'n': 4}"), result()],
        [calling(), result() | {"is_error": True}],
        [calling(reasoning_content="made up"), result()],
        [{"role": "user", "content": "long " * 500}],
    ]
    with Provider(window=500, max_cap=100) as provider:
        assert [post(provider, messages=[USER, *history]) for history in bad_histories] == [400] * len(bad_histories)
        assert post(provider, max_tokens=101) == post(provider, max_tokens=0) == 400
        assert post(provider, response_format=loose) == 400
        assert post(provider, tools=[{"type": "function", "function": {"name": "a b"}}]) == 400
        assert post(provider, key="wrong") == 401
        assert provider.bill == 0
        assert post(provider, messages=[USER, calling(), result()])["choices"][0]["message"]["content"] == "Hello."


def test_it_honours_the_cap_and_bills_a_lost_reply():
    with Provider(lambda request: Say(fill=True), faults=["500", "lost"], price=(1, 10)) as provider:
        assert post(provider, max_tokens=50) == 500
        with pytest.raises(ConnectionResetError):
            post(provider, max_tokens=50)
        reply = post(provider, max_tokens=50)
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 50)
    assert provider.bill == Fraction(2 * (reply["usage"]["prompt_tokens"] + 500), 1_000_000)
