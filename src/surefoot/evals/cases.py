"""What an agent is tried on, and what came of one try."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from surefoot.types import Json, Message


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call, or a skill's recorded step. `decision` is what a person said about it in the past run."""

    tool: str
    arguments: Json = field(default_factory=dict)
    result: Any = None
    failed: bool = False
    decision: str | None = None


@dataclass(slots=True)
class Case:
    """A task, which for a skill may be any JSON data, and what to expect. `data` is for your own scorers.

    `calls` are the tool results to serve. `run_id` names the past run that the case was made from.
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
