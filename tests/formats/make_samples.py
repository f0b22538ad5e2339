"""Makes a folder of samples with whichever release is imported: `python -m tests.formats.make_samples FOLDER`.

Run it once for each stored format, with the last release that writes it, and never remake an old folder. `format-1`
was made by release 057ab00. It needs the `temporal` command. A folder holds:

- `journal.sql`: a journal, as statements that SQLite and PostgreSQL both take.
- `exports/`: the runs that are done.
- `expected.json`: how that release read each run, and what it did and answered when it took the run on.
"""

import asyncio
import json
import re
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from pydantic import BaseModel
from temporalio.client import Client

from surefoot import configure, runs
from surefoot.errors import RunPaused
from surefoot.temporal import submit
from tests.formats.agents import BUILDERS, QUEUED, SAMPLES, TASK, build, chat, desk, sub_agent
from tests.formats.world import World
from tests.support.servers import TemporalServer, query


async def decide(run_id):
    """Approve what waits for approval, and say that what was cut off did happen."""
    for item in (await runs.get(run_id)).pending:
        if item.kind == "approval":
            await runs.approve(run_id, item.id, by="lee")
        else:
            await runs.resolve(run_id, item.id, result="It went through.", by="lee")


async def finish(target, run_id):
    """Resume a run, deciding whatever it waits for, until it gives its result."""
    for _ in range(4):
        await decide(run_id)
        try:
            return await target.resume(run_id)
        except RunPaused:
            continue
    raise AssertionError(f"{run_id} pauses again and again.")


def answer(result):
    """What any kind of run returned, as JSON data."""
    found = next(getattr(result, name) for name in ("content", "output", "value") if hasattr(result, name))
    return found.model_dump() if isinstance(found, BaseModel) else found


def given(arguments):
    """Later releases also show an approval's defaults, which in the samples are empty."""
    return {name: value for name, value in arguments.items() if value != ""}


async def reading(run_id):
    """What the public API says of a stored run."""
    run = await runs.get(run_id)
    return {
        "agent": run.agent,
        "status": run.status,
        "task": run.task,
        "answer": run.answer,
        "error": run.error,
        "cost": round(run.cost, 9),
        "budget": run.budget,
        "tokens": run.total_tokens,
        "pending": sorted([item.id, item.kind, item.tool, given(item.arguments)] for item in run.pending),
        "decisions": sorted([made["id"], made["tool"], made["verdict"], made["by"]] for made in run.decisions),
        "effects": sorted([effect.address, effect.kind, effect.name, effect.status] for effect in run.effects),
    }


async def going_on(run_id, folder):
    """Take a stored run to its end, and say what that took. Steps may run at once, so the events are sorted."""
    world = World(Path(tempfile.mkdtemp(dir=folder)))
    with world.servers:
        result = await finish(build(run_id, world), run_id)
    return {"answer": answer(result), "events": sorted(world.events + world.mcp_calls())}


async def first_pass(name, run_id, scratch):
    sample = SAMPLES[name]
    world = World(scratch, list(sample.faults))
    with world.servers, suppress(RunPaused, ConnectionError):
        await sample.start(world, run_id)


async def make_runs(scratch):
    world = World(scratch)
    for name, sample in SAMPLES.items():
        for run_id in (name, f"{name}-done"):
            if "kill" in sample.faults:
                command = [sys.executable, "-m", __spec__.name, "--die", name, run_id, str(scratch)]
                assert await (await asyncio.create_subprocess_exec(*command)).wait() == -9
            else:
                await first_pass(name, run_id, scratch)
        await going_on(f"{name}-done", scratch)

    for run_id in ("fork", "fork-done"):
        try:
            await sub_agent(world).fork("sub-agent-done", at=3)
        except RunPaused as paused:
            rename(scratch / "journal.db", paused.run_id, run_id)
    await going_on("fork-done", scratch)

    for run_id in ("edited", "denied", "cancelled"):  # Decided, but not yet resumed.
        with suppress(RunPaused):
            await desk(world).run(TASK, run_id=run_id)
    await runs.approve("edited", (await runs.get("edited")).pending[0].id, {"to": "lou@example.org"}, by="lee")
    await runs.deny("denied", (await runs.get("denied")).pending[0].id, "Ask lou@example.org", by="lee")
    await runs.cancel("cancelled")

    # The fourth turn of "long" has to summarise, and the last one is paused.
    turns = {"turn-1": "I am kim@example.org", "turn-2": "", "turn-3": "", "chat-summarising-done": "", "chat-done": ""}
    for number, (run_id, text) in enumerate(turns.items(), 1):
        padding = "word " * (130 if number < 5 else 0)
        await chat(world).run(f"{text} fact-{number} {padding}", run_id=run_id, conversation_id="long")
    assert "ask for a summary" in world.events
    with suppress(RunPaused):
        await chat(world).run("fact-pay to lou@example.org", run_id="chat", conversation_id="long")
    for number in (1, 2):
        await chat(world).run(f"n{number}@example.org fact-{number}", run_id=f"short-{number}", conversation_id="short")

    with TemporalServer() as server:
        client = await Client.connect(server.address)
        for run_id, (name, task, options) in QUEUED.items():
            await submit(client, name, task, run_id=run_id, **options)


def rename(db, old, new):
    """A fork's id cannot be chosen."""
    with closing(sqlite3.connect(db)) as journal, journal:
        for table, column in {"runs": "id", "entries": "run_id", "pending": "run_id", "vault": "holder"}.items():
            journal.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, new))


def dump(db):
    with closing(sqlite3.connect(db)) as journal, closing(sqlite3.connect(":memory:")) as copy:
        journal.backup(copy)
        statements = "\n".join(copy.iterdump()) + "\n"
    owner = rf"'{re.escape(socket.gethostname())}\|\S* \d+ "  # An owner is named after its host and its process.
    return re.sub(owner, "'elsewhere| 1 ", statements)


def restore(statements, db):
    """Put a dump into an empty journal, given by its path or URL."""
    if "://" in db:
        query(db, statements.replace(" WITHOUT ROWID", ""))
        return
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript(statements)


async def make(folder, scratch):
    folder.mkdir()
    await make_runs(scratch)
    (folder / "journal.sql").write_text(dump(scratch / "journal.db"), encoding="utf-8")
    expected = {
        run_id: {"stored": await reading(run_id)} for run_id in sorted(r.id for r in await runs.list(limit=999))
    }
    for run_id, facts in expected.items():
        if run_id.removesuffix("-done") in BUILDERS:
            if run_id.endswith("-done"):
                await runs.export(run_id, folder / "exports" / f"{run_id}.jsonl")
            facts["going_on"] = await going_on(run_id, scratch)
    lines = (f"{json.dumps(run_id)}: {json.dumps(facts)}" for run_id, facts in expected.items())
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    if sys.argv[1] == "--die":
        configure(db=Path(sys.argv[4], "journal.db"))
        asyncio.run(first_pass(sys.argv[2], sys.argv[3], Path(sys.argv[4])))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            configure(db=Path(scratch, "journal.db"))
            asyncio.run(make(Path(sys.argv[1]), Path(scratch)))
