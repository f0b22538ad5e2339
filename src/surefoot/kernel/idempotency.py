"""A call's idempotency key: the same for every attempt at that call, and different for every other call anywhere."""

from collections.abc import Callable

from surefoot.journal.codec import digest
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import Log
from surefoot.kernel.run import Run
from surefoot.types import Json


def key_of(run: Run, address: Address) -> str:
    """The key of the call at this address.

    It is made from the journal's own secret and the moment at which the run was created, so a run's id that is used
    again gives other keys. It is not random, so that a journal which is restored from a backup gives the same ones.
    """
    recorded = run.log.effects.get(address)
    if recorded and recorded.key:
        return recorded.key
    if (recorded and recorded.attempts) or not run.recorder.is_storing:
        return _key_in_format_2(run.id, (recorded and recorded.repeats) or address)
    created = round(run.recorder.writer.row.started * 1_000_000)
    return digest(b"%b %b" % (run.vault.key, f"{run.id} {created} {address}".encode()), 16)


def key_of_lost_call(run_id: str, log: Log, is_same: Callable[[str, Json], bool]) -> str | None:
    """If this repeats a call that format 2 told the model had failed, though it may have acted: that call's key."""
    lost: Address | None = None
    for effect in log.effects.values():
        if not effect.result or effect.key or not ("lost" in effect.result or effect.repeats):
            continue
        if is_same(effect.name, effect.arguments or {}):
            has_failed = "is_error" in log.contents[effect.result["message"]]
            lost = (effect.repeats or effect.address) if has_failed else None
    return lost and _key_in_format_2(run_id, lost)


def _key_in_format_2(run_id: str, address: Address) -> str:
    """Formats 1 and 2 did not store keys. The calls that they began keep the ones that they had."""
    return digest(f"{run_id} {address}".encode(), 16)
