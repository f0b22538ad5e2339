"""The CPU time of the server's routes, on inputs of a usual size and of ten times that.

python benchmarks/routes.py [PART...]      The parts are the names in PARTS. By default, all of them.

The server, its worker, a scripted model and the client share this process, with a new SQLite journal for each size.
The client only reads bytes, so nearly all of the time is the server's. A turn is a tool call and an answer in Markdown.
"""

import asyncio
import base64
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp
import uvicorn

from surefoot import Agent, configure, loopback, tool
from surefoot.server import Caller, create_app
from surefoot.testing import FunctionModel
from surefoot.worker import Worker

REPEATS = 5
PARAGRAPH = "Your **kettle** left the depot on Monday, and [the carrier](https://example.org/track) has it now.\n\n"
ANSWER = f"## Your order\n\n{PARAGRAPH * 4}| Item | Price |\n|---|---|\n| Kettle | $30 |\n| Lid | $4 |\n"

Figures = dict[str, float]


def look_up(order: int) -> str:
    return f"Order {order}: " + "one kettle, delivered on Monday. " * 6


@tool(requires_approval=True)
def refund(order: int) -> str:
    return "Refunded."


async def think(messages: list, info: dict) -> str | dict:
    """The task's first word says what to do: `hang`, `refund`, `write N` paragraphs, or else look up and answer."""
    if messages[-1]["role"] == "tool":
        return ANSWER
    content = messages[-1]["content"]
    words = content.split() if isinstance(content, str) else ["file"]
    if words[0] == "hang":
        await asyncio.Event().wait()
    if words[0] == "write":
        return PARAGRAPH * int(words[1])
    return {"tool_calls": [{"name": "refund" if words[0] == "refund" else "look_up", "arguments": {"order": 7}}]}


async def authenticate(request) -> Caller:
    return Caller("lead", can_approve=True)


class Client:
    """Makes requests, and checks their status."""

    def __init__(self, session: aiohttp.ClientSession, worker: Worker) -> None:
        self.session = session
        self.worker = worker

    async def get(self, path: str) -> bytes:
        async with self.session.get(path) as response:
            return await response.read()

    async def post(self, path: str, body: dict) -> bytes:
        async with self.session.post(path, json=body) as response:
            return await response.read()

    async def start(self, task: str, conversation: str | None = None, **more: object) -> str:
        body = {"task": task, "conversation_id": conversation, "run_id": new_id(), **more}
        async with self.session.post("/agents/desk/runs", json=body) as response:
            return (await response.json())["run_id"]

    async def turn(self, task: str, conversation: str | None = None, **more: object) -> str:
        run_id = await self.start(task, conversation, **more)
        events = await self.get(f"/runs/{run_id}/events")
        assert b'"type":"error"' not in events, events[-300:]
        return run_id

    async def json(self, path: str) -> list:
        async with self.session.get(path) as response:
            return await response.json()


def new_id() -> str:
    return os.urandom(8).hex()


@asynccontextmanager
async def served() -> AsyncIterator[Client]:
    agent = Agent("desk", llm=FunctionModel(think), tools=[look_up, refund], planning="never")
    worker = Worker([agent], concurrency=1000)
    app = create_app(worker, auth=authenticate, max_open_runs=1000, max_open_streams=1000)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning", timeout_keep_alive=600))
    with loopback.listen(0) as listener:
        async with worker:
            serving = asyncio.create_task(server.serve([listener]))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            connector = aiohttp.TCPConnector(limit=0)
            async with aiohttp.ClientSession(url, connector=connector, raise_for_status=True) as session:
                client = Client(session, worker)
                await client.turn("Warm up.")
                yield client
            server.should_exit = True
            await serving


async def cpu(request: Callable[[], Awaitable[object]], repeats: int = REPEATS) -> float:
    """The median milliseconds of CPU time."""
    used = []
    for _ in range(repeats):
        began = time.process_time()
        await request()
        used.append(time.process_time() - began)
    return statistics.median(used) * 1000


