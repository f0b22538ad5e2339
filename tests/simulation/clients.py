"""The doors through which orders come in. Each client does what a real one would: it posts again until it is heard.

A client returns True if the shop has taken the order, and so owes it a run.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import aiohttp
import openai

from surefoot import runs
from surefoot.errors import JournalError
from tests.simulation.staff import waits_for_staff

PAUSE = 0.1  # Seconds before a client tries again.
AGAIN = "-again"  # It ends the id of the turn in which a customer asks for an order once more.


async def submit_to_worker(world, order):
    options = {"run_id": order.id, "labels": order.labels, "requested_by": order.customer}
    if order.in_conversation:
        options["conversation_id"] = f"chat-{order.customer}"
    while True:
        with suppress(JournalError):
            await world.submitter.submit(order.target, order.task, **options)
            return True
        await asyncio.sleep(PAUSE)


async def post_to_server(world, order):
    body = {"task": order.task, "run_id": order.id}
    if order.in_conversation:
        body["conversation_id"] = "chat"  # Every customer calls theirs the same.
    status = await _ask_server(world, order, "POST", f"/agents/{order.target}/runs", body)
    if status == 429:  # The tenant's Budget is spent.
        return False
    assert status == 202, f"The server answered {order.id} with {status}."
    for path in (f"/runs/{order.id}", "/pending", "/conversations/chat"):
        await _ask_server(world, order, "GET", path)
    return True


async def _ask_server(world, order, method, path, body=None):
    url = world.fleet.url("server") + path
    headers = {"Authorization": f"Bearer {_token(order)}"}
    while True:
        with suppress(aiohttp.ClientError):
            async with world.http.request(method, url, json=body, headers=headers) as response:
                world.shown.append((order, await response.text()))
                if response.status < 500:
                    return response.status
        await asyncio.sleep(PAUSE)


def _token(order):
    return f"{order.tenant}:{order.customer}"


async def chat_with_key(world, order):
    return await _chat(world, order, {"Idempotency-Key": order.id})


async def chat_without_key(world, order):
    """Only the client's own retries post again: nothing could tell a second call from a second order."""
    return await _chat(world, order, {})


async def _chat(world, order, headers):
    """The `openai` package, which posts again by itself after a time-out, a lost connection or a 5xx."""
    timeout = 0.5 if order.is_posted_again else 600
    client = world.openai.with_options(api_key=_token(order), timeout=timeout, default_headers=headers)
    messages = [{"role": "user", "content": order.task}]
    try:
        completion = await client.chat.completions.create(model=order.target, messages=messages)
    except openai.APIError as error:
        world.note(order.id, f"its client gives up: {error}")
        return False
    world.shown.append((order, completion.to_json()))
    return True


async def run_in_request(world, order):
    """No worker goes on with such a run, so the client does: after a crash or a decision, and when a look-up is due."""
    while True:
        status = await ask_caller(world, order)
        if status == "done" or (status == "failed" and await _has_ended(world, order)):
            return True
        if status == "paused" and order.is_asked_again:
            history = [{"role": "user", "content": order.task}]
            task = f"Try again. {order.task}"
            await ask_caller(world, order, task=task, run_id=order.id + AGAIN, message_history=history)
        await asyncio.sleep(PAUSE)
        while status == "paused" and await _waits_for_staff(order):
            if order.is_ignored:
                return True
            await asyncio.sleep(PAUSE)


async def ask_caller(world, order, **options):
    body = {"target": order.target, "task": order.task, "run_id": order.id, "labels": order.labels, **options}
    body["requested_by"] = order.customer
    world.requests_under_way[order.id] += 1
    try:
        async with world.http.post(world.fleet.url("caller"), json=body) as response:
            reply = await response.json()
    except aiohttp.ClientError:
        return "try again"
    finally:
        world.requests_under_way[order.id] -= 1
    world.shown.append((order, reply["text"]))
    world.note(order.id, f"its request ends as {reply['status']}: {reply['text']:.100}")
    return reply["status"]


async def _has_ended(world, order):
    """A run that fails while the journal is away cannot store that, and is left for its client to resume."""
    listed = await world.persist(runs.list, labels=order.labels)
    return not any(run.run_id == order.id and run.status in ("running", "crashed") for run in listed)


async def _waits_for_staff(order):
    with suppress(JournalError):
        items = (await runs.get(order.id)).pending
        is_due = any(item.next_try_at and item.next_try_at < datetime.now(UTC) for item in items)
        return any(map(waits_for_staff, items)) and not is_due
    return False


@dataclass(frozen=True)
class Door:
    place: Callable  # An async function of the world and the order.
    weight: int = 1
    takes_skills: bool = True
    has_worker: bool = True
    can_be_repeated: bool = True  # Whether placing an order again, from the start, must lead to the same run.


DOORS = {
    "worker": Door(submit_to_worker, weight=3),
    "server": Door(post_to_server, weight=2),
    "request": Door(run_in_request, weight=3, has_worker=False),
    "openai": Door(chat_with_key, takes_skills=False),
    "openai-without-key": Door(chat_without_key, takes_skills=False, can_be_repeated=False),
}
