"""What an operator does to the journal as a whole: moving it to another database, and restoring a backup."""

import asyncio
import subprocess
import time
from contextlib import asynccontextmanager

from surefoot import configure, runs
from tests.simulation.clients import run_in_request
from tests.simulation.faults import ShopFault
from tests.support import ROOT, backups, warm


async def move_journal(world, draw):
    """The first copy is killed at some point. Afterwards, the processes are at first started on the old journal."""
    old, new = world.database.address, world.database.another_address()
    async with _standstill(world):
        await _command(world, "journal", "copy", old, new, killed_after=draw.uniform(0, 0.3))
        await _command(world, "journal", "copy", old, new)
        configure(db=new)
    await asyncio.sleep(draw.uniform(0.1, 0.5))
    world.database.address = new
    for pid in world.fleet.pids():
        world.fleet.kill(pid)


async def restore_backup(world, draw):
    """The shop makes a few more payments after a backup, and then loses all that it has written since.

    It takes no new order meanwhile: nothing could keep a client from starting anew a run that the backup lacks.
    """
    async with world.order_lock:
        while not world.placed_at.keys() <= world.posted | await _orders_with_runs(world):
            await asyncio.sleep(0.02)
        await _lose_some_work(world, draw)
    await asyncio.sleep(draw.uniform(0, 0.3))
    for hold in await world.persist(runs.holds):
        await world.persist(runs.release, hold.id, by="olga")


async def _orders_with_runs(world):
    return {world.order_of(run).id for run in await world.persist(runs.list, limit=1000)}


async def _lose_some_work(world, draw):
    address = world.database.address
    async with world.staff_lock:
        began = time.monotonic()
        closed, asked, paid = set(world.closed), len(world.asked), len(world.bank.ledger)
        backup = await asyncio.to_thread(backups.back_up, address)
    enough = paid + draw.randint(2, 8)
    while len(world.bank.ledger) < enough and len(world.closed) < len(world.placed_at):
        await asyncio.sleep(0.02)
    world.note("", f"the backup is restored, {len(world.bank.ledger) - paid} payments after it was made")

    async with _standstill(world):
        world.lost_times.append((began, time.monotonic()))
        del world.asked[asked:]  # What those calls cost is lost to the Budgets too.
        await asyncio.to_thread(backups.put_back, address, backup)
        # A SQLite journal has to notice by itself.
        await _command(world, *(["journal", "restored"] if "://" in address else ["holds"]))
        world.closed &= closed
        for order in world.plan.orders.values():
            if order.door == "request" and order.id in world.posted - closed:
                world.posted.remove(order.id)
                world.spawn(_ask_again(world, order))


UPKEEP_FAULTS = {
    "move-journal": ShopFault(move_journal, chance=0.25),
    "restore": ShopFault(restore_backup, chance=0.25),
}


async def _ask_again(world, order):
    await run_in_request(world, order)
    world.posted.add(order.id)


@asynccontextmanager
async def _standstill(world):
    """A block in which no process of the shop is running, and the staff do nothing."""
    async with world.staff_lock, world.restart_lock:
        for pid in world.fleet.pids():
            world.fleet.kill(pid)
        while not all(map(world.fleet.has_died, world.fleet.pids())):
            await asyncio.sleep(0.01)
        yield


async def _command(world, *arguments, killed_after=None):
    env = {"SUREFOOT_DB": world.database.address}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with warm.Process(
        "-m", "surefoot", *arguments, cwd=ROOT, env=env, imported=world.fleet.imported, **pipes
    ) as process:
        if killed_after is not None:
            await asyncio.sleep(killed_after)
            process.kill()
        code = await asyncio.to_thread(process.wait)
        assert code == 0 or killed_after is not None, process.stderr.read()
