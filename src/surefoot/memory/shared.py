"""Values that several agents share."""

from collections.abc import Callable, Mapping
from typing import Any

from surefoot.callbacks import resolved
from surefoot.memory.labels import ByLabels

Subscriber = Callable[[str, Any], object]


class SharedMemorySpace:
    """A dict in this process. Tools reach it as `ctx.shared_memory`; an answer is stored as `<agent name>_output`.

    A run reads only what was put under the same labels, or under none. Your own code, which holds the space
    itself, reads the latest value that anybody put.
    """

    def __init__(self) -> None:
        self._latest: dict[str, Any] = {}
        self._unlabelled: dict[str, Any] = {}
        self._labelled: ByLabels[_LabelledSpace] = ByLabels()
        self._subscribers: dict[str, list[Subscriber]] = {}

    async def put(self, key: str, value: Any) -> None:
        """Store a value, and then call the key's subscribers in turn."""
        self._unlabelled[key] = value
        await self._publish(key, value)

    async def get(self, key: str, default: Any = None) -> Any:
        """The value of a key, or `default` if it has none."""
        return self._latest.get(key, default)

    async def get_all(self) -> dict[str, Any]:
        """A copy of all the keys and their values."""
        return dict(self._latest)

    def subscribe(self, key: str, callback: Subscriber) -> None:
        """Call `callback(key, value)`, sync or async, after each `put` of `key`."""
        self._subscribers.setdefault(key, []).append(callback)

    async def _publish(self, key: str, value: object) -> None:
        self._latest[key] = value
        for callback in list(self._subscribers.get(key, ())):
            await resolved(callback(key, value))


class _LabelledSpace(SharedMemorySpace):
    """A space as the runs with one set of labels see it: their own values, in front of those with no labels."""

    def __init__(self, whole: SharedMemorySpace) -> None:
        super().__init__()
        self._whole = whole

    async def put(self, key: str, value: Any) -> None:
        await self._publish(key, value)
        await self._whole._publish(key, value)

    async def get(self, key: str, default: Any = None) -> Any:
        return self._latest.get(key, self._whole._unlabelled.get(key, default))

    async def get_all(self) -> dict[str, Any]:
        return self._whole._unlabelled | self._latest


class _UnlabelledSpace(SharedMemorySpace):
    """A space as the runs with no labels see it, once others have put their own values there."""

    def __init__(self, whole: SharedMemorySpace) -> None:
        self._latest = whole._unlabelled
        self._subscribers = whole._subscribers
        self._whole = whole

    async def put(self, key: str, value: Any) -> None:
        await self._whole.put(key, value)


def space_for(space: SharedMemorySpace, labels: Mapping[str, str]) -> SharedMemorySpace:
    """The space as a run with these labels may use it."""
    if not labels:
        return _UnlabelledSpace(space) if space._labelled else space
    part = space._labelled.get(labels) or _LabelledSpace(space)
    space._labelled.put(labels, part)
    return part
