"""Work that users' code starts inside a run becomes a part of that run, from whichever thread it is started."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from surefoot.bridge.loops import running_loop
from surefoot.bridge.threads import block_on
from surefoot.kernel.scope import Scope, current
from surefoot.kernel.trial import current_trial

T = TypeVar("T")


async def within(work: Callable[[Scope | None], Coroutine[Any, Any, T]]) -> T:
    """Call `work` with the scope that this code is inside of, on its run's loop; or with None."""
    around = current.get()
    if isinstance(around, Scope):  # As a new run it would have a new budget, and repeat side effects.
        around.execution.check_open(around.address.named(""))
    home = around or current_trial.get()  # What a scorer starts is a run of its own, under the evaluation's ceiling.
    loop = home.loop if home else None
    if loop and loop is not asyncio.get_running_loop():
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(within(work), loop))
    if around is None or loop is None:
        return await work(None)
    scope = await around.enter()
    with scope.execution.busy():
        return await work(scope)


def run_sync(work: Callable[[], Coroutine[Any, Any, T]], instead: str) -> T:
    """Run async work from sync code: on the loop of the run around it, if there is one."""
    if running_loop():
        raise RuntimeError(f"This would block the running event loop. Use `await {instead}` instead.")
    around = current.get()
    return block_on(work(), around.loop if around else None)
