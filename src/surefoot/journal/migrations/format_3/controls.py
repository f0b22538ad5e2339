"""Format 3: the tables behind approvals, Limits, holds and the audit trail."""

from surefoot.journal.migrations.steps import Step

STEPS: list[Step] = []
