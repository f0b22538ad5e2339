"""A classic Agent's memory of its own earlier runs."""

import copy
import threading
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from surefoot.config import check_count
from surefoot.guardrails import cut
from surefoot.types import Message, rough_tokens, text_of, with_text

Exchange = tuple[str, list[Message], int]  # The run's id, its messages and their tokens.
_CHARACTERS_PER_TOKEN = 4
_SHORTEST_CUT = 200
_CUT = "\n[cut: the rest is not remembered]"


class ConversationMemory:
    """The latest exchanges, kept in this process. An exchange is all of one run, and stays or goes as a whole."""

    def __init__(self, max_messages: int | None = None, max_tokens: int | None = 8000) -> None:
        self.max_messages = None if max_messages is None else check_count(max_messages, "max_messages", 0)
        self.max_tokens = None if max_tokens is None else check_count(max_tokens, "max_tokens", 0)
        self._exchanges: deque[Exchange] = deque()
        self._personal: dict[str, Mapping[str, str]] = {}  # By run: what its guards knew to be personal data.
        self._lock = threading.Lock()
        self._users = 0
        self._warned = False

    @property
    def messages(self) -> list[Message]:
        """What the next run starts from."""
        with self._lock:
            return [message for _, messages, _ in self._exchanges for message in messages]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        with self._lock:
            twin._exchanges, twin._personal = copy.deepcopy(self._exchanges, memo), dict(self._personal)
        twin._lock, twin._users = threading.Lock(), 0
        return twin

    def clear(self) -> None:
        with self._lock:
            self._exchanges.clear()
            self._personal.clear()


def remember(
    memory: ConversationMemory, run_id: str, messages: list[Message], personal: Mapping[str, str] | None = None
) -> None:
    """Keep a run's exchange. That of a resumed run replaces what the run left before."""
    with memory._lock:
        kept = memory._exchanges = deque(e for e in memory._exchanges if e[0] != run_id)
        kept.append((run_id, messages, sum(map(rough_tokens, messages))))
        while _over(sum(len(e[1]) for e in kept), memory.max_messages):
            kept.popleft()
        if memory.max_tokens is not None:
            _fit(kept, memory.max_tokens)
        memory._personal[run_id] = personal or {}
        memory._personal = {run: memory._personal[run] for run, _, _ in kept}


def personal_values(memory: ConversationMemory) -> dict[str, str]:
    """The values in its messages that no pattern finds, by placeholder. What gave them away may have been cut."""
    with memory._lock:
        return {name: value for values in memory._personal.values() for name, value in values.items()}


def _fit(kept: deque[Exchange], most: int) -> None:
    """Cut large tool results, then other long texts, then drop exchanges: each from the oldest, and only as needed."""
    large = max(most * _CHARACTERS_PER_TOKEN // 8, _SHORTEST_CUT)
    excess = sum(size for _, _, size in kept) - most
    for roles in (("tool",), ("user", "assistant")):
        for index in range(len(kept)):
            if excess > 0:
                excess -= _cut_texts(kept, index, roles, large, excess)
    while excess > 0 and len(kept) > 1:
        excess -= kept.popleft()[2]
    if excess > 0 and excess > _cut_texts(kept, 0, ("tool",), _SHORTEST_CUT, excess):
        kept.clear()


def _cut_texts(kept: deque[Exchange], index: int, roles: tuple[str, ...], shortest: int, excess: int) -> int:
    """Shorten the texts of one exchange, to no fewer than `shortest` characters. Returns the tokens saved."""
    run_id, messages, size = kept[index]
    messages, saved = list(messages), 0
    for place, message in enumerate(messages):
        if saved < excess and message["role"] in roles and len(text := text_of(message)) > shortest + len(_CUT):
            share = 1 - (excess - saved + len(_CUT)) / rough_tokens({"content": text})
            # With room for the next exchanges, so that the same text is not cut again on every run.
            length = max(shortest, int(len(text) * share * 0.75))
            messages[place] = {**message, "content": with_text(message, cut(text, length) + _CUT)}
            saved += rough_tokens(message) - rough_tokens(messages[place])
    kept[index] = (run_id, messages, size - saved)
    return saved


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
