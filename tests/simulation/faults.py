"""All that goes wrong, in four tables: at the bank, in its look-up, at the provider, and in the shop itself.

A fault is tied to an event, such as an invoice's first request, so a seed strikes in the same places each time.
Where one sleeps, that only shapes what happens. No verdict depends on it.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from surefoot import runs
from surefoot.errors import UsageError
from tests.simulation.bank import HANG_UP, SILENCE, Answer
from tests.simulation.clients import ask_caller
from tests.simulation.shop.tools import WAYS_TO_PAY


@dataclass(frozen=True)
class Fault:
    """A fault at the bank or at the provider."""

    strike: Callable
    weight: float = 1  # How often it is drawn, among those that fit.
    fits: Callable = lambda _: True  # Whether it can strike this invoice, or this order.
    is_silent: bool = False  # The bank never answers, so the tool must be one that gives up.
    delay: float = 0  # Seconds for which the provider keeps its reply back.


@dataclass(frozen=True)
class ShopFault:
    strike: Callable
    chance: float = 0.75  # That a seed has it.


# At the bank. Each takes the world and the bank's Request, runs in a thread, and gives an Answer.


def kill_before_paying(world, request):
    world.fleet.kill(request.pid)
    return HANG_UP


def kill_after_paying(world, request):
    world.bank.take(request)
    world.fleet.kill(request.pid)
    return HANG_UP


def kill_and_land_late(world, request):
    world.bank.delay(request)
    world.fleet.kill(request.pid)
    return HANG_UP


def cancel_while_paying(world, request):
    answer = world.bank.take(request)
    world.wait_from_thread(_cancel(world, world.plan.order_of(request.invoice)))
    return answer


def cancel_and_kill(world, request):
    cancel_while_paying(world, request)
    world.fleet.kill(request.pid)
    return HANG_UP


async def _cancel(world, order):
    for run in await world.persist(runs.list, labels=order.labels):
        if world.order_of(run) is order:
            with suppress(UsageError):  # It has ended, or been erased.
                await world.persist(runs.cancel, run.run_id)


def pay_and_answer(answer):
    def strike(world, request):
        world.bank.take(request)
        return answer

    return strike


def answer_and_land_late(answer):
    def strike(world, request):
        world.bank.delay(request)
        return answer

    return strike


def decline(world, request):
    world.excused.add(request.invoice)
    return Answer(402, "Declined.")


def outlive_key(world, request):
    """The reply is held until the key has expired, and then the sender is killed."""
    world.bank.take(request)
    time.sleep(_key_life(world.plan.invoices[request.invoice]))
    world.bank.forget(request.key)
    world.fleet.kill(request.pid)
    return HANG_UP


def _key_life(invoice):
    way = WAYS_TO_PAY.get(invoice.tool)
    return way and way.key_life


PAYMENT_FAULTS = {
    "kill-before-paying": Fault(kill_before_paying, weight=0.5),
    "kill-after-paying": Fault(kill_after_paying, weight=1.5),
    "kill-and-land-late": Fault(kill_and_land_late, weight=0.5),
    "cancel-while-paying": Fault(cancel_while_paying, weight=0.3),
    "cancel-and-kill": Fault(cancel_and_kill, weight=0.3),
    "lost-request": Fault(lambda world, request: HANG_UP),
    "lost-reply": Fault(pay_and_answer(HANG_UP)),
    "late-reply": Fault(pay_and_answer(SILENCE), is_silent=True),
    "paid-but-504": Fault(pay_and_answer(Answer(504))),
    "land-late": Fault(answer_and_land_late(SILENCE), is_silent=True),
    "504-and-land-late": Fault(answer_and_land_late(Answer(504)), weight=2),
    "declined": Fault(decline, fits=lambda invoice: invoice.tool != "deposit"),
    "key-expires": Fault(outlive_key, weight=4, fits=_key_life),
}


# In the bank's look-up. Each gives an Answer. A look-up also lies whenever it comes before a late request has landed.

LOOK_UP_FAULTS = {
    "look-up-raises": Fault(lambda: Answer(503)),
    "look-up-breaks-off": Fault(lambda: HANG_UP),
    "look-up-cannot-tell": Fault(lambda: Answer(202, "Ask again later.")),
    # Any other look-up is waited for for 30 seconds.
    "look-up-hangs": Fault(lambda: SILENCE, weight=2, fits=lambda invoice: invoice.tool == "pay_reconciled"),
}


# At the provider. Each takes the world, the order and the pid that asks, and runs in a thread before the reply is
# made. It must not wait, and gives the name of one of the provider's own faults, or None.


def kill_while_asking(world, order, pid):
    world.fleet.kill(pid)


def stop_while_asking(world, order, pid):
    """The customer presses Stop. The provider finishes its reply all the same, and bills it."""
    world.spawn_from_thread(_cancel(world, order))


def freeze_and_take_over(world, order, pid):
    """The owner stops as it waits for a reply. Another process takes the run from it, and then it wakes up."""

    async def take_over():
        # The frozen process may hold a lock that the other needs, so it is not kept for ever.
        taking_over = world.spawn(ask_caller(world, order, take_over=True))
        await asyncio.wait([taking_over], timeout=world.plan.rules.longest_freeze)
        world.fleet.thaw(pid)

    world.fleet.freeze(pid)
    world.spawn_from_thread(take_over())


def provider_fault(name):
    return Fault(lambda world, order, pid: name)


MODEL_FAULTS = {
    "kill-while-asking": Fault(kill_while_asking),
    "stop-while-asking": Fault(stop_while_asking, delay=1.5),
    "freeze-and-take-over": Fault(freeze_and_take_over, weight=8, fits=lambda order: order.door == "request"),
    **{f"model-{name}": provider_fault(name) for name in ["429", "503", "lost", "dropped", "504", "no-usage"]},
}


# In the shop. Each is an async function of the world and a `random.Random`. They strike one at a time.


async def kill_any(world, draw):
    for _ in range(2):
        await asyncio.sleep(draw.uniform(0, 0.2))
        world.fleet.kill(draw.choice(world.fleet.pids()))


async def freeze_any(world, draw):
    pid = draw.choice(world.fleet.pids())
    world.fleet.freeze(pid)
    await asyncio.sleep(draw.uniform(0.1, 0.6))
    world.fleet.thaw(pid)


async def lock_database(world, draw):
    async with world.database.locked():
        await asyncio.sleep(draw.uniform(0.1, 0.6))


async def lock_database_for_long(world, draw):
    """For longer than a commit waits."""
    async with world.database.locked():
        await asyncio.sleep(12)


async def fill_database(world, draw):
    async with world.database.full(world.fleet.pids()):
        await asyncio.sleep(draw.uniform(0.1, 0.4))


async def cut_connections(world, draw):
    await world.database.cut_connections()


async def stop_gateway(world, draw):
    """Until it has turned several requests away, or nobody is left to ask it."""
    world.gateway.is_down = True
    enough = world.gateway.refusals + draw.randint(6, 12)
    with suppress(TimeoutError):
        async with asyncio.timeout(3):
            while world.gateway.refusals < enough:
                await asyncio.sleep(0.02)
    world.gateway.is_down = False


def outage_of(name):
    async def strike(world, draw):
        (flag := world.folder / f"{name}-down").touch()
        await asyncio.sleep(draw.uniform(0.2, 0.6))
        flag.unlink()

    return strike


async def deploy(world, draw):
    """All processes are killed, and the next release starts. It has other instructions, and renames its tools."""
    world.fleet.settings.release += 1
    for pid in world.fleet.pids():
        world.fleet.kill(pid)


async def deploy_gradually(world, draw):
    """One process after another gets SIGTERM, so that old and new code run side by side."""
    world.fleet.settings.release += 1
    for pid in world.fleet.pids():
        world.fleet.terminate(pid)
        while pid in world.fleet.pids():
            await asyncio.sleep(0.05)


async def prune(world, draw):
    """Prune all that is older than the orders which are still open: to post a pruned id again is to ask for more."""
    still_open = [at for name, at in world.placed_at.items() if name not in world.closed]
    world.may_be_pruned |= world.closed
    count = await world.persist(runs.prune, min(still_open, default=datetime.now(UTC)))
    world.note("", f"{count} runs are pruned")


async def erase(world, draw):
    """Erase a customer whose clients have finished posting. Their runs may be under way."""
    orders = world.plan.orders.values()
    posting = {order.customer for order in orders if order.id not in world.posted}
    ready = [order for order in orders if order.customer not in posting]
    if still_open := [order for order in ready if order.id not in world.closed]:
        ready = still_open
    if ready:
        customer = draw.choice(ready).customer
        world.erased.add(customer)
        count = await world.persist(runs.erase, labels={"customer": customer})
        world.note("", f"{count} runs of {customer} are erased")


@dataclass
class HoldOn:
    """A time, by `time.monotonic`, throughout which a hold was on."""

    labels: dict
    began: float
    ended: float = math.inf


async def hold(world, draw):
    """Hold all side effects, or one tenant's, until a few calls have been stopped or nobody is left to ask."""
    tenant = draw.choice([order.tenant for order in world.plan.orders.values()])
    labels = draw.choice([{}, {"tenant": tenant}])
    on = await _put_on_hold(world, labels)
    for _ in range(20):
        if len(await world.persist(runs.pending, kind="held")) >= 3:
            break
        await asyncio.sleep(0.1)
    await _release(world, on)


