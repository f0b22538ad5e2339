"""Keeping a later turn from repeating a call in doubt, where the journal does not hold the conversation.

The history is then a memory, or belongs to an application or a framework. Nothing says which runs were its earlier
turns, so those are known by what the user said in them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from surefoot.guardrails.vault import Vault
from surefoot.journal import doubts
from surefoot.journal.log.entries import HistoryKind
from surefoot.journal.pending import PendingItem
from surefoot.journal.store import StoredRun
from surefoot.kernel import CheckedCall, Scope, is_same_call, judge_later_turn
from surefoot.types import Json, text_of

_MOST_TURNS = 50  # Of a history's latest, to look for in the journal.


@dataclass(slots=True)
class EarlierTurns:
    """The history that an agent or a block goes on from, as a check of its calls."""

    kind: HistoryKind
    messages: Sequence[Mapping[str, Any]] = ()  # The user's last is the task. A block sets them as it asks.

    def attach_to(self, scope: Scope) -> None:
        """Check the calls of this scope, and of all that joins it."""
        scope.shared.checks += (self._check,)

    async def _check(self, call: CheckedCall) -> None:
        run = call.scope.run
        if not (call.is_new_side_effect and run.is_real):
            return
        writer = run.recorder.writer
        said = _said_by_user(self.messages)
        # Only an agent's own run is listed with what the user said. For other turns, each doubt of the tool is read.
        has_unlisted_turns = len(said) > 1 and "own_history" not in run.log.input
        is_alike = partial(_has_the_same_tool, call) if has_unlisted_turns else call.identity.is_same
        tasks = [*call.scope.scrub(said[-_MOST_TURNS:]), writer.row.task]
        history = run.vault.unmask(said[:-1])
        for other, item in await doubts.unknown_to_own_history(writer.journal, writer.row, tasks, is_alike):
            self._judge(call, history, other, item)

    def _judge(self, call: CheckedCall, history: list[str], other: StoredRun, item: PendingItem) -> None:
        is_same = is_same_call(call, other, item)
        # The runs that share a default memory may well be a batch of unrelated tasks, which one doubt must not stop.
        if self.kind == "default memory" and not is_same:
            return
        vault = Vault(b"", other.values)
        if any(_holds(history, vault.unmask(turn)) for turn in _turns_leading_to(item, other)):
            judge_later_turn(call, other, item)
        elif self.kind == "given" and is_same and not any(f"(run {other.row.id})" in each for each in call.reasons):
            # Many applications leave a turn that gave no answer out of the history. A memory keeps it.
            call.reasons.append(
                f"The same call of {call.tool.name} was left in doubt (run {other.row.id}), and this one may repeat it."
            )


def _has_the_same_tool(call: CheckedCall, name: str, arguments: Json) -> bool:
    return name in (call.tool.name, *call.tool.formerly)


def _turns_leading_to(item: PendingItem, run: StoredRun) -> Iterator[list[str]]:
    """What the user had said when the call of `item` was made: in the run's input, and to each model around it."""
    log = run.log
    yield _said_by_user(log.contents[name] for name in log.input.get("add", ()))
    last_asks = {effect.address.parent: effect for effect in log.effects.values() if effect.kind == "ask"}
    for scope, ask in last_asks.items():
        if item.address.is_beneath(scope):
            yield _said_by_user(log.messages(ask.request))


def _said_by_user(messages: Iterable[Mapping[str, Any]]) -> list[str]:
    return [text_of(message) for message in messages if message["role"] == "user"]


def _holds(history: list[str], turn: list[str]) -> bool:
    """Whether a history has a turn's task, after the same texts as the turn had. Either may have lost its start."""
    for end in range(1, len(history) + 1):
        shared = min(end, len(turn))
        if shared and history[end - shared : end] == turn[-shared:]:
            return True
    return False
