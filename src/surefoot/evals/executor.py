"""How a trial's runs differ from real ones: calls are answered from the case, and nobody is there to be asked."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from surefoot.errors import UsageError
from surefoot.guardrails import PIIGuard, SecretsGuard, cut
from surefoot.journal import open_journal
from surefoot.journal.codec import as_text, comparable
from surefoot.journal.pending import PendingItem
from surefoot.kernel import (
    Ceiling,
    Executor,
    Extensions,
    Fork,
    IntendedCall,
    Invocation,
    Resume,
    Run,
    RunStopped,
    StandIn,
    Startable,
    new_run,
    reopen,
)
from surefoot.tools import mechanics_of
from surefoot.types import Json


class TrialStopped(RunStopped):
    """A trial came to a call that it can neither answer nor run. `arguments` have real values."""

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


class TrialExecutor(Executor):
    """Gives each call the result of the same call in the case. Nothing with a side effect runs, unless `is_live`."""

    can_wait = False

    def __init__(
        self, past_calls: Sequence[PastCall] = (), *, is_live: bool = False, made_up: frozenset[str] = frozenset()
    ) -> None:
        """`made_up` are stand-ins for masked values that are gone. No tool may run with one."""
        self.is_real = is_live
        self.stopped: TrialStopped | None = None  # It is kept here because users' code may catch the error.
        self._past_calls = past_calls
        self._made_up = made_up
        self._has_caught_up = False

    def stand_in(self, call: IntendedCall) -> StandIn | None:
        if mechanics_of(call.tool).wraps:  # The calls of the agent or skill inside it come here by themselves.
            return None
        self._catch_up(call)
        same = [past for past in self._past_calls if call.is_same(past.tool, call.vault.unmask(past.arguments))]
        unused = [past for past in same if not past.is_used]
        if unused or (same and call.tool.idempotent):
            past = unused[0] if unused else same[-1]
            past.is_used = True
            return StandIn(past.result, past.failed, past.arguments)  # As the case spells them, so that they compare.

        shown = f"{call.name}({cut(as_text(call.scrub(comparable(call.arguments))), 300)})"
        if not (call.tool.readonly or self.is_real):
            why = (
                "is made more often than in the case" if same else "is not among the case's calls, and is not readonly"
            )
            self._stop(call.name, call.arguments, f"{shown} {why}.")
        text = as_text(comparable(call.arguments))
        if any(value in text for value in self._made_up):
            self._stop(call.name, call.arguments, f"{shown} needs a masked value of a run that is not in this journal.")
        return None

    def before_waiting(self, item: PendingItem, arguments: Json) -> NoReturn:
        if item.kind == "unknown_outcome":
            self._stop(item.tool, arguments, f"{item.tool} was cut off, and may or may not have acted.", has_begun=True)
        self._stop(item.tool, arguments, f"{item.tool} would wait for {item.kind}, which nobody gives to a trial.")

    def _stop(self, tool: str, arguments: Json, why: str, *, has_begun: bool = False) -> NoReturn:
        error = TrialStopped(why)
        error.tool = tool
        error.arguments = arguments
        error.has_begun = has_begun
        self.stopped = self.stopped or error
        raise error

    def _catch_up(self, call: IntendedCall) -> None:
        """On a resume, mark the case's calls that the run has already used. Served calls do not come to `stand_in`."""
        if self._has_caught_up:
            return
        self._has_caught_up = True
        unmask = call.vault.unmask
        for effect in call.log.effects.values():
            if effect.kind == "call" and effect.stands and effect.rewritten is not None:
                for past in self._past_calls:
                    if (
                        not past.is_used
                        and past.tool == effect.name
                        and unmask(past.arguments) == unmask(effect.rewritten)
                    ):
                        past.is_used = True
                        break


@dataclass(slots=True)
class TrialSponsor:
    """Opens the runs of one trial: the agent's own, and any that its scorers start. All spend from its ceiling."""

    id: str
    ceiling: Ceiling
    executor: TrialExecutor
    # All its runs get these two, so that erasing a customer or a conversation finds them.
    labels: dict[str, str]
    past_run_id: str | None
    values: dict[str, str] = field(default_factory=dict)  # Behind the case's placeholders.
    # A scorer's runs hide what the agent's run hid: they get its privacy guards, and the values that it masked.
    privacy_guards: Sequence[PIIGuard | SecretsGuard] = ()
    masked_before: dict[str, str] = field(default_factory=dict)
    runs: int = 0  # How many it has opened.
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)  # The one that `ceiling` is on.

    async def open(self, runnable: Startable, invocation: Invocation, opening: Resume | Fork | None) -> Run:
        if opening:
            raise UsageError("A scorer may start runs, but cannot resume or fork one.")
        invocation.run_id = self._next_run_id()
        invocation.labels = self.labels | (invocation.labels or {})
        extensions = Extensions(self.executor, ceiling=self.ceiling, privacy_guards=self.privacy_guards)
        journal = await open_journal()
        if stored := await journal.find(invocation.run_id):  # Only one process at a time has the evaluation.
            run = await reopen(journal, stored, runnable, invocation, Resume(take_over=True), extensions)
        else:
            run = new_run(journal, runnable.name, invocation, extensions=extensions)
            run.recorder.writer.row.trial = self.id
            if self.past_run_id:
                run.recorder.writer.note_original(self.past_run_id)
        run.vault.values = self.values | run.vault.values
        run.vault.follow(self.masked_before)
        return run

    def _next_run_id(self) -> str:
        """The id of the next run. It is the same after a kill, so that the run goes on and is not paid for again."""
        self.runs += 1
        return self.id if self.runs == 1 else f"{self.id}-scorer-{self.runs - 1}"
