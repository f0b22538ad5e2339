"""Personal data that no pattern finds: the values under named keys, and what a detector of the user's points at."""

import json
import random
import re
from dataclasses import dataclass

import pytest

from surefoot.errors import GuardrailBlockedError, UsageError
from surefoot.guardrails import GuardrailPipeline, PIIGuard
from surefoot.guardrails.scrubbing import scrub, scrub_message, scrub_unread
from surefoot.guardrails.text import SLICE
from surefoot.guardrails.vault import Vault

FIELDS = GuardrailPipeline([PIIGuard(fields=["first_name", "last_name", "address", "zip", "prénom"])])
RECORD = {
    "id": "u7",
    "name": {"firstName": "Zoë", "LAST_NAME": 'O\'Brien "Obi" Quill'},
    "address": {"lines": ["12 Larch Way\nFlat 4b", "Thornbury"], "floor": 31337},
    "zip": 94107,
    "prénom": "Maëlle",
    "plan": "gold",
}
PRIVATE = ["Zo", "Brien", "Obi", "Quill", "Larch", "Flat", "Thornbury", "31337", "94107", "lle"]


@dataclass
class Customer:
    first_name: str
    plan: str


async def guarded(text, pipeline=FIELDS):
    return (await pipeline.check_input([{"role": "tool", "content": text}]))[0]["content"]


def plain(text):
    return re.sub(r"\[[A-Z_0-9]+_[0-9a-f]{6}\]", "#", text)


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda record: json.dumps([record], indent=2, ensure_ascii=False),
        lambda record: json.dumps({"body": json.dumps(record)}),
        lambda record: f"Found one:\n```json\n{json.dumps(record)}\n```",
        lambda record: f"KeyError: {record}",
    ],
)
async def test_fields_are_masked_however_the_record_is_written(write, vault):
    masked = plain(await guarded(write(RECORD)))
    assert [value for value in PRIVATE if value in masked] == []
    assert all(word in masked for word in ("u7", "gold", "lines", "floor", "firstName"))


async def test_json_text_and_nested_data_come_back_whole(vault):
    assert json.loads(vault.unmask(await guarded(json.dumps(RECORD)))) == RECORD
    data = RECORD | {"note": "94107", "again": 94107, "address": [51.5072, None, True, ""]}
    masked = await scrub_unread(FIELDS, vault, data)
    assert [value for value in [*PRIVATE, "51.5"] if value in plain(str(masked))] == []
    assert vault.unmask(masked) == data
    assert await scrub_unread(FIELDS, vault, masked) is masked


async def test_a_record_cut_anywhere_gives_nothing_away():
    text = json.dumps(RECORD)
    for length in range(len(text)):
        masked = plain(await guarded(text[:length]))
        assert [value for value in PRIVATE if value in masked] == [], masked


async def test_a_dataclass_in_an_errors_text(vault):
    assert plain(await guarded(f"No {Customer('Ines', 'gold')}")) == "No Customer(first_name='#', plan='gold')"


@pytest.mark.parametrize(
    ("value", "text", "masked"),
    [
        ("Kim", "Kim's kimono, KIM, kim_7 and kim", "#'s kimono, #, kim_7 and #"),
        ("Will", "Will will pay. WILL", "# will pay. #"),
        ("IN", "Gary, IN is in range", "Gary, # is in range"),
        ("12 Larch Way, Apt. 4", "to 12 larch way apt 4; not 112 Larch Way", "to #; not 112 Larch Way"),
        ("Ana Ruiz", "Ana\nRuiz, Ana\\nRuiz", "#\n#, #\\n#"),
        ("Ana Ruiz", '["Ana", "Ruiz"]', '["Ana", "Ruiz"]'),
        ("José", "Jos\\u00e9 Jose\u0301 Jos%C3%A9 Josép", "# # # Josép"),
        ("王伟", "请联系王伟先生", "请联系#先生"),
        ("4", "4 items", "4 items"),
        ("N/A", "Size: N/A", "Size: N/A"),
        ("a b c d e f g h i j", "A b c d e f g h i j. a b c d e f g h i", "#. a b c d e f g h i"),
    ],
)
async def test_a_value_is_then_masked_where_it_stands_as_whole_words(value, text, masked, vault):
    await guarded(json.dumps({"address": value}))
    assert plain(await guarded(text)) == masked
    # A later turn has nothing but the stored values, and may have only the default guards.
    assert plain(scrub(GuardrailPipeline(["pii"]), Vault(b"a key", vault.values), text)) == masked


