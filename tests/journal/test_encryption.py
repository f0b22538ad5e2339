"""With a key, no real value is stored in the clear, and without it nothing is lost."""

import asyncio
import re
import sys

import pytest

from surefoot import Agent, configure, runs, tool
from surefoot.errors import JournalError, RunPaused, UsageError
from surefoot.journal import open_journal
from surefoot.journal.upkeep import rekeying
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from tests.journal.helpers import Child, command, everything_stored, load_release_journal, posix, sql
from tests.support.scripts import calls, script, task_of

pytestmark = posix
OLD, NEW = "correct horse battery", "Zs3xNy0d7vVxq1mZ0JcE4Q-_9aB2cD3eF4gH5iJ6kL8="


def mailer(sent):
    def answer(messages, info):
        address = task_of(messages).split()[-1]
        return "Sent." if messages[-1]["role"] == "tool" else calls(("send", {"to": address}))

    def send(to: str) -> str:
        sent.append(to)
        return "sent, with a copy to lee@example.org"

    return Agent("mailer", llm=FunctionModel(answer), tools=[tool(send, requires_approval=True)], memory=False)


async def pause(run_id, address):
    with pytest.raises(RunPaused):
        await mailer([]).run(f"Write to {address}", run_id=run_id, conversation_id=run_id)


async def finish(run_id):
    (item,) = (await runs.get(run_id)).pending
    await runs.approve(run_id, item.id)
    await mailer(sent := []).resume(run_id)
    return sent


async def test_masked_values_queued_tasks_and_the_placeholder_key_are_encrypted(either, postgres):
    configure(encryption_key=OLD)
    await pause("r", "kim@example.org")
    assert await finish("r") == ["kim@example.org"]
    assert "lee@example.org" in str(await runs.conversation("r"))
    busy = asyncio.Event()
    slow = Agent("slow", llm=script(calls("wait")), tools=[tool(busy.wait, name="wait", idempotent=True)])
    async with Worker([slow]) as worker:
        await worker.submit(slow, "First.", conversation_id="c")
        queued = await worker.submit(slow, "Then see to Ada Lovelace.", conversation_id="c")
        stored = everything_stored(postgres)
        busy.set()
        await queued.result()
    assert b"Write to [EMAIL" in stored and re.findall(rb".{0,150}(?:@example.org|Lovelace).{0,30}", stored) == []
    assert sql("SELECT 1 FROM surefoot WHERE name = 'key'") == []
    assert sql("SELECT DISTINCT encrypted FROM vault") == [(1,)]
    assert "Ada Lovelace" in str(await runs.conversation("c"))


@pytest.mark.parametrize(("key", "words"), [(None, "is encrypted"), (NEW, "none of the encryption keys")])
async def test_opening_without_the_key_is_an_error_and_loses_nothing(key, words):
    configure(encryption_key=OLD)
    await pause("r", "kim@example.org")
    before = sql("SELECT * FROM surefoot"), sql("SELECT * FROM vault")
    configure(encryption_key=key)
    for attempt in (runs.list(), pause("other", "lee@example.org")):
        with pytest.raises(JournalError, match=words):
            await attempt
    assert command("rekey")[0] == 1 and (sql("SELECT * FROM surefoot"), sql("SELECT * FROM vault")) == before
    configure(encryption_key=[NEW, OLD.encode()])
    assert await finish("r") == ["kim@example.org"]


def test_rekey_encrypts_a_released_journal_and_then_changes_its_key(either, postgres, monkeypatch):
    def readings():
        async def read():
            return [await runs.pending(), *[await runs.conversation(name) for name in conversations]]

        return Child(lambda: repr(asyncio.run(read()))).result()

    load_release_journal()
    secrets = [value for (value,) in sql("SELECT value FROM vault UNION SELECT value FROM surefoot WHERE name = 'key'")]
    conversations = [name for (name,) in sql("SELECT DISTINCT id FROM conversations")]
    before = readings()
    assert len(secrets) > 3 and any(secret in before for secret in secrets)
    code, said = command("rekey")
    assert code == 2 and "SUREFOOT_ENCRYPTION_KEY" in said

    for keys in (OLD, f"{NEW}, {OLD}\r\n"):
        monkeypatch.setenv("SUREFOOT_ENCRYPTION_KEY", keys)
        earlier = [value for (value,) in sql("SELECT value FROM vault")]
        code, said = command("rekey")
        assert code == 0 and said.startswith(f"Rewrote {len(earlier)} values")
        stored = everything_stored(postgres)
        assert [value for value in secrets + earlier if value.encode() in stored] == []
    monkeypatch.setenv("SUREFOOT_ENCRYPTION_KEY", NEW)
    assert readings() == before and command("rekey")[1].startswith("Rewrote 0 values")


@pytest.mark.parametrize("its_key", [None, OLD])
async def test_a_process_that_lacks_the_key_of_a_rekey_stores_no_more_values(its_key, postgres, monkeypatch):
    def rekey():
        configure(encryption_key=[NEW, OLD])
        return asyncio.run(rekeying.rekey(asyncio.run(open_journal())))

    monkeypatch.setenv("SUREFOOT_DB", postgres.schema())  # A SQLite journal would be opened afresh after the fork.
    configure(encryption_key=its_key)
    await pause("r", "kim@example.org")
    assert Child(rekey).result() > 0
    with pytest.raises(JournalError, match="SUREFOOT_ENCRYPTION_KEY"):
        await pause("other", "lee@example.org")
    assert sql("SELECT DISTINCT holder FROM vault WHERE holder LIKE 'run %'") == [("run r",)]
    configure(encryption_key=NEW)
    assert await finish("r") == ["kim@example.org"]


@pytest.mark.parametrize("key", ["", "hunter2", [], [NEW, None], f"{NEW},", 12345678901234567890])
def test_a_bad_key_is_refused_without_being_shown(key):
    with pytest.raises(UsageError, match="at least 16 characters") as refused:
        configure(encryption_key=key)
    assert "hunter2" not in str(refused.value) and NEW not in str(refused.value)


async def test_a_key_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.fernet", None)
    configure(encryption_key=OLD)
    with pytest.raises(UsageError, match=r"\[encryption\]"):
        await runs.list()
