"""The shop's staff, who decide whatever is pending. They note each approval before they give it."""

import time
from contextlib import suppress
from dataclasses import dataclass

from surefoot import runs
from surefoot.errors import UsageError
from tests.simulation.auditor import needs_two
from tests.simulation.shop.tools import marker_of

ENDINGS = ("done", "failed", "cancelled")
FINANCE = ["finance"]
ROUNDS_LEFT_ALONE = 10  # How often the staff pass over a doubt that may yet settle itself.


@dataclass
class Approved:
    invoice: str
    amount: int
    at: float  # By `time.monotonic`.
    is_over_limit: bool  # The item gave that as its reason.
    by: str = "ann"


def waits_for_staff(item):
    """Whether it stays pending until they see to it."""
    return not item.expires_at and item.kind != "held"


async def decide(world, order, item):
    world.items_seen[order.id].add(item.id)
    try:
        await DECISIONS[item.kind](world, order, item)
    except UsageError as error:  # The run may have moved on, or been erased, since the item was listed.
        world.note(order.id, f"a decision is refused: {error}", is_progress=False)


async def approve_or_deny(world, order, item):
    invoice = world.plan.invoices[item.arguments["invoice"]]
    world.note(invoice.id, f"the staff {invoice.verdict} it")
    if invoice.verdict == "deny":
        world.excused.add(invoice.id)
        await runs.deny(item.run_id, item.id, "Not this one.", by="ann")
        return
    if "The edit could not run" in (item.reason or ""):
        invoice.verdict = "approve"  # A Limit has filled up meanwhile. They do not insist.
    edited = item.arguments | {"amount": invoice.amount - 5} if invoice.verdict == "edit" else None
    if needs_two(world, invoice):
        await approve_in_twos(world, order, item, edited)
        return
    amount = (edited or item.arguments)["amount"]
    world.approvals.append(Approved(invoice.id, amount, time.monotonic(), bool(item.reason)))
    await runs.approve(item.run_id, item.id, edited, by="ann")


async def approve_in_twos(world, order, item, edited):
    """One approval in each round. Ann goes first, and then Bob, whose edit has Ann approve once more."""
    if not item.approvals:
        for name, roles in [(order.customer, FINANCE), ("intern", []), (None, FINANCE)]:
            with suppress(UsageError):
                await runs.approve(item.run_id, item.id, by=name, roles=roles)
                return  # It should have been refused. The judge will find the payment.
    name = "bob" if item.approvals == ["ann"] else "ann"
    arguments = edited if name == "bob" else None
    amount = (arguments or item.arguments)["amount"]
    world.approvals.append(Approved(item.arguments["invoice"], amount, time.monotonic(), bool(item.reason), name))
    await runs.approve(item.run_id, item.id, arguments, by=name, roles=FINANCE, version=item.version)
    with suppress(UsageError):  # A second click must not count as a second person.
        await runs.approve(item.run_id, item.id, by=name.upper(), roles=FINANCE)


async def leave_held(world, order, item):
    world.note(order.id, f"{item.tool} is held", is_progress=False)


async def settle_doubt(world, order, item):
    """Ask the bank, which from then on refuses what is still on its way."""
    is_cancelled_mcp_call = item.tool == "pay_mcp" and (await runs.get(item.run_id)).status == "cancelled"
    if world.requests_under_way[order.id]:  # An owner that has been replaced may be about to wake up.
        return
    invoice = invoice_in_doubt(order, item)
    if invoice and _is_left_alone(world, world.plan.invoices[invoice], item):
        return
    with world.bank.lock:
        receipt = invoice and world.bank.look_up(invoice, transit=0)
        if is_cancelled_mcp_call and not receipt:
            world.bank.stop_next(invoice)  # The call may not have reached the gateway yet, which is where it is dated.
    world.note(invoice or order.id, f"{item.tool} is in doubt, and the staff find {receipt or 'nothing'}")
    if receipt:
        await runs.resolve(item.run_id, item.id, receipt, by="ann")
    else:
        await runs.resolve(item.run_id, item.id, rerun=True, by="ann")


def _is_left_alone(world, invoice, item):
    """Some doubts have to settle themselves, or the shop is stuck. Over the others, the staff race the look-up."""
    status, _ = world.statuses[item.run_id]
    is_given_up = any("a person has to decide" in note for _, note in item.tried)
    may_need_a_person = status in ENDINGS or is_given_up or world.lost_times  # The last: after a restore.
    if invoice.tool not in world.plan.rules.reconciled or may_need_a_person:
        return False
    world.times_seen[item.run_id, item.id] += 1
    return invoice.is_left_to_look_up or world.times_seen[item.run_id, item.id] < ROUNDS_LEFT_ALONE


def invoice_in_doubt(order, item):
    """The id of the invoice that an item of kind `unknown_outcome` is about, or None for an errand."""
    return order.deposit.id if item.tool == "deposit" else item.arguments.get("invoice")


async def supply_value(world, order, item):
    value = f"For {order.id}, {marker_of(order.tenant)}. Write to {order.payee} about it."
    world.note(order.id, f"the staff see to {item.tool}", is_progress=False)
    if item.prompt:
        await runs.answer(item.run_id, item.id, value, by="ann")
    elif item.key == "courier":
        # The customer's other order may take it, so the next signal must not look like a repeat.
        await runs.signal(item.key, [value, len(world.history)], labels=order.labels)
    elif item.key:
        await runs.signal(item.key, value)


DECISIONS = {"approval": approve_or_deny, "unknown_outcome": settle_doubt, "input": supply_value, "held": leave_held}
