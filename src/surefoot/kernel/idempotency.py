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


async def key_of_new_call(run: Run, address: Address, is_same: Callable[[str, Json], bool]) -> str:
    """The key for a call's first attempt.

    Format 2 told the model that a call had failed when only its answer was lost. The model's repeats of such a call
    get that call's key, until one has succeeded.
    """
    if run.recorder.is_storing and _lost_key(run.id, run.log, is_same):
        await run.recorder.flush()  # This pass may have made such a repeat already.
        stored = await run.recorder.journal.load(run.id)
        if key := _lost_key(run.id, stored.log, is_same):
            return key
    return key_of(run, address)


def _lost_key(run_id: str, log: Log, is_same: Callable[[str, Json], bool]) -> str | None:
    key = None
    for effect in log.effects.values():
        if not effect.result:
            continue
        is_lost_in_format_2 = not effect.key and ("lost" in effect.result or effect.repeats)
        is_later_repeat = key and effect.key == key
        if (is_lost_in_format_2 or is_later_repeat) and is_same(effect.name, effect.arguments or {}):
            has_failed = "is_error" in log.contents[effect.result["message"]]
            own_key = effect.key or _key_in_format_2(run_id, effect.repeats or effect.address)
            key = own_key if has_failed else None
    return key


def _key_in_format_2(run_id: str, address: Address) -> str:
    """Formats 1 and 2 did not store keys. The calls that they began keep the ones that they had."""
    return digest(f"{run_id} {address}".encode(), 16)
