"""Format 3: what keeps older releases out, and what records a restore."""

import os

from surefoot.journal.db.connection import Connection
from surefoot.journal.migrations.steps import Step


def _add_salt(db: Connection) -> None:
    """Every journal has a salt for encryption keys, so that a process can open it with a key and write nothing."""
    db.execute("INSERT INTO surefoot VALUES ('salt', ?) ON CONFLICT DO NOTHING", (os.urandom(16).hex(),))


STEPS: list[Step] = [
    # Format 2 names this column whenever it reads a run or commits for one. So a process of that release which is
    # still running stops at its next commit, and cannot go round the holds and policies that it knows nothing of.
    "ALTER TABLE runs RENAME COLUMN cost_budget TO max_cost",
    _add_salt,
    # The runs that were unfinished in a backup which has been restored. They may have gone further than it says.
    "CREATE TABLE restored_runs (run_id TEXT PRIMARY KEY, restored DOUBLE PRECISION NOT NULL)",
]
