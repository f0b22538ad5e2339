"""Storing a run that no worker has started yet.

Only the worker knows the agent's guards, and they have to see the task as it was given. So it waits in the table of
masked values, which nothing shows, and is deleted from there by the commit that stores it as the guards leave it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, get_args

from surefoot.agent.options import AgentTask, invocation_of, task_of
from surefoot.agent.runnable import AgentRunnable
from surefoot.agent.task_message import Untrusted
from surefoot.config import check_budget, check_id, check_labels, new_run_id
from surefoot.errors import UsageError
from surefoot.guardrails import cut
from surefoot.guardrails.pipeline import GuardrailPipeline, resolve_guardrails
from surefoot.guardrails.scrubbing import scrub_unread
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, submitting
from surefoot.journal.codec import as_text, decode, encode, plain
from surefoot.journal.db.connection import Connection
from surefoot.journal.privacy.values import SUBMITTED
from surefoot.journal.queue.tickets import Ticket
from surefoot.journal.store import RunRow
from surefoot.journal.submitting import IfBusy as IfBusy
from surefoot.journal.submitting import QueuedRun, Stored
from surefoot.kernel import Invocation, Runnable
from surefoot.types import Json, ModelSettings, given_settings, well_formed

_READ_FOR_LISTS = 1000  # Characters of a task.


class SubmitOptions(TypedDict, total=False):
    """The options of `Worker.submit`."""

    run_id: str | None
    conversation_id: str | None
    labels: Mapping[str, str] | None
    requested_by: str | None
    if_busy: IfBusy
    message_history: Sequence[Any] | None
    files: Sequence[Path | bytes | str] | None
    settings: ModelSettings | None
    cost_budget: float | None
    max_turns: int | None
    untrusted: Untrusted | None


@dataclass(frozen=True, slots=True)
class Submission:
    """A task and its options, checked and ready to be stored."""

    run_id: str
    agent: str
    formerly: tuple[str, ...]
    packed: Json  # The task and the options of `Agent.run`, as plain data.
    conversation_id: str | None
    labels: dict[str, str]
    cost_budget: float | None
    if_busy: IfBusy
    guards: GuardrailPipeline  # For the start of the task, which lists of runs show meanwhile.
    # Values that earlier runs masked and no pattern would find, by placeholder. This run masks them too.
    known_values: Mapping[str, str] = field(default_factory=dict)
    on_created: Callable[[Connection], None] | None = None  # Writes that share the commit which creates the run.

    @classmethod
    def of(cls, agent: str, task: object, options: SubmitOptions, runnable: Runnable | None = None) -> "Submission":
        """Check a task and its options. `runnable` is the agent or the skill, if the submitter has its code."""
        if unknown := options.keys() - SubmitOptions.__annotations__.keys():
            known = ", ".join(SubmitOptions.__annotations__)
            raise TypeError(f"Unknown argument {', '.join(sorted(unknown))}. Choose from: {known}.")
        given: Json = {name: value for name, value in options.items() if value is not None}
        run_id = check_id(given.pop("run_id"), "run_id") if "run_id" in given else new_run_id()
        budget = check_budget(given.pop("cost_budget")) if "cost_budget" in given else None
        if (if_busy := given.pop("if_busy", "queue")) not in get_args(IfBusy):
            raise UsageError(f"if_busy must be 'queue', 'reject' or 'interrupt', not {if_busy!r:.80}.")
        labels = check_labels(given.pop("labels", {}))
        requested_by = given.pop("requested_by", None)
        packed = _pack(task, given)
        if requested_by is not None:
            packed["requested_by"] = check_id(requested_by, "requested_by")
        if runnable:
            _check_task(runnable, packed)
        guards = resolve_guardrails(runnable.own_guards if isinstance(runnable, AgentRunnable) else None)
        formerly = runnable.formerly if runnable else ()
        return cls(run_id, agent, formerly, packed, given.get("conversation_id"), labels, budget, if_busy, guards)

    @classmethod
    def again(cls, row: RunRow) -> "Submission":
        """A stored run, submitted once more with whatever it was first given. Its `packed` is empty."""
        return cls(row.id, row.agent, (), {}, row.conversation_id, row.labels, None, "queue", GuardrailPipeline([]))

    async def store(self, journal: Journal, ticket: Ticket) -> Stored:
        """Queue the run. If its id exists it is left as it is, except that a failed run gets another go."""
        run = QueuedRun(ticket, self.formerly, self.labels, self.cost_budget, self.if_busy)
        if not self.packed:
            return await journal.db.write(partial(submitting.submit_again, run))
        task = self.packed["task"]
        vault = Vault(journal.key, dict(self.known_values))
        masked = await scrub_unread(self.guards, vault, cut(task, _READ_FOR_LISTS) if isinstance(task, str) else task)
        # Lists show the task's start, but not while an encrypted journal holds it as queued.
        listed = "" if journal.values.cipher else well_formed(cut(as_text(masked), 300)).replace("\0", " ")
        # The first requester stands, so another who submits the same again is not turned away.
        identity = {name: part for name, part in self.packed.items() if name != "requested_by"}
        run = replace(
            run,
            task_key=journal.fingerprint(encode(identity)),
            listed_task=listed,
            values=[*self.known_values.items(), *vault.fresh, (SUBMITTED, encode(self.packed).decode())],
            on_created=self.on_created,
        )
        return await journal.db.write(partial(submitting.create, journal, run))


def _pack(task: object, options: Json) -> Json:
    """The task and its options as plain data. A skill's entry need not be text."""
    try:
        if not isinstance(task, str) and not options:
            return {"task": plain(task)}
        invocation = invocation_of(task, options)
        whole = task_of(invocation)
        settings = whole.settings and plain(given_settings(whole.settings))
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"The task cannot be stored as JSON: {error}") from None
    given: Json = {"new": whole.messages, "conversation_id": invocation.conversation_id, "settings": settings}
    if "max_turns" in options:
        given["max_turns"] = options["max_turns"]
    return {"task": task} | (given if options else {})


def unpack(text: str, runnable: Runnable) -> Invocation:
    """What a submitted run is started with. Raises UsageError if it does not fit the agent or skill."""
    packed = decode(text)
    _check_task(runnable, packed)
    invocation = Invocation(has_task=True, task=packed["task"])
    if runnable.kind == "agent":
        messages = packed.get("new", [{"role": "user", "content": packed["task"]}])
        settings = ModelSettings(**packed["settings"]) if packed.get("settings") else None
        invocation.task = AgentTask(messages, settings, packed.get("max_turns"), has_own_history=len(messages) > 1)
    invocation.conversation_id = packed.get("conversation_id")
    invocation.requested_by = packed.get("requested_by")
    return invocation


def _check_task(runnable: Runnable, packed: Json) -> None:
    if runnable.kind == "skill" and packed.keys() - {"task", "requested_by"}:
        raise UsageError(f"{runnable.name} is a skill, so it takes no conversation, history, files or settings.")
    if runnable.kind == "agent" and not isinstance(packed["task"], str):
        raise UsageError(f"The task must be text, not a {type(packed['task']).__name__}.")
