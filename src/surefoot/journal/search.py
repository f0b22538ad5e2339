"""The column `runs.search_text`: a task without case or accents. A database can ignore those only in ASCII."""

import re
import unicodedata
from functools import lru_cache

from surefoot.journal.db.connection import Connection

STORE = "UPDATE runs SET search_text = ? WHERE id = ?"

# What Unicode does not take apart into a plain letter and an accent, as it is typed on a keyboard that lacks it.
_AS_TYPED = str.maketrans(
    {"æ": "ae", "œ": "oe", "þ": "th", "ð": "d", "ŋ": "n", "ə": "e", "\u0131": "i"}
    | dict.fromkeys("’‘‚‛ʼʻ´′", "'")
    | dict.fromkeys("“”„«»", '"')
    | dict.fromkeys("‐‑‒–—−", "-")
)
_LETTER_WITH_A_MARK = re.compile(r"LATIN SMALL LETTER (\w) WITH")  # Such as ø, ł and đ.


def folded(text: str) -> str:
    """The text in lower case, with plain letters in place of marked ones, and plain quotes and dashes."""
    letters = unicodedata.normalize("NFKD", text.casefold().translate(_AS_TYPED)).casefold()
    return "".join(map(_plain, letters.translate(_AS_TYPED)))


@lru_cache(maxsize=4096)
def _plain(character: str) -> str:
    if unicodedata.combining(character) or unicodedata.category(character) == "Cf":  # Such as a soft hyphen.
        return ""
    marked = _LETTER_WITH_A_MARK.match(unicodedata.name(character, ""))
    return marked[1].lower() if marked else character


def search_text(task: str) -> str | None:
    """None if the task itself will do."""
    return None if task.isascii() else folded(task)


def backfill(db: Connection) -> None:
    """Fill the column in for the runs of an earlier format."""
    tasks = db.execute("SELECT id, task FROM runs")
    db.executemany(STORE, [(text, run_id) for run_id, task in tasks if (text := search_text(task))])
