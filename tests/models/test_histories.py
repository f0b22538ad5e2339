import copy
import json
import random

import pytest

from surefoot import Agent, Model
from surefoot.errors import UsageError
from tests.support.provider import PROTOCOLS, Call, Provider

PICTURE = "data:image/png;base64,iVBORw0KGgo="
NAMES = ["count", "shop.count", "count items", "", "9lives", "-x", "größe", "x" * 200, "functions.count:0", "a\nb"]
IDS = ["c1", "c2", "c3", "c1_1", "", "call 1", "functions.count:0", "é" * 50]


def call(id, name="count", arguments="{}"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def asks(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def answers(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


@pytest.fixture(scope="module")
def provider():
    with Provider() as serving:
        yield serving


async def sent(provider, history, protocol="chat"):
    """The role and text of each message that the provider got, between the instructions and the task."""
    agent = Agent("a", llm=provider.model(protocol), memory=False, guardrails=False)
    before = copy.deepcopy(history)
    await agent.run("Next.", message_history=history)
    assert history == before
    return [(message["role"], message["content"]) for message in provider.requests[-1].messages[1:-1]]


@pytest.mark.parametrize("kept_as", [lambda m: m, lambda m: m.model_dump(), lambda m: json.loads(m.to_json())])
@pytest.mark.xdist_group("sdks")
async def test_messages_of_openais_sdk_are_taken_whole(provider, kept_as):
    from openai.types.chat import ChatCompletionMessage

    def reply(**fields):
        return kept_as(ChatCompletionMessage(role="assistant", **fields))

    history = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": ["How many?"], "id": 17, "tool_calls": None},
        reply(tool_calls=[call("c1"), {"id": "c2", "type": "custom", "custom": {"name": "sql", "input": "select 1"}}]),
        answers("c1", {"n": 3}),
        answers("c2", [{"type": "row", "n": 1}]),
        reply(function_call={"name": "count", "arguments": '{"of":"pears"}'}),
        {"role": "function", "name": "count", "content": "4"},
        reply(refusal="I cannot say."),
        reply(audio={"id": "a", "data": "", "expires_at": 1, "transcript": "Four."}),
    ]
    assert await sent(provider, history) == [
        ("system", "Be brief."),
        ("user", "How many?"),
        ("assistant", ""),
        ("tool", '{"n":3}'),
        ("tool", '[{"type":"row","n":1}]'),
        ("assistant", ""),
        ("tool", "4"),
        ("assistant", "I cannot say."),
        ("assistant", "Four."),
    ]
    arguments = [c["function"]["arguments"] for m in provider.requests[-1].messages for c in m.get("tool_calls", ())]
    assert arguments == ["{}", '{"input":"select 1"}', '{"of":"pears"}']


async def test_a_speakers_name_is_sent_where_it_is_taken(provider):
    model = Model(
        "openai/gpt-4o", **{k: v for k, v in provider.model_arguments("chat").items() if k in ("base_url", "api_key")}
    )
    await model.ask([{"role": "user", "name": "Night shift", "content": "Hello."}])
    assert provider.requests[-1].body["messages"] == [{"role": "user", "name": "Night_shift", "content": "Hello."}]


@pytest.mark.xdist_group("sdks")
async def test_items_of_the_responses_api_are_taken(provider):
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseReasoningItem

    said = [{"type": "output_text", "text": "Seven.", "annotations": []}]
    history = [
        {
            "role": "user",
            "content": [{"type": "input_text", "text": "These?"}, {"type": "input_image", "image_url": PICTURE}],
        },
        ResponseReasoningItem(id="rs", summary=[], type="reasoning"),
        *(ResponseFunctionToolCall(type="function_call", call_id=id, name="count", arguments="{}") for id in "ab"),
        *({"type": "function_call_output", "call_id": id, "output": n} for id, n in zip("ab", "34", strict=True)),
        ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=said),
    ]
    assert [text for _, text in await sent(provider, history, "responses")] == ["These?", "", "3", "", "4", "Seven."]
    assert provider.requests[-1].messages[1]["media"] == 1


@pytest.mark.parametrize(
    ("history", "problem"),
    [
        ("Hello", "list of messages"),
        (["Hello"], r"message_history\[0\]: .* not a str"),
        ([{"role": "user", "content": ""}, {"role": "customer", "content": ""}], r"\[1\]: .* not 'customer'"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], "type input_audio"),
        ([asks({"id": "c1"})], "tool calls like"),
    ],
)
async def test_what_cannot_be_sent_is_refused_with_its_place(provider, history, problem):
    with pytest.raises(UsageError, match=problem):
        await sent(provider, history)


