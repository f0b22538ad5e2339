"""The options of one run of an agent, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from surefoot.agent.task_message import Untrusted, task_message
from surefoot.config import check_budget, check_count, check_id, check_labels
from surefoot.errors import UsageError
from surefoot.kernel import Invocation
from surefoot.models.history import accept_history
from surefoot.types import Message, ModelSettings


class OptionsBesideDeps(TypedDict, total=False):
    """The keywords of `run` but for `deps`, which the typed Agent declares itself, with its type."""

    run_id: str | None
    conversation_id: str | None
    message_history: Sequence[Any] | None
    files: Sequence[Path | bytes | str] | None
    settings: ModelSettings | None
    labels: Mapping[str, str] | None
    requested_by: str | None
    cost_budget: float | None
    max_turns: int | None
    untrusted: Untrusted | None


class RunOptions(OptionsBesideDeps, total=False):
    """The keywords of `run`, `run_sync` and `stream`. docs/agents.md says what each does."""

    deps: Any


_KEYWORDS = (*RunOptions.__annotations__, "response_model")


@dataclass(slots=True)
class AgentTask:
    """The `task` of an agent's Invocation."""

    messages: Sequence[Message] = ()  # `message_history`, then the task with any files.
    settings: ModelSettings | None = None
    max_turns: int | None = None
    uses_memory: bool = False
    has_own_history: bool = False  # The application has given a `message_history`, if only an empty one.
    needs_whole_answer: bool = False  # The caller sees only the output, and so could not tell that it was cut off.


def task_of(invocation: Invocation) -> AgentTask:
    """The task of an agent's invocation. It is empty if the journal has the task, as in a resume."""
    return invocation.task if isinstance(invocation.task, AgentTask) else AgentTask()


def invocation_of(task: object, options: Mapping[str, Any]) -> Invocation:
    """A task and its keywords, as the kernel takes them. `options` are RunOptions, and `response_model`.

    Raises TypeError for an unknown keyword, and UsageError for a value that cannot be used.
    """
    if unknown := options.keys() - _KEYWORDS:
        known = ", ".join(_KEYWORDS)
        raise TypeError(f"Unknown argument {', '.join(sorted(unknown))}. Choose from: {known}.")
    if not isinstance(task, str):
        raise UsageError(f"The task must be text, not a {type(task).__name__}.")
    given = {name: value for name, value in options.items() if value is not None}
    said = task_message(task, given.pop("files", ()), given.pop("untrusted", None))
    history = given.pop("message_history", None)
    if history is not None and "conversation_id" in given:
        raise UsageError("Give conversation_id or message_history, not both: each is the whole history.")
    for name in given.keys() & _CHECKS.keys():
        given[name] = _CHECKS[name](given[name], name)
    whole = AgentTask([*accept_history(history), said], given.pop("settings", None), given.pop("max_turns", None))
    whole.has_own_history = history is not None
    whole.uses_memory = history is None and "conversation_id" not in given
    return Invocation(has_task=True, task=whole, **given)


def check_settings(settings: object, name: str = "settings") -> ModelSettings | None:
    """The settings as they were given. Raises UsageError if they are neither a ModelSettings nor None."""
    if not isinstance(settings, ModelSettings | None):
        raise UsageError(f"{name} must be a ModelSettings, not a {type(settings).__name__}.")
    return settings


_CHECKS: dict[str, Any] = {
    "run_id": check_id,
    "conversation_id": check_id,
    "requested_by": check_id,
    "settings": check_settings,
    "labels": lambda labels, _: check_labels(labels),
    "cost_budget": check_budget,
    "max_turns": check_count,
}
