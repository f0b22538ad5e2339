import asyncio

import pytest

from surefoot.skills import arun_skill, run_skill


@pytest.fixture(params=["sync", "async", "sync in a running loop"])
def run(request):
    """Each way to run a skill to its end, as a plain function."""

    async def notebook(*args, **options):
        return run_skill(*args, **options)

    if request.param == "sync":
        return run_skill
    start = arun_skill if request.param == "async" else notebook
    return lambda *args, **options: asyncio.run(start(*args, **options))
