import random

import pytest

from surefoot.guardrails import GuardrailPipeline, ModelGuard, PIIGuard, TopicGuard
from tests.guardrails.samples import PAIRS

REDACT = GuardrailPipeline([PIIGuard("redact")])


def through(stream, chunks):
    return [*map(stream.feed, chunks), stream.flush()]


def chopped(text, rng):
    size = rng.choice([1, 3, 12])
    while text:
        length = rng.randint(1, size)
        yield text[:length]
        text = text[length:]


def test_a_split_address_is_never_shown_and_the_rest_still_flows():
    shown = through(REDACT.stream_filter(), ["Write ", "to ", "kim@exa", "mple.org", " by ", "Friday"])
    assert shown == ["Write ", "to ", "", "", "[REDACTED_EMAIL] by ", "", "Friday"]


def test_a_redacted_stream_equals_the_redacted_text_however_it_is_cut():
    rng = random.Random(1)
    words = ["and", "at", "12", "call me at 555-0123", "SSN: 123456789", "2024-03-05", "(see", "谢谢。", "\\n"]
    for _, value in PAIRS * 6:
        parts = [*rng.sample(words, 3), value, rng.choice(PAIRS)[1]]
        rng.shuffle(parts)
        text = rng.choice([" ", ", ", "\n", ". "]).join(parts)
        assert "".join(through(REDACT.stream_filter(), chopped(text, rng))) == REDACT.scrub(text), text


def test_a_known_value_is_held_back_until_it_is_whole(vault):
    rng = random.Random(5)
    values = ["Ana Ruiz", "12 Larch Way, Apt. 4", "a b c d e f g h i j"]
    for value in values:
        vault.placeholder("address", value)
    for _ in range(200):
        text = " ".join(rng.choices([*values, "Ana", "12 Larch", "and", "so."], k=5))
        assert "".join(through(REDACT.stream_filter(), chopped(text, rng))) == REDACT.scrub(text), text
    assert through(REDACT.stream_filter(), ["Dear ", "Ana ", "Lopez ", "and"]) == ["Dear ", "", "Ana Lopez ", "", "and"]


@pytest.mark.parametrize("unit", ["a", "1 ", "谢", " "])
def test_little_is_held_back(unit):
    stream = REDACT.stream_filter()
    assert len("".join(stream.feed(unit * 10) for _ in range(300))) >= 3000 * len(unit) - 512


@pytest.mark.parametrize(
    ("guard", "rest"), [(PIIGuard("block"), "kim@example.org"), (TopicGuard(["insider trading"]), "Insider  trading")]
)
def test_a_blocked_stream_falls_silent(guard, rest):
    shown = through(GuardrailPipeline([guard]).stream_filter(), f"An insider told us about {rest} and more")
    assert "".join(shown) == "An insider told us about "
    assert len(list(filter(None, shown))) >= 4


def test_which_pipelines_stream():
    class Whole(PIIGuard):
        def check_output(self, response):
            return None

    defaults = GuardrailPipeline(["secrets", "pii", "injection"])
    assert defaults.streams
    assert defaults.stream_filter() is None
    assert not GuardrailPipeline([ModelGuard("No spam.")]).streams
    assert not GuardrailPipeline([Whole()]).streams


def test_unmasking_a_stream(vault):
    rng = random.Random(2)
    name = vault.placeholder("email", "kim@example.org")
    parts = [name, name[1:-1], name[:-3], "[", "]", "E", " ", "a", "[EMAIL_000000]", name.lower(), "\\", "%"]
    own = vault.placeholder("first_name", "Kim")
    parts += [own, own[1:-1], own.replace("_", "\\_"), f"\\{name[:-1]}\\]", f"%5B{name[1:-1]}%5D"]
    for _ in range(1500):
        text = "".join(rng.choices(parts, k=6))
        assert "".join(through(vault.unmasker(), chopped(text, rng))) == vault.unmask(text)
    assert through(vault.unmasker(), ["Hi", " [x", " " + name[:4], name[4:]]) == [
        "Hi",
        " [x",
        " ",
        "kim@example.org",
        "",
    ]
