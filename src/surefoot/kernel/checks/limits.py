"""A tool's Limits. The check counts nothing: `start` does, in the commit that writes the call ahead."""

from collections.abc import Awaitable
from decimal import Decimal

from surefoot.journal import Journal
from surefoot.journal.money.counters import ZERO, Claim, Level
from surefoot.kernel.checks import approval
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.kernel.reservations import Reservation
from surefoot.kernel.room import wait_for_room
from surefoot.limits import waiting
from surefoot.limits.demands import Demand, InvalidAmount, demands
from surefoot.limits.limit import Counting
from surefoot.tools import limited


def check(call: Proposal) -> Awaitable[None] | None:
    """Work out what the call is to count. Before a person is asked about it, see whether it fits."""
    return _check_demands(call) if call.tool.limits and call.slot.run.is_real and not call.is_counted else None


async def _check_demands(call: Proposal) -> None:
    await _find_demands(call)
    if call.reasons or call.approval or call.tool.requires_approval or call.slot.run.is_fork:
        await _wait_for_room(call)


async def start(call: Proposal, *, durable: bool) -> None:
    """Write the call ahead and count it. Raises Refused, or pauses, if settled calls leave it no room."""
    slot = call.slot
    while True:
        if slot.oversight:
            slot.oversight.excesses = call.excesses
        if await slot.start(durable=durable, reservation=Reservation(slot.run, slot.address, _claims(call))):
            break
        await _find_demands(call)
        await _wait_for_room(call)
        if call.excesses and not call.approval:
            await approval.check(call)
    slot.run.side_effects.counted.append(slot.address)


async def dry_run(call: Proposal, journal: Journal) -> None:
    """For `runs.check`: what `check` would make of the call as the counters stand now. Nothing is written."""
    if call.tool.limits and not call.is_counted:
        await _find_demands(call, journal)
        _judge(call, await waiting.read_levels(journal, [demand.counter for demand in call.demands]))
        if not call.approval:
            call.reasons += [excess.sentence() for excess in call.excesses]


async def _find_demands(call: Proposal, read_only: Journal | None = None) -> None:
    scope = call.scope
    journal = read_only or scope.run.recorder.journal
    counting = await Counting.of(limited(call.tool), scope.setup.name, journal, writes=not read_only)
    try:
        call.demands = await demands(counting, scope.shared.labels, call.values)
    except InvalidAmount as error:
        raise Refused(str(error)) from None


async def _wait_for_room(call: Proposal) -> None:
    """Until the call fits, or settled calls leave it no room. Then it is refused, or is to be put to a person."""
    while True:
        levels = await _settled_levels(call)
        if not waiting.has_ended([demand.counter for demand in call.demands]):
            break
        await _find_demands(call)
    _judge(call, levels)


def _judge(call: Proposal, levels: list[Level]) -> None:
    """Refuse the call, or note the Limits that it goes over. An approval covers only the totals that it showed."""
    over = [(each, level) for each, level in zip(call.demands, levels, strict=True) if _is_over(each, level)]
    for demand, _ in over:
        if demand.limit.over == "deny":
            raise Refused(demand.refusal())
    call.excesses = [demand.excess(level.used) for demand, level in over]
    if not all(_fits(call, demand, level.settled) for demand, level in over):
        call.approval = None


def _claims(call: Proposal) -> list[Claim]:
    """One for each counter. Where several Limits share one, it is the claim with the lowest ceiling."""
    claims = [_claim(call, demand) for demand in call.demands]
    loosest_first = sorted(claims, key=lambda claim: claim.ceiling, reverse=True)
    return list({claim.counter.id: claim for claim in loosest_first}.values())


def _claim(call: Proposal, demand: Demand) -> Claim:
    approved_total = None
    if call.approval and demand.limit.over == "approve":
        approved_total = call.approval.approved_total(demand.identity)
    return Claim(demand.counter, demand.amount, demand.most, approved_total or ZERO)


def _fits(call: Proposal, demand: Demand, used: Decimal) -> bool:
    return demand.total(used) <= _claim(call, demand).ceiling


def _is_over(demand: Demand, level: Level) -> bool:
    return demand.total(level.settled) > demand.most


async def _settled_levels(call: Proposal) -> list[Level]:
    """The counters' levels, once the calls that are under way can no longer change whether this one fits."""
    run = call.slot.run
    address = call.slot.address
    wanted = [demand.counter for demand in call.demands]

    def is_decided(levels: list[Level]) -> bool:
        pairs = list(zip(call.demands, levels, strict=True))
        if any(each.limit.over == "deny" and _is_over(each, level) for each, level in pairs):
            return True
        return all(_fits(call, each, level.used) == _fits(call, each, level.settled) for each, level in pairs)

    levels = await waiting.read_levels(run.recorder.journal, wanted)
    if is_decided(levels):
        return levels
    if address.in_hook or any(map(address.is_beneath, run.side_effects.counted)):
        # The call around this one may hold the room, or hold room that its holder waits for. So none comes back.
        return [Level(level.used, level.used) for level in levels]
    return await wait_for_room(call.slot, wanted, is_decided)