async def long_conversation(client: Client, turns: int) -> Figures:
    for number in range(turns):
        await client.turn(f"Where is order {number}?", "long")
    ui_messages = await client.json("/agents/desk/ai-sdk/long/messages")
    plain = [{"role": each["role"], "content": each["content"]} for each in await client.json("/conversations/long")]
    thread = [{"id": each["id"], **said} for each, said in zip(ui_messages, plain, strict=True)]

    async def by_ai_sdk() -> None:
        ui_messages.append({"id": new_id(), "role": "user", "parts": [{"type": "text", "text": "And now?"}]})
        assert b'"finish"' in await client.post("/agents/desk/ai-sdk", {"id": "long", "messages": ui_messages})

    async def by_ag_ui() -> None:
        thread.append({"id": new_id(), "role": "user", "content": "And now?"})
        body = {"threadId": "long", "runId": new_id(), "messages": thread}
        assert b"RUN_FINISHED" in await client.post("/agents/desk/ag-ui", body)

    async def by_openai() -> None:
        messages = [*plain, {"role": "user", "content": f"And {new_id()}?"}]
        assert b"kettle" in await client.post("/v1/chat/completions", {"model": "desk", "messages": messages})

    return {
        "open it on the chat page": await cpu(lambda: client.get("/conversations/long/events")),
        "open it in the AI SDK": await cpu(lambda: client.get("/agents/desk/ai-sdk/long/messages")),
        "a turn, plain routes": await cpu(lambda: client.turn("And now?", "long")),
        "a turn, AI SDK": await cpu(by_ai_sdk),
        "a turn, AG-UI": await cpu(by_ag_ui),
        "a turn, OpenAI": await cpu(by_openai),
        "a second of waiting, chat page": await waiting(client, ["long"], "/conversations/{conversation}/events"),
    }


async def waiting(client: Client, conversations: list[str], path: str) -> float:
    """The CPU of a second in which the model says nothing, with a stream open for each conversation."""
    run_ids = [await client.start("hang", conversation) for conversation in conversations]
    responses = [
        await client.session.get(path.format(conversation=conversation, run_id=run_id))
        for conversation, run_id in zip(conversations, run_ids, strict=True)
    ]
    await asyncio.sleep(3)
    used = await cpu(lambda: asyncio.sleep(2), repeats=1) / 2
    for response, run_id in zip(responses, run_ids, strict=True):
        response.close()
        await client.post(f"/runs/{run_id}/cancel", {})
    return used


async def many_streams(client: Client, streams: int) -> Figures:
    names = [f"chat{number}" for number in range(streams)]
    return {
        "a second of waiting, plain routes": await waiting(client, names, "/runs/{run_id}/events"),
        "a second of waiting, chat page": await waiting(client, names, "/conversations/{conversation}/events"),
    }


async def many_conversations(client: Client, conversations: int) -> Figures:
    """Each waits for an approval."""
    for number in range(conversations):
        await client.turn(f"refund order {number}", f"chat{number}")
    return {
        "list them": await cpu(lambda: client.get("/conversations")),
        "what waits, /pending": await cpu(lambda: client.get("/pending")),
        "the chat page's badge, /cards": await cpu(lambda: client.get("/cards")),
        "its first 50 cards": await cpu(lambda: client.get("/cards?cards=true")),
    }


async def long_answer(client: Client, paragraphs: int) -> Figures:
    task = f"write {paragraphs}"

    async def by_ai_sdk() -> None:
        message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": task}]}
        await client.post("/agents/desk/ai-sdk", {"id": new_id(), "messages": [message]})

    async def on_chat_page() -> None:
        conversation = new_id()
        await client.start(task, conversation)
        await client.get(f"/conversations/{conversation}/events")

    body = {"model": "desk", "messages": [{"role": "user", "content": task}], "stream": True}
    return {
        "plain routes": await cpu(lambda: client.turn(task)),
        "AI SDK": await cpu(by_ai_sdk),
        "OpenAI": await cpu(lambda: client.post("/v1/chat/completions", body)),
        "chat page": await cpu(on_chat_page),
    }


async def attachment(client: Client, megabytes: int) -> Figures:
    data = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(megabytes * 1_000_000)
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    run_id = await client.turn("What is this?", "files", files=[url])
    return {
        "a turn that sends it": await cpu(lambda: client.turn("What is this?", new_id(), files=[url]), 3),
        "open its conversation": await cpu(lambda: client.get("/conversations/files/events"), 3),
        "download it": await cpu(lambda: client.get(f"/runs/{run_id}/files/0"), 3),
        "a later turn": await cpu(lambda: client.turn("And now?", "files"), 3),
        "that turn's state": await cpu(lambda: client.get(f"/runs/{run_id}"), 3),
    }


# Each with its usual size.
PARTS = {
    "turns": (long_conversation, 30),
    "conversations": (many_conversations, 100),
    "paragraphs": (long_answer, 30),
    "megabytes": (attachment, 2),
    "streams": (many_streams, 20),
}


async def measure(part: Callable[[Client, int], Awaitable[Figures]], size: int) -> Figures:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        configure(db=f"{folder}/journal.db")
        async with served() as client:
            return await part(client, size)


def main() -> None:
    for unit in sys.argv[1:] or PARTS:
        part, usual = PARTS[unit]
        rows = defaultdict(str)
        for size in (usual, 10 * usual):
            for name, milliseconds in asyncio.run(measure(part, size)).items():
                rows[name] += f"{milliseconds:9.1f} ms"
        print(f"\n{unit.capitalize():40}{usual:12,}{10 * usual:12,}")
        for name, figures in rows.items():
            print(f"  {name:38}{figures}", flush=True)


if __name__ == "__main__":
    main()
