"""One invocation of an agent: what it was given, its transcript from start to end, and what it came to."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from surefoot.agent.history import keep_history
from surefoot.engine import launch, transcript
from surefoot.engine.equip import equip, report
from surefoot.engine.output import Output
from surefoot.engine.run import Run
from surefoot.engine.slot import Slot
from surefoot.errors import GuardrailBlockedError, UsageError
from surefoot.events import Event
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal
from surefoot.journal.codec import encode, plain
from surefoot.journal.log import Log, Spend
from surefoot.journal.store import check_id
from surefoot.memory import ConversationMemory
from surefoot.models import attachment
from surefoot.models.history import accept_history
from surefoot.strategies.base import Strategy
from surefoot.strategies.chat import ChatObject
from surefoot.strategies.drive import drive
from surefoot.types import Json, Message, ModelSettings, copied, text_of


class RunOptions(TypedDict, total=False):
    run_id: str | None
    conversation_id: str | None
    message_history: Sequence[Any] | None
    deps: Any
    files: Sequence[Path | bytes | str] | None
    settings: ModelSettings | None


@dataclass(slots=True)
class Job:
    """`task` is None when the journal has it: in a resume, a fork or a replay."""

    task: str | None
    run_id: str | None = None
    conversation_id: str | None = None
    message_history: Sequence[Any] | None = None
    deps: Any = None
    files: Sequence[Path | bytes | str] | None = None
    settings: ModelSettings | None = None
    response_model: Any = None
    reader: Callable[[Event], None] | None = None
    history: list[Any] = field(default_factory=list)  # From memory or a conversation: it has passed the guards.
    new: list[Any] = field(default_factory=list)  # It has not: `message_history`, then the task.

    @classmethod
    def of(cls, task: Any, options: Any) -> "Job":
        if unknown := options.keys() - RunOptions.__annotations__.keys() - {"response_model"}:
            known = ", ".join([*RunOptions.__annotations__, "response_model"])
            raise TypeError(f"Unknown argument {', '.join(sorted(unknown))}. Choose from: {known}.")
        if not isinstance(task, str):
            raise UsageError(f"The task must be text, not a {type(task).__name__}.")
        job = cls(task, **options)
        for name in ("run_id", "conversation_id"):
            if options.get(name) is not None:
                check_id(options[name], name)
        job.settings = check_settings(job.settings)
        if job.conversation_id and job.message_history is not None:
            raise UsageError("Give conversation_id or message_history, not both: each is the whole history.")
        content: Any = task
        if job.files:
            files = [job.files] if isinstance(job.files, Path | bytes | str) else job.files
            content = [*([{"type": "text", "text": task}] if task else []), *map(attachment, files)]
        job.new = [*accept_history(job.message_history), {"role": "user", "content": content}]
        return job

    def key(self, journal: Journal) -> str | None:
        return None if self.task is None else journal.fingerprint(encode(self.new[-1]))

    def store(self, run: Run, journal: Journal, *, memory: bool) -> None:
        """Write all that a resume needs to start the same way."""
        sealed = [transcript.conceal(run, message) for message in (*self.history, *self.new)]
        self.history = [transcript.admit(run, message) for message in sealed[: len(self.history)]]
        given = {
            "kind": "agent",
            "task_key": self.key(journal),
            "add": [message.digest for message in sealed],
            "history": len(self.history),
            "conversation_id": self.conversation_id,
            "memory": memory,
            "settings": self.settings and run.scrub(plain(self.settings._given())),
            "deps": self.deps is not None,
            "typed": self.response_model is not None,
        }
        launch.begin(run, text_of(self.new[-1]), given)

    def restore(self, run: Run) -> None:
        tape, given = run.tape, run.tape.log.input
        sealed = [tape.seal(tape.log.contents[name]) for name in given["add"]]
        self.history = [transcript.admit(run, message) for message in sealed[: given["history"]]]
        self.new = [transcript.reveal(run, message) for message in sealed[given["history"] :]]
        self.conversation_id = given["conversation_id"]
        self.settings = given["settings"] and ModelSettings(**tape.vault.unmask(given["settings"]))


def check_settings(settings: Any) -> ModelSettings | None:
    if not isinstance(settings, ModelSettings | None):
        raise UsageError(f"settings must be a ModelSettings, not a {type(settings).__name__}.")
    return settings


@dataclass(slots=True)
class Summary:
    """What a result is made from, whether the run has just ended or ended long ago."""

    run_id: str
    facts: Json  # What the journal keeps of it.
    text: str
    output: Any
    messages: list[Message]
    spend: Spend

    @classmethod
    def stored(cls, run_id: str, log: Log, vault: Vault, output: Output) -> "Summary":
        facts = log.end["result"]
        text = vault.unmask(facts["text"])
        try:
            value = output.restore(vault.unmask(facts), text)
        except ValueError as error:
            raise UsageError(f"The stored answer of run {run_id} does not fit this output type: {error}") from None
        messages = [transcript.unmasked(vault, log.contents[name]) for name in facts["add"]]
        return cls(run_id, facts, text, value, messages, log.spend())

    def common(self) -> Json:
        """The fields that both kinds of result have."""
        return {
            "trace_id": self.run_id,
            "tool_calls_made": [tool for tool, _ in self.facts["calls"]],
            "tool_calls_failed": [tool for tool, status in self.facts["calls"] if status == "failed"],
            "messages": self.messages,
            "stop_reason": self.facts["stop_reason"],
            "cost_is_exact": not self.spend.estimates,
        }


async def carry_out(
    run: Run, job: Job, strategy: Strategy, category: str, output: Output, memory: ConversationMemory | None
) -> Summary:
    """Take a run, or a sub-agent's scope of one, from its first message to its answer."""
    began, chat = time.perf_counter(), ChatObject(run, output)
    run.shared.settings, run.setup.settings = job.settings, run.setup.settings._under(job.settings)
    answer = None
    try:
        await equip(run)
        assert run.opening
        new = [copied(message) for message in job.new if message != run.opening[0]]
        run.task = new[-1]
        run.messages[:] = [run.opening[0], *([new[-1]] if category == "rag" else [*job.history, *new])]
        await _guard_task(run)
        answer = await drive(strategy, category, chat)
    except Exception as error:
        await report(run, error)
        raise
    finally:
        try:
            chat._mend()
            sealed = keep_history(run, job.history, job.conversation_id, memory, complete=answer is not None)
        finally:
            if run.shared.held:
                await run.shared.held.aclose()
    facts: Json = {
        "text": run.scrub(answer.text),
        "stop_reason": answer.stop,
        "agent": run.setup.name,
        "turns": run.shared.turns,
        "retry_count": run.shared.retry_count,
        "calls": run.scrub([[call.tool, call.status] for call in run.calls]),
        "duration_ms": (time.perf_counter() - began) * 1000,
        "add": [message.digest for message in sealed],
    }
    if kept := output.dump(answer.output, answer.text):
        facts |= kept | {"output": run.scrub(kept["output"])}
    messages = [transcript.reveal(run, message) for message in sealed]
    return Summary(run.tape.run_id, facts, answer.text, answer.output, messages, run.budget.spend)


async def _guard_task(run: Run) -> None:
    """Nothing acts on a task that a guard would block. A block stands on resume, when the task is already masked."""
    address = f"{run.path}start"
    if address in run.tape.log.effects:
        Slot(run, address, "record", "blocked", {}).recorded()
    try:
        await transcript.seal(run, run.messages, address)
    except GuardrailBlockedError as error:
        if not run.tape.replay and error.__cause__ is None:  # A guard that crashed has not judged it.
            await Slot(run, address, "record", "blocked", {}).fail(error, again=False)
        raise
