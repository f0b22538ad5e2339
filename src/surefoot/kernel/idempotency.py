"""A call's idempotency key."""

from surefoot.journal.codec import digest
from surefoot.journal.log.address import Address
from surefoot.kernel.run import Run


def key_of(run: Run, address: Address) -> str:
    return digest(f"{run.id} {address}".encode(), 16)
