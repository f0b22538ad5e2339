"""What can go wrong with a database that is a server."""

import asyncio
import signal
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE

import pytest

from surefoot import Agent, RunContext, configure, runs, tool
from surefoot.errors import JournalError, RunPaused, UsageError
from surefoot.journal import open_journal
from surefoot.journal.db.connection import get_fact, set_fact
from surefoot.testing import TestModel
from tests.fleet.waiting import until
from tests.support import warm
from tests.support.servers import PASSWORD, query

pytestmark = pytest.mark.xdist_group("fleet")


def payer(paid, **options):
    async def pay(ctx: RunContext):
        await asyncio.sleep(0.01)
        paid.append(ctx.run_id)

    return Agent("clerk", llm=TestModel(), tools=[tool(pay, **options)], memory=False)


@asynccontextmanager
async def relay(postgres, url, watch):
    """The journal's URL by way of a relay. If `watch(data)` is true, the reply to that message is lost."""

    async def serve(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", postgres.port)
        doomed = False

        async def copy(source, sink):
            nonlocal doomed
            with suppress(OSError):
                while (data := await source.read(1 << 20)) and not (doomed and sink is to_client):
                    doomed = doomed or (sink is to_server and watch(data))
                    sink.write(data)
            sink.close()

        sinks.append(to_client)
        await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client))

    sinks = []
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield url.replace(f":{postgres.port}/", f":{server.sockets[0].getsockname()[1]}/")
        for sink in sinks:
            sink.close()
        await asyncio.sleep(0.05)


async def test_a_crash_of_the_server_in_mid_run_loses_nothing(postgres, url):
    paid = []
    agent = payer(paid)

    async def lane(name):
        return [await agent.run("Pay.", run_id=f"{name}-{n}") for n in range(10)]

    work = asyncio.gather(*map(lane, range(10)))
    while len(paid) < 25:
        await asyncio.sleep(0.001)
    postgres.stop()
    await asyncio.to_thread(postgres.start)
    assert len(paid) < 100
    await work
    assert len(paid) == len(set(paid)) == 100
    for name in paid:
        run = await runs.get(name)
        assert run.status == "done" and [(e.status, e.attempts) for e in run.effects] == [("finished", 1)] * 3


async def test_every_write_may_be_repeated_after_its_commit_went_unanswered(postgres, url):
    commits, paid = [], []

    def every_other_commit(data):
        commits.extend([data] * (b"COMMIT\0" in data))
        return b"COMMIT\0" in data and len(commits) % 2 == 1

    async with relay(postgres, url, every_other_commit) as relayed:
        configure(db=relayed)
        agent = payer(paid, requires_approval=True)
        with pytest.raises(RunPaused) as paused:
            await agent.run("Pay kim@example.org", run_id="r", conversation_id="c")
        await runs.approve("r", paused.value.pending[0].id)
        await runs.cancel("r")
        with pytest.raises(RunPaused) as paused:
            await agent.resume("r")
        await runs.approve("r", paused.value.pending[0].id)
        await agent.resume("r")
        assert paid == ["r"] and [effect.attempts for effect in (await runs.get("r")).effects] == [1, 1, 1]
        assert len(query(url, "SELECT * FROM exchanges WHERE removed IS NULL")) == 1
        await runs.delete("r")
    assert len(commits) > 20 and not query(url, "SELECT * FROM entries")


async def test_fifty_runs_need_no_more_round_trips_than_a_few(postgres, url):
    sent = []
    async with relay(postgres, url, sent.append) as relayed:
        configure(db=relayed)
        await payer([]).run("Pay.")  # The first audit record begins the chain.
        sent.clear()
        await asyncio.gather(*(payer([]).run("Pay.") for _ in range(50)))
    commits = sum(b"COMMIT\0" in data for data in sent)
    assert commits < 50 and sum(data[:1] == b"Q" for data in sent) == 2 * commits


async def test_a_refusal_undoes_its_writes_and_keeps_the_connection(url):
    def refuse(db):
        set_fact(db, "note", "it's \\ \0 100%?")
        assert get_fact(db, "note") == "it's \\ \0 100%?"
        raise UsageError("No.")

    def look(db):
        return db.execute("SELECT pg_backend_pid()").fetchone(), get_fact(db, "note")

    database = (await open_journal()).db
    before = await database.read(look)
    with pytest.raises(UsageError):
        await database.write(refuse)
    assert await database.read(look) == before


@pytest.mark.parametrize("moment", ["holding a lock", "committing a tool's start"])
async def test_a_process_frozen_in_a_commit_holds_nobody_up_and_starts_nothing_later(postgres, url, moment):
    frozen, locked = asyncio.Event(), moment == "holding a lock"

    def freeze(data):
        if (b"AND epoch = 1 AND owner" if locked else b'"kind":"call"') in data and not frozen.is_set():
            process.send_signal(signal.SIGSTOP)
            frozen.set()

    code = (
        "import sys, surefoot, surefoot.testing as t\n"
        "surefoot.configure(db=sys.argv[1])\n"
        "def pay(): print('paid')\n"
        "surefoot.Agent('clerk', llm=t.TestModel(), tools=[pay], memory=False).run_sync('Pay.', run_id='r')"
    )
    async with relay(postgres, url, freeze) as relayed:
        with warm.Process("-c", code, relayed, stdout=PIPE, stderr=PIPE) as process:
            try:
                await frozen.wait()
                if locked:
                    await until(
                        lambda: query(url, "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'")
                    )
                else:
                    await asyncio.sleep(4.5)
                    assert (await runs.get("r")).effects[-1].status == "started"
                await runs.cancel("r")
            finally:
                process.send_signal(signal.SIGCONT)
            output, errors = [await asyncio.to_thread(pipe.read) for pipe in (process.stdout, process.stderr)]
    assert not output and "RunCancelledError" in errors


async def test_an_outage_that_lasts_is_an_error(postgres, monkeypatch):
    configure(db=(url := postgres.database()))
    monkeypatch.setattr("surefoot.journal.db.postgres.PATIENCE", 0.2)
    await runs.list()
    query(postgres.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
    with pytest.raises(JournalError, match=r"does not exist.*tried for 0\.2 seconds"):
        await payer(paid := []).run("Pay.")
    assert not paid


@pytest.mark.parametrize(
    ("old", "new", "error", "words"),
    [
        (PASSWORD, "wrong-s3cret", JournalError, "password authentication failed"),
        ("/postgres", "/absent", JournalError, "does not exist"),
        (PASSWORD, "a%zz-s3cret", UsageError, "percent-encode"),
        (PASSWORD, "a@s3cret", UsageError, "percent-encode"),
        (PASSWORD, "s3cret/b", UsageError, "percent-encode"),
    ],
)
async def test_a_wrong_url_fails_at_once_without_the_password(postgres, old, new, error, words):
    configure(db=postgres.url().replace(old, new))
    with pytest.raises(error, match=words) as raised:
        await runs.list()
    assert "s3cret" not in str(raised.value) and "tried for" not in str(raised.value)
    assert raised.value.__cause__ is None


async def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    configure(db=postgres.database("ENCODING 'LATIN1' TEMPLATE template0"))
    with pytest.raises(JournalError, match="UTF8"):
        await runs.list()
