"""A run that no worker has started yet.

Only the worker knows the agent's guards, and they have to see the task as it was given. So it waits in the table of
masked values, which nothing shows, and is deleted from there by the commit that stores it as the guards leave it.
"""

import math
from typing import Any, cast

from surefoot import decorators
from surefoot.agent.history import load_conversation
from surefoot.agent.job import Job
from surefoot.engine import launch
from surefoot.engine.run import Run
from surefoot.engine.tape import Tape
from surefoot.errors import RunBusyError, RunCancelledError, UsageError
from surefoot.journal import Journal, open_journal
from surefoot.journal.codec import decode, encode, plain
from surefoot.journal.log import budget_entry
from surefoot.journal.schema import Connection
from surefoot.journal.store import SUBMITTED, RunRow, StoredRun
from surefoot.skills import runner
from surefoot.skills.root import setup_for, store_input
from surefoot.types import Json, ModelSettings


async def shared_journal() -> Journal:
    journal = await open_journal()
    if getattr(journal.db, "path", None) == ":memory:":
        raise UsageError(
            "Workers cannot share a journal that is in memory. Give them and the submitter the same SUREFOOT_DB: "
            "a postgresql:// URL, or a file if they are on one machine."
        )
    return journal


def pack(task: Any, options: Json) -> Json:
    """The task and the options of `Agent.run` as plain data. A skill's entry need not be text."""
    try:
        if not isinstance(task, str) and not options:
            return {"task": plain(task)}
        job = Job.of(task, options)
        settings = job.settings and plain(job.settings._given())
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"The task cannot be stored as JSON: {error}") from None
    given = {"new": job.new, "conversation_id": job.conversation_id, "settings": settings}
    return {"task": task} | (given if options else {})


def take(tape: Tape) -> Json | None:
    """What was submitted, if the run has yet to start."""
    text = tape.vault.values.pop(SUBMITTED, None)
    return None if text is None else cast(Json, decode(text))


async def start(journal: Journal, target: Any, tape: Tape, packed: Json, deps: Any) -> None:
    """Run what was submitted as a new run would be, but without the agent's own memory."""
    if target._kind == "skill":
        if packed.keys() != {"task"}:
            raise UsageError(f"{target.name} is a skill, so it takes no conversation, history, files or settings.")
        walk, root = runner._again(target, packed["task"], deps, None)
        store_input(root.adopt(tape), journal, packed["task"])
        await runner.finish(walk)
        return
    job, output = Job.of(packed["task"], {"deps": deps}), target._output
    job.new, job.conversation_id = packed.get("new", job.new), packed.get("conversation_id")
    job.settings = ModelSettings(**packed["settings"]) if packed.get("settings") else None
    job.history = await load_conversation(job.conversation_id) if job.conversation_id else []
    if isinstance(target, decorators.Agent):  # The submitter builds the result, and has no agent to ask.
        tape.log.input["output"] = "text" if not output.spec else "wrapped" if output.wrapped else "object"
    await target._lead(tape, job, target._setup(), output, None, journal)


def bare_run(tape: Tape) -> Run:
    """A Run with the default guards and no model, to write with while no agent is at hand."""
    assert tape.writer
    row = tape.writer.row
    return launch.root_run(tape, setup_for(row.agent), None, row.budget, math.inf)


async def store(journal: Journal, run_id: str, name: str, packed: Json, budget: float | None) -> StoredRun | None:
    """Queue a new run. If the id is taken, returns the run that has it."""
    data, task = encode(packed), packed["task"]
    key = journal.fingerprint(data)
    tape = launch.new_tape(journal, run_id, name)
    assert tape.writer
    try:
        tape.writer.row.status, tape.log.budget = "queued", budget
        shown = task if isinstance(task, str) else encode(task).decode()
        launch.begin(bare_run(tape), shown, {"kind": SUBMITTED, "submission": key})
        tape.writer.keep_values(f"run {run_id}", [(SUBMITTED, data.decode())])
        if budget is not None:
            tape.write(budget_entry(budget))
        await tape.flush(durable=True)
        return None
    except (RunBusyError, RunCancelledError):
        stored = await journal.load(run_id)
    finally:
        tape.writer.release()
    if (stored.row.agent, stored.log.input.get("submission")) != (name, key):
        raise UsageError(f"Run {run_id} exists, and was not submitted with this agent and task. Use a new run_id.")
    return stored


async def requeue(journal: Journal, seen: RunRow, budget: float | None) -> bool:
    """Give a failed run another go. Of several who try at once, one succeeds."""

    def work(db: Connection) -> bool:
        sql = "UPDATE runs SET status = 'queued', epoch = epoch + 1 WHERE id = ? AND epoch = ? AND status = 'failed'"
        if (won := db.execute(sql, (seen.id, seen.epoch)).rowcount) and budget is not None:
            entry = encode(budget_entry(budget)).decode()
            db.execute("INSERT INTO entries VALUES (?, ?, 1, ?)", (seen.id, seen.epoch + 1, entry))
        return bool(won)

    return await journal.db.write(work)
