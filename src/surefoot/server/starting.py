"""Starting a caller's runs within its limits, trying them again, and stopping them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from pydantic import JsonValue

from surefoot.errors import RunBusyError, UsageError
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.scrubbing import scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal import chats, open_journal
from surefoot.journal.codec import as_text
from surefoot.journal.db.connection import Connection
from surefoot.journal.privacy.values import SUBMITTED, Values
from surefoot.journal.queue import tickets
from surefoot.journal.store import RunRow
from surefoot.kernel import check_labels_beforehand, runnable_of
from surefoot.server import ids, outcomes
from surefoot.server.access import UNFINISHED, Access
from surefoot.server.messages import UserMessage, check_text_size, message_of, typed_by_user
from surefoot.server.problems import Refusal, invalid, refusal
from surefoot.types import Json
from surefoot.worker.submission import IfBusy, Submission, SubmitOptions
from surefoot.worker.worker import enqueue


@dataclass(slots=True)
class RunRequest:
    """A run that a caller asks for."""

    agent: str
    run_id: str  # As `Access.run_id` gives it.
    task: UserMessage | JsonValue  # A skill takes any JSON.
    conversation: str | None = None  # The caller's own name for it.
    if_busy: IfBusy = "queue"
    message_id: str | None = None  # What a chat client calls the message.
    history: list[Json] | None = None  # In place of a conversation.
    known_values: Mapping[str, str] = field(default_factory=dict)  # What earlier runs masked, and this one has to too.
    on_created: Callable[[Connection], None] | None = None


def check(access: Access, asked: RunRequest) -> None:
    """Raise a Refusal if the request could never start a run."""
    access.check_target(asked.agent, converses=asked.conversation is not None)
    if isinstance(asked.task, UserMessage):
        asked.task.check(access.service.limits)
    else:
        check_text_size(as_text(asked.task), access.service.limits)


async def start(access: Access, asked: RunRequest) -> None:
    """Submit a run that has passed `check`. If its id exists nothing starts, except that a failed run gets another go.

    Raises:
        Refusal: If the caller has too many runs, the conversation is busy, the id is taken or a Budget is spent.
    """
    journal = await open_journal()
    task = asked.task.task if isinstance(asked.task, UserMessage) else asked.task
    try:
        runnable = runnable_of(access.worker.targets[asked.agent])
        submission = Submission.of(asked.agent, task, _options(access, asked), runnable)
        check_labels_beforehand(runnable, submission.labels)
    except UsageError as error:
        raise invalid(str(error)) from None
    on_created = partial(_note_start, asked, journal.values)
    await _enqueue(access, replace(submission, known_values=asked.known_values, on_created=on_created))


async def try_again(access: Access, row: RunRow) -> None:
    """Give a failed run another go, from where it failed. Any other run stays as it is."""
    if row.status != "failed":
        return
    journal = await open_journal()
    if await journal.db.read(partial(chats.is_detached, run_id=row.id)):
        raise refusal(409, "conflict", "That turn is no longer part of its conversation, so it is not tried again.")
    await _enqueue(access, Submission.again(row))


async def cancel(access: Access, row: RunRow) -> None:
    """Stop a run. Stop may be pressed just as it ends, so that is no error."""
    if row.status not in UNFINISHED:
        return
    if row.conversation_id:
        await _keep_message_if_unstarted(row)
    try:
        await access.worker.handle(row.id).cancel()
    except UsageError:
        await access.run(row.id)


def _options(access: Access, asked: RunRequest) -> SubmitOptions:
    options = asked.task.options() if isinstance(asked.task, UserMessage) else SubmitOptions()
    options["run_id"] = asked.run_id
    options["labels"] = access.caller.labels
    options["requested_by"] = access.caller.name
    options["if_busy"] = asked.if_busy
    options["message_history"] = asked.history
    if asked.conversation is not None:
        options["conversation_id"] = access.conversation_id(asked.conversation)
    return options


def _note_start(asked: RunRequest, vault: Values, db: Connection) -> None:
    """Store what the server itself keeps of a new run, in the commit that creates it."""
    if asked.message_id is not None:
        chats.name_message(db, asked.run_id, asked.message_id)
    if isinstance(asked.task, UserMessage) and asked.task.uploads:
        chats.keep_file_list(db, vault, asked.run_id, [info.model_dump() for info in asked.task.file_list])
    if asked.on_created:
        asked.on_created(db)


async def _enqueue(access: Access, submission: Submission) -> None:
    run_id = submission.run_id
    # Without the lock, all the requests of a burst would be counted before any of them is stored.
    async with access.service.submission_lock(access.caller):
        await _check_room(access, run_id)
        try:
            await enqueue(access.worker, submission)
        except RunBusyError:
            raise refusal(409, "busy", "The conversation has a run under way. Wait for it, or stop it.") from None
        except UsageError as error:
            if await access.find(run_id):
                raise refusal(409, "conflict", "That id has been used for another request. Use a new one.") from None
            raise invalid(str(error)) from None
    target = access.worker.targets[access.name_today(submission.agent)]
    if spent := await outcomes.refused_by_budget(target, run_id):
        raise Refusal(access.problem(run_id, spent))


async def _check_room(access: Access, run_id: str) -> None:
    """Raise a 429 if this run would take the caller past `max_open_runs`."""
    most = access.service.limits.max_open_runs
    journal = await open_journal()
    if await journal.db.read(partial(tickets.count_under_way, prefix=ids.run_id_prefix(access.caller))) < most:
        return
    existing = await access.find(run_id)
    if existing is None or existing.status == "failed":  # A repeat of any other run takes no more room.
        message = f"A caller may have {most} runs queued or running. Wait for one to end, or cancel one."
        raise refusal(429, "too_many_runs", message)


async def _keep_message_if_unstarted(row: RunRow) -> None:
    """Keep the message of a run that no worker has started, for its conversation. Cancelling would delete it."""
    journal = await open_journal()
    stored = await journal.db.read(partial(journal.read_run, run_id=row.id, outline=True))
    if stored and SUBMITTED in stored.values and (message := message_of(stored)):
        text = scrub(GuardrailPipeline(["secrets"]), Vault(b""), typed_by_user(message))
        await journal.db.write(lambda db: chats.keep_unsent_text(db, journal.values, row.id, text))
