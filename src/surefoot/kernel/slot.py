"""One effect's place in the journal: what is recorded there, and the entries that are added."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NoReturn, cast

from surefoot.errors import UsageError
from surefoot.guardrails.scrubbing import read_error
from surefoot.guardrails.vault import Vault
from surefoot.journal import pending
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Decision, EffectEntry, Head, Result, Returned
from surefoot.journal.log.folding import Spend
from surefoot.journal.pending import PendingItem
from surefoot.kernel import failures, mismatch
from surefoot.kernel.accounts import TurnedBack
from surefoot.kernel.reservations import Reservation
from surefoot.kernel.scope import Scope
from surefoot.types import Json, Pending


class Slot:
    __slots__ = (
        "_started",
        "address",
        "answers",
        "attempts",
        "call_id",
        "execution",
        "head",
        "name",
        "past",
        "reservation",
        "scope",
        "watch",
    )

    def __init__(self, scope: Scope, address: Address, head: Head) -> None:
        self.scope, self.execution, self.address, self.name = scope, scope.execution, address, head["name"]
        self.past = self.execution.cursor.find(address, head, scope.scrub, self.execution.write)
        known = self.execution.log.effects.get(address)
        self.attempts = known.attempts if known else 0
        self.watch: Callable[[EffectEntry], None] | None = None  # A span is given each entry, and so only masked text.
        self.reservation: Reservation | None = None  # What the attempt under way holds of Budgets or Limits.
        self._started = False
        self.call_id: str | None = None
        self.answers: list[str] | None = None  # The items whose values are kept, unguarded, until it has ended.
        self.head = head  # What the effect's next full entry will say.
        head["agent"] = scope.setup.name
        if scope.path:
            head["scope"] = scope.path

    @property
    def is_served(self) -> bool:
        return self.past is not None and (self.past.status != "started" or self.execution.mode.ends_with_recording)

    def arguments_then(self, asked: Json) -> Json:
        """What the recorded call ran with: those that were `asked`, unless a handler or a person changed them."""
        return asked if self.past is None or self.past.rewritten is None else self.scope.unmask(self.past.rewritten)

    def recorded(self) -> Result:
        """The recorded result. A recorded failure is raised."""
        assert self.past
        self.execution.cursor.serve(self.address)
        if self.past.error:
            error = failures.revive(self.scope.unmask(self.past.error))
            failures.blame(error, self.address)
            raise error
        if self.past.result is None:
            raise self._what_stopped_it() or mismatch.unfinished(self.past)
        return self.past.result

    def _what_stopped_it(self) -> BaseException | None:
        """An error that ends a whole run, such as a spent budget, leaves the calls around it unfinished."""
        beneath = (node.effect for node in self.execution.cursor.past[self.address].descendants())
        errors = (failures.revive(self.scope.unmask(effect.error)) for effect in beneath if effect and effect.error)
        return next(filter(None, map(failures.stopper, errors)), None)

    async def start(
        self,
        *,
        durable: bool = False,
        wait: bool = True,
        spend: Spend | None = None,
        reservation: Reservation | None = None,
    ) -> bool:
        """Write ahead. The effect must not be done if this raises, or is false: `reservation` found no room."""
        self.execution.check_open(self.address)
        if self.execution.writer and self.execution.writer.is_worker and not self.address.in_aside:
            if self.execution.stopped_by:
                raise self.execution.stopped_by
            self.execution.has_started_work = True
        self.reservation = reservation
        self._write(cast(EffectEntry, {"type": "started", **self.head}), spend)
        try:
            if (writer := self.execution.writer) and (wait or writer.failure):
                await writer.flush(durable=durable)
        except BaseException:
            self._write({"type": "withdrawn"}, spend and Spend())
            raise
        if reservation and not reservation.is_taken:
            self.reservation = None
            return False
        self.attempts += 1
        self._started = True
        return True

    def lose(self, error: BaseException, spend: Spend | None = None) -> None:
        """An attempt gave nothing usable."""
        self._write({"type": "lost", "error": self.scope.scrub(failures.describe(error))}, spend)

    def settle(self, spend: Spend) -> None:
        self._write({"type": "settled"}, spend)

    def set_aside(self, returned: Returned) -> None:
        """Keep a tool's result that could not be taken further, so that a resume need not run the tool."""
        self.execution.unanswered.pop(self.address, None)
        self._write({"type": "returned", "returned": returned})

    async def finish(self, result: Result, spend: Spend | None = None) -> None:
        self._end({"type": "finished", "result": result}, spend)
        if not self.scope.lazy:
            await self.execution.flush()

    async def fail(self, error: Exception, spend: Spend | None = None, *, again: bool = True) -> None:
        """Record a failure. With `again`, a resume tries the effect anew if this failure ended the run."""
        if isinstance(error, failures.BROKEN):
            if spend:
                self.settle(spend)
            return
        await read_error(self.scope.setup.guards, self.execution.vault, error)
        self._end({"type": "finished", "error": self.scope.scrub(failures.describe(error))}, spend)
        if again:
            failures.blame(error, self.address)
        await self.execution.flush()

    def unknown_outcome(self, arguments: Json) -> PendingItem:
        """The question whether the latest attempt had its effect."""
        # It is named after what was recorded, so that no deploy can change its id.
        name, request = self.name, self.head["request"]
        if self.past and not self._started:
            name, request = self.past.name, self.past.request
        item = pending.unknown_outcome(self.address, name, request, self.attempts, self.scope.scrub(arguments))
        item.call_id = self.call_id
        return self.execution.items.get(item.id, item)

    def decision(self, item: PendingItem, arguments: Json) -> Decision:
        """What a person decided. Until one has, this pauses the scope. `arguments` are the item's, with real values."""
        if not item.decision:
            self._pause(item, arguments)
        decided = item.decision
        signed: Decision = {"verdict": decided["verdict"], "by": decided["by"], "at": decided["at"]}
        self.head["decision"] = self.scope.scrub(signed)
        return decided

    def _pause(self, item: PendingItem, arguments: Json) -> NoReturn:
        execution = self.execution
        if execution.trial:
            execution.trial.refuse_to_wait(item, arguments)
        if self.address.in_hook:
            raise UsageError(f"{self.name} needs a person's decision, but a handler or a rule cannot pause a run.")
        if execution.mode.ends_with_recording:
            raise mismatch.undecided(self.address, self.name)
        execution.save_values()
        if execution.writer:
            execution.writer.add_pending(item)
        execution.accounts.paused.add(self.address)
        execution.waiting[self.address] = as_pending(item, execution.run_id, execution.vault, arguments)
        raise failures.Pause

    def check_beneath(self) -> None:
        """Stop if something that this effect started has, even though users' code caught the signal."""
        for address, _ in self.execution.accounts.turned_back:
            if address.is_beneath(self.address):
                raise TurnedBack
        for address in (*self.execution.waiting, *self.execution.outage.stopped):
            if address.is_beneath(self.address):
                raise failures.Pause

    def _end(self, entry: EffectEntry, spend: Spend | None) -> None:
        self.execution.unanswered.pop(self.address, None)
        if not self._started:
            if self.past and self.past.rewritten is not None:
                self.head.setdefault("rewritten", self.past.rewritten)
            entry = {**entry, **self.head}
        self._write(entry, spend)
        if self.answers and self.execution.writer:
            self.execution.writer.drop_answers(self.answers)

    def _write(self, entry: EffectEntry, spend: Spend | None = None) -> None:
        entry["address"], entry["at"] = self.address, time.time()
        if spend:
            entry["spend"] = spend.row()
        if self.watch:
            self.watch(entry)
        if not self.reservation:
            self.execution.write(entry, outcome=self._started and entry["type"] not in ("started", "withdrawn"))
        elif self.reservation.write(entry):
            self.reservation = None


def as_pending(item: PendingItem, run_id: str, vault: Vault, arguments: Json | None = None) -> Pending:
    """An item as users get it, with real values. `arguments` are those, if they are at hand."""
    asked_at, expires_at = (datetime.fromtimestamp(at, UTC) if at else None for at in (item.asked_at, item.expires_at))
    shown, reason, *of_input = vault.unmask([item.arguments, item.reason, item.prompt, item.wait_key, item.schema])
    shown = shown if arguments is None else arguments
    return Pending(item.id, item.kind, item.tool, shown, reason, run_id, asked_at, expires_at, item.call_id, *of_input)
