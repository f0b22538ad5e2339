"""The forms of the chat page and the viewer: each type gets a fitting control, and is checked as the tool will."""

from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, field_validator

from surefoot import Agent, Wait, cards, runs, tool
from surefoot.errors import RunPaused, UsageError
from surefoot.journal import open_journal
from surefoot.server import Caller
from surefoot.testing import TestModel

ANN = Caller("ann", can_approve=True)


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Address(BaseModel):
    street: str
    floor: int = 0


class Delivery(BaseModel):
    day: date
    to: Address
    billing: Address | None = None

    @field_validator("day")
    @classmethod
    def no_sunday(cls, day):
        if day.weekday() == 6:
            raise ValueError("We do not deliver on Sundays.")
        return day


class Paused:
    """A run that waits on one card."""

    @classmethod
    async def at(cls, function, **arguments):
        self = cls()
        self.agent = Agent("desk", llm=TestModel("Done.", {function.name: arguments}), tools=[function])
        with pytest.raises(RunPaused):
            await self.agent.run("Go", run_id="r", labels={"tenant": "acme"})
        return self

    async def card(self):
        stored = await (await open_journal()).load("r")
        return cards.card_of(stored, next(iter(stored.pending.values())), ANN)

    async def submit(self, action, entered=None, caller=ANN, **rest):
        """`entered` is by label. The reply's errors are given by label too."""
        card = await self.card()
        keys = {field.label: field.key for field in card.fields}
        fields = {keys[label]: text for label, text in (entered or {}).items()}
        reply = await cards.submit(cards.Choice(run="r", pending=card.id, action=action, fields=fields, **rest), caller)
        reply.errors = {label: reply.errors[key] for label, key in keys.items() if key in reply.errors}
        return reply


async def question(kind):
    @tool
    def ask() -> Wait:
        """Ask."""
        return Wait("Well?", type=kind)

    return await Paused.at(ask)


@pytest.mark.parametrize(
    ("kind", "control", "wrong", "error", "right", "shown"),
    [
        (date, "date", "2027-02-30", "Enter a date", "2027-02-28", "2027-02-28"),
        (
            datetime,
            "datetime",
            "incomplete",
            "a date and a time",
            "2027-02-28T10:00+01:00",
            "2027-02-28T10:00:00+01:00",
        ),
        (list[Literal["a", "b", "c"]], "choices", ["7"], "one of the options", ["0", "2"], "a, c"),
        (Annotated[set[Colour], Field(min_length=1)], "choices", [], "at least 1", ["1"], "blue"),
        (Annotated[str, Field(pattern=r"^\d{5}$")], "text", "1234", "expected format", "01234", "01234"),
        (Annotated[str, Field(max_length=2)] | None, "text", "abc", "at most 2", "", "None"),
        (str, "text", " ", "Fill this in", "12", "12"),
        (bool, "choice", "", "Choose one", "1", "No"),
        (int, "number", "1.5", "whole number", str(10**22 + 1), str(10**22 + 1)),
        (float, "number", "120,50", "no unit or comma", "120.50", "120.5"),
        (Annotated[Decimal, Field(gt=0)], "number", "-3", "more than 0", "0.1", "0.1"),
        (list[int], "list", "1\nx", "Line 2", "1\r\n\n2", "1, 2"),
        (UUID, "text", "7", "a UUID", str(UUID(int=7)), str(UUID(int=7))),
        (dict[str, int], "json", "{a: 1}", "not JSON", '{"a": 1}', '{"a": 1}'),
    ],
)
async def test_a_question_has_a_fitting_control_and_plain_errors(kind, control, wrong, error, right, shown):
    paused = await question(kind)
    assert [field.control for field in (await paused.card()).fields] == [control]
    refused = await paused.submit("answer", {"Your answer": wrong})
    assert error in refused.errors["Your answer"] and refused.card.state == "open"
    assert (await paused.submit("answer", {"Your answer": right})).card.state == "answered"
    await paused.agent.resume("r")
    card = await paused.card()
    assert (card.prompt, [row.shown for row in card.answer], card.actions) == ("Well?", [shown], [])


async def test_a_model_is_a_field_for_each_part_and_its_own_validator_judges():
    paused = await question(Delivery)
    assert (await paused.submit("answer")).errors == {"Day": "Fill this in.", "To › Street": "Fill this in."}
    entered = {"Day": "2027-01-03", "To › Street": "High Street"}
    assert (await paused.submit("answer", entered)).errors == {"Day": "We do not deliver on Sundays."}
    await paused.submit("answer", entered | {"Day": "2027-01-04"})
    result = await paused.agent.resume("r")
    assert '{"day":"2027-01-04","to":{"street":"High Street","floor":0},"billing":null}' in str(result.messages)


async def test_an_edit_is_checked_and_reviewed_and_changes_only_what_was_typed():
    paid = []

    @tool(requires_approval=True)
    def pay(account: int, amount: Annotated[Decimal, Field(gt=0)], note: str, express: bool = True) -> None:
        """Pay."""
        paid.append((account, amount, note, express))

    paused = await Paused.at(pay, account=10**22 + 1, amount=900, note="a\r\nb\u202e")
    for wrong in ("120,50", "abc", "-5", "", "NaN"):
        assert list((await paused.submit("edit", {"Amount": wrong}, is_confirmed=True)).errors) == ["Amount"]
    review = (await paused.submit("edit", {"Amount": "120.50"})).review
    assert [row.shown for row in review] == [str(10**22 + 1), "120.5", r'"a\r\nb\u202e"', "true"]
    assert "900" in review[1].note and len(await runs.pending()) == 1

    assert (await paused.submit("approve", caller=Caller("kim"))).problem == "You may not do that."
    with pytest.raises(UsageError):
        await paused.submit("approve", caller=Caller("rex", {"tenant": "globex"}, can_approve=True))
    card = (await paused.submit("edit", {"Amount": "120.50"}, is_confirmed=True)).card
    assert (card.state, card.decided_by, card.arguments[1].shown) == ("approved", "ann", "120.5")
    assert (await paused.submit("deny")).problem == "This had already been settled."
    await paused.agent.resume("r")
    assert paid == [(10**22 + 1, Decimal("120.5"), "a\r\nb\u202e", True)]
