"""Removes one of Surefoot's safeguards from a process, to show that the simulation can fail.

This is the only file here that reaches past the public API. If what it replaces has moved, it raises.
"""

import dataclasses
import inspect
import pkgutil
import uuid
from collections.abc import Callable
from decimal import Decimal

from surefoot import runs


def no_write_ahead(append):
    """A side effect starts with nothing in the journal to say so."""

    def sabotaged(self, entry, outcome=False, condition=None):
        text = entry.decode() if isinstance(entry, bytes) else str(entry)
        says_started = "started" in text and "side_effect" in text
        if says_started and not (condition and condition.check):  # A call with a Limit is still counted first.
            if condition:
                condition.met = True
            self.held_back = [*getattr(self, "held_back", []), entry]
            return
        if outcome:
            for started in vars(self).pop("held_back", []):
                append(self, started)
        append(self, entry, outcome, condition)

    return sabotaged


def no_epoch_check(make):
    """An owner that has been replaced goes on as if the run were still its own."""
    return lambda *arguments, owned, **options: make(*arguments, owned=True, **options)


def no_reservation(reserve):
    """Every claim on a Limit or a Budget is told that there is room."""

    def sabotaged(self, holder, claims):
        return reserve(
            self, holder, [dataclasses.replace(claim, approved_total=Decimal("Infinity")) for claim in claims]
        )

    return sabotaged


def no_run_ceiling(initialise):
    """A run's `cost_budget` is taken to be far more than it is."""
    return lambda self, dollars, *arguments, **options: initialise(self, dollars * 100, *arguments, **options)


def no_approval(_):
    """No rule ever asks for a person."""

    async def sabotaged(*arguments):
        return False

    return sabotaged


def answer_none(_):
    """No call is stored with a policy, no hold, pause or earlier doubt stops one, or no search is remembered."""
    return lambda *arguments: None


def no_audit_record(_):
    """No outcome is recorded."""
    return lambda *arguments: []


def no_stable_key(set_attribute):
    """Each attempt at a call gets another idempotency key."""

    def sabotaged(self, name, value):
        set_attribute(self, name, uuid.uuid4().hex if name == "idempotency_key" else value)

    return sabotaged


def no_wait_before_belief(_):
    """Every attempt is taken to have ended long ago, so a look-up that finds nothing is believed at once."""
    return lambda effect: 0


def no_walls(_):
    """The server looks for what every tenant's runs wait for, and lets any caller see any run."""
    pending = runs.pending
    runs.pending = lambda labels=None, **options: pending(**options)
    return lambda caller, labels: True


def no_signal(_):
    """An error that ends the run goes through a framework as any other does."""
    return lambda error: error


def no_rules_in_direct_calls(_):
    """A tool that is called as a function just runs."""
    return lambda tool, *arguments: tool.fn(*arguments)


@dataclasses.dataclass(frozen=True)
class Safeguard:
    place: str  # A module, or `module:Class`.
    function: str
    replacement_for: Callable  # Makes the replacement from that function.
    breaks: tuple[str, ...]  # The rules of the judge's that may be the first to notice.


COMMITS = "surefoot.journal.writing.commits"
DOUBTS = "surefoot.kernel.effects.doubts"
EARLIER_TURNS = "surefoot.conversation.earlier_turns:EarlierTurns"
PAID_WRONGLY = ("paid twice", "unrecorded", "over a limit")
NOT_SHOWN = ("withheld", "lost work")
OVERSPENT = ("over a limit", "over a ceiling")

SAFEGUARDS = {
    "write-ahead": Safeguard(f"{COMMITS}:Committer", "append", no_write_ahead, PAID_WRONGLY),
    "epoch-check": Safeguard(COMMITS, "make", no_epoch_check, (*PAID_WRONGLY, "over a ceiling")),
    "reservation": Safeguard("surefoot.journal.money.counters:Counts", "reserve", no_reservation, OVERSPENT),
    "run-ceiling": Safeguard("surefoot.kernel.ceiling:Ceiling", "__init__", no_run_ceiling, OVERSPENT),
    "approval": Safeguard("surefoot.kernel.checks.approval", "_is_required", no_approval, ("unapproved",)),
    "policy": Safeguard("surefoot.kernel.checks.approval", "_strictest", answer_none, ("unapproved",)),
    "hold": Safeguard("surefoot.journal.writing.writes", "first_to_stop", answer_none, ("not held",)),
    "audit": Safeguard("surefoot.kernel.oversight:Oversight", "records_for", no_audit_record, ("unaudited",)),
    "stable-key": Safeguard("surefoot:RunContext", "__setattr__", no_stable_key, PAID_WRONGLY),
    "reconcile-after": Safeguard(DOUBTS, "_has_ended_at", no_wait_before_belief, PAID_WRONGLY),
    "tenant-filter": Safeguard("surefoot.server:Caller", "sees", no_walls, ("leak",)),
    "found-tools": Safeguard("surefoot.conversation.view.state:View", "note_found", answer_none, NOT_SHOWN),
    "direct-call": Safeguard("surefoot:Tool", "__call__", no_rules_in_direct_calls, PAID_WRONGLY),
    "own-history": Safeguard(EARLIER_TURNS, "_judge", answer_none, PAID_WRONGLY),
    "block-history": Safeguard(EARLIER_TURNS, "_judge", answer_none, PAID_WRONGLY),
    "caught-pause": Safeguard("surefoot.kernel.caught_pauses", "has_met_a_pause", answer_none, ("unapproved",)),
    "stop-signal": Safeguard("surefoot.blocks.foreign.stopping", "_signal_for", no_signal, ("done too soon",)),
}


def find(name):
    """The safeguard's module or class, and its function. Raises LookupError if they are no longer there."""
    safeguard = SAFEGUARDS[name]
    try:
        owner = pkgutil.resolve_name(safeguard.place)
        return owner, inspect.getattr_static(owner, safeguard.function)
    except (ImportError, AttributeError) as error:
        place = f"{safeguard.place}.{safeguard.function}"
        raise LookupError(f"The safeguard {name} is no longer at {place}. Update {__file__}.") from error


def remove(name):
    safeguard = SAFEGUARDS[name]
    owner, function = find(name)
    setattr(owner, safeguard.function, safeguard.replacement_for(function))
