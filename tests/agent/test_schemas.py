"""What a model is told of parameters and outputs, and what is made of what it sends back."""

import datetime
import enum
import json
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr, field_validator
from pydantic.alias_generators import to_camel
from typing_extensions import Doc, TypedDict

from surefoot import Agent, decorators, tool
from surefoot.errors import OutputValidationError, RunPaused, UsageError
from surefoot.testing import FunctionModel, TestModel
from surefoot.tools import tool_with_schema
from tests.support.provider import PROTOCOLS, Provider
from tests.support.scripts import calls, in_turn, script


class Size(enum.Enum):
    """NOTE-enum"""

    SMALL = "s"


@dataclass
class Box:
    depth: Annotated[int, "NOTE-dataclass"] = 0


class Label(TypedDict):
    text: Annotated[str, "NOTE-typeddict"]


class Parcel(BaseModel):
    """NOTE-model"""

    size: Size = Field(description="NOTE-enum-field")
    weight: Annotated[int, "NOTE-aliased"] = Field(alias="grams")
    box: Box = Field(description="NOTE-object-field")
    label: Label | None


def ship(
    price: Annotated[int, "NOTE-annotated"],
    tip: Annotated[int, Doc("NOTE-doc")] | None,
    sizes: list[Annotated[Size, "NOTE-item"]],
    corner: tuple[int, int],
    parcel: Parcel,
    size: Size = Field(Size.SMALL, description="NOTE-default"),  # noqa: B008
):
    """NOTE-summary

    Args:
        price: NOTE-args
            NOTE-second-line

    Returns:
        NOTE-returns

    Warning:
        NOTE-warning

    NOTE-trailing
    """


IN_PARCEL = ["enum", "dataclass", "typeddict", "model", "enum-field", "aliased", "object-field"]
IN_SHIP = ["annotated", "doc", "item", "default", "summary", "args", "second-line", "returns", "warning", "trailing"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_all_that_an_author_wrote_reaches_the_model(protocol):
    answer = {"size": "s", "grams": 1, "box": {"depth": 1}, "label": None}
    with Provider(lambda request: json.dumps(answer)) as provider:
        await Agent("a", llm=provider.model(protocol), tools=[ship]).run("Go")
        await Agent("a", llm=provider.model(protocol)).run("Go", response_model=Parcel)
    with_tool, with_output = (json.dumps(request.body) for request in provider.requests)
    assert [name for name in IN_SHIP + IN_PARCEL if f"NOTE-{name}" not in with_tool] == []
    assert [name for name in IN_PARCEL if f"NOTE-{name}" not in with_output] == []
    assert provider.requests[1].schema and with_tool.count("NOTE-args") == 1


@pytest.mark.parametrize(
    "doc",
    [
        ":param q: What.\n:type q: str\n:returns: Rows.",
        "Parameters\n----------\nq : str\n    What.\n\nNotes\n-----\nRows.",
    ],
)
def test_the_other_docstring_styles_lose_nothing(doc):
    def find(q: str): ...

    find.__doc__ = f"Find.\n\n{doc}"
    spec = tool(find).spec
    assert spec["parameters"]["properties"]["q"]["description"] == "What."
    assert spec["description"].endswith("Rows.") and "What" not in spec["description"]


async def test_json_text_is_decoded_only_where_no_text_is_allowed():
    got = {}

    def find(filters: dict, ids: list[int] | None, boxes: list[Box], note: str, either: str | list, anything: Any):
        got.update(locals())

    sent = {"filters": '{"year": "[1]"}', "ids": "null", "boxes": ['{"depth": 2}']}
    texts = {"note": '{"a": 1}', "either": "[1]", "anything": "[1]"}
    result = await Agent("a", llm=script(calls(("find", sent | texts))), tools=[find]).run("Go")
    assert not result.tool_calls_failed and got.pop("got")
    assert got == {"filters": {"year": "[1]"}, "ids": None, "boxes": [Box(2)], **texts}
    broken = script(calls(("find", sent | texts | {"filters": "{oops"})))
    assert (await Agent("a", llm=broken, tools=[find]).run("Go")).tool_calls_failed == ["find"]


async def test_an_approval_rule_judges_the_decoded_arguments():
    @tool(requires_approval=lambda ctx, arguments: ctx.deps in arguments["roles"])
    def grant(roles: list[str]): ...

    with pytest.raises(RunPaused) as paused:
        await Agent("a", llm=script(calls(("grant", {"roles": '["\\u0061dmin"]'}))), tools=[grant]).run(
            "Go", deps="admin"
        )
    assert paused.value.pending[0].arguments == {"roles": ["admin"]}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"requires_approval": lambda: True}, r"\(ctx, arguments\)"),
        ({"requires_approval": lambda name, arguments, ctx: True}, r"\(ctx, arguments\)"),
        ({"requires_approval": lambda arguments, ctx: True}, r"\(ctx, arguments\)"),
        ({"enabled": False}, r"function of \(ctx\)"),
        ({"readonly": "no"}, "True or False"),
        ({"approval_timeout": "1h"}, "seconds"),
        ({"formerly": 7}, "list of names"),
    ],
)
def test_a_wrong_option_is_an_error_at_definition(options, problem):
    with pytest.raises(UsageError, match=problem):
        tool(ship, **options)


