"""Sync tools share a pool with no limit, and a tool for which no thread can start is not run later."""

import asyncio
import threading
from collections import defaultdict

import pytest

from surefoot.bridge import threads


async def test_blocked_functions_never_hold_up_others():
    for count in (3, 40, 60):  # The later rounds find some threads idle, and need more.
        everyone = threading.Barrier(count, timeout=60)
        places = await asyncio.gather(*(threads.in_thread(everyone.wait) for _ in range(count)))
        assert sorted(places) == list(range(count))


async def test_a_function_that_got_no_thread_is_not_called_later(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    called = []
    monkeypatch.setattr(threads, "_pools", defaultdict(lambda: threads.ThreadPool("surefoot", idle_seconds=1, most=1)))
    with monkeypatch.context() as exhausted:
        exhausted.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError, match="new thread"):
            await threads.in_thread(lambda: called.append("first"))
    await threads.in_thread(lambda: called.append("second"))
    assert called == ["second"]
