"""An approval rule judges what the tool would get, however the model has spelled it."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from surefoot import Approval, open_run, tool
from surefoot.errors import RunPaused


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
