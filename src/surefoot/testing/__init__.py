"""Testing agents with no key and no network."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from surefoot.agent.history import captures
from surefoot.errors import UsageError
from surefoot.guardrails.stand_ins import StandInVault
from surefoot.journal.reading.export import read_export
from surefoot.kernel import Invocation, Mode, Run, is_runnable, run_to_end, runnable_of
from surefoot.models import block_requests as block_model_requests
from surefoot.testing.models import FunctionModel, TestModel
from surefoot.types import Message

__all__ = ["FunctionModel", "TestModel", "block_model_requests", "capture_run_messages", "replay"]


@dataclass(slots=True)
class Captured:
    """The messages that `capture_run_messages` has collected. It can be read like a list."""

    messages: list[Message] = field(default_factory=list)

    def __iter__(self) -> Iterator[Message]:
        return iter(self.messages)

    def __len__(self) -> int:
        return len(self.messages)

    def __getitem__(self, index: int) -> Message:
        return self.messages[index]


@contextmanager
def capture_run_messages() -> Iterator[Captured]:
    """Collect the transcript of each run that ends inside the `with` block, however it ends.

    Yields:
        A sequence of messages, which grows as runs end. Its `messages` is the same as a list.
    """
    captured = Captured()
    token = captures.set((*captures.get(), captured.messages))
    try:
        yield captured
    finally:
        captures.reset(token)


async def replay(
    agent: object,
    path: str | os.PathLike[str],
    deps: object = None,
    tools: Literal["recorded", "live"] = "recorded",
    *,
    response_model: object = None,
    values: Mapping[str, str] | None = None,
) -> Any:
    """Run an agent or a skill against an exported run. No model is asked and nothing is stored.

    Args:
        agent: The agent or skill, as today's code builds it.
        path: A file that `runs.export` wrote.
        deps: What tools and instructions find at `ctx.deps`.
        tools: With "recorded" they give their recorded results. With "live" they run, and must return the same.
        response_model: The output type, if the run was given one.
        values: Real values for placeholders, such as `[EMAIL_3fa9c2]`. The others get stand-ins.

    Returns:
        What running the agent or skill gives.

    Raises:
        ReplayMismatchError: At the first difference from what was recorded.
        JournalError: If the file cannot be read as an exported run.
        UsageError: If an argument is wrong, as when a skill is given an agent's run.
    """
    if tools not in ("recorded", "live"):
        raise UsageError(f"tools must be 'recorded' or 'live', not {tools!r}.")
    header, log, text = read_export(Path(path))
    if not is_runnable(agent) or runnable_of(agent).kind != log.input.get("kind"):
        raise UsageError(
            f"{path} is a run of the {log.input.get('kind')} {header['agent']}, so {agent!r:.80} cannot replay it."
        )
    values = {} if values is None else values
    if not isinstance(values, Mapping) or not all(isinstance(value, str) for value in values.values()):
        raise UsageError("values must be a dict from placeholders, such as [EMAIL_3fa9c2], to text.")
    mode = Mode.LIVE_REPLAY if tools == "live" else Mode.REPLAY
    vault = StandInVault(text, values)
    run = Run(header["run_id"], mode, log, vault, labels=header["labels"])
    return await run_to_end(runnable_of(agent), Invocation(deps=deps, response_model=response_model), run)
