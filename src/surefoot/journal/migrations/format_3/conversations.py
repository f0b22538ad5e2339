"""Format 3: changes to conversations."""

from surefoot.journal.migrations.steps import Step

STEPS: list[Step] = []
