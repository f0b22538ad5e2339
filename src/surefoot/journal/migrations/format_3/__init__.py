"""Format 3, which version 0.2.0 writes."""

from surefoot.journal.migrations.format_3 import controls, conversations, queue, reports, storage

STEPS = [*storage.STEPS, *controls.STEPS, *queue.STEPS, *conversations.STEPS, *reports.STEPS]
