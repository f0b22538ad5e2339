"""An approval rule judges what the tool would get, however the model has spelled it."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from surefoot import Approval, open_run, tool
from surefoot.errors import RunPaused
from surefoot.tools import tool_with_schema


class Delivery(BaseModel):
    is_abroad: bool = True


def pay(currency: Annotated[str, AfterValidator(str.upper)], accounts: list[int], delivery: Delivery) -> str:
    return "Paid."


@pytest.mark.parametrize(
    ("rule", "spelled"),
    [
        (lambda arguments: arguments["currency"] == "USD", {"currency": "usd"}),
        (lambda arguments: 500 in arguments["accounts"], {"accounts": ["500"]}),
        (lambda arguments: arguments["delivery"]["is_abroad"] is True, {"delivery": {"is_abroad": "yes"}}),
        (lambda arguments: arguments["delivery"].get("is_abroad"), {"delivery": {}}),
    ],
)
@pytest.mark.parametrize("is_policy", [False, True])
async def test_no_spelling_gets_round_a_rule(rule, spelled, is_policy):
    guarded = tool(pay, requires_approval=Approval(when=rule) if is_policy else rule)
    harmless = {"currency": "eur", "accounts": ["1"], "delivery": {"is_abroad": "no"}}
    async with open_run("desk") as run:
        assert await run.call(guarded, harmless) == "Paid."
    with pytest.raises(RunPaused):
        async with open_run("desk") as run:
            await run.call(guarded, harmless | spelled)


INT = {"type": "integer"}
TAGGED = [
    {"properties": {"kind": {"enum": ["text"]}, "n": {"type": "string"}}},
    {"properties": {"kind": {"enum": ["count"]}, "n": INT | {"default": 3}}},
]


@pytest.mark.parametrize(
    ("field", "written", "judged"),
    [
        ({"oneOf": [INT, {"type": "null"}]}, "7", 7),
        ({"allOf": [{"$ref": "#/$defs/alias"}, {"minimum": 0}]}, " 7.0", 7),
        ({"type": ["number", "null"], "anyOf": [{"minimum": 1}, {"maximum": 0}]}, "0.5", 0.5),
        ({"anyOf": [INT, {"type": "string"}]}, "007", "007"),
        ({"anyOf": [INT, {}]}, "007", "007"),
        ({"type": "boolean"}, 0, False),
        (INT, "1e999999999", "1e999999999"),
        (INT, "7.5", "7.5"),
        ({"type": "array", "prefixItems": [{"type": "string"}], "items": INT}, ["1", "2"], ["1", 2]),
        ({"type": "object", "additionalProperties": INT}, {"a": "1"}, {"a": 1}),
        ({"oneOf": TAGGED}, {"kind": "text", "n": "1"}, {"kind": "text", "n": "1"}),
        ({"oneOf": TAGGED}, {"kind": "count", "n": "1"}, {"kind": "count", "n": 1}),
        ({"oneOf": TAGGED}, {"kind": "count"}, {"kind": "count", "n": 3}),
        ({"allOf": [{"properties": {"n": INT}}, {"properties": {"n": {"minimum": 1}}}]}, {"n": "1"}, {"n": 1}),
        ({"$ref": "#/$defs/endless"}, "7", "7"),
    ],
)
async def test_a_rule_on_a_tool_with_only_a_schema_sees_beneath_unions_and_references(field, written, judged):
    seen = []
    definitions = {"alias": {"$ref": "#/$defs/int"}, "int": INT, "endless": {"$ref": "#/$defs/endless"}}
    schema = {"type": "object", "properties": {"x": field}, "$defs": definitions}
    async with open_run("desk") as run:
        await run.call(tool_with_schema(lambda x: "", schema, name="t", requires_approval=seen.append), {"x": written})
    assert repr(seen) == repr([{"x": judged}])
