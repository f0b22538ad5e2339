"""One simulation: clients place orders and faults strike, until every run is at rest. Then the verdict."""

import asyncio
import random
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from surefoot import runs
from surefoot.errors import JournalError, UsageError
from tests.simulation import judge, staff
from tests.simulation.clients import DOORS
from tests.simulation.faults import SHOP_FAULTS
from tests.simulation.report import Finding
from tests.simulation.upkeep import UPKEEP_FAULTS
from tests.simulation.world import World

ROUND = 0.1  # Seconds between two looks at the journal.
# Rounds in which nothing at all happens, before the shop counts as stuck. They last longer on a busy machine, and on
# an idle one they outlast a worker's longest back-off, which is a minute.
PATIENCE = 900


@dataclass
class Outcome:
    findings: list[Finding]
    history: list[tuple[float, str, str]]
    faults: Counter
    payments: int
    model_calls: int
    endings: Counter  # Runs, by their last status.


async def simulate(plan, database, folder, without=None):
    """Carry out a plan on an empty database. It stops at the first findings."""
    async with World(plan, database, folder, without) as world:
        world.spawn(keep_processes_up(world))
        work = [world.spawn(strike_shop(world)), world.spawn(place_orders(world)), world.spawn(attend(world))]
        findings = await watch(world, work)
        if not findings:
            await check_audit_record(world)
            findings = judge.findings(world, judge.AT_THE_END)
    endings = Counter(run.status for run in world.runs.values())
    return Outcome(findings, world.history, world.faults, len(world.bank.ledger), len(world.provider.requests), endings)


async def watch(world, work):
    """Wait for the work to end. Gives the findings that stop it sooner."""
    idle_rounds = 0
    while not all(task.done() for task in work):
        progress = world.progress
        await asyncio.sleep(ROUND)
        if errors := [task.exception() for task in world.tasks if task.done() and task.exception()]:
            return [Finding("error", "".join(traceback.format_exception(error))) for error in errors]
        if findings := judge.findings(world, judge.AT_ALL_TIMES):
            return findings
        idle_rounds = idle_rounds + 1 if world.progress == progress else 0
        if idle_rounds > PATIENCE:
            stuck = sorted(world.placed_at.keys() - world.closed)
            return [Finding("stuck", f"{name} neither ends nor waits for anything.", name) for name in stuck or [None]]
    return []


async def keep_processes_up(world):
    while True:
        async with world.restart_lock:
            world.fleet.replace_the_dead()
        await asyncio.sleep(0.02)


async def place_orders(world):
    for order in world.plan.orders.values():
        while len(world.placed_at) - len(world.closed) >= world.plan.at_once:
            await asyncio.sleep(0.02)
        async with world.order_lock:
            world.placed_at[order.id] = datetime.now(UTC)
        world.spawn(place(world, order))


async def place(world, order):
    door = DOORS[order.door]
    world.note(order.id, f"{order.customer} of {order.tenant} gives it to {order.target}, by the door {order.door}")
    if await door.place(world, order):
        world.taken.add(order.id)
    if order.is_posted_again and door.can_be_repeated:
        world.note_fault(order.id, "posted-again")
        await door.place(world, order)
    world.posted.add(order.id)


async def strike_shop(world):
    for placed, name, seed in world.plan.shop_faults:
        while len(world.placed_at) < placed:
            await asyncio.sleep(0.02)
        world.note_fault("", name)
        await (SHOP_FAULTS | UPKEEP_FAULTS)[name].strike(world, random.Random(seed))
        await check_audit_record(world)
    world.is_calm = True


async def check_audit_record(world):
    """No fault, and no prune or erasure, may pass for tampering. The JournalError would end the simulation."""
    while True:
        try:
            world.audit_head = await runs.verify_audit(world.audit_head)
            return
        except JournalError as error:
            if "audit record" in str(error):
                raise
        await asyncio.sleep(ROUND)


async def attend(world):
    """Be the staff, until the faults have stopped and a whole round has found every run at rest."""
    while True:
        async with world.staff_lock:
            with suppress(JournalError):
                if not world.is_calm or len(world.closed) < len(world.plan.orders):
                    await go_round(world, reads_all=False)
                elif await take_stock(world):
                    return
        await asyncio.sleep(ROUND)


async def take_stock(world):
    """Copy the whole journal for the judge, and close the bank's books to match. Says whether that could be done.

    A run that waits may go on by itself, as when its doubt is looked up. So a copy only counts if nothing happened
    while it was made.
    """
    progress = world.progress
    if not await go_round(world, reads_all=True):
        return False
    world.audit = await runs.audit()
    with world.bank.lock:
        if world.progress != progress:
            return False
        world.bank.close_books()
    return True


async def go_round(world, reads_all):
    """Decide what is pending, and close the orders that are at rest. Says whether all are."""
    posted = set(world.posted)  # Whatever these have started is in the list that follows.
    items = await runs.pending()
    listed = await runs.list(limit=1000)
    world.stored = {run.run_id for run in listed}
    busy = set()
    for run in listed:
        order = world.order_of(run)
        if world.statuses.get(run.run_id) != (run.status, run.problem):
            world.statuses[run.run_id] = (run.status, run.problem)
            world.note(order.id, f"its run is {run.status} {run.problem or ''}".strip())
        its_items = [item for item in items if item.run_id == run.run_id]
        if its_items and not order.is_ignored:
            busy.add(order.id)
            for item in its_items:
                await staff.decide(world, order, item)
        elif (reads_all or order.id not in world.closed) and not await is_at_rest(world, order, run):
            busy.add(order.id)
    world.closed |= posted - busy
    return not busy


async def is_at_rest(world, order, summary):
    """Whether a run has ended, or waits for a decision that nobody will make, and has been announced.

    If so, the judge gets a copy.
    """
    if summary.status not in staff.ENDINGS and not (summary.status == "paused" and order.is_ignored):
        return False
    try:
        run = await runs.get(summary.run_id)
        await runs.export(summary.run_id, export := world.folder / "export.jsonl")
    except UsageError:  # It has just been deleted.
        return False
    if run.pending:
        await look_for_unlisted(world, order, run)
    waits_for_good = bool(run.pending) and all(map(staff.waits_for_staff, run.pending))
    has_ended = run.status in staff.ENDINGS and (order.is_ignored or not run.pending or run.status == "done")
    if not (has_ended or (run.status == "paused" and waits_for_good)):
        return False
    subjects = [item.id for item in run.pending] + ["failed"] * (run.status == "failed")
    if untold := [each for each in subjects if not (world.folder / "notices" / f"{run.run_id} {each}").exists()]:
        if order.id not in world.untold:
            world.untold.add(order.id)
            world.note(order.id, f"the staff have yet to be told of {untold}", is_progress=False)
        return False
    if run.error and run.run_id not in world.runs:
        world.note(order.id, f"its error is {run.error:.200}")
    world.runs[run.run_id] = run
    world.exports[run.run_id] = export.read_text()
    return True


async def look_for_unlisted(world, order, run):
    """Note the items that the run shows both before and after a look at the list of all, and that the list lacks."""
    listed = {(item.run_id, item.id) for item in await runs.pending(labels=order.labels)}
    missing = [item for item in run.pending if (item.run_id, item.id) not in listed]
    if missing:
        with suppress(UsageError):
            again = await runs.get(run.run_id)
            if again.updated_at == run.updated_at:
                world.unlisted += [(order, item) for item in missing if item in again.pending]
