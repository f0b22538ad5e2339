"""Effects that their caller gave a key: each is done once in a pass, however often its key is used."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from surefoot.errors import Pause, UsageError
from surefoot.journal.log.address import Address
from surefoot.kernel import Scope, key_in_use

T = TypeVar("T")
LONGEST_KEY = 1000


@dataclass(slots=True)
class _Use:
    """The first use of a key in this pass."""

    what: object
    done: asyncio.Event
    value: Any = None
    error: BaseException | None = None


class KeysInUse:
    """The keys that one block has used in this pass. Those of earlier passes are in the journal."""

    def __init__(self) -> None:
        self._uses: dict[Address, _Use] = {}

    async def once(
        self, scope: Scope, key: str | None, what: T, is_same: Callable[[T], bool], do: Callable[[], Awaitable[Any]]
    ) -> Any:
        """What `do` gives. If the key has been used for the same thing before, what it gave or raised then.

        `what` describes the effect, and `is_same` is given the description from the key's first use. Raises UsageError
        if that was something else.
        """
        if key is None:
            return await do()
        if not isinstance(key, str) or not 0 < len(key) <= LONGEST_KEY:
            raise UsageError(f"key must be text of 1 to {LONGEST_KEY:,} characters, not {key!r:.80}.")
        address = scope.address.keyed(key)
        while use := self._uses.get(address):
            if not (isinstance(use.what, type(what)) and is_same(use.what)):
                raise key_in_use(key)
            await use.done.wait()
            if self._uses.get(address) is use:
                return self._repeated(scope, key, use)

        use = self._uses[address] = _Use(what, asyncio.Event())
        try:
            use.value = await do()
        except BaseException as error:
            use.error = error
            if not (isinstance(error, Pause) or address in scope.run.side_effects.started):
                del self._uses[address]  # Nothing has happened that a second try could repeat.
            raise
        finally:
            use.done.set()
        return use.value

    def _repeated(self, scope: Scope, key: str, use: _Use) -> Any:
        if not isinstance(use.error, asyncio.CancelledError):
            if use.error:
                raise use.error
            return use.value
        if scope.address.keyed(key) in scope.run.waiting:  # The cancellation has left it in doubt.
            raise Pause
        raise UsageError(f"The call with the key {key!r:.80} was cancelled. Enter the run again to get its result.")
