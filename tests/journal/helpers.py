import asyncio
import contextlib
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from surefoot import runs
from surefoot.cli import main
from tests.support import ROOT, need
from tests.support.scripts import stored_bytes
from tests.support.servers import query

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def sql(statement):
    """Ask the test's journal over a connection of one's own."""
    target = os.environ["SUREFOOT_DB"]
    if "://" in target:
        return query(target, statement)
    with contextlib.closing(sqlite3.connect(target, isolation_level=None, timeout=30)) as connection:
        return connection.execute(statement).fetchall()


class Child:
    """A function running in a forked process, which is far cheaper to start than a new interpreter."""

    def __init__(self, fn, *arguments):
        def in_child():
            asyncio.set_event_loop(None)
            try:
                theirs.send((fn(*arguments), None))
            except BaseException as error:
                theirs.send((None, error))
                raise

        self._ours, theirs = multiprocessing.Pipe(duplex=False)
        self.process = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        self.process.start()
        theirs.close()

    def result(self):
        try:
            assert self._ours.poll(120), "The child process hangs"
            value, error = self._ours.recv()
        finally:
            self.kill()
        if error:
            raise error
        return value

    def kill(self):
        self.process.kill()
        self.process.join()
        self._ours.close()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def status_elsewhere(run_id):
    """What another process takes a run's status to be."""
    return Child(lambda: asyncio.run(runs.get(run_id)).status).result()


def gaps():
    """The executions whose entries are not numbered from 1 without a break."""
    lines = "sum(length(data) - length(replace(data, '\n', '')) + 1)"
    return sql(f"SELECT run_id, epoch FROM entries GROUP BY run_id, epoch HAVING max(seq) != {lines}")


def everything_stored(postgres=None):
    """The bytes of the SQLite files, or a dump of the PostgreSQL schema."""
    target = os.environ["SUREFOOT_DB"]
    if "://" not in target:  # Closing the file in this process would drop its locks on it.
        return Child(stored_bytes, Path(target)).result()
    schema = target.rpartition("%3D")[2]
    return subprocess.check_output([postgres.bin / "pg_dump", "--schema", schema, postgres.url()])


def load_release_journal():
    """Fill the test's journal with the runs that release 057ab00 made."""
    target, statements = os.environ["SUREFOOT_DB"], (ROOT / "tests/formats/format-1/journal.sql").read_text("utf-8")
    if "://" in target:
        query(target, statements)
        return
    with contextlib.closing(sqlite3.connect(target)) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; {statements}")


def older_release(code, *arguments):
    """Start a Python program under release 0997e65, which is taken from the repository's history."""
    folder = Path(os.environ["LEDGER"]).with_name("release")
    archive = subprocess.run(["git", "archive", "0997e65", "src"], cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, "The repository's history is needed, for the code of release 0997e65")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = os.environ | {"PYTHONPATH": f"{folder / 'src'}{os.pathsep}{ROOT}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, *arguments], env=env, **pipes)


def command(*arguments):
    """Run `surefoot ...` in a process of its own. Returns the exit code and what it printed."""

    def invoke():
        result = CliRunner().invoke(main, arguments)
        return result.exit_code, result.output

    return Child(invoke).result()
