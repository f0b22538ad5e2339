"""What serving an agent over HTTP adds to the time to its first text, and the memory that open streams take.

python benchmarks/serving.py [STREAMS]      1000 by default; 0 measures only the time

The model is the scripted one of server.py. It, the server and this client are three processes on loopback.
"""

import asyncio
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from pathlib import Path

import aiohttp
import psutil

from surefoot import Agent, Model, Price
from surefoot.server import Caller, standalone
from surefoot.worker import Worker

TRIES = 100
SHORT = "id=1 chunks=3 latency=0.02 gap=0.005"
LONG = "id=1 chunks=6 gap=10"  # Each stream gets a word every ten seconds, so that all are open at once.


def make_agent(url: str) -> Agent:
    model = Model("openai/bench", base_url=url, api_key="x", price=Price(1, 1))
    return Agent("bench", "Answer.", llm=model, memory=False)


def authenticate(request) -> Caller:
    return Caller(name := request.headers.get("x-user", "one"), {"customer": name})


async def events_in(response: aiohttp.ClientResponse) -> AsyncIterator[dict]:
    response.raise_for_status()
    async for line in response.content:
        if line.startswith(b"data: {"):
            yield json.loads(line[6:])


async def plain_routes(session: aiohttp.ClientSession, task: str, user: str = "one") -> AsyncIterator[str]:
    async with session.post("/agents/bench/runs", json={"task": task}, headers={"x-user": user}) as response:
        run_id = (await response.json())["run_id"]
    async with session.get(f"/runs/{run_id}/events", headers={"x-user": user}) as response:
        async for event in events_in(response):
            yield event.get("text", "")


async def ai_sdk(session: aiohttp.ClientSession, task: str) -> AsyncIterator[str]:
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": task}]}
    async with session.post(
        "/agents/bench/ai-sdk", json={"id": os.urandom(8).hex(), "messages": [message]}
    ) as response:
        async for chunk in events_in(response):
            yield chunk.get("delta", "")


async def in_process(agent: Agent, task: str) -> AsyncIterator[str]:
    async with aclosing(agent.stream(task)) as events:
        async for event in events:
            yield event.text if event.type == "text" else ""


async def read(texts: AsyncIterator[str], on_first: Callable[[], object] = lambda: None) -> float:
    """Read a whole answer and check it. Gives the seconds to its first text."""
    began, first, answer = time.perf_counter(), 0.0, ""
    async for text in texts:
        if text and not answer:
            first = time.perf_counter() - began
            on_first()
        answer += text
    assert answer.startswith("done 1 0 w0 w1 w2"), answer
    return first


async def measure(model_url: str, url: str, server: psutil.Process, streams: int) -> None:
    agent, limits = make_agent(model_url), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), timeout=limits) as session:
        ways = {
            "agent.stream, in process": lambda: in_process(agent, SHORT),
            "POST /runs, then GET /events": lambda: plain_routes(session, SHORT),
            "POST /ai-sdk": lambda: ai_sdk(session, SHORT),
        }
        rounds = [[await read(way()) for way in ways.values()] for _ in range(TRIES)]
        medians = [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]
        for name, median in zip(ways, medians, strict=True):
            print(f"First text, {name}: {median:.1f} ms ({median - medians[0]:+.1f})")

        if not streams:
            return
        idle, started = server.memory_info().rss, []
        readers = [read(plain_routes(session, LONG, f"u{n}"), lambda: started.append(1)) for n in range(streams)]
        tasks, peak, most_open = [*map(asyncio.create_task, readers)], 0, 0
        while (await asyncio.wait(tasks, timeout=0.25))[1]:
            peak = max(peak, server.memory_info().rss)
            most_open = max(most_open, len(started) - sum(task.done() for task in tasks))
        await asyncio.gather(*tasks)
        print(f"Streams open at once: {most_open}. Memory: {idle / 1e6:.0f} MB before, {peak / 1e6:.0f} MB at most")


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if sys.argv[1:2] == ["--serve"]:
        worker = Worker([make_agent(sys.argv[2])], concurrency=max(1, int(sys.argv[3])))
        return asyncio.run(standalone.serve(worker, "127.0.0.1", 0, authenticate))
    streams, pipes = int(sys.argv[1]) if sys.argv[1:] else 1000, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    print(f"Load average: {os.getloadavg()[0]:.1f}")
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name("server.py")], text=True, stderr=subprocess.DEVNULL, **pipes
        ) as model,
    ):
        model_url = model.stdout.readline().strip()
        os.environ["SUREFOOT_DB"] = f"{folder}/served.db"
        with subprocess.Popen(
            [sys.executable, __file__, "--serve", model_url, str(streams)], text=True, **pipes
        ) as server:
            try:
                url = server.stdout.readline().split()[-1]
                os.environ["SUREFOOT_DB"] = f"{folder}/direct.db"
                asyncio.run(measure(model_url, url, psutil.Process(server.pid), streams))
            finally:
                server.terminate()
    return None


if __name__ == "__main__":
    main()
