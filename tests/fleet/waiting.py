import asyncio

from surefoot import runs
from surefoot.callbacks import resolved


async def until(check):
    async with asyncio.timeout(120):
        while not await resolved(check()):
            await asyncio.sleep(0.05)


async def reaches(handle, status):
    async with asyncio.timeout(120):
        while (run := await runs.get(handle.run_id)).status != status:
            await asyncio.sleep(0.05)
    return run


async def has_finished(run_id, tool):
    """Wait until the journal has the result of a call."""

    async def is_recorded():
        return any((effect.name, effect.status) == (tool, "finished") for effect in (await runs.get(run_id)).effects)

    await until(is_recorded)
