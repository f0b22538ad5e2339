import json
import random
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

import surefoot
from surefoot.decorators import Agent, ModelRetry, RunContext
from surefoot.errors import ModelRefusalError, OutputValidationError
from surefoot.testing import TestModel
from tests.support.provider import PROTOCOLS, Call, Provider, Say
from tests.support.scripts import calls, in_turn, script


class City(BaseModel):
    name: str
    people: int


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


@dataclass
class Point:
    x: int


class Row(TypedDict):
    key: str


async def output_of(kind, text):
    return (await Agent(TestModel(custom_output_text=text), output_type=kind, max_retries=0).run("Go")).output


async def test_deps_tools_validators_and_instructions():
    model = script(calls("whoami", "ping"))
    agent = Agent[str, str](model, deps_type=str, instructions="Help.")

    @agent.tool
    async def whoami(ctx: RunContext[str]) -> str:
        return f"{ctx.deps} {ctx.model} {ctx.retry_count} {ctx.usage['input_tokens'] > 0} {ctx.messages[1]['content']}"

    @agent.tool_plain(description="Pong.")
    def ping() -> str:
        return "pong"

    @agent.instructions_func
    def who(ctx: RunContext[str]) -> str:
        return f"The user is {ctx.deps}."

    @agent.output_validator
    def shout(ctx: RunContext[str], output: str) -> str:
        return output.upper()

    result = await agent.run("hi", deps="u1")
    assert result.output == "U1 TEST/FUNCTION 0 TRUE HI | PONG"
    assert model.seen[0][0] == {"role": "system", "content": "Help.\n\nThe user is u1."}
    assert (set(result.usage), result.cost, result.retry_count) == ({"input_tokens", "output_tokens", "cost"}, 0, 0)
    assert (await agent.resume(result.trace_id)).output == result.output
    with agent.override(deps="u2"):
        assert (await agent.run("hi", deps="u1")).output.startswith("U2")


async def test_a_validator_sends_the_answer_back_a_bounded_number_of_times():
    model = in_turn("bad", "bad", "good", "bad", "bad", "worse and bad")
    agent = Agent(model)

    @agent.output_validator
    async def polite(ctx, output):
        if "bad" in output:
            raise ModelRetry(f"Be nice, try {ctx.retry_count + 1}.")
        return output

    result = await agent.run("hi")
    assert (result.output, result.retry_count, model.seen[2][-1]["content"]) == ("good", 2, "Be nice, try 2.")
    with pytest.raises(OutputValidationError) as caught:
        await agent.run("hi")
    assert caught.value.text == "worse and bad"


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (list[int], '"[3, 4]"', [3, 4]),
        (list[int], '{"result": "[3, 4]"}', [3, 4]),
        (list[int], "They are [3, 4], see [1].", [3, 4]),
        (int, "42", 42),
        (int, '```json\n{"result": 42}\n```', 42),
        (bool, "true", True),
        (Literal["spam", "ham"], "ham", "ham"),
        (Point | None, "null", None),
        (Point | City, '{"x": 1}', Point(1)),
        (Row, 'Use {braces} like so: {"key": "a } ``` <think>"} Done.', {"key": "a } ``` <think>"}),
        (Row, '<think>{"key": "draft"}</think>{"key": "final"}', {"key": "final"}),
        (
            Row,
            'First {"key": "draft"}, but rather:\n```json\n{"key": "final"}\n```\nOr {"key": "x"}.',
            {"key": "final"},
        ),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (Tree, '{"name": "a", "children": [{"name": "b"}]}', Tree(name="a", children=[Tree(name="b")])),
    ],
)
async def test_the_value_is_found_in_what_the_model_says(kind, text, expected):
    assert await output_of(kind, text) == expected


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "a", "children": [{"name": "b"}',
        '{"name": \'a\', "children": [{"name": "b"}]}',
        'Draft: {"name": "a"} Final: {"name": "b", "chil',
        '{"children": [{"name": "b"}]}',
        "[" * 100_000,
        '{"a":' * 50_000,
        "",
    ],
    ids=range(7),
)
async def test_a_part_of_a_broken_value_is_never_the_answer(text):
    with pytest.raises(OutputValidationError):
        await output_of(Tree, text)


async def test_text_inside_the_value_is_never_changed():
    rng = random.Random(3)
    bits = ["{", "}", "[", "]", '"', "\\", "```", "```json\n", "\n", "<think>", "</think>", " ", "é", '{"key": 1}']
    for _ in range(80):
        value = {"key": "".join(rng.choices(bits, k=rng.randrange(8)))}
        frame = rng.choice(["%s", "Sure! %s", "```json\n%s\n```", "<think>hm {</think>\n%s\nThat's it."])
        assert await output_of(Row, frame % json.dumps(value)) == value


@pytest.mark.parametrize("kind", [City, Tree, Point, Row, list[City], int, Point | City, Literal["a"]])
async def test_the_test_model_makes_a_valid_output(kind):
    result = await Agent(TestModel(), output_type=kind).run("Go")
    assert result.output is not None and result.retry_count == 0


async def test_the_type_argument_is_the_default_output_type():
    assert (await Agent[None, Point](TestModel()).run("Go")).output == Point(1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_typed_output_with_tools_on_each_protocol(protocol):
    def census(name: str) -> int:
        return 700

    answers = ['{"name": "Oslo", "people": "many"}', '{"name": "Oslo", "people": 700}']
    with Provider(lambda r: answers.pop(0) if r.results else Call("census", {"name": "Oslo"})) as provider:
        agent = surefoot.Agent("a", llm=provider.model(protocol), tools=[census])
        assert await agent.run("Oslo?", response_model=City) == City(name="Oslo", people=700)
    last = provider.requests[-1]
    assert "people: Input should be a valid integer" in last.task and not provider.refused
    assert last.schema or '"people"' in last.system


async def test_a_cut_answer_and_a_refusal_say_so():
    with Provider(lambda r: Say("No.", refusal=True) if r.task == "refuse" else Say("word ", fill=True)) as provider:
        agent = Agent(provider.model(), settings=surefoot.ModelSettings(max_tokens=20))
        assert (await agent.run("go")).stop_reason == "length"
        with pytest.raises(ModelRefusalError):
            await agent.run("refuse")
