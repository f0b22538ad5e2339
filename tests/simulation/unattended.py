"""Payments with nobody there: two workers, random kills, and a bank that takes no keys but can be asked.

A test runs a little of this, and `benchmarks/waiting.py` runs 200 runs and ten kills.
"""

import asyncio
import random
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

from temporalio.client import Client

from surefoot import runs
from surefoot.worker import Worker
from tests.simulation.bank import Answer, Bank
from tests.simulation.fleet import IMPORTED
from tests.simulation.gateway import Gateway
from tests.simulation.shop.payables import WAYS, payables
from tests.support import ROOT, warm

BANKS_PACE = 0.05  # Seconds that a payment takes.


@dataclass
class Tally:
    """How it came out."""

    kills: int  # While runs were unfinished.
    left_to_a_person: int  # Runs.
    settled: Counter  # The doubts that `reconcile` settled, by its verdict.
    early_look_ups: int  # Those that missed a request which then landed.
    paid_twice: int  # Invoices.
    missing: int  # The invoices that were never paid, of the runs that were not left to a person.


class SlowBank:
    """A request lands late if its sender dies as it waits, or if it is the first for one of the `late` invoices."""

    def __init__(self, late, has_died):
        self.books = Bank(self._receive, self._enquire, has_died, note=lambda *_: None)
        self.requests = Counter()  # By the process that sent them.
        self.early_look_ups = 0
        self._late = set(late)
        self._has_died = has_died

    def _receive(self, request):
        self.requests[request.pid] += 1
        self.books.delay(request)
        time.sleep(BANKS_PACE)
        if request.invoice in self._late or self._has_died(request.pid):
            self._late.discard(request.invoice)
            return Answer(504)
        self.books.land(request.invoice)
        receipt = self.books.look_up(request.invoice)
        return Answer(200, receipt) if receipt else Answer(504)

    def _enquire(self, invoice):
        answer = self.books.tell(invoice)
        self.early_look_ups += answer.status == 404 and self.books.is_in_transit(invoice)
        return answer


async def pay_unattended(count, kills, *, late_one_in, log, temporal=None, has_look_up=True):
    """Submit `count` runs to the journal in SUREFOOT_DB, or to the Temporal server at that address. Gives a Tally."""
    draw = random.Random(19)
    orders = [f"o{number}" for number in range(count)]
    invoices = [f"{order}-{way}" for order in orders for way in WAYS]
    late = [f"{order}-{way}" for way in WAYS for order in draw.sample(orders, count // late_one_in)]
    dead = set()
    bank = SlowBank(late, dead.__contains__)
    with ExitStack() as stack:
        stack.enter_context(bank.books)
        gateway = stack.enter_context(Gateway(bank.books))
        queue = f"unattended-{time.time_ns()}"
        fleet = {"temporal": await Client.connect(temporal), "task_queue": queue} if temporal else {}
        submitter = Worker([payables(bank.books.url, gateway.url, has_look_up)], **fleet)
        for order in orders:
            await submitter.submit("payables", order)

        def start_worker():
            options = ["--address", temporal, "--task-queue", queue] if temporal else ["--embedded"]
            command = ["worker", "tests.simulation.shop.payables:served", "--concurrency", "5", *options]
            env = {"BANK_URL": bank.books.url, "GATEWAY_URL": gateway.url, "HAS_LOOK_UP": str(has_look_up)}
            process = warm.Process("-m", "surefoot", *command, cwd=ROOT, env=env, imported=IMPORTED, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        alive = [start_worker(), start_worker()]
        killed = 0
        for _ in range(kills):
            victim = alive.pop(draw.randrange(2))
            enough = bank.requests[victim.pid] + draw.randint(1, count // kills)
            while bank.requests[victim.pid] < enough and not await _is_at_rest(count):
                await asyncio.sleep(0.02)
            await asyncio.sleep(draw.uniform(0, BANKS_PACE))
            killed += not await _is_at_rest(count)
            victim.kill()
            dead.add(victim.pid)
            alive.append(start_worker())
        while not await _is_at_rest(count):
            await asyncio.sleep(0.2)

    bank.books.land()
    paid = Counter(request.invoice for request in bank.books.ledger)
    details = [await runs.get(run.run_id) for run in await runs.list(limit=count)]
    waiting = {run.task for run in details if run.pending}
    return Tally(
        kills=killed,
        left_to_a_person=len(waiting),
        settled=Counter(each["verdict"] for run in details for each in run.decisions if each["by"] == "reconcile"),
        early_look_ups=bank.early_look_ups,
        paid_twice=sum(times > 1 for times in paid.values()),
        missing=sum(invoice not in paid and invoice.partition("-")[0] not in waiting for invoice in invoices),
    )


async def _is_at_rest(count):
    """Whether each run has ended, or is paused for what no worker will try to settle."""
    for summary in await runs.list(limit=count):
        if summary.status not in ("done", "failed", "paused"):
            return False
        if summary.status == "paused":
            run = await runs.get(summary.run_id)
            if run.status != "paused" or not run.pending or any(item.next_try_at for item in run.pending):
                return False
    return True
