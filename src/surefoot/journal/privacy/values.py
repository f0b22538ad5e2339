"""The table `vault`: real values that nothing shows. Each has a holder, and goes when that does."""

from collections.abc import Collection, Iterable, Sequence
from typing import Final

from surefoot.journal.db.connection import Connection
from surefoot.journal.privacy import encryption

SUBMITTED: Final = "submitted"  # The name under which a queued run's task waits.
Place = tuple[str, str]  # A holder and a name.


def of_run(run_id: str) -> str:
    """The holder of what a run's placeholders stand for."""
    return f"run {run_id}"


def of_answers(run_id: str) -> str:
    """The holder of the values that have come for a run's waits, by item, until its guards have seen them."""
    return f"answers {run_id}"


def of_signal(key: str) -> str:
    return f"signal {key}"


class Values:
    """The way in and out of the table `vault`. With a `cipher`, what goes in is encrypted."""

    def __init__(self, cipher: encryption.Cipher | None = None) -> None:
        self.cipher = cipher
        self.keys = cipher.keys if cipher else ()

    def keep(self, db: Connection, holder: str, pairs: Collection[tuple[str, str]]) -> None:
        """Store values under their names. A name that the holder already has keeps its value."""
        if pairs:
            self.check_key(db)
            self.insert(db, holder, pairs)

    def check_key(self, db: Connection) -> None:
        """Raise `JournalError` unless this process may store values, with the key that it has or with none."""
        if self.cipher:
            encryption.seal(db, self.cipher)
        else:
            encryption.check_may_store_in_clear(db)

    def insert(self, db: Connection, holder: str, pairs: Iterable[tuple[str, str]]) -> None:
        """`keep`, for a transaction that has called `check_key`."""
        if cipher := self.cipher:
            rows = [(holder, name, cipher.encrypt(text), 1) for name, text in pairs]
        else:
            rows = [(holder, name, text, 0) for name, text in pairs]
        db.executemany("INSERT INTO vault VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)

    def read(self, db: Connection, holders: str, parameters: Sequence[object]) -> dict[str, str]:
        """The values of some holders, by name. `holders` is SQL: a `?`, or a query that lists them."""
        rows = db.execute(f"SELECT placeholder, value, encrypted FROM vault WHERE holder IN ({holders})", parameters)
        return {name: self._opened(stored, encrypted) for name, stored, encrypted in rows.fetchall()}

    def drop(self, db: Connection, holder: str, name: str) -> None:
        db.execute("DELETE FROM vault WHERE holder = ? AND placeholder = ?", (holder, name))

    def drop_all(self, db: Connection, holders: Sequence[str]) -> None:
        db.executemany("DELETE FROM vault WHERE holder = ?", [(holder,) for holder in holders])

    def rewrite(self, after: Place, most: int, db: Connection) -> tuple[Place | None, int]:
        """Bring the next values under the first key. Returns the last one's place, and how many needed it."""
        cipher = encryption.require(self.cipher)
        changes = []
        rows = db.execute(
            "SELECT holder, placeholder, value, encrypted FROM vault WHERE (holder, placeholder) > (?, ?) "
            "ORDER BY holder, placeholder LIMIT ?",
            (*after, most),
        ).fetchall()
        for holder, name, stored, encrypted in rows:
            if not (encrypted and cipher.uses_first_key(stored)):
                changes.append((cipher.encrypt(self._opened(stored, encrypted)), holder, name, stored))
        sql = "UPDATE vault SET value = ?, encrypted = 1 WHERE holder = ? AND placeholder = ? AND value = ?"
        db.executemany(sql, changes)
        last = (rows[-1][0], rows[-1][1]) if rows else None
        return last, len(changes)

    def _opened(self, stored: str, encrypted: int) -> str:
        return encryption.require(self.cipher).decrypt(stored) if encrypted else stored
