"""Values that several agents share."""

from collections.abc import Callable
from typing import Any

from surefoot.callbacks import resolved


class SharedMemorySpace:
    """A dict in this process. Tools reach it as `ctx.shared_memory`; an answer is stored as `<agent name>_output`."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._subscribers: dict[str, list[Callable[[str, Any], Any]]] = {}

    async def put(self, key: str, value: Any) -> None:
        self._values[key] = value
        for callback in list(self._subscribers.get(key, ())):
            await resolved(callback(key, value))

    async def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    async def get_all(self) -> dict[str, Any]:
        return dict(self._values)

    def subscribe(self, key: str, callback: Callable[[str, Any], Any]) -> None:
        """Call `callback(key, value)`, sync or async, after each `put` of `key`."""
        self._subscribers.setdefault(key, []).append(callback)
