"""One execution of a run against what the journal holds: what is served, what is done live, and what is written."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from surefoot.engine import mismatch
from surefoot.errors import RunCancelledError
from surefoot.guardrails.vault import StandInVault, Vault
from surefoot.journal.codec import PICO, digest, encode
from surefoot.journal.log import Effect, Log, Spend, budget_entry
from surefoot.journal.writer import Writer
from surefoot.types import Json, Pending, Sealed, copied


class Tape:
    """All the scopes of a run share one. A replay has no `writer`."""

    def __init__(self, run_id: str, log: Log, vault: Vault, writer: Writer | None, asked: Json | None = None) -> None:
        self.run_id, self.log, self.vault, self.writer = run_id, log, vault, writer
        self.asked: dict[str, Json] = asked or {}  # What earlier executions put to a person, with any decisions.
        self.waiting: dict[str, Pending] = {}  # What this execution waits for, by address.
        self.replay: Literal["recorded", "live"] | None = None
        self.loop = asyncio.get_running_loop()
        self.closed = False
        self.nested: dict[asyncio.Future[None], asyncio.Task[Any] | None] = {}  # See `busy`.
        self.abandoned: tuple[str, ...] = ()  # Prefixes of what tools that timed out may still try to start.
        self.acted: dict[str, str] = {}  # The side effects that have started, by address.
        self._cost = 0
        self.show_cost(log.spend())
        self._found: set[str] = set()
        self._served: set[str] = set()

    def check_open(self, path: str) -> None:
        if self.closed or (self.abandoned and path.startswith(self.abandoned)):
            raise RunCancelledError(
                f"The part of run {self.run_id} that this code belongs to has ended, so it can start nothing more. "
                "For work that should be a run of its own, start it in a new contextvars.Context()."
            )

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the run from closing, even if whoever started this work stops waiting for it."""
        self.nested[done := self.loop.create_future()] = asyncio.current_task()
        try:
            yield
        finally:
            del self.nested[done]
            done.set_result(None)

    def acted_beneath(self, address: str) -> list[str]:
        """The tools that are not idempotent and have run beneath an effect."""
        return [name for inner, name in self.acted.items() if inner.startswith(f"{address}/")]

    def keep(self, body: Any) -> tuple[str, int]:
        """Store a masked message or tool list, once. Returns its digest and size."""
        data = encode(body)
        name = digest(data)
        if name not in self.log.contents:
            self.log.contents[name] = body
            # Marked as an outcome because a result may name it.
            self.write(b'{"type":"content","id":"%b","body":%b}' % (name.encode(), data), outcome=True)
        return name, len(data)

    def seal(self, masked: Any) -> Sealed:
        sealed = Sealed(masked)
        if isinstance(content := sealed.get("content"), str) and not content.isascii():
            sealed["content"] = content.encode(errors="replace").decode()  # No provider takes a lone surrogate.
        sealed.digest, sealed.size = self.keep(sealed)
        return sealed

    def write(self, entry: Json | bytes, *, outcome: bool = False) -> None:
        if self.closed:
            self.check_open("")
        if self.writer:
            if self.vault.fresh:
                self.save_values()
            self.writer.append(entry, outcome=outcome)

    def save_values(self) -> None:
        """Store what new placeholders stand for, in the commit that first uses them."""
        if self.vault.fresh and self.writer:
            self.writer.keep_values(f"run {self.run_id}", self.vault.fresh)
            self.vault.fresh.clear()

    async def flush(self, *, durable: bool = False) -> None:
        if self.writer:
            await self.writer.flush(durable=durable)

    def set_budget(self, dollars: float) -> None:
        """Give the run a budget that later executions keep."""
        self.log.budget = dollars
        self.write(budget_entry(dollars))

    def show_cost(self, spend: Spend) -> None:
        """Add to the cost that lists of runs show."""
        self._cost += spend.cost
        if self.writer:
            self.writer.row.cost = self._cost / PICO

    def find(self, address: str, kind: str, name: str, request: Json) -> Effect | None:
        """The recorded effect at an address, if it is to be followed. Raises if the code now asks for another."""
        past = self.log.effects.get(address)
        if not self.replay and (past is None or past.reopened):
            return None
        now = Effect(address, kind, name, request=request)
        if past and self._same(past, now):
            if self.replay and past.status == "started" and kind != "call":
                raise mismatch.unfinished(past)
            self._found.add(address)
            return past
        if past and past.inherited and not self.replay:
            self._diverge()
            return None
        raise mismatch.different(self.log, past, now)

    def serve(self, address: str) -> None:
        """Note that an effect's recorded outcome was used. That stands for every effect beneath it too."""
        self._served.add(address)

    def recorded(self, path: str, name: str, depth: int) -> list[Any]:
        """The values of all the records of one name that lie `depth` scopes below a path."""
        named = (e for e in self.log.effects.values() if e.name == name and e.kind == "record")
        found = (e for e in named if e.address.startswith(path) and e.address.count("/") == path.count("/") + depth)
        return [self.vault.unmask(copied(e.result["value"])) for e in found if e.result]

    def equal(self, recorded: Any, live: Any) -> bool:
        if recorded == live:
            return True
        if isinstance(self.vault, StandInVault):  # A replay cannot know which placeholder a real value had.
            return self.vault.equivalent(encode(recorded).decode(), encode(live).decode())
        # Whether a number is masked without its label can depend on what parallel work had seen by then.
        return bool(self.vault.unmask(recorded) == self.vault.unmask(live))

    def unused(self) -> list[Effect]:
        """Effects that nothing asked for. Those of guards and handlers, in scopes with bare names, do not count."""
        return [
            effect
            for address, effect in self.log.effects.items()
            if not self._used(address) and not any(part[0].isalpha() for part in address.split("/"))
        ]

    def _same(self, past: Effect, now: Effect) -> bool:
        # Which model answers is no part of the question: a run can go on, or be replayed, with another.
        if past.kind != now.kind or (past.name != now.name and now.kind != "ask"):
            return False
        if past.request == now.request:
            return True
        return self.equal(mismatch.spell_out(self.log, past), mismatch.spell_out(self.log, now))

    def _used(self, address: str) -> bool:
        parts = address.split("/")
        return address in self._found or any("/".join(parts[:n]) in self._served for n in range(1, len(parts)))

    def _diverge(self) -> None:
        """A fork has left the path of its original: what it inherited and has not used is void."""
        dropped = [address for address, e in self.log.effects.items() if e.inherited and not self._used(address)]
        for address in dropped:
            del self.log.effects[address]
        self.write({"type": "diverged", "dropped": dropped})
