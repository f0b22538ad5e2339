"""Format 3: what keeps older releases out, and what records a restore."""

from surefoot.journal.migrations.steps import Step

STEPS: list[Step] = []
