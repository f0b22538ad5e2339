"""Past a limit, or with bad input, the refusal is JSON that names the cause."""

import asyncio
import json
import socket
import sys
from urllib.parse import urlsplit

import pytest

from surefoot import Agent, Budget, configure, runs
from surefoot.errors import BudgetExceededError
from surefoot.server import create_app, outcomes, streams
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from tests.fleet.waiting import until
from tests.server import desk
from tests.server.conftest import ag_ui, ai_sdk, completion
from tests.support.provider import Provider, Say

RUNS = "/agents/desk/runs"
JSON = {"Content-Type": "application/json"}


async def test_bad_requests(kim):
    async def endless():
        while True:
            yield b" " * 65536

    def nested(depth):
        return '{"task": "Hi", "context": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    for data, expected in [
        (json.dumps({"task": "x" * 2**20}), (413, "too_large")),
        (endless(), (413, "too_large")),
        (nested(65), (400, "too_deep")),
        (nested(100_000), (400, "not_json")),
        ('{"task": ', (400, "not_json")),
        (b'{"task": "\xff"}', (400, "not_json")),
        ('{"task": "\\ud800"}', (400, "not_json")),
        ("[]", (422, "invalid_request")),
        ("", (422, "invalid_request")),
        ('{"task": " "}', (422, "invalid_request")),
        ('{"task": "Hi", "if_busy": "wait"}', (422, "invalid_request")),
        ('{"task": "Hi", "conversation_id": "a\\u0000b"}', (422, "invalid_request")),
    ]:
        assert await kim.refused(RUNS, data=data, headers=JSON) == expected, str(data)[:80]
    assert await kim.refused(RUNS, data='{"task": "Hi"}') == (415, "not_json")
    assert await kim.refused(RUNS) == (405, "method_not_allowed")
    for path in ("/nowhere", "/runs/%00", "/runs/" + "x" * 5000):
        assert await kim.refused(path) == (404, "not_found")
    assert await kim.refused("/agents/nobody/runs", {"task": "Hi"}) == (404, "not_found")
    assert await kim.refused("/runs/x/events", headers={"Last-Event-ID": "soon"}) == (422, "invalid_request")
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    assert await kim.refused("/v1/chat/completions", completion(image)) == (422, "invalid_request")
    assert await runs.list() == []
    await kim.ok(RUNS, data=nested(64), headers=JSON)


async def test_a_callers_open_runs_are_limited_even_in_a_burst(serve):
    kim = await serve(desk.make_app(max_open_runs=3))
    await kim.paused("Refund")
    bodies = [{"task": "slowly", "run_id": str(number)} for number in range(10)]
    statuses = [status for status, _ in await asyncio.gather(*(kim.call(RUNS, body) for body in bodies))]
    assert sorted(statuses) == [202] * 3 + [429] * 7
    assert await kim.refused("/agents/desk/ai-sdk", ai_sdk("Hi")) == (429, "too_many_runs")
    accepted = await kim.ok(RUNS, bodies[statuses.index(202)])  # A repeat takes no more room.
    await kim.as_("lee").say("Hi")
    await kim.ok(f"/runs/{accepted['run_id']}/cancel", {})
    await kim.say("Hi")


async def test_a_callers_open_streams_are_limited_until_one_is_closed(serve):
    kim = await serve(desk.make_app(max_open_streams=2))
    item, paused_at = await kim.paused("Refund")
    waiting = f"/runs/{item['run_id']}/events?after={paused_at}"
    async with kim.open(waiting), kim.open(waiting):
        for path, body in [
            (waiting, None),
            ("/agents/desk/ag-ui", ag_ui("Hi")),
            ("/agents/desk/ai-sdk", ai_sdk("Hi")),
            ("/agents/desk/ai-sdk/chat/stream", None),
            ("/v1/chat/completions", completion("Hi")),
        ]:
            assert await kim.refused(path, body) == (429, "too_many_streams")
        assert len(await runs.list()) == 1 and await kim.ok("/pending")
        await kim.as_("lee").say("Hi")

    async def has_room():
        return (await kim.call("/v1/chat/completions", completion("Hi")))[0] == 200

    await until(has_room)


