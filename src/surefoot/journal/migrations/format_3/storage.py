"""Format 3: what keeps older releases out, and what encrypting and pruning need."""

import os
import time

from surefoot.journal.db.connection import Connection
from surefoot.journal.migrations.steps import Step


def _add_salt(db: Connection) -> None:
    """Every journal has a salt for encryption keys, so that a process can open it with a key and write nothing."""
    db.execute("INSERT INTO surefoot VALUES ('salt', ?) ON CONFLICT DO NOTHING", (os.urandom(16).hex(),))


def _date_conversations(db: Connection) -> None:
    """A conversation was last active when its latest run was. If its runs are gone, it starts to age now."""
    latest = """SELECT MAX(updated) FROM runs JOIN conversation_runs ON run_id = runs.id
        WHERE conversation = conversation_versions.id"""
    db.execute(f"UPDATE conversation_versions SET active = COALESCE(({latest}), ?)", (time.time(),))


STEPS: list[Step] = [
    # Format 2 names this column whenever it reads a run or commits for one. So a process of that release which is
    # still running stops at its next commit, and cannot go round the holds and policies that it knows nothing of.
    "ALTER TABLE runs RENAME COLUMN cost_budget TO max_cost",
    _add_salt,
    "ALTER TABLE conversation_versions ADD COLUMN active DOUBLE PRECISION NOT NULL DEFAULT 0",
    _date_conversations,
]
