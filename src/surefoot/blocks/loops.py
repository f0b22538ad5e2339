"""A block's code may run in any thread and on any event loop, while its run lives on one."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from surefoot.bridge.loops import running_loop
from surefoot.bridge.threads import block_on, on_loop
from surefoot.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


def wait_on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T], instead: str) -> T:
    """Wait in sync code for `work` on that loop. Raises UsageError, which names `instead`, if this would block it."""
    if running_loop() is loop:
        work.close()
        raise UsageError(f"This would block the event loop that the run is on. In async code use `{instead}`.")
    return block_on(work, loop)


def staying_on_this_loop(fn: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """An async function that runs on the present loop from wherever it is awaited. Its connections belong there."""
    loop = asyncio.get_running_loop()

    @wraps(fn)
    async def back_on_its_loop(*args: P.args, **kwargs: P.kwargs) -> T:
        return await on_loop(loop, fn(*args, **kwargs))

    return back_on_its_loop
