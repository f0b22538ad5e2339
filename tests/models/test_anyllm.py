"""`anyllm/...`, through the real any-llm and the vendors' SDKs, against the strict fake provider."""

import socket

import pytest

from surefoot.errors import ContextWindowExceededError, ProviderError, UsageError
from surefoot.models import Model
from surefoot.types import ModelSettings
from tests.support.provider import KEY, Call, Provider, Say

pytestmark = pytest.mark.xdist_group("sdks")  # They take seconds to import.

WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
ASK = [{"role": "user", "content": "Weather in Oslo?"}]
each_sdk = pytest.mark.parametrize("sdk", ["openai", "anthropic", "gemini"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def through(sdk, provider, **options):
    url = provider.url + ("/v1" if sdk == "openai" else "")
    return Model(f"anyllm/{sdk}/fake", base_url=url, api_key=KEY, **options)


def brain(request):
    return f"It is {request.results[0]} in Oslo." if request.results else Call("weather", {"city": "Oslo"})


async def failure(model, stream=False):
    with pytest.raises(ProviderError) as caught:
        await model.ask(ASK, on_text=[].append if stream else None)
    return caught.value


@each_sdk
@streamed_or_not
async def test_a_tool_conversation_with_signed_reasoning(sdk, stream):
    pieces = []
    with Provider(brain, thinking=sdk != "openai") as provider:
        model, on_text = through(sdk, provider, headers={"X-Team": "red"}), pieces.append if stream else None
        first = await model.ask(ASK, [WEATHER], ModelSettings(max_tokens=200), on_text)
        [call] = first.tool_calls
        result = {"role": "tool", "tool_call_id": call.id, "content": "sunny"}
        second = await model.ask([*ASK, first.message, result], [WEATHER], None, on_text)
    assert (first.finish, call.name, call.arguments) == ("tool_calls", "weather", {"city": "Oslo"})
    assert (second.finish, second.text) == ("stop", "It is sunny in Oslo.")
    assert not stream or ("".join(pieces) == second.text and len(pieces) > 1)
    assert sum(r.usage.input_tokens + r.usage.output_tokens for r in (first, second)) == provider.tokens
    assert (provider.requests[0].cap, provider.requests[0].headers["x-team"]) == (200, "red")


@each_sdk
async def test_a_reply_cut_by_the_cap_says_so(sdk):
    with Provider(lambda request: Say(fill=True)) as provider:
        reply = await through(sdk, provider).ask(ASK, settings=ModelSettings(max_tokens=20))
    assert (reply.finish, reply.usage.output_tokens) == ("length", 20)


@each_sdk
@streamed_or_not
async def test_each_fault_is_one_attempt_and_one_error(sdk, stream):
    free, billed = ["429", "500", "html-502"], ["504", "cut", "cut-late", "dropped", "error-event", "empty-choices"]
    with Provider(lambda request: "A long enough answer.") as provider:
        for number, fault in enumerate(free + billed, 1):
            provider.faults = [fault]
            error = await failure(through(sdk, provider), stream)
            assert (fault, error.retryable, error.billed) == (fault, True, fault in billed)
            assert len(provider.requests) == number
            assert fault != "429" or error.retry_after == provider.retry_after


@each_sdk
async def test_errors_that_are_final(sdk):
    with Provider(faults=["quota", "bad-key"]) as provider:
        quota, key = await failure(through(sdk, provider)), await failure(through(sdk, provider))
        provider.window = 1
        overflow = await failure(through(sdk, provider))
    assert "exceeded your current quota" in str(quota) and not quota.retryable
    assert "Incorrect API key" in str(key) and key.status == 401 and not key.retryable
    assert isinstance(overflow, ContextWindowExceededError)


@streamed_or_not
async def test_a_stall_times_out_and_may_be_billed(stream):
    with Provider(faults=["stall"]) as provider:
        error = await failure(through("openai", provider, timeout=1), stream)
    assert error.retryable and error.billed


@each_sdk
async def test_a_server_that_is_down_costs_nothing(sdk):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        error = await failure(Model(f"anyllm/{sdk}/fake", base_url=url, api_key=KEY))
    assert "Cannot reach" in str(error) and error.retryable and not error.billed


async def test_the_readers_own_exception_is_not_taken_for_the_providers():
    with Provider() as provider, pytest.raises(ZeroDivisionError):
        await through("openai", provider).ask(ASK, on_text=lambda text: 1 / 0)


@pytest.mark.parametrize(
    ("id", "hint"),
    [("anyllm/openai", "anyllm/PROVIDER/NAME"), ("anyllm/nobody/x", "bedrock"), ("anyllm/openai/x", "OPENAI_API_KEY")],
)
async def test_a_mistake_says_what_to_do(id, hint):
    with Provider() as provider, pytest.raises(UsageError, match=hint):
        await Model(id, base_url=provider.url).ask(ASK)
