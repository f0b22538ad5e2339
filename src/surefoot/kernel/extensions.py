"""What can be passed into a run to change how it goes: an executor, a policy for outages, and observers.

Each base class here is also the default, which does what a plain `agent.run` needs. A feature subclasses one of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from surefoot.events import Event
from surefoot.guardrails import GuardrailPipeline, PIIGuard, SecretsGuard
from surefoot.guardrails.vault import Vault
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import EffectEntry, End
from surefoot.journal.log.folding import Log
from surefoot.journal.pending import PendingItem
from surefoot.kernel.ceiling import Ceiling
from surefoot.tools import Tool
from surefoot.types import Json


@dataclass(frozen=True, slots=True)
class IntendedCall:
    """A call that the rules allow, as an executor sees it before anything is counted or anybody is asked."""

    name: str
    arguments: Json  # With real values.
    tool: Tool
    is_same: Callable[[str, Json], bool]  # Whether a call with that name and those real arguments is this one.
    scrub: Callable[[Json], Json]  # Masks data as this run's journal would hold it.
    vault: Vault
    log: Log


@dataclass(frozen=True, slots=True)
class StandIn:
    """A result that an executor supplies for a call, so that the tool does not run."""

    result: object
    failed: bool
    arguments: Json  # The call is recorded with these.


class Executor:
    """Decides whether a run's calls really run. By default they do. An evaluation answers them from its case."""

    # False for a rehearsal, which must leave no mark outside its own run: it uses up no Budget or Limit, adds to no
    # conversation, and calls no callback.
    is_real = True
    # False if nobody will ever decide or signal for this run.
    can_wait = True

    def stand_in(self, call: IntendedCall) -> StandIn | None:
        """The result to use in place of running the tool, or None to run it. It may raise to stop the run."""
        return None

    def before_waiting(self, item: PendingItem, arguments: Json) -> None:
        """Called before the run pauses for `item`, whose real arguments are given. It may raise to stop the run."""


class OutagePolicy:
    """Decides what a run does when something that it needs is down. By default the error takes its course.

    A worker passes one that has the run step aside: it ends as `queued`, and the worker takes it up again later.
    """

    # True if whoever passed this puts a run that is cut off back in a queue, and itself tells it of a cancellation.
    requeues = False

    def can_wait(self) -> bool:
        """Whether the run would be taken up again if it stepped aside now."""
        return False

    def should_wait_for(self, error: Exception, *, may_retry_now: bool, is_costly: bool) -> bool:
        """Whether to step aside for this error. It is asked only if `can_wait` is true.

        `may_retry_now` says that the caller will otherwise try again at once, and `is_costly` that each further try
        may be billed.
        """
        return False


class Observer:
    """Watches a run, and changes nothing. Metrics and the events that are stored for followers are observers."""

    # True to be given events. The run then streams its replies, as it does for any reader.
    wants_events = False

    def on_entry(self, entry: EffectEntry) -> None:
        """Called with each entry of an effect, just before it is written. All its text is masked."""

    def on_event(self, event: Event, guards: GuardrailPipeline, about: Address | None) -> None:
        """Called with each event, which holds real values that `guards` would hide.

        `about` is the effect or scope that the event tells of, if another pass over the run would tell it again.
        """

    def on_typed_reply(self, scope: str, *, wrapped: bool) -> None:
        """Called before a reply in that scope whose text may be a typed answer, perhaps as {"result": ...}."""

    def has_missed(self, kind: str, about: Address) -> bool:
        """Whether it should be told an event of a recorded effect after all, as when a crash lost the event."""
        return False

    def on_call_left(self, address: Address) -> None:
        """Called when a tool call or a step that was not served is left, whether it has an outcome or not."""

    def on_end(self, end: End) -> None:
        """Called with the entry that says how this pass has ended, just before it is written."""

    def on_close(self) -> None:
        """Called once, when this pass over the run has ended."""


@dataclass(frozen=True, slots=True)
class Extensions:
    """All that is passed into one run by whoever opens it."""

    executor: Executor = Executor()  # noqa: RUF009  (The defaults hold no state.)
    outages: OutagePolicy = OutagePolicy()  # noqa: RUF009
    observers: Sequence[Observer] = ()
    ceiling: Ceiling | None = None  # One that the run spends from besides its own.
    privacy_guards: Sequence[PIIGuard | SecretsGuard] = ()  # These apply besides its own guards.


DEFAULTS = Extensions()
