"""Work that users' code starts inside a run becomes a part of that run, from whichever thread it is started."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from surefoot.bridge.loops import running_loop
from surefoot.bridge.threads import block_on, on_loop
from surefoot.kernel.caught_pauses import call_for_code
from surefoot.kernel.opening import sponsor
from surefoot.kernel.scope import Scope, current
from surefoot.kernel.threads import surroundings

T = TypeVar("T")


async def within(work: Callable[[Scope | None], Coroutine[Any, Any, T]]) -> T:
    """Call `work` with the scope that this code is inside of, on that run's loop. Outside any run it gets None.

    Raises RunCancelledError if the run has ended: a new run would get a new budget, and repeat side effects.
    """
    around = surroundings()
    if isinstance(around, Scope):
        around.run.check_open(around.address.named(""))
    home = around or sponsor.get()
    loop = home.loop if home else None
    if loop and loop is not asyncio.get_running_loop():
        return await on_loop(loop, within(work))
    if around is None or loop is None:
        return await work(None)
    scope = await around.enter()
    with scope.run.busy():
        return await call_for_code(scope.run, scope.address, work(scope))


def run_sync(work: Callable[[], Coroutine[Any, Any, T]], instead: str) -> T:
    """Run async work from sync code: on the loop of the run around it, if there is one.

    Raises RuntimeError inside a running event loop, and names `instead` as the thing to await.
    """
    if running_loop():
        raise RuntimeError(f"This would block the running event loop. Use `await {instead}` instead.")
    around = current.get()
    return block_on(work(), around.loop if around else None)
