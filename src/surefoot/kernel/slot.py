"""One effect's place in the journal: what is recorded there, and the entries that are added."""

import time
from collections.abc import Sequence
from typing import NoReturn, cast

from surefoot.errors import Pause, RunCancelledError, UsageError
from surefoot.guardrails.scrubbing import read_error
from surefoot.journal import pending
from surefoot.journal.controls.holds import Hold
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Decision, EffectEntry, Head, Result, Returned, arguments_of
from surefoot.journal.log.folding import Spend
from surefoot.journal.pending import PendingItem
from surefoot.kernel import failures, idempotency
from surefoot.kernel.oversight import Oversight
from surefoot.kernel.replay import mismatch
from surefoot.kernel.replay.outstanding import TurnedBack
from surefoot.kernel.reservations import Reservation
from surefoot.kernel.scope import Scope
from surefoot.types import Json, PendingKind


class Slot:
    """The record of one effect. Model calls, tool calls, steps and recorded values each write through one.

    An effect that is done live goes `enter`, `start`, `leave`, and then `finish` or `fail`. One that `is_served` is
    only read, with `recorded`.
    """

    __slots__ = (
        "_has_started",
        "_is_lost",
        "address",
        "answers",
        "attempts",
        "call_id",
        "doubted_attempt",
        "head",
        "name",
        "oversight",
        "past",
        "reservation",
        "run",
        "scope",
        "thread",
    )

    def __init__(self, scope: Scope, address: Address, head: Head) -> None:
        """Raises ReplayMismatchError if something else is recorded at the address, and the mode does not allow that."""
        self.scope = scope
        self.run = run = scope.run
        self.address = address
        self.name = head["name"]
        self.past = run.replay.find(address, head, scope.scrub, run.recorder.write)  # None if it is to be done anew.
        known = run.log.effects.get(address)
        self.attempts = known.attempts if known else 0  # In all passes.
        # The attempt that a doubt would be about. Repeats under the same key count as the one that they repeat.
        self.doubted_attempt = known.doubted_attempt if known else 0
        self.thread: str | None = None  # Names a thread in which the latest attempt goes on, though it was given up.
        self.reservation: Reservation | None = None  # What the attempt under way holds of Budgets or Limits.
        self.oversight: Oversight | None = None  # See `oversee`.
        self.call_id: str | None = None  # The model's id for a tool call.
        self.answers: list[str] | None = None  # The items whose values are kept, unguarded, until it has ended.
        self.head = head  # What the effect is. Its `started` entries say this, or else its only entry does.
        head["agent"] = scope.setup.name
        if scope.path:
            head["scope"] = scope.path
        self._has_started = False  # In this pass.
        self._is_lost = False  # The latest attempt at a call has ended in doubt.

    @property
    def is_served(self) -> bool:
        """Whether the outcome is to be taken from the journal."""
        return self.past is not None and (self.past.status != "started" or self.run.mode.ends_with_recording)

    def arguments_then(self, asked: Json) -> Json:
        """What the recorded call ran with: those that were `asked`, unless a handler or a person changed them."""
        if self.past is None or self.past.rewritten is None:
            return asked
        return self.scope.unmask(self.past.rewritten)

    def recorded(self) -> Result:
        """The recorded result. A recorded failure is raised."""
        assert self.past
        self.run.replay.serve(self.address)
        if self.past.error:
            error = failures.revive(self.scope.unmask(self.past.error))
            failures.blame(error, self.address)
            raise error
        if self.past.result is None:
            raise self._what_stopped_it() or mismatch.unfinished(self.past)
        return self.past.result

    def enter(self) -> None:
        """Begin on an effect that is not served. Raises TurnedBack in a task that is left over from an earlier pass."""
        replay = self.run.replay
        if self.scope.pass_number != replay.pass_number:
            raise TurnedBack
        if self.attempts:  # What it did last time can be claimed only once it has been entered again.
            replay.outstanding.expect(self, [self.address])

    def oversee(self, names: Sequence[str]) -> None:
        """Mark it as a side effect, which holds can stop and whose outcome is audited. `names` begin with today's."""
        if self.run.is_real:
            self.oversight = Oversight(self.scope, self.address, self.head, names)

    async def start(
        self,
        *,
        durable: bool = False,
        wait: bool = True,
        spend: Spend | None = None,
        reservation: Reservation | None = None,
    ) -> bool:
        """Write ahead of an attempt. It must not be made if this raises, or is false: `reservation` found no room.

        With `durable` the entry is on the disk by then. With `wait=False` it is only queued. `spend` is the worst case.
        It pauses if a hold stops the effect.
        """
        run = self.run
        oversight = self.oversight
        run.check_open(self.address)
        if run.stopped_by is not None and isinstance(run.stopped_by, RunCancelledError) and not self.address.in_aside:
            raise run.stopped_by
        self.reservation = reservation
        self._write(cast(EffectEntry, {"type": "started", **self.head}), spend)
        try:
            if wait or run.recorder.failure:
                await run.recorder.flush(durable=durable)
            later_hold = await oversight.find_hold() if oversight and oversight.is_start_stale else None
        except BaseException:
            self._write({"type": "withdrawn"}, spend and Spend())
            raise
        if later_hold:
            self._write({"type": "withdrawn"})
        if oversight and (hold := later_hold or oversight.held_by):
            self.reservation = None
            self._wait_for_release(hold)
        if reservation and not reservation.is_taken:
            self.reservation = None
            return False
        if oversight:
            oversight.lacks_record = True
        self.attempts += 1
        if "is_repeat" not in self.head:
            self.doubted_attempt = self.attempts
        self._has_started = True
        self._is_lost = False
        return True

    def withdraw(self) -> None:
        """Record that the attempt which was started has sent nothing after all. It no longer counts in any way."""
        self._write({"type": "withdrawn"})
        self.attempts -= 1
        if self.oversight:
            self.oversight.lacks_record = self.attempts > 0
        self.run.side_effects.under_way.pop(self.address, None)
        if not self.attempts:
            self.run.side_effects.started.pop(self.address, None)

    def lose(self, error: BaseException, spend: Spend | None = None, *, was_refused: bool = False) -> None:
        """Record that the attempt gave nothing usable, and what it cost. See `InDoubt` for `was_refused`."""
        entry: EffectEntry = {"type": "lost", "error": self.scope.scrub(failures.describe(error))}
        if was_refused:
            entry["was_refused"] = True
        if self.thread:
            entry["thread"] = self.thread
            self.thread = None
        self._is_lost = self.head["kind"] == "call"
        self._write(entry, spend)

    def note_stopped(self, thread: str) -> None:
        """Record that a thread in which an attempt was going on is gone."""
        self._write({"type": "stopped", "thread": thread})

    def settle(self, spend: Spend) -> None:
        """Record what the attempt cost, ahead of its result."""
        self._write({"type": "settled"}, spend)

    def set_aside(self, returned: Returned) -> None:
        """Keep a tool's result that cannot be taken further now, so that a resume need not run the tool."""
        self.run.side_effects.under_way.pop(self.address, None)
        self._write({"type": "returned", "returned": returned})

    def leave(self, *, succeeded: bool = True) -> None:
        """The effect has an outcome. Raises TurnedBack if it has not come to all that it had begun before."""
        outstanding = self.run.replay.outstanding
        if outstanding.is_empty:
            return
        if succeeded:
            outstanding.claim_beneath(self.address, only_finished=True)
        if outstanding.unclaimed_beneath(self.address):
            raise outstanding.dispute(self.address, f"the work that {self.name} had begun (effect {self.address})")

    async def finish(self, result: Result, spend: Spend | None = None) -> None:
        """Record the result."""
        self._end({"type": "finished", "result": result}, spend)
        if not self.scope.batches_commits:
            await self.run.recorder.flush()

    async def fail(self, error: Exception, spend: Spend | None = None, *, again: bool = True) -> None:
        """Record a failure. With `again`, a resume tries the effect anew if this failure ended the run."""
        if isinstance(error, failures.BROKEN):
            if spend:
                self.settle(spend)
            return
        await read_error(self.scope.setup.guards, self.run.vault, error)
        self._end({"type": "finished", "error": self.scope.scrub(failures.describe(error))}, spend)
        if again:
            failures.blame(error, self.address)
        await self.run.recorder.flush()

    def new_item(self, kind: PendingKind, arguments: Json) -> PendingItem:
        """An item about the call, with an id that none of its earlier items has."""
        scope = self.scope
        request = self.head["request"]
        masked = scope.scrub(arguments)
        key = pending.call_key(self.name, request)
        earlier = [item.id for item in self.run.replay.items_at(self.address)]
        name = pending.item_id(self.address, kind, key, [masked, earlier])
        item = PendingItem(name, kind, self.name, masked, self.address, key)
        item.exact = scope.unmask(masked) == arguments
        item.requested = request["arguments"]
        item.call_id = self.call_id
        if scope.shared.labels != self.run.labels:
            item.labels = dict(scope.shared.labels)
        return item

    def unknown_outcome(self, arguments: Json) -> PendingItem:
        """The question whether the latest attempt had its effect."""
        # It is named after what was recorded, so that no deploy can change its id.
        name = self.name
        request = self.head["request"]
        if self.past and self.past.doubted_attempt == self.doubted_attempt:
            name = self.past.name
            request = self.past.request
        item = pending.unknown_outcome(self.address, name, request, self.doubted_attempt, self.scope.scrub(arguments))
        item.idempotency_key = self.head.get("key") or idempotency.key_of(self.run, self.address)
        item.call_id = self.call_id
        return self.run.replay.items.get(item.id, item)

    def decision(self, item: PendingItem, arguments: Json) -> Decision:
        """What was decided about an item. Until something has been, this does what `pause` does."""
        if not item.decision:
            self.pause(item, arguments)
        decided = item.decision
        signed: Decision = {"verdict": decided["verdict"], "by": decided["by"], "at": decided["at"]}
        self.head["decision"] = self.scope.scrub(signed)
        return decided

    def pause(self, item: PendingItem, arguments: Json) -> NoReturn:
        """Store the item, and unwind this part of the run with Pause. `arguments` are the item's, unmasked."""
        run = self.run
        run.extensions.executor.before_waiting(item, arguments)
        if self.address.in_hook:
            raise UsageError(f"{self.name} needs a person's decision, but a handler or a rule cannot pause a run.")
        if run.mode.ends_with_recording:
            raise mismatch.undecided(self.address, self.name)
        if item.kind == "unknown_outcome":  # It has been asked about, and nothing is left to wait for.
            run.side_effects.under_way.pop(self.address, None)
        run.wait_for(item, arguments)
        raise Pause

    def check_beneath(self) -> None:
        """Pause if something that this effect started has, even though users' code caught the signal."""
        run = self.run
        for address, _ in run.replay.outstanding.turned_back:
            if address.is_beneath(self.address):
                raise TurnedBack
        if run.waiting or run.delayed:
            for address in (*run.waiting, *run.delayed):
                if address.is_beneath(self.address):
                    raise Pause

    def _wait_for_release(self, hold: Hold) -> NoReturn:
        arguments = self.scope.unmask(arguments_of(self.head))
        earlier = (item for item in self.run.replay.items_at(self.address) if item.hold_id == hold.id and not item.void)
        item = next(earlier, None) or self.new_item("held", arguments)
        item.hold_id = hold.id
        item.reason = f"A hold is on {hold.scope}. {hold.reason}".strip()
        self.pause(item, arguments)

    def _what_stopped_it(self) -> BaseException | None:
        """An error that ends a whole run, such as a spent budget, leaves the calls around it unfinished."""
        beneath = (node.effect for node in self.run.replay.past[self.address].descendants())
        errors = (failures.revive(self.scope.unmask(effect.error)) for effect in beneath if effect and effect.error)
        return next(filter(None, map(failures.stopper, errors)), None)

    def _end(self, entry: EffectEntry, spend: Spend | None) -> None:
        self.run.side_effects.under_way.pop(self.address, None)
        if not self._has_started or self._is_lost:  # It is not the end of an attempt, so it says what the effect is.
            if self.past and self.past.rewritten is not None:
                self.head.setdefault("rewritten", self.past.rewritten)
            entry = {**entry, **self.head}
        self._write(entry, spend)
        if answers := self.answers:
            self.run.recorder.also(lambda writer: writer.drop_answers(answers))

    def _write(self, entry: EffectEntry, spend: Spend | None = None) -> None:
        entry["address"] = self.address
        entry["at"] = time.time()
        if spend:
            entry["spend"] = spend.row()
        for observer in self.run.observers:
            observer.on_entry(entry)
        condition = self.oversight.condition_for(entry) if self.oversight else None
        if self.reservation is None:
            is_outcome = self._has_started and entry["type"] not in ("started", "withdrawn")
            self.run.recorder.write(entry, outcome=is_outcome, condition=condition)
        elif self.reservation.write(entry, condition):
            self.reservation = None
