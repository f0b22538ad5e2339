"""Where runs, decisions, conversations and masked values are kept."""

from surefoot.journal.store import Journal, open_journal

__all__ = ["Journal", "open_journal"]
