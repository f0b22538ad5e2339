"""A run may be stopped at any line and any moment. Its journal stays whole, and it resumes with nothing done twice."""

import asyncio
import collections
import gc
import os
import random
import signal
import sqlite3
import sys
import time
import traceback
import warnings
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

import surefoot
from surefoot import Agent, RunContext, runs, tool
from surefoot.errors import RunPaused
from surefoot.journal import open_journal
from surefoot.skills import Skill, StepResult, run_skill
from surefoot.testing import FunctionModel
from tests.journal.helpers import Child, eventually, gaps, posix, sql
from tests.support.scripts import calls, results

pytestmark = posix
TRIALS = int(os.environ.get("TRIALS", "1"))  # A factor, for a longer search.
SOURCE = str(Path(surefoot.__file__).parent)


class SoftLimit(Exception):
    """Like Celery's, it is an ordinary Exception."""


class Office:
    """An agent that pays three times: in parallel with other calls, through a sub-agent, and in a later turn."""

    def __init__(self):
        self.paid = collections.Counter()

        async def pay(ctx: RunContext, n: int) -> str:
            await asyncio.sleep(0)
            self.paid[ctx.run_id, n] += 1
            return f"paid {n} to kim@example.org"

        @tool(idempotent=True)
        async def look(n: int) -> str:
            return f"saw {n}"

        async def boss(messages, info):
            await asyncio.sleep(0)
            first = calls(("pay", {"n": 1}), ("clerk", {"task": "Pay."}), ("look", {"n": 2}))
            return {0: first, 3: calls(("pay", {"n": 3}))}.get(len(results(messages)), "Done.")

        async def clerk(messages, info):
            return "Paid." if results(messages) else calls(("pay", {"n": 2}))

        helper = Agent("clerk", llm=FunctionModel(clerk), tools=[pay], memory=False)
        self.agent = Agent("boss", llm=FunctionModel(boss), tools=[pay, look, helper.as_tool()], memory=False)

    def run(self, run_id):
        return self.agent.run("Go.", run_id=run_id, conversation_id=run_id)

    def run_sync(self, run_id):
        return self.agent.run_sync("Go.", run_id=run_id, conversation_id=run_id)

    async def finish(self, run_id, *, in_full=True):
        """Resume a run, and answer truthfully what it asks. Without `in_full`, a call may have failed unmade."""
        for _ in range(6):
            is_stored = await (await open_journal()).find(run_id)
            try:
                result = await (self.agent.resume(run_id) if is_stored else self.run(run_id))
                break
            except RunPaused as paused:
                for item in paused.pending:
                    was_paid = self.paid[run_id, item.arguments["n"]]
                    await runs.resolve(run_id, item.id, **({"result": "paid"} if was_paid else {"rerun": True}))
        else:
            raise AssertionError(f"Run {run_id} pauses again and again")
        counts = {self.paid[run_id, n] for n in (1, 2, 3)}
        assert result.content == "Done." and (counts == {1} if in_full else counts <= {0, 1}), (run_id, self.paid)


def assert_nobody_holds_the_lock():
    """A commit may still be under way in a thread, but a transaction that was left open would never end."""
    if "://" in (target := os.environ["SUREFOOT_DB"]):
        eventually(lambda: not sql("SELECT 1 FROM pg_stat_activity WHERE state LIKE 'idle in transaction%'"))
        return
    with closing(sqlite3.connect(target, isolation_level=None, timeout=8)) as other:
        other.execute("BEGIN IMMEDIATE")


def in_child(test, *arguments):
    """An interruption leaves coroutines that never ran and errors that nobody saw, and may hit the test runner."""

    def quietly():
        warnings.simplefilter("ignore")
        sys.unraisablehook = lambda _: None
        return test(*arguments)

    return Child(quietly).result()


def raise_at_line(work, number, error, within=SOURCE):
    """Call `work`, and raise at the nth line that it runs of a folder. Returns how many ran, and where it raised."""
    seen, place = 0, None

    def on_line(frame, event, _):
        nonlocal seen, place
        if event == "line" and (seen := seen + 1) == number:
            place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            raise error
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.startswith(within) else None)
    try:
        work()
    except BaseException:
        if place is None:
            raise
    finally:
        sys.settrace(None)
    return seen, place


@pytest.mark.parametrize("folder", ["", "/journal"])
def test_an_exception_at_a_random_line(either, folder):
    def trials():
        office, rng = Office(), random.Random(folder + str(TRIALS))
        office.run_sync("warm")
        lines, _ = raise_at_line(lambda: office.run_sync("whole"), 0, None, SOURCE + folder)
        for trial in range((3 if "://" in either else 12) * TRIALS):
            name, error = f"r{trial}", rng.choice([SoftLimit, KeyboardInterrupt])
            run = rng.choice([office.run_sync, lambda name: asyncio.run(office.run(name))])
            _, place = raise_at_line(lambda: run(name), rng.randint(1, lines), error, SOURCE + folder)  # noqa: B023
            try:
                assert_nobody_holds_the_lock()
                asyncio.run(office.finish(name, in_full=error is KeyboardInterrupt))
            except BaseException as failure:
                raise AssertionError(f"After {error.__name__} at {place}: {failure!r}") from failure
        assert not gaps()

    in_child(trials)


