"""Recording a value that could differ next time, such as today's date, so that a resume gets the same one."""

from collections.abc import Awaitable, Callable
from typing import Any

from surefoot.errors import UsageError
from surefoot.guardrails.scrubbing import scrub_unread
from surefoot.journal.codec import plain
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Head, Result
from surefoot.journal.reading.tree import Node
from surefoot.kernel import failures
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot


async def record(
    scope: Scope,
    name: str,
    fn: Callable[[], object],
    *,
    source: str | None = None,
    is_users: bool = False,
    address: Address | None = None,
    key: str | None = None,
) -> Any:
    """The value of `fn()`, sync or async, as JSON data. When the run is gone through again, `fn` is not called.

    Args:
        source: Tells apart records of one name, such as those of two instruction functions.
        is_users: The value is the user's own data, which no guard has read yet.
        address: Where it stands, if not at the scope's next place.
        key: What it is known by, if not by its place.

    Raises:
        UsageError: If the value is not JSON data. Whatever `fn` raises is recorded, and raised again on a resume.
    """
    slot = _slot(scope, name, source, address, key)
    if slot.is_served:
        return scope.unmask(plain(slot.recorded()["value"]))
    slot.enter()
    await scope.run.go_live(slot.address, None)
    try:
        value = await scope.at(slot.address).inside(fn)
    except Exception as error:
        if not failures.stopper(error):
            await slot.fail(error)
        raise
    slot.check_beneath()
    slot.leave()
    masked = await as_stored(slot, value, is_users=is_users)
    await slot.finish({"value": masked})
    return scope.unmask(plain(masked))


async def record_result(scope: Scope, name: str, make: Callable[[], Awaitable[Result]]) -> Result:
    """`record` for a client that makes and masks the stored result itself. An error is not recorded."""
    slot = _slot(scope, name)
    if slot.is_served:
        return slot.recorded()
    slot.enter()
    await scope.run.go_live(slot.address, None)
    result = await make()
    await slot.finish(result)
    return result


async def as_stored(slot: Slot, value: object, *, is_users: bool) -> object:
    """A value as masked JSON data. Raises UsageError if it has no such form."""
    try:
        data = plain(value)
        if is_users:
            return await scrub_unread(slot.scope.setup.guards, slot.run.vault, data)
        return slot.scope.scrub(data)
    except (ValueError, RecursionError) as error:
        done = " It has run, so a resume will ask what it returned." if slot.attempts else ""
        raise UsageError(f"{slot.name} gave a value that cannot be stored as JSON: {error}.{done}") from None


def _slot(
    scope: Scope, name: str, source: str | None = None, address: Address | None = None, key: str | None = None
) -> Slot:
    def is_this(node: Node) -> bool:
        return bool(node.effect and node.effect.name == name and node.effect.source in (None, source))

    head: Head = {"kind": "record", "name": name, "request": {}}
    if source:
        head["source"] = source
    return Slot(scope, address or scope.place("record", is_this, key=key), head)
