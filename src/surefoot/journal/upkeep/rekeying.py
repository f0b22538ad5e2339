"""Rewriting a journal's real values under its first encryption key."""

from functools import partial

from surefoot.errors import UsageError
from surefoot.journal.privacy import encryption
from surefoot.journal.privacy.values import Place
from surefoot.journal.store import Journal

_BATCH = 500


async def rekey(journal: Journal) -> int:
    """Encrypt every real value under the first key, and give the number that it rewrote.

    Runs may go on meanwhile, and it may be interrupted and repeated. Raises `UsageError` if there is no key.
    """
    cipher = journal.values.cipher
    if cipher is None:
        raise UsageError("Set SUREFOOT_ENCRYPTION_KEY to the key to encrypt with, then a comma and any old key.")
    # This comes first because it stops the processes that lack the new key from storing values.
    await journal.db.write(lambda db: encryption.switch_to_first_key(db, journal.key, cipher))
    total = 0
    while rewritten := await _rewrite_all(journal):  # A commit that was under way may have added one behind us.
        total += rewritten
    await journal.db.compact()
    return total


async def _rewrite_all(journal: Journal) -> int:
    after: Place | None = ("", "")
    total = 0
    while after:
        after, rewritten = await journal.db.erase(partial(journal.values.rewrite, after, _BATCH))
        total += rewritten
    return total
