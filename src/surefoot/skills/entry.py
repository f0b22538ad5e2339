"""A skill's entry as the journal keeps it, and all else that the kernel needs to open a skill's run."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from surefoot.config import check_id
from surefoot.conversation.replies import consult
from surefoot.errors import UsageError
from surefoot.guardrails.scrubbing import scrub_unread
from surefoot.journal.codec import as_text, comparable, plain
from surefoot.journal.log.entries import Input, RunKind
from surefoot.kernel import Consult, Invocation, Scope, Setup


class SkillInput:
    kind: RunKind = "skill"
    cost_budget: float | None = None  # A skill has none of its own.
    default_budget = 5.0

    def __init__(self, name: str, formerly: Sequence[str], snapshot: tuple[Any, bool] | None = None) -> None:
        """`snapshot` is the entry as it was before any step could change it."""
        self.name, self.formerly, self._snapshot = name, tuple(formerly), snapshot

    def setup(self) -> Setup:
        return Setup.bare(check_id(self.name, "A skill's name"), self.formerly)

    @property
    def consult(self) -> Consult:
        return consult

    def task_data(self, invocation: Invocation) -> bytes:
        return json.dumps(self._frozen(invocation)[0], sort_keys=True).encode()  # Stored keys are of these very bytes.

    def check_input(self, run_id: str, given: Input, invocation: Invocation) -> None:
        if not (invocation.has_task or given.get("entry_is_json", True)):
            advice = "To go on with it, give run_skill the entry again, with this run_id."
            raise UsageError(f"The entry of run {run_id} was not plain JSON data, so it cannot be rebuilt. {advice}")

    async def store_input(self, scope: Scope, invocation: Invocation) -> tuple[str, Input]:
        data, is_whole = self._frozen(invocation)
        masked = await scrub_unread(scope.setup.guards, scope.run.vault, data)
        return as_text(masked), {"entry": masked, "entry_is_json": is_whole}

    def entry_for(self, scope: Scope, invocation: Invocation) -> Any:
        given = scope.run.log.input
        self.check_input(scope.run.id, given, invocation)
        return invocation.task if invocation.has_task else scope.unmask(plain(given["entry"]))

    def _frozen(self, invocation: Invocation) -> tuple[Any, bool]:
        self._snapshot = self._snapshot or freeze(invocation.task)
        return self._snapshot


def freeze(entry: Any) -> tuple[Any, bool]:
    """The entry as data, and whether that is all there is to it."""
    data = comparable(entry)
    with suppress(Exception):  # Arrays and the like have their own idea of ==.
        return data, bool(data == entry)
    return data, False
