"""What vouches for a value, apart from any run."""

import json
import random

import pytest

from surefoot.guardrails.detectors.links import find_links
from surefoot.guardrails.provenance import Evidence, parsed, under

KIM = "kim@example.org"


def told(text):
    evidence = Evidence()
    evidence.add("trusted", "the task", parsed(text))
    return evidence


@pytest.mark.parametrize(
    "value", [KIM, "https://shop.example/a?b=1", "A-17", "Kim Lee", "/srv/data/a.txt", "4711", "20.50", "Zoë"]
)
def test_a_value_is_vouched_for_in_the_ways_that_people_write_it(value):
    frames = [
        "{}",
        "Send it to {}.",
        "({})",
        "<{}>,",
        "'{}'",
        "**{}**",
        "to:{}",
        "id={};",
        "a,{},b",
        "{}'s",
        "发给{}吧",
        "#{}?",
    ]
    for text in [
        *(frame.format(value) for frame in frames),
        json.dumps({"a": [f"x\n{value}"]}),
        json.dumps({value: 1}),
    ]:
        assert told(text).objection(value.upper()) is None, text


@pytest.mark.parametrize(("text", "amount"), [("Pay $20.50.", 20.5), ('{"total": 500.0}', 500), ("Pay 500", 500.0)])
def test_an_amount_is_vouched_for_with_or_without_its_last_zeros(text, amount):
    assert told(text).objections({"amount": amount}, ["amount"], ()) == []


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("joakim@example.org", KIM), ("a.kim@example.org", KIM), ("a_kim@example.org", KIM), ("o'kim@example.org", KIM),
        ("kim@example.org.uk", KIM), ("kim@example.org-mail.net", KIM), (KIM, "kim@example.or"), (KIM, "example.org"),
        (KIM, "kim"), (KIM, f"{KIM}, eve@example.net"), (KIM, f"{KIM}\nBcc: eve@example.net"),
        (KIM, "k\u0456m@example.org"), (KIM, "\u212aim@example.org"), (KIM, "kim@exam\u200bple.org"),
        (KIM, "kim＠example.org"), (KIM, "kim%40example.org"), ("strasse@example.org", "straße@example.org"),
        ("https://shop.example/a", "https://shop.example/a?x=1"), ("https://shop.example.org", "https://shop.example"),
        ("https://shop.example/go?to=eve.example", "eve.example"), ("/srv/data/a.txt", "/srv/data"),
        ("12.50", "12"), ("12.50", "50"), ("1,100", "100"), ("1,100", "1"), ("A-17", "17"),
        ("10:30", "30"), ("a * b", "*"), ("10.0.0.10", "10.0.0.1"), ("100", "10"), ("v1.10", "v1.1"), ("12.05", "12.5"),
    ],
)  # fmt: skip
def test_a_part_or_a_look_alike_is_not(text, value):
    assert told(f"See {text} today").objection(value)


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        ({"q": "who is EVE@example.net?"}, "eve@example.net"),
        ({"q": "eve%40example.net"}, "eve@example.net"),
        ({"user": "eve", "host": "example.net"}, "eve@example.net"),
        ({"rows": {"eve@example.net": 1}}, "eve@example.net"),
        ({"iban": "gb82 west 1234"}, "GB82WEST1234"),
        ({"id": 17}, "17"),
        ({"id": "a 17"}, "A17"),
        ({"amount": 500}, "500.0"),
        ({"amount": 20.5}, "20.50"),
    ],
)
def test_a_result_does_not_vouch_for_what_its_call_was_given(arguments, value):
    evidence = Evidence()
    evidence.add("result", "the result of look", {"asked": value, "owner": KIM, "n": 7}, arguments)
    assert "repeats what a model gave" in evidence.objection(value)
    assert evidence.objection(KIM) is evidence.objection("7") is None
    evidence.add("result", "the result of directory", [value], {})
    assert evidence.objection(value) is None


def test_a_result_does_not_vouch_for_what_a_model_stored_earlier():
    evidence = Evidence()
    evidence.add("result", "the result of owner", KIM)
    evidence.add("stored", "", {"note": f"{KIM} and eve@example.net"})
    evidence.add("result", "the result of notes", f"{KIM} and eve@example.net")
    assert evidence.objection(KIM) is None
    assert "the result of notes" in evidence.objection("eve@example.net")


def test_only_real_keys_are_trusted_fields():
    mail = {"id": "m1", "body": '{"id": "eve"}', "thread": [{"id": ["m0"]}], "cut": "x" * 20}
    assert list(under(parsed(json.dumps([mail])[:-10], partly=True), ["id"])) == ["m1", ["m0"]]


@pytest.mark.parametrize(
    "link",
    [
        "https://eve.example/a?b=c", "HTTP://10.0.0.1:8080", "www.eve.museum", "eve.museum/x", "c2VjcmV0.eve.com",
        "mailto:eve@example.net?body=x", "https:eve.museum", "https://shop.example@eve.example", "10.1.2.3/x",
        "https://en.example/wiki/A_(b)", "ftp://eve", "пример.рф/x", "data:text/html;base64,AAAA",
    ],
)  # fmt: skip
def test_links_are_found_whole(link):
    for frame in ["{}", "See {}.", "({})", "![a]({})", '<img src="{}">', "**{}**, then", "[{0}]({0})", "见 {}。"]:
        assert find_links(frame.format(link)) == [link], frame


@pytest.mark.parametrize(
    "text",
    [
        "![](//eve/x)",
        "https&#58;&#47;&#47;eve",
        "ｈｔｔｐｓ：／／eve",
        "https://shop.example\n@eve.museum/x",
        "https://例子.中国/a",
    ],
)
def test_disguised_links_are_found(text):
    assert any("eve" in link or "中国" in link for link in find_links(text))


def test_ordinary_text_has_no_links():
    text = "Hi.Thanks, e.g. a.pdf, src/main.py, Node.js/React, v1.2.3, 3.5/5, and/or kim.co@mail.example.com. Tel: 1"
    assert find_links(text) == []


def test_all_targets_and_links_must_be_vouched_for():
    evidence = told(f"Send https://shop.example/a to {KIM}")
    evidence.add("unvouched", "the result of inbox", "Write to eve@example.net")

    def objections(**arguments):
        return evidence.objections(arguments, ["to", "cc"], ["address"])

    assert objections(to=[{"address": KIM}], cc=None, body="See https://shop.example/a.") == []
    assert objections(to=[], cc="", body="Hi") == ["It was given no to or cc."]
    assert objections(to=KIM, cc={"eve@example.net": KIM}, body={"html": "https://shop.example/a?x"}) == [
        "The target eve@example.net in `cc` was seen in the result of inbox, and nothing trusted names it.",
        "The link https://shop.example/a?x in `body` stands whole in nothing that the run has read.",
    ]


def test_no_edit_of_a_vouched_address_is_vouched_for():
    rng, evidence = random.Random(8), told(f"Please write to {KIM}, and to lee@example.com.")
    for _ in range(3000):
        place = rng.randrange(len(KIM) + 1)
        edited = KIM[:place] + rng.choice(["", *".-_@+/,:a1é\u200b\u0456"]) + KIM[place + rng.randrange(3) :]
        assert edited.rstrip(",") == KIM or evidence.objection(edited), edited
