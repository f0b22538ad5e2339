import asyncio
import contextlib
import multiprocessing
import os
import sqlite3
import time

import pytest

from surefoot import runs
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
        def main():
            asyncio.set_event_loop(None)
            try:
                theirs.send((fn(*arguments), None))
            except BaseException as error:
                theirs.send((None, error))
                raise

        self._ours, theirs = multiprocessing.Pipe(duplex=False)
        self.process = multiprocessing.get_context("fork").Process(target=main, daemon=True)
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
    return sql("SELECT run_id, epoch FROM entries GROUP BY run_id, epoch HAVING max(seq) != count(*)")
