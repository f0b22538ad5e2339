"""Format 3: changes to the workers' queue and to signals."""

from surefoot.journal.migrations.steps import Step

_SIGNALS: list[Step] = [
    "ALTER TABLE signals ADD COLUMN value_key TEXT NOT NULL DEFAULT ''",
    "UPDATE signals SET value_key = id",
    # Hashed. Those that it was sent with, and once it is delivered those of the run that it reached.
    "ALTER TABLE signals ADD COLUMN labels TEXT NOT NULL DEFAULT ''",
]

STEPS: list[Step] = [*_SIGNALS]