def test_options_can_be_read_back():
    made = tool(ship, readonly=True, retries=1, approval_timeout=datetime.timedelta(hours=1), formerly="send")
    assert (made.idempotent, made.approval_timeout, made.formerly) == (True, 3600, ("send",))
    assert not tool(made, readonly=False, retries=0).idempotent


class Contact(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
    full_name: str | None = None
    box: Box | None = None


class Loose(TypedDict, total=False):
    name: str


@pytest.mark.parametrize(
    ("kind", "wrong", "right"),
    [
        (Contact, '{"person": {"fullName": "Kim"}}', '{"full_name": "Kim", "other": 1}'),
        (Contact, '{"box": {"size": 1}}', "{}"),
        (Contact | None, '{"error": "none"}', '{"result": {}}'),
        (list[Contact], '[{"name": "Kim"}]', '[{"fullName": "Kim"}]'),
        (RootModel[list[Box]], '[{"size": 1}]', '[{"depth": 1}]'),
        (Loose, '{"Name": "Kim"}', '{"name": "Kim"}'),
    ],
)
async def test_a_reply_with_only_other_keys_is_sent_back(kind, wrong, right):
    model = in_turn(wrong, right)
    assert (await decorators.Agent(model, output_type=kind).run("Go")).retry_count == 1
    assert "None of these keys" in model.seen[1][-1]["content"]
    with pytest.raises(OutputValidationError):
        await decorators.Agent(FunctionModel(lambda *_: wrong), output_type=kind).run("Go")


@pytest.mark.parametrize("change", [None, "in place", "another type"])
async def test_the_same_run_id_gives_the_same_value(change):
    class Line(BaseModel):
        cents: Decimal = Field(validation_alias="dollars", serialization_alias="amount")
        internal: str = Field("", exclude=True)

        @field_validator("cents")
        @classmethod
        def from_dollars(cls, value):
            return value * 100

    class Bill(BaseModel):
        model_config = ConfigDict(alias_generator=to_camel, extra="allow")
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        all_lines: list[Line]
        by_day: dict[datetime.date, set[Size]]
        link: HttpUrl
        code: SecretStr
        email: str
        box: Box = field(default_factory=Box)

    reply = {"allLines": [{"dollars": "1.5", "internal": "x"}], "byDay": {"2026-01-02": ["s"]}, "more": [1]}
    reply |= {"link": "https://example.com/", "code": "open", "email": "kim.lee@example.org"}
    agent = decorators.Agent(in_turn(json.dumps(reply)), output_type=Bill, guardrails=["pii"])

    def check(ctx, bill):
        bill.all_lines[0].cents += 1
        return bill if change == "in place" else (bill.all_lines, float("inf"))

    if change:
        agent.output_validator(check)
    first, again = [(await agent.run("Go", run_id="r")).output for _ in range(2)]
    assert again == first and repr(again) == repr(first)


async def test_the_test_model_fills_a_schema_as_an_mcp_server_writes_it():
    item = {"type": "object", "properties": {"count": {"type": "integer"}, "note": True}, "required": ["count"]}
    schema = {
        "properties": {"item": {"$ref": "#/definitions/Item"}},
        "required": ["item"],
        "definitions": {"Item": item},
    }
    given = []
    order = tool_with_schema(lambda item: given.append(item), schema | {"type": "object"}, name="order")
    await Agent("a", llm=TestModel(), tools=[order]).run("Go")
    assert given == [{"count": 1}]
