"""Format 3: the tables behind approvals, Limits, holds and the audit record."""

from surefoot.journal.migrations.steps import Step, in_key_order
from surefoot.journal.money import limit_versions

STEPS: list[Step] = [
    "ALTER TABLE pending ADD COLUMN tally TEXT",
    "CREATE INDEX pending_doubts ON pending (run_id) WHERE kind = 'unknown_outcome'",
    "ALTER TABLE runs ADD COLUMN requested_by TEXT",
    "ALTER TABLE runs ADD COLUMN attention TEXT",
    "CREATE INDEX runs_needing_attention ON runs (started) WHERE attention IS NOT NULL",
    "CREATE TABLE holds (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    in_key_order("""CREATE TABLE audit (
        lane BIGINT NOT NULL, position BIGINT NOT NULL, at BIGINT NOT NULL, kind TEXT NOT NULL, tool TEXT,
        facts TEXT NOT NULL, run_id TEXT, conversation_id TEXT, labels TEXT, details TEXT, erased TEXT,
        link TEXT NOT NULL, PRIMARY KEY (lane, position))"""),
    in_key_order("CREATE TABLE audit_lanes (lane BIGINT PRIMARY KEY, length BIGINT NOT NULL, state TEXT NOT NULL)"),
    "ALTER TABLE counters ADD COLUMN carried TEXT NOT NULL DEFAULT '0'",
    "CREATE TABLE limit_versions (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    limit_versions.backfill,
]
