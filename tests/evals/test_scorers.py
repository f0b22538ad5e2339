"""A wrong pass is a wrong result, so `contains` compares values and not characters."""

import random
from dataclasses import dataclass
from decimal import Decimal

import pytest

from surefoot import Agent, evals, tool
from surefoot.evals import AnyOf, Call, Case, Outcome
from surefoot.testing import TestModel
from tests.support.scripts import calls, script


def contains(expected, output):
    return evals.contains(Case("t", expected), Outcome(output))


@pytest.mark.parametrize(
    ("expected", "held_by", "not_held_by"),
    [
        (
            "5",
            ["5", "It is 5.", "$5.00", "+5", "5kg", "INV-5", "- 5", "**5**", "５", "4,5,6", "[4,5]", "答案是5个"],
            [],
        ),
        (5, ["Well...5", "5, then"], ["-5", "−5", "-$5", ".5", "0.5", "15", "5.5", "5,000", "5,5", "3,5", "5e3", "A5"]),
        (5, [], ["3-5", "3–5", "5/8", "5:30", "2027-01-05", "1.5.2", "005", "5a3f", "5,50", "12,345,5"]),
        (5, ["5 km"], ["5k", "5 million", "5\u202f000", "5'000", "v1.5"]),
        (5, ["5pm", "5%", "5+3", "5-year"], ["5th", "5G", "5x", "5m", "5B", "5+", "5万", "5 dozen", "5½", "5 1/2"]),
        (2, ["x²+2"], ["2nd", "2FA", "2³", "10²", "10^2", "10⁻²", "½"]),
        (102, [], ["10²"]),
        (1990, ["In 1990."], ["the 1990s"]),
        ("5th", ["The 5th.", "5TH"], ["15th", "5"]),
        ("5 m", ["5m", "5.0 m"], ["5mm"]),
        ("5½", ["5 1/2"], ["51/2", "5"]),
        ("C", ["C.", "(c)", "C, then C++", "C - the third"], ["C++", "C#", "C++17", "C+", "C-", "C♯", "5C"]),
        ("C++", ["C++.", "C/C++", "c++17"], ["C", "C+", "C#"]),
        ("A", ["A/an"], ["N/A", "Q&A", "A+", "A-"]),
        ("D", ["I'd say D"], ["I'd say B", "R&D", "3D"]),
        ("5 million", ["$5 Million"], ["15 million", "0.5 million", "-5 million"]),
        ("12,50", ["12,50 €"], ["-12,50", "112,50", "12,505"]),
        ("-5", ["-5.0", "−5", "(-5)", "x=-5", "-$5"], ["5", "3-5", "INV-5"]),
        (0.5, [".5", "0.50", "5e-1"], ["-.5", "10.5", "5"]),
        ("1200", ["1,200", "$1,200.00"], ["1200,50", "11,200", "1,200,000", "1.200"]),
        ("007", ["Order 007."], ["7", "0007", "1007"]),
        (10**30 + 1, [str(10**30 + 1)], [str(10**30)]),
        ("no", ["No.", "Oh, NO!", "_no_", "'no'"], ["I know", "not", "no-one", "casino", "no_reply", "nö"]),
        ("can", ["I can."], ["I can't", "I can’t", "cannot"]),
        ("O'Brien", ["O’Brien's order"], ["O'Briens"]),
        ("new  york", ["New\nYork"], ["New Yorker", "York, new"]),
        ("kim@example.org", ["To kim@example.org."], ["joakim@example.org", "kim@example.org.uk", "a.kim@example.org"]),
        ("東京", ["首都は東京です"], ["京東"]),
        ("राम", ["राम है"], ["रामायण"]),
        (True, ["TRUE", {"ok": True}], ["untrue", 1]),
        ("paid", [{"status": "paid"}], [{"paid": False}, '{"paid": false}', {"status": "unpaid"}]),
        ('["a", 5]', ["5 and a"], ["a and 55"]),
        (AnyOf(["Paris", "", 5]), ["In Paris.", "5"], ["Parisian"]),
        ("{}", [{}], ["Anything", {"a": 1}]),
    ],
)
def test_words_are_words_and_numbers_are_numbers(expected, held_by, not_held_by):
    assert [output for output in held_by + not_held_by if contains(expected, output)] == held_by


def test_a_number_is_held_exactly_by_its_equals():
    dice = random.Random(5)
    for _ in range(3000):
        a, b = (
            Decimal(dice.choice([5, 15, 50, 105, 1005, 5000])) * dice.choice([1, -1]) / 10 ** dice.randrange(3)
            for _ in "ab"
        )
        written = dice.choice(["{}", "{:,}", "{:.2f}", "{:,.3f}"]).format(b)
        assert contains(str(a), dice.choice(["{}", "It is {}.", "({})", "{}, I think"]).format(written)) == (a == b)


@dataclass
class Order:
    status: str
    total: Decimal
    lines: list
    note: str | None = None


ORDER = Order("not paid", Decimal("12.50"), [{"sku": "A", "count": 1}, {"sku": "A", "count": 2}])


@pytest.mark.parametrize(
    ("expected", "is_held"),
    [
        ({"total": 12.5, "status": "Not  paid"}, True),
        ('{"total": 12.5}', True),
        ({"note": None}, True),
        ({"lines": [{"sku": "A"}, {"count": 1}]}, True),
        ({"status": "paid"}, False),
        ({"total": 12}, False),
        ({"count": 1}, False),
        ({"other": None}, False),
        ({"lines": []}, False),
        ({"lines": [{"count": 1}, {"count": 1}]}, False),
    ],
)
def test_a_typed_output_is_compared_field_by_field(expected, is_held):
    assert contains(expected, ORDER) is is_held


def test_json_in_a_text_answer_is_compared_so_too():
    assert contains({"b": 2, "a": 1}, 'Here:\n```json\n{"a": 1, "c": 3, "b": 2}\n```')
    assert not contains({"a": 1}, '{"a": 11}')


async def test_a_failed_trial_says_why():
    def tone(case, outcome):
        return 0.25, "It is curt."

    look = tool(lambda order: "Found.", name="look", readonly=True)
    agent = Agent("a", llm=script(calls(("look", {"order": 8}))), tools=[look])
    case = Case("Go", ["found", "paid"], calls=[Call("refund", {"order": 7})])
    (trial,) = (await evals.evaluate(agent, [case], [evals.same_calls, evals.contains, tone])).results
    assert trial.scores == {"same_calls": 0, "contains": 0, "tone": 0.25}
    assert trial.reason == (
        'same_calls gave 0: Missing: refund({"order":7}). Extra: look({"order":8}). '
        'contains gave 0: The answer lacks "paid". tone gave 0.25: It is curt.'
    )


async def test_equals_names_the_fields_that_differ():
    agent = Agent("a", llm=TestModel('{"a": 1, "b": 2, "c": 3}'))
    (trial,) = (await evals.evaluate(agent, [Case("Go", {"a": 1, "b": True})], [evals.equals])).results
    assert trial.reason == "equals gave 0: These fields differ: b, c."
