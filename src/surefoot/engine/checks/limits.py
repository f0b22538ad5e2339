"""A tool's Limits. The check only looks; the call is counted by `start`, in the commit that writes it ahead."""

from surefoot.engine.checks import approval
from surefoot.engine.checks.proposal import Proposal, Refused
from surefoot.engine.reservations import Reservation
from surefoot.journal.counters import Claim, Level
from surefoot.limits import waiting
from surefoot.limits.limit import Demand, InvalidAmount, demands
from surefoot.tools import limited


async def check(call: Proposal) -> None:
    """Wait until the call fits, or settled calls leave it no room. Then it is refused, or a person decides."""
    execution = call.slot.execution
    if not (call.tool.limits and execution.writer and execution.is_counted) or _is_counted_already(call):
        return
    journal, tool = execution.writer.journal, limited(call.tool)
    while True:
        try:
            call.demands = await demands(call.tool.limits, tool, journal, call.scope.shared.labels, call.values)
        except InvalidAmount as error:
            raise Refused(str(error)) from None
        binding = [demand for demand in call.demands if not _is_approved(call, demand)]
        levels = await _settled_levels(call, binding) if binding else []
        if not waiting.has_ended([demand.counter for demand in call.demands]):
            break
    over = [(demand, level) for demand, level in zip(binding, levels, strict=True) if not demand.fits(level.settled)]
    for demand, _ in over:
        if demand.limit.over == "deny":
            raise Refused(demand.refusal())
    if over:  # An approval that was given without these figures does not cover them.
        call.over_limits = [*(call.approval.over_limits or () if call.approval else ()), *(d.identity for d, _ in over)]
        call.approval = None
        call.reasons += [demand.figures(level.used) for demand, level in over]


async def start(call: Proposal, *, durable: bool) -> None:
    """Write the call ahead and count it. If another has taken the room since the check, it is checked again."""
    slot = call.slot
    while not await slot.start(durable=durable, reservation=Reservation(slot.execution, slot.address, _claims(call))):
        await check(call)
        if call.over_limits:
            await approval.check(call)
    slot.execution.limited.append(slot.address)


def _claims(call: Proposal) -> list[Claim]:
    """One for each counter. Where several limits share one, the lowest that still binds is its ceiling."""
    claims = [Claim(each.counter, each.amount, each.most, _is_approved(call, each)) for each in call.demands]
    loosest_first = sorted(claims, key=lambda claim: (claim.approved, claim.most), reverse=True)
    return list({claim.counter.id: claim for claim in loosest_first}.values())


async def _settled_levels(call: Proposal, binding: list[Demand]) -> list[Level]:
    execution, address = call.slot.execution, call.slot.address
    assert execution.writer
    journal, wanted = execution.writer.journal, [demand.counter for demand in binding]

    def is_decided(levels: list[Level]) -> bool:
        pairs = list(zip(binding, levels, strict=True))
        is_refused = any(each.limit.over == "deny" and not each.fits(level.settled) for each, level in pairs)
        return is_refused or all(each.fits(level.used) or not each.fits(level.settled) for each, level in pairs)

    levels = await waiting.read_levels(journal, wanted)
    if is_decided(levels):
        return levels
    if address.in_hook or any(map(address.is_beneath, execution.limited)):
        # The call around this one may hold the room, or hold room that its holder waits for. So none comes back.
        return [Level(level.used, level.used) for level in levels]
    return await waiting.wait_until(journal, wanted, is_decided)


def _is_approved(call: Proposal, demand: Demand) -> bool:
    covered = call.approval and call.approval.over_limits
    return demand.limit.over == "approve" and bool(covered and demand.identity in covered)


def _is_counted_already(call: Proposal) -> bool:
    """A call that is entered again was counted at its first start, unless a person has said that it did not act."""
    slot = call.slot
    if not (slot.past and slot.past.was_cut_off):
        return False
    slot.execution.limited.append(slot.address)
    return slot.unknown_outcome(call.arguments).verdict != "rerun"
