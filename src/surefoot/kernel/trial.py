"""What is different about a run that an evaluation starts. See also evals/trials.py and checks/trial.py."""

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NoReturn

from surefoot.errors import SurefootError
from surefoot.guardrails import PIIGuard, SecretsGuard
from surefoot.journal.pending import PendingItem
from surefoot.kernel.budget import Ceiling
from surefoot.types import Json


class TrialStopped(SurefootError):
    """A trial came to a call that it can neither serve nor run. `arguments` have real values."""

    tool = ""
    arguments: Json
    has_begun = False  # The tool was running, and nobody knows whether it acted.


@dataclass(slots=True)
class PastCall:
    """A call of the case, with its result. Both may hold placeholders."""

    tool: str
    arguments: Json
    result: object
    failed: bool
    is_used: bool = False


@dataclass(slots=True)
class Trial:
    """Every run that is started while this is the `current_trial` belongs to it, and spends from its ceiling."""

    id: str
    ceiling: Ceiling
    # All its runs get these two, so that erasing a customer or a conversation finds them.
    labels: dict[str, str]
    past_run_id: str | None
    is_live: bool = False
    past_calls: list[PastCall] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)  # Behind the case's placeholders.
    made_up: frozenset[str] = frozenset()  # Stand-ins for the values that are gone. No tool may run with one.
    # A scorer's runs hide what the agent's run hid: they get its privacy guards, and the values that it masked.
    privacy_guards: Sequence[PIIGuard | SecretsGuard] = ()
    masked_before: dict[str, str] = field(default_factory=dict)
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)  # The one that `ceiling` is on.
    stopped: TrialStopped | None = None  # Kept here because users' code may catch the error.
    has_caught_up: bool = False  # Whether the calls that an earlier process served are marked as used.
    runs: int = 0  # The first is the agent's own, and the others are its scorers'.

    def next_run_id(self) -> str:
        """It is the same after a kill, so that the run goes on and is not paid for again."""
        self.runs += 1
        return self.id if self.runs == 1 else f"{self.id}-scorer-{self.runs - 1}"

    def stop(self, tool: str, arguments: Json, why: str, *, has_begun: bool = False) -> NoReturn:
        error = TrialStopped(why)
        error.tool, error.arguments, error.has_begun = tool, arguments, has_begun
        self.stopped = self.stopped or error
        raise error

    def refuse_to_wait(self, item: PendingItem, arguments: Json) -> NoReturn:
        if item.kind == "unknown_outcome":
            self.stop(item.tool, arguments, f"{item.tool} was cut off, and may or may not have acted.", has_begun=True)
        self.stop(item.tool, arguments, f"{item.tool} would wait for {item.kind}, which nobody gives to a trial.")


current_trial: ContextVar[Trial | None] = ContextVar("surefoot_trial", default=None)
