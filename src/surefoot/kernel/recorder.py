"""Writing a run's entries, and storing each message once."""

from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import lru_cache
from typing import Any

from surefoot.errors import RunCancelledError, SurefootError
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, files
from surefoot.journal.codec import PICO, digest, encode, encoded
from surefoot.journal.log.entries import Content, Entry
from surefoot.journal.log.folding import Log, Spend, budget_entry
from surefoot.journal.writing.writer import Writer
from surefoot.journal.writing.writes import Condition
from surefoot.kernel.replay.replay import Replay
from surefoot.types import Json, Origin, Sealed, well_formed

# An agent's instructions and tools are long, and the same in each of its runs.
_digest_of_fixed = lru_cache(maxsize=32)(digest)


def has_ended(run_id: str) -> RunCancelledError:
    """The error for code that outlives the part of a run which started it."""
    return RunCancelledError(
        f"The part of run {run_id} that this code belongs to has ended, so it can start nothing more. "
        "For work that should be a run of its own, start it in a new contextvars.Context()."
    )


class Recorder:
    """Writes a run's entries. This class is the null form, for replays and checks, and keeps messages in memory only.

    `JournalRecorder` is the form that stores. Code that only adds to the record need not know which it has.
    """

    is_storing = False

    def __init__(self, run_id: str, log: Log, vault: Vault) -> None:
        self.is_closed = False
        # Sources of entries that are not worth a commit, and so go with the next one. Any thread may add a source.
        self.deferred_entries: deque[Callable[[], Iterable[Entry]]] = deque()
        self._run_id = run_id
        self._log = log
        self._vault = vault

    @property
    def writer(self) -> Writer:
        """The journal's side of it. Only live work may ask for this, and there is none in a replay or a check."""
        raise AssertionError(f"This pass over run {self._run_id} stores nothing.")

    @property
    def journal(self) -> Journal:
        """The journal that the run is in. Like `writer`, it is for live work only."""
        return self.writer.journal

    @property
    def failure(self) -> SurefootError | None:
        """Why nothing new may start, if the run has been cancelled or taken over, or the journal has failed."""
        return None

    def write(self, entry: Entry, *, outcome: bool = False, condition: Condition | None = None) -> None:
        """Queue an entry. `outcome` marks the result of a started effect, which is stored even after a takeover.

        Only a live effect may give a `condition`, which is judged in the same commit.
        """
        if self.is_closed:
            raise has_ended(self._run_id)

    def also(self, write: Callable[[Writer], object]) -> None:
        """Queue something other than an entry, such as a pending item, with the real values that it needs."""

    def save_values(self) -> None:
        """Queue what new placeholders stand for. Every write does this first, so they share its commit."""

    async def flush(self, *, durable: bool = False) -> None:
        """Return once all that is queued is committed, and with `durable` on the disk. Raises if it cannot be."""

    def add_cost(self, spend: Spend) -> None:
        """Add to the cost that lists of runs show."""

    def close(self) -> None:
        """Give the run up. Any later write raises RunCancelledError."""
        self.is_closed = True

    def set_budget(self, dollars: float) -> None:
        """Give the run a budget that later passes keep."""
        self._log.budget = dollars
        self.write(budget_entry(dollars))

    def seal(self, masked: Mapping[str, object], origin: Origin | None) -> Sealed:
        """Store a masked message, unless the run has it already. Returns it in the form that never changes again."""
        sealed = Sealed(masked)
        content = masked.get("content")
        if isinstance(content, str) and not content.isascii():
            sealed["content"] = well_formed(content)
        sealed.origin = origin
        sealed.digest, sealed.size = self.keep(sealed, origin)
        return sealed

    def keep(self, body: Json | list[Json], origin: Origin | None = None) -> tuple[str, int]:
        """Store a masked message or a list of tools, unless the run has it already. Returns its digest and size."""
        data = encode(body)
        name = _digest_of_fixed(data) if origin == "instructions" or type(body) is list else digest(data)
        if name not in self._log.contents:
            self.store(name, body, origin, data)
        return name, len(data)

    def store(self, name: str, body: Json | list[Json], origin: Origin | None, data: bytes | None = None) -> None:
        """Store a content under its digest. `data` is the body as JSON, if that is at hand."""
        self._log.contents[name] = body

    def stored_message(self, name: str) -> Sealed:
        """The message that has this digest."""
        body = self._log.contents[name]
        if type(body) is not Sealed:
            body = Sealed(body)
            self._log.contents[name] = body
            body.digest = name
            body.size = len(encode(body))
            body.origin = self._log.origins.get(name)
        return body

    def stored_result(self, name: str, call_id: str) -> Sealed:
        """The tool's result that has this digest. Changed code may have made the same call under another id."""
        message = self.stored_message(name)
        if message["tool_call_id"] == call_id:
            return message
        return self.seal(message | {"tool_call_id": call_id}, message.origin)


class JournalRecorder(Recorder):
    """The recorder of a run that this process owns.

    While a resume may still be refused, entries are held back, so that a refusal leaves the run as it was.
    """

    is_storing = True

    def __init__(self, writer: Writer, log: Log, vault: Vault, replay: Replay) -> None:
        super().__init__(writer.row.id, log, vault)
        self._writer = writer
        self._replay = replay
        self._held_back: list[Entry] = []
        self._picodollars = 0
        self.add_cost(log.spend())

    @property
    def writer(self) -> Writer:
        return self._writer

    @property
    def failure(self) -> SurefootError | None:
        return self._writer.failure

    def write(self, entry: Entry, *, outcome: bool = False, condition: Condition | None = None) -> None:
        if self.is_closed:
            raise has_ended(self._run_id)
        if condition:
            self._replay.has_gone_live = True
        elif not (self._replay.has_gone_live or self._replay.is_caught_up):
            self._held_back.append(entry)
            return
        if self._held_back:
            self._release_held_back()
        while self.deferred_entries:
            for deferred in self.deferred_entries.popleft()():
                self._writer.append(deferred)
        if self._vault.fresh:
            self.save_values()
        self._writer.append(entry, outcome, condition)

    def also(self, write: Callable[[Writer], object]) -> None:
        self.save_values()
        write(self._writer)

    def flush(self, *, durable: bool = False) -> Coroutine[Any, Any, None]:
        if self._held_back and self._replay.has_gone_live:
            self._release_held_back()
        return self._writer.flush(durable=durable)

    def add_cost(self, spend: Spend) -> None:
        self._picodollars += spend.cost
        self._writer.row.cost = self._picodollars / PICO

    def close(self) -> None:
        self.is_closed = True
        self._writer.release()

    def store(self, name: str, body: Json | list[Json], origin: Origin | None, data: bytes | None = None) -> None:
        self._log.contents[name] = body
        if isinstance(body, dict) and isinstance(body.get("content"), list):
            body, attached = files.take_out(body)
            self._writer.keep_files(attached)
            data = None
        entry: Content = {"type": "content", "id": name, "origin": origin, "body": encoded(data) if data else body}
        self.write(entry, outcome=True)  # A result may name it, so it must survive whatever a result does.

    def _release_held_back(self) -> None:
        entries = self._held_back
        self._held_back = []
        for entry in entries:
            self.write(entry)

    def save_values(self) -> None:
        if self._vault.fresh:
            self._writer.keep_values(self._vault.fresh[:])
            self._vault.fresh.clear()
