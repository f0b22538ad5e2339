"""A classic Agent's memory of its own earlier runs."""

import copy
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self

from surefoot.config import check_count, check_labels
from surefoot.journal import open_journal
from surefoot.memory.exchanges import RememberedRun, trimmed
from surefoot.memory.labels import ByLabels
from surefoot.types import Message, rough_tokens


class ConversationMemory:
    """The latest exchanges of an agent, kept in this process. An exchange is all the messages of one run.

    Runs with different labels never see each other's messages: each set of labels has a history of its own.
    `max_messages` and `max_tokens` bound each history, and None lifts a bound. Anything but a whole number or None
    raises `UsageError`.
    """

    def __init__(self, max_messages: int | None = None, max_tokens: int | None = 8000) -> None:
        self.max_messages = None if max_messages is None else check_count(max_messages, "max_messages", 0)
        self.max_tokens = None if max_tokens is None else check_count(max_tokens, "max_tokens", 0)
        self._exchanges: list[RememberedRun] = []  # Of the runs that have no labels.
        self._labelled: ByLabels[ConversationMemory] = ByLabels()
        self._is_default = False
        self._lock = threading.Lock()
        self._runs_under_way = 0
        self._has_warned = False

    @property
    def messages(self) -> list[Message]:
        """The messages that the next run with no labels starts from."""
        with self._lock:
            return [message for exchange in self._exchanges for message in exchange.messages]

    def messages_for(self, labels: Mapping[str, str]) -> list[Message]:
        """The messages that the next run with exactly these labels starts from."""
        memory = memory_for(self, check_labels(labels))
        return memory.messages if memory else []

    def clear(self) -> None:
        """Forget everything, under all labels."""
        with self._lock:
            self._exchanges = []
            self._labelled = ByLabels()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        with self._lock:
            twin._exchanges = copy.deepcopy(self._exchanges, memo)
            twin._labelled = copy.deepcopy(self._labelled, memo)
        twin._lock = threading.Lock()
        twin._runs_under_way = 0
        return twin


def default_memory() -> ConversationMemory:
    """The memory of an agent that was given none. Runs with labels do not use it."""
    memory = ConversationMemory()
    memory._is_default = True
    return memory


def as_argument(memory: ConversationMemory | None) -> ConversationMemory | Literal[False] | None:
    """The `memory=` that gives a new agent a memory like this one: none, a default one of its own, or this very one."""
    if memory is None:
        return False
    return None if memory._is_default else memory


def memory_for(memory: ConversationMemory | None, labels: Mapping[str, str]) -> ConversationMemory | None:
    """The part of an agent's memory that a run with these labels reads and adds to, if it has one."""
    if memory is None or not labels:
        return memory
    if memory._is_default:
        return None
    with memory._lock:
        part = memory._labelled.get(labels) or ConversationMemory()
        memory._labelled.put(labels, part)
    part.max_messages = memory.max_messages
    part.max_tokens = memory.max_tokens
    return part


async def recall(
    memory: ConversationMemory | None, labels: Mapping[str, str], requesters: Sequence[str]
) -> ConversationMemory | None:
    """`memory_for` a new run. Under labels, the runs that the journal no longer has are first forgotten.

    So `runs.erase` holds for a customer's next run, whichever process called it.
    """
    if requesters and memory is not None and memory._is_default:  # The next run may be another person's.
        return None
    part = memory_for(memory, labels)
    if part is None or not labels:
        return part
    remembered = {exchange.run_id for exchange in part._exchanges}
    journal = await open_journal()
    deleted = remembered - {row.id for row in await journal.rows_of(remembered)}
    with part._lock:
        part._exchanges = [exchange for exchange in part._exchanges if exchange.run_id not in deleted]
    return part


def remember(
    memory: ConversationMemory, run_id: str, messages: list[Message], personal: Mapping[str, str] | None = None
) -> None:
    """Keep a run's exchange. That of a resumed run replaces what the run left before."""
    newest = RememberedRun(run_id, messages, sum(map(rough_tokens, messages)), personal or {})
    with memory._lock:
        others = [exchange for exchange in memory._exchanges if exchange.run_id != run_id]
        memory._exchanges = trimmed([*others, newest], memory.max_messages, memory.max_tokens)


def personal_values(memory: ConversationMemory) -> dict[str, str]:
    """The personal values in a memory that no pattern would find again, by placeholder."""
    with memory._lock:
        return {name: value for exchange in memory._exchanges for name, value in exchange.personal.items()}


@contextmanager
def in_use(memory: ConversationMemory) -> Iterator[None]:
    """Entered for the length of a run, to warn once if runs overlap."""
    with memory._lock:
        memory._runs_under_way += 1
        must_warn = memory._runs_under_way > 1 and not memory._has_warned
        memory._has_warned |= must_warn
    try:
        if must_warn:
            warnings.warn(
                "Runs overlap on one agent's memory, so each will see the others' messages later. "
                "Pass conversation_id= to keep them apart, or build the agent with memory=False.",
                stacklevel=2,
            )
        yield
    finally:
        with memory._lock:
            memory._runs_under_way -= 1