async def hold_from_the_start(world, draw):
    """Hold all side effects before the first order comes, until one has been stopped or has got through."""
    async with world.order_lock:
        on = await _put_on_hold(world, {})
    while not (world.bank.ledger or await world.persist(runs.pending, kind="held")):
        await asyncio.sleep(0.1)
    await _release(world, on)


async def _put_on_hold(world, labels):
    await world.persist(runs.hold, labels=labels, by="olga")
    world.holds.append(on := HoldOn(labels, time.monotonic()))
    return on


async def _release(world, on):
    on.ended = time.monotonic()
    for each in await world.persist(runs.holds):  # An order to hold that seemed to fail may have been stored.
        with suppress(UsageError):
            await world.persist(runs.release, each.id, by="olga")


SHOP_FAULTS = {
    "kill-any": ShopFault(kill_any),
    "freeze-any": ShopFault(freeze_any),
    "locked-database": ShopFault(lock_database),
    "long-lock": ShopFault(lock_database_for_long, chance=0.04),
    "full-database": ShopFault(fill_database),
    "cut-connections": ShopFault(cut_connections),
    "gateway-down": ShopFault(stop_gateway),
    "deploy": ShopFault(deploy, chance=0.5),
    "rolling-deploy": ShopFault(deploy_gradually, chance=0.5),
    "prune": ShopFault(prune),
    "erase": ShopFault(erase),
    "hold": ShopFault(hold),
    "hold-from-the-start": ShopFault(hold_from_the_start, chance=0),  # Only a small shop has it.
    "deps-down": ShopFault(outage_of("deps"), chance=0.5),
    "webhook-down": ShopFault(outage_of("webhook"), chance=0.5),
}
