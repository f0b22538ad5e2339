"""A tool's Limits. The check counts nothing: `start` does, in the commit that writes the call ahead."""

from surefoot.journal import Journal
from surefoot.journal.money.counters import Claim, Level
from surefoot.kernel.checks import approval
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.kernel.reservations import Reservation
from surefoot.limits import waiting
from surefoot.limits.limit import Demand, InvalidAmount, demands
from surefoot.tools import limited


async def check(call: Proposal) -> None:
    """Work out what the call is to count. Before a person is asked about it, see whether it fits."""
    run = call.slot.run
    if call.tool.limits and run.is_real and not call.is_counted:
        await _find_demands(call)
        if call.reasons or call.tool.requires_approval or run.is_fork:
            await _wait_for_room(call)


async def start(call: Proposal, *, durable: bool) -> None:
    """Write the call ahead and count it. Raises Refused, or pauses, if settled calls leave it no room."""
    slot = call.slot
    while not await slot.start(durable=durable, reservation=Reservation(slot.run, slot.address, _claims(call))):
        await _find_demands(call)
        await _wait_for_room(call)
        if call.over_limits:
            await approval.check(call)
    slot.run.side_effects.counted.append(slot.address)


async def dry_run(call: Proposal, journal: Journal) -> None:
    """For `runs.check`: what `check` would make of the call as the counters stand now. Nothing is written."""
    if call.tool.limits and not call.is_counted:
        await _find_demands(call, journal)
        binding = [demand for demand in call.demands if not _is_approved(call, demand)]
        _judge(call, binding, await waiting.read_levels(journal, [each.counter for each in binding]) if binding else [])


async def _find_demands(call: Proposal, read_only: Journal | None = None) -> None:
    tool = call.tool
    labels = call.scope.shared.labels
    journal = read_only or call.slot.run.recorder.journal
    try:
        call.demands = await demands(tool.limits, limited(tool), journal, labels, call.values, writes=not read_only)
    except InvalidAmount as error:
        raise Refused(str(error)) from None


async def _wait_for_room(call: Proposal) -> None:
    """Until the call fits, or settled calls leave it no room. Then it is refused, or given a reason to ask a person."""
    while True:
        binding = [demand for demand in call.demands if not _is_approved(call, demand)]
        levels = await _settled_levels(call, binding) if binding else []
        if not waiting.has_ended([demand.counter for demand in call.demands]):
            break
        await _find_demands(call)
    _judge(call, binding, levels)


def _judge(call: Proposal, binding: list[Demand], levels: list[Level]) -> None:
    over = [(demand, level) for demand, level in zip(binding, levels, strict=True) if not demand.fits(level.settled)]
    for demand, _ in over:
        if demand.limit.over == "deny":
            raise Refused(demand.refusal())
    if over:  # An approval that was given without these figures does not cover them.
        call.over_limits = [*(call.approval.over_limits or () if call.approval else ()), *(d.identity for d, _ in over)]
        call.approval = None
        call.reasons += [demand.figures(level.used) for demand, level in over]


def _claims(call: Proposal) -> list[Claim]:
    """One for each counter. Where several limits share one, the lowest that still binds is its ceiling."""
    claims = [Claim(each.counter, each.amount, each.most, _is_approved(call, each)) for each in call.demands]
    loosest_first = sorted(claims, key=lambda claim: (claim.approved, claim.most), reverse=True)
    return list({claim.counter.id: claim for claim in loosest_first}.values())


async def _settled_levels(call: Proposal, binding: list[Demand]) -> list[Level]:
    run, address = call.slot.run, call.slot.address
    journal, wanted = run.recorder.journal, [demand.counter for demand in binding]

    def is_decided(levels: list[Level]) -> bool:
        pairs = list(zip(binding, levels, strict=True))
        is_refused = any(each.limit.over == "deny" and not each.fits(level.settled) for each, level in pairs)
        return is_refused or all(each.fits(level.used) or not each.fits(level.settled) for each, level in pairs)

    levels = await waiting.read_levels(journal, wanted)
    if is_decided(levels):
        return levels
    if address.in_hook or any(map(address.is_beneath, run.side_effects.counted)):
        # The call around this one may hold the room, or hold room that its holder waits for. So none comes back.
        return [Level(level.used, level.used) for level in levels]
    return await waiting.wait_until(journal, wanted, is_decided)


def _is_approved(call: Proposal, demand: Demand) -> bool:
    covered = call.approval and call.approval.over_limits
    return demand.limit.over == "approve" and bool(covered and demand.identity in covered)
