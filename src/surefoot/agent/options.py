"""The options of one run of an agent, checked."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from surefoot.config import check_budget, check_count, check_id, check_labels
from surefoot.errors import UsageError
from surefoot.guardrails.outsiders import marked, shown_after
from surefoot.kernel import Invocation
from surefoot.models import attachment
from surefoot.models.history import accept_history
from surefoot.types import Message, ModelSettings

LONGEST_TASK = 10_000_000  # Characters. No model's window holds as many.


class OptionsBesideDeps(TypedDict, total=False):
    """The typed Agent declares `deps` itself, with its type."""

    run_id: str | None
    conversation_id: str | None
    message_history: Sequence[Any] | None
    files: Sequence[Path | bytes | str] | None
    settings: ModelSettings | None
    labels: Mapping[str, str] | None
    cost_budget: float | None
    max_turns: int | None
    untrusted: str | Sequence[str] | None


class RunOptions(OptionsBesideDeps, total=False):
    deps: Any


def invocation_of(task: object, options: Mapping[str, Any]) -> Invocation:
    """`options` are RunOptions, and `response_model`."""
    if unknown := options.keys() - RunOptions.__annotations__.keys() - {"response_model"}:
        known = ", ".join([*RunOptions.__annotations__, "response_model"])
        raise TypeError(f"Unknown argument {', '.join(sorted(unknown))}. Choose from: {known}.")
    if not isinstance(task, str):
        raise UsageError(f"The task must be text, not a {type(task).__name__}.")
    given = {name: value for name, value in options.items() if value is not None}
    text, mark = shown_after(task, given.pop("untrusted")) if "untrusted" in given else (task, {})
    if len(text) > LONGEST_TASK:
        raise UsageError(f"The task has {len(text):,} characters, and the limit is {LONGEST_TASK:,}. Split it up.")
    history, files = given.pop("message_history", None), given.pop("files", ())
    if history is not None and "conversation_id" in given:
        raise UsageError("Give conversation_id or message_history, not both: each is the whole history.")
    for name in given.keys() & _CHECKS.keys():
        given[name] = _CHECKS[name](given[name], name)
    content: Any = text
    if files:
        files = [files] if isinstance(files, Path | bytes | str) else files
        content = [*([{"type": "text", "text": text}] if text else []), *map(attachment, files)]
    said: Message = {"role": "user", "content": content}
    messages = [*accept_history(history), marked(said, mark) if mark else said]
    return Invocation(True, task, messages, uses_memory=history is None and "conversation_id" not in given, **given)


def check_settings(settings: object, name: str = "settings") -> ModelSettings | None:
    if not isinstance(settings, ModelSettings | None):
        raise UsageError(f"{name} must be a ModelSettings, not a {type(settings).__name__}.")
    return settings


_CHECKS: dict[str, Any] = {
    "run_id": check_id,
    "conversation_id": check_id,
    "settings": check_settings,
    "labels": lambda labels, _: check_labels(labels),
    "cost_budget": check_budget,
    "max_turns": check_count,
}