async def test_calls_and_results_are_paired_again(provider):
    hurry = {"role": "user", "content": "Hurry."}
    history = [
        answers("gone", "3"),
        asks(call("c1"), call("c2")),
        hurry,
        answers("c2", "4"),
        asks(call("c2")),
        answers("c2", "5"),
    ]
    stray, _, missing, *rest = await sent(provider, history)
    assert stray[0] == "user" and stray[1].startswith("[Not from the user") and stray[1].endswith("\n3")
    assert missing[0] == "tool" and "may or may not have run" in missing[1]
    assert rest == [("tool", "4"), ("user", "Hurry."), ("assistant", ""), ("tool", "5")]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_call_with_an_odd_name_spoils_neither_its_run_nor_its_conversation(protocol):
    def count() -> int: ...

    with Provider(lambda r: Call("count items") if r.task == "One" and not r.results else r.results[0]) as provider:
        agent = Agent("a", llm=provider.model(protocol), tools=[count])
        for task in ("One", "Two"):
            assert "no tool named count items" in (await agent.run(task, conversation_id="c")).content
    assert not provider.refused


def random_history(rng, signed):
    """Returns it with the words in it, each of which must arrive."""
    words = []

    def content(role):
        if rng.random() < 0.2:
            return rng.choice([None, "", " \n", [], [{"type": "text", "text": ""}]])
        words.append(word := f"<word{len(words)}>")
        picture = [{"type": "image_url", "image_url": {"url": PICTURE}}] if role not in ("tool", "function") else []
        return rng.choice([word, word, [{"type": "text", "text": word}], [*picture, {"type": "text", "text": word}]])

    history = []
    for _ in range(rng.randrange(1, 8)):
        role = rng.choice(
            ["system", "developer", "user", "user", "assistant", "assistant", "assistant", "tool", "function"]
        )
        history.append(message := {"role": role, "content": content(role)})
        if role == "tool":
            message["tool_call_id"] = rng.choice(IDS)
        elif role == "function":
            message["name"] = rng.choice(NAMES)
        elif role == "assistant" and rng.random() < 0.2:
            history.append(signed)
        elif role == "assistant":
            arguments = ["{}", '{"n": 1}', "", "{oops", "[1]", {"n": 1}, None]
            made = [call(rng.choice(IDS), rng.choice(NAMES), rng.choice(arguments)) for _ in range(rng.randrange(4))]
            message["tool_calls"] = made
            history += [answers(c["id"], content("tool")) for c in rng.sample(made, len(made)) if rng.random() < 0.85]
    if rng.random() < 0.2:
        rng.shuffle(history)
    start = rng.randrange(len(history))
    history = history[start : rng.randint(start + 1, len(history))] if rng.random() < 0.5 else history
    return history, [word for word in words if word in json.dumps(history)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_any_history_makes_a_request_that_the_provider_takes(protocol):
    def count() -> int:
        return 1

    with Provider(
        lambda r: Call("count") if r.messages[-1]["content"].endswith("Count.") else "Done.", thinking=True
    ) as provider:
        model = provider.model(protocol)
        agent = Agent("a", llm=model, tools=[count], memory=False, guardrails=False)
        signed = (await agent.run("Hello.")).messages[-1]
        for seed in range(120):
            history, words = random_history(random.Random(seed), signed)
            # By itself a history may end anywhere. In a run it is followed by a task, a call and its result.
            await (model.ask(history) if seed % 4 else agent.run("Count.", message_history=history))
            body = json.dumps(provider.requests[-1].body)
            assert [word for word in words if body.count(word) != 1] == [], seed
    assert not provider.refused
