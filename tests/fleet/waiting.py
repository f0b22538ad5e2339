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
