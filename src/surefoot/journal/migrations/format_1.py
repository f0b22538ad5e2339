"""Format 1, which the first release wrote. Released steps never change."""

from surefoot.journal.migrations.steps import Step

STEPS: list[Step] = [
    """CREATE TABLE runs (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, task TEXT NOT NULL, status TEXT NOT NULL,
            epoch BIGINT NOT NULL, owner TEXT NOT NULL, claimed DOUBLE PRECISION NOT NULL,
            started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
            cost DOUBLE PRECISION NOT NULL, budget DOUBLE PRECISION)""",
    "CREATE INDEX runs_by_start ON runs (started)",
    "CREATE INDEX runs_by_status ON runs (status, started)",
    "CREATE INDEX runs_by_agent ON runs (agent, started)",
    """CREATE TABLE entries (
            run_id TEXT NOT NULL, epoch BIGINT NOT NULL, seq BIGINT NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (run_id, epoch, seq))""",
    """CREATE TABLE pending (
            run_id TEXT NOT NULL, id TEXT NOT NULL, asked DOUBLE PRECISION NOT NULL, item TEXT NOT NULL,
            decision TEXT, PRIMARY KEY (run_id, id))""",
    """CREATE TABLE conversations (
            id TEXT NOT NULL, exchange TEXT NOT NULL, position BIGINT NOT NULL, messages TEXT NOT NULL,
            PRIMARY KEY (id, exchange))""",
    """CREATE TABLE vault (
            holder TEXT NOT NULL, placeholder TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (holder, placeholder))""",
]
