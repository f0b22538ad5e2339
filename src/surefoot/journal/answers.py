"""The table `answers`, which finds a run again by the text of its answer.

An application that keeps its own history often keeps only that text. A row holds a keyed hash of it, and is deleted
with its run.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from surefoot.journal import codec
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.privacy.values import Values, of_run

MOST_LOOKED_UP = 50  # Of a history's last answers. Each run passes on what it was told of those before it.
_MOST_WITH_ONE_TEXT = 3


@dataclass(frozen=True, slots=True)
class Source:
    """A run that gave a certain answer."""

    run_id: str
    outsider: str | None  # Where it had first read an outsider's text, if it had.


def fingerprint(key: bytes, labels: Mapping[str, str], text: str) -> str:
    """What an answer is found by, among the runs that have these very labels. White space makes no difference."""
    return codec.fingerprint(key, codec.encode(["answer", sorted(labels.items()), "".join(text.split())]))


def add(db: Connection, run_id: str, fingerprints: Iterable[str], outsider: str | None) -> None:
    """Note the forms in which a run's answer may come back."""
    db.executemany(
        "INSERT INTO answers VALUES (?, ?, ?) ON CONFLICT (fingerprint, run_id) "
        "DO UPDATE SET outsider = COALESCE(answers.outsider, excluded.outsider)",
        [(each, run_id, outsider) for each in fingerprints],
    )


def sources(db: Connection, fingerprints: Collection[str]) -> dict[str, list[Source]]:
    """For each answer that is known, some of the runs that gave it. Any that read an outsider's text come first."""
    sql = (
        "SELECT run_id, outsider FROM answers WHERE fingerprint = ? "
        f"ORDER BY outsider IS NULL LIMIT {_MOST_WITH_ONE_TEXT}"
    )
    cursors = {each: db.execute(sql, (each,)) for each in fingerprints}
    found = {each: [Source(*row) for row in rows] for each, rows in cursors.items()}
    return {each: runs for each, runs in found.items() if runs}


def values_of(db: Connection, vault: Values, run_ids: Iterable[str]) -> dict[str, str]:
    """What the placeholders of these runs stand for."""
    holders = [of_run(run_id) for run_id in run_ids]
    return vault.read(db, marks(holders), holders) if holders else {}
