"""A finished run serves its replies only for the task that it had, as an Agent's does.

A block is given no task of its own. What stands for one is what the user says at the start of each turn.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import Any

from surefoot.errors import UsageError
from surefoot.journal.log.address import Address
from surefoot.kernel import Mode, Scope, guard_input, same_value
from surefoot.models.history import accept_message
from surefoot.types import Message, copied


async def check_same_task(scope: Scope, address: Address, messages: Sequence[Message]) -> None:
    """Raise UsageError if a finished run is about to serve the reply at this address for another task.

    A block inside a tool or a step is let through, since the run around it has compared its own task.
    """
    if scope.run.mode is not Mode.DONE or scope.address or not messages:
        return
    if accept_message(messages[-1])["role"] in ("assistant", "tool"):  # The turn goes on.
        return
    recorded = _recorded_tasks(scope, address)
    task = _task_in([accept_message(message) for message in messages])
    if not recorded or _is_among(scope, scope.scrub(task), recorded):
        return
    guarded = await guard_input(scope, address, "in", copied(task))  # It was stored as the guards left it.
    if not _is_among(scope, guarded, recorded):
        raise UsageError(f"Run {scope.run.id} has finished, with a different task. Use a new run_id for a new task.")


def _recorded_tasks(scope: Scope, address: Address) -> list[list[Any]]:
    """The task of the request at this address. If a deploy reworded the run's prompts, those of all its requests."""
    log = scope.run.log
    standing = scope.run.replay.standing(address)
    was_reworded = any("prompts" in change["what"] for change in log.changes)
    if standing and not was_reworded:
        return [_task_in(log.messages(standing.request))]
    return [_task_in(log.messages(effect.request)) for effect in log.effects.values() if effect.kind == "ask"]


def _task_in(messages: Sequence[Any]) -> list[Any]:
    """The user's latest messages that stand together. With no message of the user's, the instructions."""
    from_the_last = dropwhile(lambda message: message["role"] != "user", reversed(messages))
    task = list(takewhile(lambda message: message["role"] == "user", from_the_last))
    return task[::-1] or [message for message in messages if message["role"] == "system"]


def _is_among(scope: Scope, task: Sequence[Message], recorded: Iterable[Sequence[Message]]) -> bool:
    today = _said(task)
    return any(same_value(scope.run.vault, _said(then), today) for then in recorded)


def _said(messages: Iterable[Mapping[str, object]]) -> list[object]:
    """What these messages say, each thing once. A framework's session repeats a task that was given to it again."""
    said: list[object] = []
    for message in messages:
        if message["content"] not in said:
            said.append(message["content"])
    return said
