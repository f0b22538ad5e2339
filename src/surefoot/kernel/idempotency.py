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
    if recorded and (key := recorded.key or recorded.implied_key):
        return key
    if not run.recorder.is_storing:  # A replay has neither that secret nor that moment.
        return digest(f"{run.id} {address}".encode(), 16)
    created = round(run.recorder.writer.row.started * 1_000_000)
    return digest(b"%b %b" % (run.vault.key, f"{run.id} {created} {address}".encode()), 16)


async def inherited_key(run: Run, is_same: Callable[[str, Json], bool]) -> str | None:
    """The key that a call's first attempt takes over from an earlier call, if any.

    It does so if the model was told that the same call had failed, though it may have acted.
    """
    if not (run.recorder.is_storing and _lost_key(run.log, is_same)):
        return None
    await run.recorder.flush()  # This pass may have made such a repeat already.
    stored = await run.recorder.journal.load(run.id)
    return _lost_key(stored.log, is_same)


def _lost_key(log: Log, is_same: Callable[[str, Json], bool]) -> str | None:
    """The one of the log's `lost_keys` that this call was last made under, unless it succeeded then."""
    found = None
    for effect in log.effects.values():
        key = effect.key or effect.implied_key
        if effect.result and key in log.lost_keys and is_same(effect.name, effect.arguments or {}):
            has_failed = "is_error" in log.contents[effect.result["message"]]
            found = key if has_failed else None
    return found