def test_all_tasks_are_cancelled_at_a_random_moment(either):
    async def cancel_all(names, rng):
        for name in names:
            tasks.append(asyncio.create_task(office.run(name)))
        for _ in range(rng.randint(1, 3)):  # Again while they clear up, too.
            for _ in range(rng.randrange(12)):
                await asyncio.sleep(rng.choice([0, 0, 0.002]))
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    office, rng, tasks = Office(), random.Random(TRIALS), []
    asyncio.run(runs.list())
    for trial in range((4 if "://" in either else 10) * TRIALS):
        names = [f"r{trial}-{n}" for n in range(rng.randint(1, 3))]
        asyncio.run(cancel_all(names, rng))
        assert_nobody_holds_the_lock()
        for name in names:
            asyncio.run(office.finish(name))
    assert not gaps() and sum(task.cancelled() for task in tasks) > len(tasks) / 2


def raise_soft_limit(*_):
    raise SoftLimit


class Alarm:
    """A handler of SIGALRM that raises, but only during `stops`.

    The caller has to see what it raises while a run's event loop is going. Before and after that, the exception takes
    its usual way, and Python drops it if a finalizer happens to be running.
    """

    def __init__(self):
        self.is_armed = False
        self.owed_from = []  # The stack in which it has raised, if the caller has to see that.
        signal.signal(signal.SIGALRM, self.ring)

    def ring(self, _, frame):
        if not self.is_armed:
            return
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            self.owed_from = [f"{each.f_code.co_filename}:{line}" for each, line in traceback.walk_stack(frame)]
        raise SoftLimit

    def stops(self, work, after):
        """Call `work`, and ring after so many seconds. Says whether that stopped it."""
        self.owed_from = []
        gc.disable()  # Collecting an earlier call's event loop would run that loop.
        try:
            self.is_armed = True
            signal.setitimer(signal.ITIMER_REAL, after + 1e-5)
            work()
            self.is_armed = False
        except SoftLimit:
            return True
        finally:
            gc.enable()
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert not self.owed_from, f"The handler's exception was swallowed at {self.owed_from}"
        return False


def test_a_signal_handler_raises_500_times_at_random_moments_of_run_sync():
    def trials():
        office, rng, alarm, stopped = Office(), random.Random(1), Alarm(), 0
        office.run_sync("warm")
        while stopped < 500 * TRIALS:
            # Most come early in a run, which keeps the test short.
            moment = rng.choice([0.0005, 0.001, 0.001, 0.002, 0.012]) * rng.random()
            stopped += alarm.stops(partial(office.run_sync, os.urandom(6).hex()), after=moment)
        paid = office.paid.copy()
        office.run_sync("next")
        assert office.paid - paid == {("next", n): 1 for n in (1, 2, 3)}
        assert signal.getsignal(signal.SIGALRM) == alarm.ring
        assert_nobody_holds_the_lock()
        eventually(lambda: not sql("SELECT 1 FROM runs WHERE status = 'running' AND owner != ''"))
        begun = [name for (name,) in sql("SELECT id FROM runs WHERE status != 'done' ORDER BY updated - started DESC")]
        for name in begun[: 10 * TRIALS]:
            asyncio.run(office.finish(name))
        assert begun and not gaps()

    in_child(trials)


@pytest.mark.parametrize("stuck_in", ["the model", "an async tool", "an async tool that blocks", "a sync tool"])
def test_a_run_whose_caller_timed_out_is_cancelled_and_pays_nothing_later(stuck_in):
    def job():
        def stuck(place):
            if is_stuck := place == stuck_in and not signalled:
                signalled.append(signal.setitimer(signal.ITIMER_REAL, 0.02))
            return 100 if is_stuck else 0

        async def model(messages, info):
            await asyncio.sleep(stuck("the model"))
            return [calls("wait", "rest"), None, calls("pay"), "Done."][len(results(messages))]

        async def wait():
            time.sleep(stuck("an async tool that blocks"))
            await asyncio.sleep(stuck("an async tool"))

        def rest():
            time.sleep(stuck("a sync tool"))

        def pay(ctx: RunContext):
            paid.append(ctx.run_id)

        paid, signalled, tools = [], [], [tool(wait, idempotent=True), tool(rest, idempotent=True), pay]
        agent = Agent("a", llm=FunctionModel(model), tools=tools, memory=False)
        signal.signal(signal.SIGALRM, raise_soft_limit)
        with pytest.raises(SoftLimit):
            agent.run_sync("Go.", run_id="late")
        agent.run_sync("Go.", run_id="next")
        assert paid == ["next"] and sql("SELECT status FROM runs WHERE id = 'late'") == [("cancelled",)]
        assert asyncio.run(agent.resume("late")).content == "Done." and paid == ["next", "late"]

    in_child(job)


def test_a_signal_handler_raises_at_random_moments_of_a_skill_with_side_effects():
    def pay(ctx):
        paid[ctx.entry] += 1
        time.sleep(0.001)
        return StepResult("paid")

    async def finish(name):
        for item in await runs.pending(labels={"name": name}):
            await runs.resolve(name, item.id, **({"result": "paid"} if paid[name] else {"rerun": True}))
        return await skill.resume(name)

    def trials():
        rng, began = random.Random(1), time.monotonic()
        run_skill(skill, "warm", run_id="warm")
        alarm = Alarm()
        longest = min(time.monotonic() - began, 0.01)
        for name in map(str, range(60 * TRIALS)):
            work = partial(run_skill, skill, name, run_id=name, labels={"name": name})
            alarm.stops(work, after=rng.random() * longest)
        eventually(lambda: not sql("SELECT 1 FROM runs WHERE status = 'running' AND owner != ''"))
        for (name,) in (stopped := sql("SELECT id FROM runs WHERE status != 'done'")):
            assert asyncio.run(finish(name)).value == "paid"
        assert stopped and set(paid.values()) == {1} and not gaps()

    paid, skill = collections.Counter(), Skill("payout", steps=[Skill("pay", fn=pay, record=True)])
    in_child(trials)
