"""For queues.py: runs of three replies and two tool calls on an embedded worker, with every default on."""

import asyncio
import json
import sys
import time
from typing import Any

from surefoot import Agent, configure
from surefoot.testing import FunctionModel
from surefoot.worker import Worker


async def look_up(number: int) -> int:
    """Find a record."""
    return number


async def reply(messages: list[Any], info: object) -> object:
    results = sum(message["role"] == "tool" for message in messages)
    return "Done." if results == 2 else {"tool_calls": [{"name": "look_up", "arguments": {"number": results}}]}


async def batch(worker: Worker, count: int) -> None:
    handles = [await worker.submit("clerk", "Look them up.") for _ in range(count)]
    for handle in reversed(handles):
        assert (await handle.result()).tool_calls_made == ["look_up"] * 2


async def main(url: str, count: int) -> None:
    configure(db=url)
    async with Worker([Agent("clerk", llm=FunctionModel(reply), tools=[look_up])]) as worker:
        await batch(worker, 20)
        print("ready", flush=True)
        await asyncio.to_thread(input)
        wall, cpu = time.perf_counter(), time.process_time()
        await batch(worker, count)
        print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]), flush=True)
        await asyncio.to_thread(input)


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
