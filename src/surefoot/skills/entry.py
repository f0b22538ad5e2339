"""A skill's entry as the journal keeps it, and all else that the kernel needs to open a skill's run."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from surefoot.config import check_id
from surefoot.conversation import followers
from surefoot.conversation.replies import consult
from surefoot.errors import UsageError
from surefoot.guardrails.scrubbing import scrub_unread
from surefoot.journal.codec import as_text, comparable, plain
from surefoot.journal.log.entries import Input, RunKind
from surefoot.kernel import Consult, Invocation, Scope, Setup


class FrozenEntry(NamedTuple):
    """A copy of a skill's entry as JSON data, taken before any step could change it."""

    data: Any
    is_whole: bool  # The data equals the entry, so a resume can start from it.


def freeze(entry: object) -> FrozenEntry:
    """Copy an entry as JSON data."""
    data = comparable(entry)
    with suppress(Exception):  # Arrays and the like have their own idea of ==.
        return FrozenEntry(data, bool(data == entry))
    return FrozenEntry(data, False)


class SkillInput:
    """A skill as the kernel needs it in order to open a run. The kernel's `Startable` explains the members."""

    kind: RunKind = "skill"
    cost_budget: float | None = None  # A skill has none of its own.
    default_budget = 5.0

    def __init__(self, name: str, formerly: Sequence[str], frozen_entry: FrozenEntry | None = None) -> None:
        self.name = name
        self.formerly = tuple(formerly)
        self._frozen_entry = frozen_entry

    def setup(self) -> Setup:
        return Setup.bare(check_id(self.name, "A skill's name"), self.formerly)

    @property
    def consult(self) -> Consult:
        return consult

    observers_for = staticmethod(followers.observers_for)

    def task_data(self, invocation: Invocation) -> bytes:
        # Stored runs are matched by a digest of these very bytes.
        return json.dumps(self._frozen(invocation).data, sort_keys=True).encode()

    def check_input(self, run_id: str, given: Input, invocation: Invocation) -> None:
        if not (invocation.has_task or given.get("entry_is_json", True)):
            advice = "To go on with it, give run_skill the entry again, with this run_id."
            raise UsageError(f"The entry of run {run_id} was not plain JSON data, so it cannot be rebuilt. {advice}")

    async def store_input(self, scope: Scope, invocation: Invocation) -> tuple[str, Input]:
        data, is_whole = self._frozen(invocation)
        masked = await scrub_unread(scope.setup.guards, scope.run.vault, data)
        return as_text(masked), {"entry": masked, "entry_is_json": is_whole}

    def entry_for(self, scope: Scope, invocation: Invocation) -> Any:
        """The entry that the steps get: the caller's if there is one, or else the stored one."""
        given = scope.run.log.input
        self.check_input(scope.run.id, given, invocation)
        return invocation.task if invocation.has_task else scope.unmask(plain(given["entry"]))

    def _frozen(self, invocation: Invocation) -> FrozenEntry:
        if self._frozen_entry is None:
            self._frozen_entry = freeze(invocation.task)
        return self._frozen_entry
