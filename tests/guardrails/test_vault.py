import re

from surefoot.guardrails import GuardrailPipeline, PIIGuard
from surefoot.guardrails.context import GuardContext, active
from surefoot.guardrails.pii import KINDS
from surefoot.guardrails.vault import StandInVault, Vault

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
