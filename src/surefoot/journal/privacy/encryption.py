"""Encryption of the real values in a journal, and of the key that its placeholders are hashed with."""

import base64
import os
from functools import cache

from surefoot.errors import JournalError, missing_extra
from surefoot.journal.db.connection import SET_FACT, Connection

_ENCRYPTED_KEY = "SELECT value FROM surefoot WHERE name = 'encrypted_key'"


class Cipher:
    """The first of `keys` encrypts, and all of them decrypt."""

    def __init__(self, keys: tuple[str, ...], salt: str) -> None:
        try:
            from cryptography.fernet import Fernet, InvalidToken, MultiFernet
        except ImportError:
            raise missing_extra("encryption", "encryption_key") from None
        self.keys = keys
        fernets = [Fernet(_stretched(key, salt)) for key in keys]
        self._first, self._all, self._invalid = fernets[0], MultiFernet(fernets), InvalidToken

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
    if cipher is None:
        raise JournalError(
            "The journal is encrypted. Set SUREFOOT_ENCRYPTION_KEY, or call configure(encryption_key=...) before "
            "the first run."
        )
    return cipher


def unlock(db: Connection, keys: tuple[str, ...]) -> tuple[bytes, Cipher | None]:
    """The key for placeholders, and the cipher. The first opening with `keys` makes the journal an encrypted one."""
    stored = dict(db.execute("SELECT name, value FROM surefoot").fetchall())
    salt = stored.get("salt") or os.urandom(16).hex()
    cipher = Cipher(keys, salt) if keys else None
    if "encrypted_key" in stored:
        return bytes.fromhex(require(cipher).decrypt(stored["encrypted_key"])), cipher
    key = bytes.fromhex(stored["key"])
    if cipher:
        db.execute(SET_FACT, ("salt", salt))
        store_key(db, key, cipher)
    return key, cipher


def store_key(db: Connection, key: bytes, cipher: Cipher) -> None:
    db.execute(SET_FACT, ("encrypted_key", cipher.encrypt(key.hex())))
    db.execute("DELETE FROM surefoot WHERE name = 'key'")


def check_still_fits(db: Connection, cipher: Cipher | None) -> None:
    """Another process may have encrypted the journal, or changed its key, since this one opened it.

    To write on would leave values in the clear, or under a key that the journal no longer uses. A process that
    has both the old key and the new one is not noticed.
    """
    for (token,) in db.execute(_ENCRYPTED_KEY).fetchall():
        require(cipher).decrypt(token)


@cache
def _stretched(key: str, salt: str) -> bytes:
    """Any text can be a key. scrypt makes guessing it slow."""
    from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

    derived = Scrypt(salt.encode(), length=32, n=2**14, r=8, p=1).derive(key.encode(errors="surrogatepass"))
    return base64.urlsafe_b64encode(derived)
