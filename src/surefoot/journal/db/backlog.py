"""Commits that nobody waits for any more, and that must not be dropped."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from surefoot.errors import SurefootError
from surefoot.journal.db.jobs import JournalUnavailableError, TryAgain
from surefoot.pool import ThreadPool

_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 1.0


@dataclass(frozen=True, slots=True)
class _OverdueCommit:
    """A commit that waits for the journal to come back."""

    run_id: str
    attempt: Callable[[], object]
    holds_result: bool


class CommitBacklog:
    """Commits that are tried again and again, for as long as the process lives and the journal is unavailable.

    One may hold what a tool returned while the disk was full, or only say that a run's owner has let go of it.
    """

    def __init__(self, threads: ThreadPool) -> None:
        self._threads = threads
        self._pid = os.getpid()
        self._waiting: list[_OverdueCommit] = []
        self._draining = threading.Lock()  # Held by the one thread that keeps trying.
        self._attempting = threading.Lock()

    def add(self, run_id: str, attempt: Callable[[], object], *, holds_result: bool) -> None:
        """Call `attempt` in a thread until it succeeds, or fails for another reason than an outage."""
        if self._pid != os.getpid():
            return
        self._waiting.append(_OverdueCommit(run_id, attempt, holds_result))
        if holds_result:
            atexit.unregister(self._before_exit)
            atexit.register(self._before_exit)
        self._threads.start(self._drain)

    def has(self, run_id: str) -> bool:
        return any(commit.run_id == run_id for commit in self._waiting)

    def try_now(self) -> None:
        """Make one blocking attempt at each commit, oldest first, until one meets an outage."""
        with self._attempting:
            while self._waiting:
                commit = self._waiting[0]
                try:
                    commit.attempt()
                except (TryAgain, JournalUnavailableError):
                    return
                except SurefootError as error:
                    _report_loss(commit, str(error))
                del self._waiting[0]

    def _drain(self) -> None:
        pause = _FIRST_PAUSE
        while self._waiting and self._draining.acquire(blocking=False):
            try:
                self.try_now()
                if not threading.main_thread().is_alive():  # The process is exiting, and may be waiting for this.
                    return
                if self._waiting:
                    time.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
            finally:
                self._draining.release()

    def _before_exit(self) -> None:
        if self._pid == os.getpid():
            self.try_now()
            for commit in self._waiting:
                _report_loss(commit, "The journal is still unavailable, and the process is ending.")


def _report_loss(commit: _OverdueCommit, reason: str) -> None:
    if commit.holds_result:
        logging.getLogger("surefoot").error("A result of run %s could not be stored. %s", commit.run_id, reason)
