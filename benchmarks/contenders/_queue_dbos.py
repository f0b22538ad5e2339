# requires: dbos
"""For queues.py: workflows of five steps that do nothing, on a DBOS queue that is polled every 50 ms."""

import asyncio
import json
import os
import sys
import time

from dbos import DBOS


@DBOS.step()
async def step(number: int) -> int:
    return number


@DBOS.workflow()
async def work() -> int:
    return sum([await step(number) for number in range(5)])


async def batch(count: int) -> None:
    handles = [await DBOS.enqueue_workflow_async("work", work) for _ in range(count)]
    for handle in reversed(handles):  # Each of them polls, so the last to end is asked first.
        assert await handle.get_result(polling_interval_sec=0.05) == 10


async def main(url: str, count: int) -> None:
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    await DBOS.register_queue_async("work", worker_concurrency=100, polling_interval_sec=0.05)
    await batch(20)
    print("ready", flush=True)
    await asyncio.to_thread(input)
    wall, cpu = time.perf_counter(), time.process_time()
    await batch(count)
    print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]), flush=True)
    await asyncio.to_thread(input)
    os._exit(0)


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
