"""The names of those who request, approve and hold. Surefoot takes a name on its caller's word."""

import getpass
from contextlib import suppress
from typing import TypeVar
from unicodedata import category, normalize

from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.scrubbing import scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import encode, fingerprint

T = TypeVar("T")


def person_key(key: bytes, name: str) -> str | None:
    """What tells one person from another. Case, spacing and invisible characters do not. None for a blank name."""
    letters = "".join(each for each in normalize("NFKC", name).casefold() if category(each)[0] not in "CZ")
    return fingerprint(key, encode(["person", letters])) if letters else None


def name_or_user(name: object) -> str | None:
    """The name that was given, or else that of the system's user."""
    if name:
        return str(name)
    with suppress(OSError, KeyError, ImportError):
        return getpass.getuser()
    return None


def masked(given: T, vault: Vault) -> T:
    """What a person gave, as it may be stored. Even their name may be an email address, which goes to the vault."""
    return scrub(GuardrailPipeline(["secrets", "pii"]), vault, given)
