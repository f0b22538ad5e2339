"""The names of those who request, approve and hold. Surefoot takes a name on its caller's word."""

import getpass
from contextlib import suppress
from typing import TypeVar
from unicodedata import category, normalize

from surefoot.errors import UsageError
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.scrubbing import scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import encode, fingerprint

T = TypeVar("T")
LOOK_UP = "reconcile"  # What a tool's look-up signs its decisions with.


def person_key(key: bytes, name: str) -> str | None:
    """What tells one person from another. Case, spacing and invisible characters do not. None for a blank name."""
    letters = "".join(each for each in normalize("NFKC", name).casefold() if category(each)[0] not in "CZ")
    return fingerprint(key, encode(["person", letters])) if letters else None


def name_or_user(name: object) -> str | None:
    """The name that was given, or else that of the system's user. Raises UsageError for the look-up's name."""
    if str(name) == LOOK_UP:
        raise UsageError(f"The name {LOOK_UP} is kept for a tool's own look-up. Give the name of a person.")
    if name:
        return str(name)
    with suppress(OSError, KeyError, ImportError):
        return getpass.getuser()
    return None


def masked(given: T, vault: Vault) -> T:
    """What a person gave, as it may be stored. Even their name may be an email address, which goes to the vault."""
    return scrub(GuardrailPipeline(["secrets", "pii"]), vault, given)
