"""Time limits that share a timer."""

import asyncio

import pytest

from surefoot.deadlines import Deadline


async def wait_forever(seconds):
    with Deadline(seconds):
        await asyncio.Event().wait()


async def test_each_block_ends_at_its_own_time_whatever_the_order_of_entry():
    loop = asyncio.get_running_loop()
    with Deadline(0.001):  # It leaves a timer behind, which finds nothing due.
        pass

    async def is_on_time(seconds):
        start = loop.time()
        with pytest.raises(TimeoutError):
            await wait_forever(seconds)
        return loop.time() - start >= seconds - 0.001 and not asyncio.current_task().cancelling()

    patient = asyncio.create_task(wait_forever(3600))
    assert await asyncio.gather(*map(is_on_time, (0.03, 0.01, 0.02, 0.01, -1))) == [True] * 5
    assert await is_on_time(0.01) and not patient.done()
    patient.cancel()
    with pytest.raises(asyncio.CancelledError):
        await patient


async def test_a_cancellation_at_the_same_moment_wins():
    async def cancelled_as_it_expires():
        with Deadline(0):
            try:
                await asyncio.Event().wait()
            finally:
                asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(cancelled_as_it_expires())


async def test_it_cancels_nothing_between_blocks_and_can_be_restarted():
    deadline = Deadline(0)
    with deadline:
        pass
    await asyncio.sleep(0.002)
    with pytest.raises(TimeoutError), deadline:
        await asyncio.Event().wait()
    assert deadline.has_expired
    deadline.restart(3600)
    with deadline:
        await asyncio.sleep(0.002)
    assert not deadline.has_expired


def test_it_works_on_each_new_loop_of_a_thread():
    for _ in range(2):
        with pytest.raises(TimeoutError):
            asyncio.run(wait_forever(0.001))
