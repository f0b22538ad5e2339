import asyncio
import contextlib
import json
import os
import sys

import aiohttp
import pytest
import uvicorn

from surefoot import configure, loopback
from tests.server import desk
from tests.support import ROOT
from tests.support.ports import free_port

DESK, AUTH = "tests.server.desk:desk", ("--auth", "tests.server.desk:authenticate")


class Client:
    """Calls a server as one of `desk.CALLERS`."""

    def __init__(self, url, session, who=None):
        self.url, self.session, self.who = url, session, who

    def as_(self, who):
        return Client(self.url, self.session, who)

    def at(self, url):
        return Client(url, self.session, self.who)

    def open(self, path, body=None, headers=None, **options):
        headers = ({"Authorization": f"Bearer {self.who}"} if self.who else {}) | (headers or {})
        method = options.pop("method", "GET" if body is None and "data" not in options else "POST")
        return self.session.request(method, self.url + path, json=body, headers=headers, **options)

    async def call(self, path, body=None, **options):
        """The status, and the body: JSON, the data of each event, or else its bytes."""
        async with self.open(path, body, **options) as response:
            if response.content_type == "text/event-stream":
                return response.status, [event async for event in events_in(response)]
            if response.status == 204:
                return 204, None
            is_json = response.content_type == "application/json"
            return response.status, await (response.json() if is_json else response.read())

    async def ok(self, path, body=None, **options):
        status, answer = await self.call(path, body, **options)
        assert status in (200, 202, 204), answer
        return answer

    async def refused(self, path, body=None, **options):
        status, answer = await self.call(path, body, **options)
        assert answer["error"]["status"] == status and answer["error"]["message"]
        return status, answer["error"]["type"]

    async def start(self, task, agent="desk", **fields):
        return (await self.ok(f"/agents/{agent}/runs", {"task": task, **fields}))["run_id"]

    async def events(self, run_id, after=""):
        return await self.ok(f"/runs/{run_id}/events", headers={"Last-Event-ID": str(after)})

    async def say(self, task, **fields):
        return await self.events(await self.start(task, **fields))

    async def paused(self, task, **fields):
        """The one item that the run waits for, and the id of its `paused` event."""
        last = (await self.say(task, **fields))[-1]
        (item,) = last["pending"]
        return item, last["id"]

    async def first_text(self, run_id, after=""):
        """Read up to the first text, and hang up."""
        async with self.open(f"/runs/{run_id}/events", headers={"Last-Event-ID": str(after)}) as response:
            return await anext(event async for event in events_in(response) if event["type"] == "text")


async def events_in(response):
    async for line in response.content:
        if line.startswith(b"data: ") and line.strip() != b"data: [DONE]":
            yield json.loads(line[6:])


def ag_ui(text=None, thread="c", **fields):
    messages = [{"id": "m1", "role": "user", "content": text}] if text else []
    return {"threadId": thread, "runId": "r", "messages": messages} | fields


def ai_sdk(text, chat="c"):
    return {"id": chat, "messages": [{"id": "m1", "role": "user", "parts": [{"type": "text", "text": text}]}]}


def completion(text, **fields):
    return {"model": "desk", "messages": [{"role": "user", "content": text}]} | fields


def path_of(item):
    return f"/runs/{item['run_id']}/pending/{item['id']}"


def text_in(events):
    """What a client shows that drops the text which a retry takes back."""
    kept, writing = "", ""
    for event in events:
        if event["type"] == "text":
            writing += event["text"]
        elif event["type"] in ("retry", "model_call"):
            kept, writing = kept + writing * (event["type"] == "model_call"), ""
    return kept + writing


class QuietServer(uvicorn.Server):
    capture_signals = contextlib.nullcontext  # They are pytest's.


@pytest.fixture
async def anyone():
    desk.asked.clear()
    async with aiohttp.ClientSession() as session:
        yield Client("", session)


@pytest.fixture
async def serve(anyone):
    """Serves an app under uvicorn, in this process. Gives a client that calls it as kim."""
    running = []

    async def start(app):
        listener = loopback.listen(0)
        server = QuietServer(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        running.append((server, task := asyncio.create_task(server.serve([listener]))))
        while not server.started:
            await asyncio.wait([task], timeout=0.002)
            assert not task.done()
        return anyone.at(f"http://127.0.0.1:{listener.getsockname()[1]}").as_("kim")

    yield start
    for server, task in running:
        server.should_exit = True
        await task


@pytest.fixture(params=["sqlite", "postgres"])
def each_journal(request):
    if request.param == "postgres":
        configure(db=request.getfixturevalue("postgres").schema())


@pytest.fixture
async def kim(serve):
    return await serve(desk.make_app())


@pytest.fixture
def staff(kim):
    return kim.as_("staff")


@pytest.fixture
async def launch(anyone):
    """Starts `surefoot serve`. Gives the process, a client of it, and the fragment of the address that it printed."""
    started = []

    async def start(*arguments, port=None, **env):
        command = [sys.executable, "-m", "surefoot", "serve", *arguments, "--port", port or str(free_port())]
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, env=os.environ | env, **pipes)
        started.append(process)
        url, _, fragment = (await process.stdout.readline()).decode().split()[-1].partition("#")
        return process, anyone.at(url.rstrip("/")), fragment

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.wait()
