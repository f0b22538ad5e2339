"""What an agent is tried on, and what came of one try."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from surefoot.types import Json, Message, text_of

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call, or a skill's recorded step. `decision` is what a person said about it in the past run."""

    tool: str
    arguments: Json = field(default_factory=dict)
    result: Any = None
    failed: bool = False
    decision: str | None = None


class AnyOf(list[Any]):
    """An expected value that any one of its items meets, as in `AnyOf(["Paris", "the French capital"])`."""


@dataclass(slots=True)
class Case:
    """One thing to try an agent or a skill on: a task, and what to expect.

    A skill's task may be any JSON data. `data` is for your own scorers. `calls` are the tool results to serve. `run_id`
    names the past run that the case was made from.
    """

    task: Any
    expected: Any = None
    _: KW_ONLY
    data: Json = field(default_factory=dict)
    history: list[Message] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # URLs of images and PDFs, which may be data: URLs.
    calls: list[Call] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    run_id: str | None = None


@dataclass(slots=True)
class Outcome:
    """What a scorer is shown. `cost` is the agent's alone, and `error` says why there is no output."""

    output: Any = None
    calls: list[Call] = field(default_factory=list)
    cost: float = 0.0
    error: str | None = None
    run_id: str = ""


def is_chat(task: object) -> bool:
    """Whether a task is a list of messages, as other tools write their cases."""
    if not (isinstance(task, list) and all(isinstance(each, dict) for each in task)):
        return False
    return any("role" in each or "content" in each for each in task)


def split_chat(case: Case) -> Case:
    """For a case whose task is a list of messages: the last user's message is the task, and the rest its history.

    An answer after that message is what to expect, unless the case says. Raises ValueError if there is no task.
    """
    for number, message in enumerate(case.task, 1):
        if message.get("role") not in _ROLES:
            raise ValueError(f"Message {number} has the role {message.get('role')!r}. Use one of: {', '.join(_ROLES)}.")
    from_user = [place for place, message in enumerate(case.task) if message["role"] == "user"]
    if not from_user:
        raise ValueError("The messages hold none from the user, so there is no task. Add one.")
    *history, task = case.task[: from_user[-1] + 1]
    after = case.task[from_user[-1] + 1 :]
    try:
        case = replace(case, task=text_of(task), history=case.history + history, files=case.files + files_of(task))
        if after and case.expected is None and after[-1]["role"] == "assistant":
            case.expected = text_of(after.pop()) or None
    except (LookupError, TypeError, AttributeError):
        raise ValueError("A message's content must be text, or a list of text, image_url and file parts.") from None
    if after:
        case.data = case.data | {"later_messages": after}
    return case


def files_of(message: Json) -> list[str]:
    """The URLs of a message's images and PDFs."""
    urls = []
    for part in message["content"] if isinstance(message["content"], list) else ():
        if "image_url" in part:
            urls.append(part["image_url"]["url"])
        elif "text" not in part:
            urls.append(part["file"]["file_data"])
    return urls
