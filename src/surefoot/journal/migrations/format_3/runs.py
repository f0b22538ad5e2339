"""Format 3: changes to runs and their entries."""

from surefoot.journal.migrations.steps import Step

STEPS: list[Step] = []
