"""Encryption of the real values in a journal, and of the key that its placeholders are hashed with.

A journal becomes encrypted in two steps, so that its processes can be given the key one after another. It is *sealed*
when the first value is encrypted: from then on it does not open without a key. `rekey` then encrypts the older values,
and stops those processes that had it open all along from storing more in the clear.
"""

import base64
import logging
from functools import cache

from surefoot.errors import JournalError, missing_extra
from surefoot.journal.db.connection import Connection, drop_fact, get_fact, set_fact


class Cipher:
    """Encrypts with the first of the user's keys, and decrypts with any of them."""

    def __init__(self, keys: tuple[str, ...], salt: str) -> None:
        try:
            from cryptography.fernet import Fernet, InvalidToken, MultiFernet
        except ImportError:
            raise missing_extra("encryption", "encryption_key") from None
        self.keys = keys
        fernets = [Fernet(_stretched(key, salt)) for key in keys]
        self._first = fernets[0]
        self._all = MultiFernet(fernets)
        self._invalid = InvalidToken

    def encrypt(self, text: str) -> str:
        return self._first.encrypt(text.encode(errors="surrogatepass")).decode()

    def decrypt(self, token: str) -> str:
        try:
            return self._all.decrypt(token.encode()).decode(errors="surrogatepass")
        except self._invalid:
            raise JournalError(
                "The journal holds data that none of the encryption keys opens. Add the key that it was written "
                "with to SUREFOOT_ENCRYPTION_KEY, or to configure(encryption_key=[...])."
            ) from None

    def uses_first_key(self, token: str) -> bool:
        try:
            self._first.extract_timestamp(token.encode())  # It checks the signature.
        except self._invalid:
            return False
        return True


def require(cipher: Cipher | None) -> Cipher:
    """The cipher, or a `JournalError` that says how to give this process the key."""
    if cipher is None:
        raise JournalError(
            "The journal is encrypted. Set SUREFOOT_ENCRYPTION_KEY, or call configure(encryption_key=...) before "
            "the first run."
        )
    return cipher


def unlock(db: Connection, keys: tuple[str, ...]) -> tuple[bytes, Cipher | None]:
    """The key for placeholders, and the cipher of `keys`. It writes nothing.

    Raises `JournalError` if the journal is sealed and none of the keys opens it.
    """
    facts = dict(db.execute("SELECT name, value FROM surefoot").fetchall())
    cipher = Cipher(keys, facts["salt"]) if keys else None
    if "encrypted_key" in facts:
        return bytes.fromhex(require(cipher).decrypt(facts["encrypted_key"])), cipher
    return bytes.fromhex(facts["key"]), cipher


def seal(db: Connection, cipher: Cipher) -> None:
    """Encrypt the key for placeholders, unless that is done. Raises `JournalError` if another key has done it."""
    sealed = get_fact(db, "encrypted_key")
    if sealed is None:
        if key := get_fact(db, "key"):  # Another process may be sealing it at this very moment.
            db.execute(
                "INSERT INTO surefoot VALUES ('encrypted_key', ?) ON CONFLICT DO NOTHING", (cipher.encrypt(key),)
            )
            drop_fact(db, "key")
        sealed = get_fact(db, "encrypted_key")
    cipher.decrypt(sealed or "")


def switch_to_first_key(db: Connection, key: bytes, cipher: Cipher) -> None:
    """Seal the journal under the cipher's first key. No process that lacks that one can store a value afterwards."""
    set_fact(db, "encrypted_key", cipher.encrypt(key.hex()))
    set_fact(db, "rekeyed", "yes")
    drop_fact(db, "key")


def check_may_store_in_clear(db: Connection) -> None:
    """For a process with no key. Raises `JournalError` if `rekey` has encrypted the journal since it was opened."""
    found = db.execute("SELECT name FROM surefoot WHERE name IN ('encrypted_key', 'rekeyed')").fetchall()
    if ("rekeyed",) in found:
        require(None)
    if found:
        _warn_of_clear_values()


@cache
def _warn_of_clear_values() -> None:
    logging.getLogger("surefoot").warning(
        "Other processes now encrypt the journal, and this one has no key, so it stores values in the clear. "
        "Restart it with SUREFOOT_ENCRYPTION_KEY, then run `surefoot rekey`."
    )


@cache
def _stretched(key: str, salt: str) -> bytes:
    """Any text can be a key. scrypt makes guessing it slow."""
    from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

    derived = Scrypt(salt.encode(), length=32, n=2**14, r=8, p=1).derive(key.encode(errors="surrogatepass"))
    return base64.urlsafe_b64encode(derived)
