"""The column `runs.search_text`: a task without case or accents. A database can ignore those only in ASCII."""

import unicodedata

from surefoot.journal.db.connection import Connection

STORE = "UPDATE runs SET search_text = ? WHERE id = ?"


def folded(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).casefold()
    # Turkish pairs the dotless i with I. No two words should differ by that alone.
    return "".join(c for c in letters if not unicodedata.combining(c)).replace("\u0131", "i")


def search_text(task: str) -> str | None:
    """None if the task itself will do."""
    return None if task.isascii() else folded(task)


def backfill(db: Connection) -> None:
    tasks = db.execute("SELECT id, task FROM runs")
    db.executemany(STORE, [(text, run_id) for run_id, task in tasks if (text := search_text(task))])
