"""What agents remember between runs, and share with each other."""

from surefoot.memory.conversation import ConversationMemory
from surefoot.memory.shared import SharedMemorySpace

__all__ = ["ConversationMemory", "SharedMemorySpace"]