async def test_one_value_has_one_placeholder_also_ahead_of_its_key(vault):
    masked = await guarded('{"note": "For Kim at 4 Elm St.", "first_name": "Kim", "address": "4 Elm St."}')
    record = json.loads(masked)
    assert record["note"] == f"For {record['first_name']} at {record['address']}"
    assert record["first_name"].startswith("[FIRST_NAME_")


async def test_no_slice_splits_a_value(vault):
    for inside in range(1, 34, 3):
        text = "x" * (SLICE - inside) + ' {"address": "12 Larch Way"} and 12 Larch Way ' + "y " * SLICE
        assert plain(await guarded(text)) == text.replace("12 Larch Way", "#")


async def test_masking_is_reversible_and_settles(vault):
    rng = random.Random(4)
    words = [
        "Kim",
        "kim",
        "Lee",
        "12",
        "Elm St.",
        " ",
        " ",
        ", ",
        '"',
        "'",
        "\n",
        "\\",
        "王",
        "é",
        "kim@example.org",
        "[",
        "}",
    ]
    for _ in range(300):
        record = {rng.choice(["address", "zip", "note"]): "".join(rng.choices(words, k=5)) for _ in range(3)}
        masked = await guarded(json.dumps(record, ensure_ascii=False))
        assert json.loads(vault.unmask(masked)) == record
        assert vault.unmask(await guarded(masked)) == vault.unmask(masked)


async def test_a_message_keeps_its_structure_whatever_a_customer_is_called(vault):
    guards = GuardrailPipeline([PIIGuard(fields=["name"])])
    await scrub_unread(guards, vault, [{"name": word} for word in ("role", "assistant", "function", "refund")])
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    message = {"role": "assistant", "content": "A refund", "tool_calls": [call]}
    masked = scrub_message(guards, vault, message)
    assert masked == message | {"content": f"A {vault.placeholder('name', 'refund')}"}


async def test_redact_follows_a_value_and_stores_none(vault):
    guards = GuardrailPipeline([PIIGuard("redact", fields="first_name")])
    await guarded('{"first_name": "Kim"}', guards)
    assert (await guarded("Hi Kim", guards), vault.values, guards.streams) == ("Hi [REDACTED_FIRST_NAME]", {}, False)


async def test_a_detectors_spans_join_those_of_the_patterns(vault):
    def staff(text):
        return [(*match.span(), "staff id") for match in re.finditer(r"E-\d+|kim|_\w\w", text)]

    guards = GuardrailPipeline([PIIGuard(detectors=[staff])])
    masked = await guarded("xE-17 is kim@example.org", guards)
    assert masked == f"x{vault.placeholder('staff_id', 'E-17')} is {vault.placeholder('email', 'kim@example.org')}"
    assert await guarded(masked, guards) == masked
    assert vault.unmask(masked) == "xE-17 is kim@example.org"


def test_outside_a_run():
    guard = PIIGuard("redact", kinds=[], fields=["name"], detectors=[lambda text: [(0, 2, "x")] * (text == "ab c")])
    hidden = GuardrailPipeline([guard]).scrub(["Kim", {"name": "Kim"}, "ab c"])
    assert hidden == ["[REDACTED_NAME]", {"name": "[REDACTED_NAME]"}, "[REDACTED_X] c"]


@pytest.mark.parametrize("spans", [[(0, 99, "x")], [(2, 1, "x")], [(0, 1)], ["Kim"], [(0.0, 1.0, "x")], [{"start": 0}]])
async def test_a_detector_that_gives_no_spans_blocks(spans):
    with pytest.raises(GuardrailBlockedError, match=r"\(start, end, kind\)"):
        await guarded("Kim", GuardrailPipeline([PIIGuard(detectors=[lambda text: spans])]))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"fields": [""]}, "names of keys"),
        ({"fields": [3]}, "names of keys"),
        ({"detectors": ["names"]}, "function"),
        ({"detectors": [guarded]}, "not async"),
        ({"detectors": [Customer]}, "instance"),
    ],
)
def test_bad_options_say_what_to_do(options, advice):
    with pytest.raises(UsageError, match=advice):
        PIIGuard(**options)
