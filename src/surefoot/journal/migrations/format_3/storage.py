"""Format 3: what keeps older releases out, and what records a restore."""

from surefoot.journal.migrations.steps import Step

STEPS: list[Step] = [
    # Format 2 names this column whenever it reads a run or commits for one. So a process of that release which is
    # still running stops at its next commit, and cannot go round the holds and policies that it knows nothing of.
    "ALTER TABLE runs RENAME COLUMN cost_budget TO max_cost",
]
