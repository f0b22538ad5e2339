"""Format 3: what reports and searches read."""

from surefoot.journal import search
from surefoot.journal.migrations.steps import Step
from surefoot.journal.money import spending

STEPS: list[Step] = [
    "ALTER TABLE spending ADD COLUMN cached_tokens BIGINT NOT NULL DEFAULT 0",
    spending.backfill,
    search.backfill,
]
