"""A classic Agent's memory of its own earlier runs."""

import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from surefoot.config import check_count
from surefoot.types import Message, rough_tokens


class ConversationMemory:
    """The latest exchanges, kept in this process. An exchange is all of one run, and stays or goes as a whole."""

    def __init__(self, max_messages: int | None = None, max_tokens: int | None = 8000) -> None:
        self.max_messages = None if max_messages is None else check_count(max_messages, "max_messages", 0)
        self.max_tokens = None if max_tokens is None else check_count(max_tokens, "max_tokens", 0)
        self._exchanges: deque[tuple[str, list[Message], int]] = deque()
        self._lock = threading.Lock()
        self._users = 0
        self._warned = False

    @property
    def messages(self) -> list[Message]:
        """What the next run starts from."""
        with self._lock:
            return [message for _, messages, _ in self._exchanges for message in messages]

    def clear(self) -> None:
        with self._lock:
            self._exchanges.clear()


def remember(memory: ConversationMemory, run_id: str, messages: list[Message]) -> None:
    """Keep a run's exchange. That of a resumed run replaces what the run left before."""
    with memory._lock:
        kept = memory._exchanges = deque(e for e in memory._exchanges if e[0] != run_id)
        kept.append((run_id, messages, sum(map(rough_tokens, messages))))
        count, tokens = sum(len(e[1]) for e in kept), sum(e[2] for e in kept)
        while kept and (_over(count, memory.max_messages) or _over(tokens, memory.max_tokens)):
            _, dropped, size = kept.popleft()
            count, tokens = count - len(dropped), tokens - size


@contextmanager
def in_use(memory: ConversationMemory) -> Iterator[None]:
    """Entered for the length of a run, to warn once if runs overlap."""
    with memory._lock:
        memory._users += 1
        warn = memory._users > 1 and not memory._warned
        memory._warned |= warn
    try:
        if warn:
            warnings.warn(
                "Runs overlap on one agent's memory, so each will see the others' messages later. "
                "Pass conversation_id= to keep them apart, or build the agent with memory=False.",
                stacklevel=2,
            )
        yield
    finally:
        with memory._lock:
            memory._users -= 1


def _over(amount: int, limit: int | None) -> bool:
    return limit is not None and amount > limit