@pytest.mark.parametrize("journal", ["sqlite", "postgres"])
async def test_a_spent_budget_is_a_429_on_every_protocol(serve, journal, request, monkeypatch):
    monkeypatch.setattr(outcomes, "LONGEST_WAIT_FOR_ROOM", 60)  # However busy the machine is.
    if journal == "postgres":
        configure(db=request.getfixturevalue("postgres").schema())
    with Provider(lambda request: Say("Word", fill=request.task == "Use it up")) as provider:
        agent = Agent("desk", llm=provider.model("chat"), budgets=[Budget(0.01, per="tenant", period="month")])
        kim = await serve(create_app(Worker([agent]), auth=desk.authenticate))
        with pytest.raises(BudgetExceededError):
            await agent.run("Use it up", labels={"tenant": "acme"})
        for path, body in [
            (RUNS, {"task": "Hi", "run_id": "twice"}),
            (RUNS, {"task": "Hi", "run_id": "twice"}),
            ("/agents/desk/ag-ui", ag_ui("Hi")),
            ("/agents/desk/ai-sdk", ai_sdk("Hi")),
            ("/v1/chat/completions", completion("Hi")),
            ("/v1/chat/completions", completion("Hi", stream=True)),
        ]:
            async with kim.open(path, body) as response:
                assert response.status == 429, path
                error = (await response.json())["error"]
            assert (error["type"], error["message"]) == ("budget_exceeded", "The budget is spent.")
            assert error["resets_at"].endswith("-01T00:00:00Z") and int(response.headers["Retry-After"]) > 0
        assert len(provider.requests) == 1
        await kim.as_("rival").say("Hi")
        assert len(provider.requests) == 2


async def test_a_reader_that_stops_reading_is_dropped_and_holds_nobody_up(serve, monkeypatch):
    monkeypatch.setattr(streams, "SEND_TIMEOUT", 0.2)
    configure(guardrails=False)
    agent = Agent("desk", llm=FunctionModel(lambda *_: "x" * 6_000_000))
    kim = await serve(create_app(Worker([agent]), auth=desk.authenticate))
    run_id = await kim.start("Go")
    loop, sent, original = asyncio.get_running_loop(), asyncio.Event(), streams.runs.follow

    async def follow(*arguments):
        try:
            async for event in original(*arguments):
                yield event
        finally:
            sent.set()

    monkeypatch.setattr(streams.runs, "follow", follow)
    with socket.socket() as idle:
        idle.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        idle.connect(("127.0.0.1", urlsplit(kim.url).port))
        idle.sendall(f"GET /runs/{run_id}/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer kim\r\n\r\n".encode())
        await sent.wait()
        assert (await kim.ok(f"/runs/{run_id}"))["status"] == "done"
        idle.setblocking(False)
        received = bytearray()
        while chunk := await loop.sock_recv(idle, 1 << 20):
            received += chunk
    assert b'"type":"text"' in received and b'"type":"result"' not in received


async def test_a_journal_that_cannot_be_opened_is_a_503_that_does_not_say_where_it_is(kim, tmp_path):
    (broken := tmp_path / "private.db").write_text("This is no database." * 100)
    configure(db=broken)
    for path in ("/healthz", "/pending"):
        status, answer = await kim.call(path)
        assert (status, answer["error"]["type"]) == (503, "unavailable") and "private" not in str(answer)


async def test_schemathesis_gets_no_500(staff, tmp_path):
    """It is given the name of a real agent, or all that it sent would end at the first 404."""
    done = await staff.start("Hi", conversation_id="c")
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.name" = "desk"\n"path.run_id" = "{done}"\n')
    options = "--checks not_a_server_error --phases examples,fuzzing --max-examples 4 --seed 1 --no-shrink --no-color"
    command = ["-m", "schemathesis.cli", "run", f"{staff.url}/openapi.json", "-H", "Authorization: Bearer staff"]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, *options.split(), cwd=tmp_path, stdout=asyncio.subprocess.PIPE
    )
    report = (await process.communicate())[0].decode()
    assert process.returncode == 0 and "Tested: 28" in report, report
    assert len(await runs.list()) > 1
