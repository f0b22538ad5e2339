"""Format 3, which version 0.2.0 writes."""

from surefoot.journal.migrations.format_3 import controls, conversations, queue, reports, runs, storage

STEPS = [*storage.STEPS, *runs.STEPS, *controls.STEPS, *queue.STEPS, *conversations.STEPS, *reports.STEPS]
