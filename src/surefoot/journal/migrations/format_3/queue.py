"""Format 3: changes to the workers' queue and to signals."""

from surefoot.journal.migrations.steps import Step

_SIGNALS: list[Step] = [
    "ALTER TABLE signals ADD COLUMN value_key TEXT NOT NULL DEFAULT ''",
    "UPDATE signals SET value_key = id",
    # Hashed. Those that it was sent with, and once it is delivered those of the run that it reached.
    "ALTER TABLE signals ADD COLUMN labels TEXT NOT NULL DEFAULT ''",
]

_TICKETS: list[Step] = [
    "ALTER TABLE queue ADD COLUMN tried_by TEXT NOT NULL DEFAULT ''",
    # So that workers look whether their tools can now settle these doubts.
    """UPDATE queue SET tried_by = 'earlier'
        WHERE run_id IN (SELECT run_id FROM pending WHERE kind = 'unknown_outcome' AND decision IS NULL)""",
    "CREATE INDEX queue_tried ON queue (agent, tried_by) WHERE tried_by != ''",
    "ALTER TABLE queue ADD COLUMN share TEXT NOT NULL DEFAULT ''",
    "DROP INDEX queue_due_by_agent",
    "CREATE INDEX queue_due_by_share ON queue (agent, share, due) WHERE due IS NOT NULL AND task_queue = ''",
]

_OUTBOX: list[Step] = [
    "ALTER TABLE pending ADD COLUMN announced BIGINT NOT NULL DEFAULT 0",
    "CREATE INDEX pending_unannounced ON pending (asked) WHERE announced = 0 AND decision IS NULL AND void = 0",
    """CREATE TABLE notices (
        run_id TEXT NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL, due DOUBLE PRECISION, tries BIGINT NOT NULL,
        PRIMARY KEY (run_id, kind, subject))""",
    "CREATE INDEX notices_due ON notices (due) WHERE due IS NOT NULL",
]

STEPS: list[Step] = [*_SIGNALS, *_TICKETS, *_OUTBOX]
