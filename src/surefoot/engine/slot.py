"""One effect's place in the journal. Every effect goes through one, from look-up to its last entry."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from surefoot.engine import failures, mismatch
from surefoot.errors import SurefootError, UsageError
from surefoot.journal.codec import digest, encode
from surefoot.journal.log import Spend
from surefoot.types import Json, Pending

if TYPE_CHECKING:
    from surefoot.engine.run import Run

T = TypeVar("T")


class Slot:
    __slots__ = ("_head", "_started", "address", "attempts", "name", "past", "run", "tape", "watch")

    def __init__(self, run: "Run", address: str, kind: str, name: str, request: Json) -> None:
        self.run, self.tape, self.address, self.name = run, run.tape, address, name
        self.past = self.tape.find(address, kind, name, request)
        known = self.tape.log.effects.get(address)
        self.attempts = known.attempts if known else 0
        self.watch: Callable[[Json], None] | None = None  # A span is given each entry, and so only masked text.
        self._started = False
        self._head: Json = {"kind": kind, "name": name, "request": request, "agent": run.setup.name}
        if run.scope:
            self._head["scope"] = run.scope

    @property
    def served(self) -> bool:
        return self.past is not None and self.past.status != "started"

    @property
    def interrupted(self) -> bool:
        """It was started, and nothing says how it ended."""
        return self.past is not None and self.past.attempts > 0 and not self.served and self.past.returned is None

    def recorded(self) -> Json:
        """The recorded result. A recorded failure is raised."""
        assert self.past
        self.tape.serve(self.address)
        if self.past.error:
            error = failures.revive(self.tape.vault.unmask(self.past.error))
            failures.blame(error, self.address)
            raise error
        if self.past.result is None:
            raise mismatch.unfinished(self.past)
        return self.past.result

    def note(self, **fields: Any) -> None:
        """Add to what the effect's next full entry says."""
        self._head |= fields

    async def start(self, *, durable: bool = False, spend: Spend | None = None) -> None:
        """Write ahead. If this raises, the effect must not be done."""
        self.tape.check_open(self.address)
        self._write("started", spend, self._head)
        try:
            await self.tape.flush(durable=durable)
        except BaseException:
            self._write("withdrawn", spend and Spend(), {})
            raise
        self.attempts += 1
        self._started = True

    def lose(self, error: BaseException, spend: Spend) -> None:
        """An attempt gave nothing usable."""
        self._write("lost", spend, {"error": self.run.scrub(failures.describe(error))})

    def settle(self, spend: Spend) -> None:
        self._write("settled", spend, {})

    def set_aside(self, returned: Json) -> None:
        """Keep a tool's result that could not be taken further, so that a resume need not run the tool."""
        self._write("returned", None, {"returned": returned})

    async def finish(self, result: Json, spend: Spend | None = None) -> None:
        self._end({"result": result}, spend)
        if not self.run.lazy:
            await self.tape.flush()

    async def fail(self, error: Exception, spend: Spend | None = None, *, again: bool = True) -> None:
        """Record a failure. With `again`, a resume tries the effect anew if this failure ended the run."""
        if isinstance(error, failures.BROKEN):
            if spend:
                self.settle(spend)
            return
        self._end({"error": self.run.scrub(failures.describe(error))}, spend)
        if again:
            failures.blame(error, self.address)
        await self.tape.flush()

    def earlier(self, kind: str) -> Json | None:
        """What an earlier execution last put to a person about this very effect."""
        wanted = (kind, self.address, self._key())
        items = reversed(self.tape.asked.values())
        return next((item for item in items if (item["kind"], item["address"], item["key"]) == wanted), None)

    def decision(self, kind: Any, arguments: Json) -> Json:
        """What a person decided about doing this with `arguments`. Pauses the scope until one has."""
        masked = self.run.scrub(arguments)
        # An unknown outcome concerns one attempt: a decision about it says nothing of the next.
        about = [self.address, kind, self._key(), masked if kind == "approval" else self.attempts]
        name = digest(encode(about), 5)
        if decision := self.tape.asked.get(name, {}).get("decision"):
            self.note(decision=self.run.scrub({key: decision[key] for key in ("verdict", "by", "at")}))
            return decision  # type: ignore[no-any-return]
        if any(part.startswith("hook-") for part in self.address.split("/")):
            raise UsageError(f"{self.name} needs a person's decision, but a handler or a rule cannot pause a run.")
        if not self.tape.writer:
            raise mismatch.different(self.tape.log, None, self.past)  # type: ignore[arg-type]
        item = {"kind": kind, "tool": self.name, "arguments": masked, "address": self.address, "key": self._key()}
        self.tape.save_values()
        self.tape.writer.add_pending(name, item | {"exact": self.tape.vault.unmask(masked) == arguments})
        self.tape.waiting[self.address] = Pending(name, kind, self.name, arguments)
        raise failures.Pause

    async def act(self, work: Awaitable[T], arguments: Json) -> T:
        """Do a side effect. If it is cancelled its outcome is unknown, even to code that goes on without it."""
        self.tape.acted[self.address] = self.name
        try:
            return await work
        except asyncio.CancelledError:
            with suppress(failures.Pause, SurefootError):
                self.decision("unknown_outcome", arguments)
            raise

    def check_beneath(self) -> None:
        """Pause if something that this effect started has, even though users' code caught the signal."""
        if self.tape.waiting and any(address.startswith(f"{self.address}/") for address in self.tape.waiting):
            raise failures.Pause

    def _key(self) -> str:
        return digest(encode([self.name, self._head["request"]]))

    def _end(self, outcome: Json, spend: Spend | None) -> None:
        if not self._started:
            known = self.past and self.past.rewritten
            outcome = self._head | ({"rewritten": known} if known else {}) | outcome
        self._write("finished", spend, outcome)

    def _write(self, step: str, spend: Spend | None, fields: Json) -> None:
        entry = {"type": step, "address": self.address, "at": time.time(), **fields}
        if spend:
            entry["spend"] = spend.row()
        if self.watch:
            self.watch(entry)
        self.tape.write(entry, outcome=self._started and step not in ("started", "withdrawn"))
