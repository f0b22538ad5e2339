"""Where runs, decisions, conversations and masked values are kept."""

from surefoot.journal.opening import open_journal
from surefoot.journal.store import Journal

__all__ = ["Journal", "open_journal"]
