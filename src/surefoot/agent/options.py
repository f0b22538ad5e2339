"""The options of one run of an agent, checked."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from surefoot.agent.task_message import Untrusted, task_message
from surefoot.config import check_budget, check_count, check_id, check_labels
from surefoot.errors import UsageError
from surefoot.kernel import Invocation
from surefoot.models.history import accept_history
from surefoot.types import ModelSettings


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


def invocation_of(task: object, options: Mapping[str, Any]) -> Invocation:
    """A task and its keywords, as the kernel takes them. `options` are RunOptions, and `response_model`.

    Raises TypeError for an unknown keyword, and UsageError for a value that cannot be used.
    """
    if unknown := options.keys() - RunOptions.__annotations__.keys() - {"response_model"}:
        known = ", ".join([*RunOptions.__annotations__, "response_model"])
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
    messages = [*accept_history(history), said]
    return Invocation(True, task, messages, uses_memory=history is None and "conversation_id" not in given, **given)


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
