"""A new release meets a journal that an older one is using, and a key meets a journal that has none."""

import asyncio

import pytest

from surefoot import configure, runs, tool
from surefoot.errors import JournalError, RunPaused
from tests.formats import test_cut_off, test_format_2
from tests.formats.make_samples import restore
from tests.journal.helpers import Child, command, eventually, everything_stored, older_release, posix, sql
from tests.journal.shop import clerk, pay, payments

pytestmark = posix
KEY = "correct horse battery"
VERSION = "SELECT value FROM surefoot WHERE name = 'version'"

OLDER_PROCESS = """
import sys
from surefoot.errors import JournalError
from tests.journal.shop import clerk

def wait(event):
    print("about to pay", flush=True)
    input()

clerk().run_sync("Pay.", run_id="first")
print("idle", flush=True)
input()
agent = clerk()
agent.on("tool_call")(wait)
for run_id in ("second", "third", "fourth"):
    try:
        print(agent.run_sync("Pay.", run_id=run_id).content, flush=True)
    except JournalError:
        print("stopped", flush=True)
"""


def test_an_older_process_is_left_to_work_until_an_upgrade_stops_it(either, monkeypatch):
    def go_on():
        print(file=older.stdin, flush=True)
        return older.stdout.readline().strip()

    monkeypatch.setattr("surefoot.journal.opening._OTHERS_GRACE", 0.05)
    with older_release(OLDER_PROCESS) as older:
        try:
            assert older.stdout.readline() == "idle\n"
            for _ in ("while it is idle", "and in a run"):
                code, said = command("runs", "list")
                assert code == 1 and "surefoot journal upgrade" in said and sql(VERSION) == [("2",)]
                answer = go_on()
            assert answer == "paid" and older.stdout.readline() == "about to pay\n"
            code, said = command("journal", "upgrade")
            assert code == 0 and "from format 2 to 3" in said and "resume them: third" in said
            assert go_on() == "stopped" and older.stdout.readline() == "stopped\n"
        finally:
            older.kill()
    assert payments() == ["first", "second"]
    assert clerk().run_sync("Pay.", run_id="third").content == "paid" and payments() == ["first", "second", "third"]
    assert command("journal", "upgrade") == (0, "The journal already has format 3.\n")


def all_rows():
    return [sorted(sql(f"SELECT * FROM {table}"), key=str) for table in ("surefoot", "runs", "entries", "vault")]


@pytest.mark.parametrize(
    ("sample", "key", "make"), [("cut-off", KEY, test_cut_off.Bank), ("journal", test_format_2.KEY, test_format_2.Shop)]
)
async def test_a_check_of_format_2_writes_nothing_and_foretells_the_upgrade(either, sample, key, make):
    restore((test_format_2.FOLDER / f"{sample}.sql").read_text(encoding="utf-8"), either)
    configure(encryption_key=key)
    before = all_rows()
    verdicts = await runs.check(make().desk)
    assert len(verdicts) >= 3 and all_rows() == before
    await runs.list()
    upgraded = all_rows()
    assert await runs.check(make().desk) == verdicts and all_rows() == upgraded != before


async def test_a_check_makes_no_journal(db):
    assert await runs.check(clerk()) == [] and not db.exists()


def test_looking_with_a_key_changes_nothing(either, monkeypatch):
    with pytest.raises(RunPaused):
        clerk(tools=[tool(pay, requires_approval=True)]).run_sync("Pay kim@example.org", run_id="r")
    before = all_rows()
    monkeypatch.setenv("SUREFOOT_ENCRYPTION_KEY", KEY)
    for words in ("runs list", "runs show r", "runs pending", "cost", "limits", "holds", "audit"):
        assert command(*words.split())[0] == 0, words
    assert Child(lambda: len(asyncio.run(runs.check(clerk())))).result() == 1
    assert all_rows() == before


def test_a_key_is_brought_in_by_a_rolling_restart(either, postgres, tmp_path, monkeypatch):
    def keyless():
        def look_up() -> str:
            entered.touch()
            eventually(restarted.exists)
            return "Paid to lee@example.org"

        return clerk(tools=[tool(look_up, name="pay")]).run_sync("Pay kim@example.org", run_id="old").content

    entered, restarted = tmp_path / "entered", tmp_path / "restarted"
    old = Child(keyless)
    eventually(entered.exists)
    monkeypatch.setenv("SUREFOOT_ENCRYPTION_KEY", KEY)
    clerk().run_sync("Pay max@example.org", run_id="new")
    assert b"max@example.org" not in everything_stored(postgres)
    restarted.touch()
    assert old.result() == "Paid to lee@example.org"
    assert clerk().run_sync("Pay kim@example.org", run_id="old").content == "Paid to lee@example.org"
    assert command("rekey")[0] == 0 and b"@example.org" not in everything_stored(postgres)
    monkeypatch.delenv("SUREFOOT_ENCRYPTION_KEY")
    with pytest.raises(JournalError, match="is encrypted"):
        asyncio.run(runs.list())
