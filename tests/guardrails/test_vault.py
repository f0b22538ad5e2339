import re

import pytest

from surefoot.guardrails import GuardrailPipeline, PIIGuard
from surefoot.guardrails.context import GuardContext, active
from surefoot.guardrails.detectors.pii import KINDS
from surefoot.guardrails.stand_ins import StandInVault
from surefoot.guardrails.vault import Mended, Vault

EMAIL = "kim@example.org"


def test_placeholders_depend_on_key_and_value_only():
    vault = Vault(b"one")
    name = vault.placeholder("email", EMAIL)
    assert re.fullmatch(r"\[EMAIL_[0-9a-f]{6}\]", name)
    assert name == vault.placeholder("email", EMAIL) == Vault(b"one").placeholder("email", EMAIL)
    assert name != Vault(b"two").placeholder("email", EMAIL)
    assert vault.fresh == [(name, EMAIL)]


def test_a_collision_gets_a_longer_placeholder():
    name = Vault(b"one").placeholder("email", EMAIL)
    vault = Vault(b"one", {name: "lee@example.org"})
    longer = vault.placeholder("email", EMAIL)
    assert vault.unmask(f"{name} {longer} {longer[1:-1]}") == f"lee@example.org {EMAIL} {EMAIL}"


def test_only_own_placeholders_resolve():
    vault = Vault(b"one")
    name, foreign = vault.placeholder("email", EMAIL), Vault(b"two").placeholder("email", EMAIL)
    look_alikes = [foreign, name[1:-1] + "z", "[EMAIL_]", "EMAIL"]
    assert vault.unmask({name: [f"mailto:{name[1:-1]}", *look_alikes]}) == {EMAIL: [f"mailto:{EMAIL}", *look_alikes]}


def test_stand_ins_are_distinct_and_mask_back():
    recorded = [f"[{kind.upper()}_{n:06x}]" for kind in (*KINDS, "cardnumber") for n in range(1500)]
    vault = StandInVault(" ".join(recorded))
    values = vault.unmask(recorded)
    assert len(set(map(str, values)) - set(recorded)) == len(recorded)
    token = active.set(GuardContext(vault, None, None))
    try:
        assert GuardrailPipeline([PIIGuard(kinds=KINDS)]).scrub(values) == recorded
    finally:
        active.reset(token)


def test_new_values_pair_one_to_one_with_recorded_placeholders():
    a, b, phone = "[EMAIL_aaaaaa]", "[EMAIL_bbbbbb]", "[PHONE_cccccc]"
    vault = StandInVault(a + b + phone)
    kim, lee = vault.placeholder("email", EMAIL), vault.placeholder("email", "lee@example.org")
    for recorded, live in [(a, b), (phone, kim), (a + b, kim + kim), (a + a, kim + lee), (f"to {a}", f"cc {kim}")]:
        assert not vault.equivalent(recorded, live)
    assert vault.equivalent(f"to {b} {phone}", f"to {kim} {phone}")
    assert (vault.placeholder("email", EMAIL), vault.unmask(b)) == (b, EMAIL)
    assert vault.equivalent(b, kim)
    assert not vault.equivalent(a, kim)
    assert not vault.equivalent(b, lee)


@pytest.mark.parametrize(
    "spelling",
    [
        "[email_{}]",
        r"[EMAIL\_{}]",
        r"\[EMAIL\_{}\]",
        "[Email {}]",
        "[EMAIL-{}]",
        "email_{}",
        "<email_{}>",
        "[PHONE_{}]",
    ],
)
def test_a_misspelt_placeholder_with_its_digest_is_clear(spelling):
    vault = Vault(b"one")
    digest = vault.placeholder("email", EMAIL)[-7:-1]
    vault.placeholder("email", "lee@example.org")
    for written in (spelling.format(digest), spelling.format(digest.upper())):
        mended = vault.mend(vault.unmask({"to": [written], "body": f"Write to {written}."}))
        assert (mended.value, mended.unclear) == ({"to": [EMAIL], "body": f"Write to {EMAIL}."}, [])


def test_a_placeholder_without_its_digest_is_clear_only_if_one_value_fits():
    vault = Vault(b"one")
    assert vault.mend("[EMAIL]").unclear == ["[EMAIL]"]
    name = vault.placeholder("email", EMAIL)
    assert vault.mend(["[EMAIL]", "<email>", "Mail [EMAIL]."]).value == [EMAIL, EMAIL, f"Mail {EMAIL}."]
    vault.placeholder("email", "lee@example.org")
    assert vault.mend(name[:-3] + "...]").value == EMAIL
    wrong = ["[EMAIL]", "[EMAIL_1]", "[EMAIL_000000]", "EMAIL_00000a", "[PHONE]"]
    assert vault.mend(wrong).unclear == wrong
    assert vault.mend("Write to [EMAIL_000000].").unclear == ["[EMAIL_000000]"]


def test_ordinary_text_is_not_taken_for_a_placeholder():
    vault = Vault(b"one")
    vault.placeholder("email", EMAIL)
    texts = [
        "row[email]",
        "[EMAIL](mailto:x)",
        "<email>a</email>",
        "Hi {email}",
        "card_123456",
        "gift_card_abcdef",
        "email",
    ]
    assert vault.mend(texts) == Mended(texts, [])
    assert vault.mend("Dear [EMAIL],", is_quoted=lambda text: True) == Mended("Dear [EMAIL],", [])


def test_a_placeholder_in_a_url_is_encoded_as_the_rest_is():
    vault = Vault(b"one")
    name = vault.placeholder("email", "kim+a@example.org")
    assert vault.unmask(f"/find?q=%5B{name[1:-1]}%5D") == "/find?q=kim%2Ba%40example.org"
