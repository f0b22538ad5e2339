"""Format 3: changes to the workers' queue and to signals."""

from surefoot.journal.migrations.steps import Step

STEPS: list[Step] = []
