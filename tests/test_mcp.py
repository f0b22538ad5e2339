import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from surefoot import Agent, Happened, Limit, NotHappened, open_run, runs, tool
from surefoot.errors import OutageError, RunPaused, SurefootError, UsageError
from surefoot.mcp import MCPServer
from surefoot.mcp.connection import ServerConnection
from surefoot.testing import FunctionModel, replay
from surefoot.worker import Worker
from tests.fleet.waiting import reaches, until
from tests.support import mcp_server, warm
from tests.support.mcp_server import EMAIL, KEY, NAMES
from tests.support.provider import PROTOCOLS, Call, Provider
from tests.support.scripts import calls, replayed, script

pytestmark = pytest.mark.xdist_group("mcp")  # The SDK takes a second to import.
EVERY_KIND = pytest.mark.parametrize("shop", ["stdio", "stdio legacy", "http", "http legacy"], indirect=True)
OVER_HTTP = pytest.mark.parametrize("shop", ["http"], indirect=True)  # It also starts ten times sooner than a child.


class Shop:
    """The test server, and what its log says."""

    def __init__(self, log, kind):
        self.path, self.http, self.process, self.port = log, "http" in kind, None, 0
        self.command = [sys.executable, mcp_server.__file__, log, *(["--legacy"] if "legacy" in kind else [])]
        log.touch()
        self.start()

    def offer(self, *names):
        """From now on the server has these tools."""
        self.command += ["--names", *names]
        if self.http:
            self.kill()
            self.start()

    def start(self):
        if self.http:
            before = len(self.pids)
            self.process = warm.Process(*self.command[1:], "--port", self.port, imported=("mcp.server", "uvicorn"))
            while len(self.pids) == before:
                assert self.process.poll() is None
                time.sleep(0.02)
            self.port = self.log[-1]["port"]

    def kill(self):
        psutil.Process(self.pids[-1]).kill()
        if self.http:
            self.process.wait()

    def server(self, **options):
        if not self.http:
            return MCPServer(**{"command": self.command, "env": {"SHOP_KEY": KEY}, **options})
        headers = {"Authorization": f"Bearer {KEY}", **options.pop("headers", {})}
        return MCPServer(url=f"http://127.0.0.1:{self.port}/mcp", headers=headers, **options)

    @property
    def log(self):
        return [json.loads(line) for line in self.path.read_text().split("\n")[:-1]]

    @property
    def pids(self):
        return [line["pid"] for line in self.log if "started" in line]

    @property
    def calls(self):
        return [line["tool"] for line in self.log if "tool" in line]


@pytest.fixture
def shop(request, tmp_path):
    shop = Shop(tmp_path / "shop.log", getattr(request, "param", "stdio"))
    yield shop
    if shop.http:
        shop.process.kill()
        shop.process.wait()
    assert not any(map(psutil.pid_exists, shop.pids)), "a child process outlived its runs"


def agent_for(server, *steps, **controls):
    """Makes each call of `steps`, a turn apiece, and answers with the results as a JSON list."""

    def script(messages, info):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if len(results) == len(steps):
            return json.dumps(results)
        name, arguments = steps[len(results)]
        return {"tool_calls": [{"name": name, "arguments": arguments}]}

    tools = [server, *controls.pop("tools", ())]
    return Agent("clerk", "Help.", llm=FunctionModel(script), tools=tools, memory=False, **controls)


async def results_of(agent, task="Go."):
    return json.loads((await agent.run(task)).content)


def stored(db):
    return b"".join(path.read_bytes() for path in db.parent.glob("journal.db*"))


@EVERY_KIND
async def test_tools_results_and_errors_then_a_replay_with_no_server(shop, db, tmp_path):
    steps = [
        ("add", {"a": 2, "b": 3}),
        ("structured", {"text": []}),
        ("structured", {"text": ['{"stock":4}']}),
        ("structured", {"text": ["In stock."]}),
        ("media", {}),
        ("fail", {}),
        ("protocol_error", {}),
    ]
    result = await agent_for(shop.server(), *steps).run("Go.")
    error = f"Error: No account for {EMAIL} under [{'Authorization' if shop.http else 'SHOP_KEY'}]"
    assert json.loads(result.content) == [
        "5",
        '{"stock": 4}',
        '{"stock":4}',
        'In stock.\n{"stock": 4}',
        "[image/png content left out]\nA note.\n[application/zip content left out]\n[link: report, file:///report.pdf]",
        error,
        error,
    ]
    assert result.tool_calls_failed == ["fail", "protocol_error"]
    await runs.export(result.trace_id, exported := tmp_path / "run.jsonl")
    assert b"In stock." in stored(db) and KEY.encode() not in stored(db)
    assert KEY not in exported.read_text() and EMAIL not in exported.read_text()

    again = await replay(agent_for(MCPServer(command=[tmp_path / "gone"]), *steps), exported)
    assert json.loads(again.content)[:5] == json.loads(result.content)[:5]
    assert len(shop.calls) == len(steps)


@OVER_HTTP
async def test_a_loose_schema_and_an_image_reach_every_provider(shop):
    shop.offer("picture")
    server = shop.server(readonly=["picture"])
    async with server:
        for protocol in PROTOCOLS:
            with Provider(lambda r: r.results[0] if r.results else Call("picture", {"tags": '["a"]'})) as provider:
                result = await Agent("a", llm=provider.model(protocol), tools=[server]).run("Go.")
            assert "The shelf:" in result.content and not provider.refused
            assert mcp_server.PICTURE in json.dumps(provider.requests[-1].body), protocol
            assert list(provider.requests[0].specs["picture"]["properties"]) == ["tags", "n"]
    assert shop.log[-1]["arguments"] == {"tags": ["a"]}


async def test_a_tool_that_the_server_adds_in_mid_run_is_offered_resumed_and_replayed(shop, tmp_path, caplog):
    def agent(server):
        own = tool(lambda: "mine", name="own", requires_approval=True)
        model = script(calls("unlock"), calls("refund"), calls("own"))
        return Agent("a", llm=model, tools=[server, own], planning="never")

    shop.offer("unlock")
    first = agent(server := shop.server())
    with pytest.raises(RunPaused) as paused:
        await first.run("Go.", run_id="r")
    assert first.llm.offered == [["own", "unlock"], ["own", "refund"], ["own", "refund"]]
    assert caplog.text.count("Two tools are named own") == 1
    await runs.approve("r", paused.value.pending[0].id)
    result = await agent(server).resume("r", strict=True)
    assert result.content == "unlock done | refund done | mine"
    assert (await replayed(agent(server), "r", tmp_path)).content == result.content
    assert (shop.calls, len(shop.pids)) == (["unlock", "refund"], 1)


async def test_ten_overlapping_runs_share_one_child_that_exits_at_the_end(shop):
    everyone = asyncio.Barrier(10)

    async def meet():
        await everyone.wait()

    server = shop.server()
    agents = [agent_for(server, ("meet", {}), ("add", {"a": n, "b": 1}), tools=[meet]) for n in range(10)]
    results = await asyncio.gather(*map(results_of, agents))
    assert [result[1] for result in results] == [str(n + 1) for n in range(10)]
    assert len(shop.pids) == 1 and not psutil.pid_exists(shop.pids[0])
    assert (await results_of(agent_for(server, ("echo", {"text": "back"})))) == ["back"]


def test_threads_and_loops_share_a_server_that_with_keeps_up(shop):
    with shop.server() as server:
        assert not shop.pids
        agent = agent_for(server, ("add", {"a": 1, "b": 1}))
        with ThreadPoolExecutor(3) as pool:
            results = [*pool.map(agent.run_sync, "abc"), agent.run_sync("d"), asyncio.run(agent.run("e"))]
        assert [result.content for result in results] == ['["2"]'] * 5
        assert len(shop.pids) == 1 and psutil.pid_exists(shop.pids[0])


@EVERY_KIND
async def test_a_restart_between_calls_reconnects_and_a_death_in_flight_is_never_resent(shop):
    def restart():
        shop.kill()
        shop.start()

    steps = [("refund", {}), ("restart", {}), ("refund", {}), ("refund_and_die", {})]
    agent = agent_for(shop.server(), *steps, tools=[restart])
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go.")
    (pending,) = paused.value.pending
    assert (pending.kind, pending.tool) == ("unknown_outcome", "refund_and_die")  # Whatever the server hints.
    with pytest.raises(RunPaused):
        await agent.resume(paused.value.run_id)
    await runs.resolve(paused.value.run_id, pending.id, result="It was paid.")
    result = await agent.resume(paused.value.run_id)
    assert json.loads(result.content) == ["refund done", "null", "refund done", "It was paid."]
    assert shop.calls == ["refund", "refund", "refund_and_die"] and len(shop.pids) == 2


async def test_a_lost_idempotent_call_is_repeated_and_then_put_to_a_person(shop):
    agent = agent_for(shop.server(idempotent=["refund_and_die"]), ("refund_and_die", {}), ("add", {"a": 1, "b": 2}))
    with pytest.raises(RunPaused, match="unknown outcome of refund_and_die"):
        await results_of(agent)
    assert shop.calls == ["refund_and_die"] * 3


@OVER_HTTP
async def test_http_failures(shop):
    with pytest.raises(SurefootError, match=r"127\.0\.0\.1:\d+ is out of reach: .*HTTP 401.*Check its url and headers"):
        await agent_for(shop.server(headers={"Authorization": "Bearer wrong"})).run("Go.")

    with pytest.raises(RunPaused, match="unknown outcome of refund"):
        await agent_for(shop.server(headers={"X-Gateway-Gives-Up": "1"}), ("refund", {})).run("Go.")

    # A server that is gone before the call is sent cannot have run it, so nobody need be asked.
    _, result = await results_of(agent_for(shop.server(retry_for=0), ("kill", {}), ("refund", {}), tools=[shop.kill]))
    assert result.startswith("Error:") and "out of reach" in result
    assert shop.calls == ["refund"]


async def test_a_call_that_the_tool_itself_did_not_answer_is_in_doubt(shop):
    doubts = [("protocol_error", {"code": code}) for code in (-32001, -32000, -32603, -32600, 0)]
    doubts.append(("protocol_error", {"say": "Output validation error: Invalid structured content for tool pay"}))
    doubts.append(("relay", {"say": "MCP error -32001: Request timed out"}))
    shop.offer("protocol_error", "relay")
    async with shop.server() as server:
        for step in doubts:
            with pytest.raises(RunPaused, match="unknown outcome"):
                await agent_for(server, step, step).run("Go.")
        assert len(shop.calls) == len(doubts)
        refusals = [("protocol_error", {"code": -32601, "say": "No."}), ("relay", {"say": "No."})]
        assert await results_of(agent_for(server, *refusals)) == ["Error: No."] * 2


@OVER_HTTP
async def test_only_a_4xx_other_than_408_shows_that_a_call_did_not_run(shop):
    for status in ("202", "200", "408", "502"):
        with pytest.raises(RunPaused, match="unknown outcome"):
            await agent_for(shop.server(headers={"X-Status": status}), ("refund", {})).run("Go.")
    for status in ("400", "403", "429"):
        (result,) = await results_of(agent_for(shop.server(headers={"X-Status": status}, retry_for=0), ("refund", {})))
        assert result.startswith("Error:")


@pytest.mark.parametrize("how", ["frozen", "hang", "slow"])
async def test_a_child_that_hangs_is_replaced(shop, monkeypatch, how):
    def with_time_to_add(self, name, arguments, key, timeout):
        return call(self, name, arguments, key, 60 if name == "add" else timeout)

    call = ServerConnection.call
    monkeypatch.setattr(ServerConnection, "call", with_time_to_add)
    monkeypatch.setattr("surefoot.mcp.connection.HUNG_AFTER", 1.0)
    shop.offer("add", "hang", "slow")
    async with shop.server(timeout=1) as server:
        adder = agent_for(server, ("add", {"a": 1, "b": 2}))
        if how == "frozen":
            await adder.run("Go.")
            psutil.Process(shop.pids[0]).suspend()
        else:
            with pytest.raises(RunPaused):
                await agent_for(server, (how, {"seconds": 600})).run("Go.")
        assert await results_of(adder) == ["3"] and len(shop.pids) > 1


@OVER_HTTP
async def test_the_key_goes_with_each_call_and_null_means_the_default(shop):
    shop.offer("pay")
    step = ("pay", {"page": None, "note": None, "request_id": "made up"})
    with Provider(lambda request: "Done." if request.results[1:] else Call(*step)) as provider:
        server = shop.server(idempotency_argument={"pay": "request_id"})
        await Agent("a", llm=provider.model("chat"), tools=[server]).run("Go.")
    assert "request_id" not in json.dumps(provider.requests[0].specs["pay"])
    first, second = shop.log[-2:]
    assert first["arguments"] == {"note": None, "request_id": first["key"]} and first["key"] != second["key"]
    with pytest.raises(UsageError, match="names request, which it does not take"):
        await agent_for(shop.server(idempotency_argument={"pay": "request"})).run("Go.")


@OVER_HTTP
@pytest.mark.parametrize("kind", ["sync", "async", "oauth"])
async def test_a_token_that_expires_is_renewed_and_the_call_sent_again(shop, db, kind):
    from mcp.client.oauth import ClientCredentialsAuth

    origin, file, given = f"http://127.0.0.1:{shop.port}", shop.path.with_suffix(".log.token"), []

    def token():
        given.append(file.read_text() if file.exists() else KEY)
        return given[-1] + "\n"

    async def token_later():
        return token()

    oauth = ClientCredentialsAuth(f"{origin}/mcp", issuer=origin, client_id="shop", client_secret="s", scopes=[])
    auth = {"sync": token, "async": token_later, "oauth": oauth}[kind]
    server = MCPServer(url=f"{origin}/mcp", auth=auth, headers={"X-Expires-At-Call": "1"})
    results = await results_of(agent_for(server, ("refund", {}), ("fail", {})))
    assert results == ["refund done", f"Error: No account for {EMAIL} under [Authorization]"]
    assert shop.calls == ["refund", "fail"] and given == ([] if kind == "oauth" else [KEY, file.read_text()])
    assert KEY.encode() not in stored(db) and file.read_bytes() not in stored(db)


@OVER_HTTP
async def test_a_token_that_cannot_be_renewed_leaves_no_doubt(shop):
    tokens = [KEY]
    server = MCPServer(
        url=f"http://127.0.0.1:{shop.port}/mcp", auth=tokens.pop, headers={"X-Expires-At-Call": "1"}, retry_for=0
    )
    (result,) = await results_of(agent_for(server, ("refund", {})))
    assert "its auth function raised IndexError" in result and not shop.calls


async def test_a_servers_instructions_are_added_only_if_asked_for_and_are_replayed(shop, tmp_path):
    def agent(server):
        return Agent("a", "Help.", llm=FunctionModel(lambda messages, info: messages[0]["content"]), tools=[server])

    assert "dozens" not in (await agent(shop.server()).run("Go.")).content
    result = await agent(shop.server(instructions=True)).run("Go.", run_id="r")
    assert result.content.startswith("Help.\n\nCount in dozens.")
    assert (await replayed(agent(shop.server(instructions=True)), "r", tmp_path)).content == result.content
    assert len(shop.pids) == 2


@pytest.mark.parametrize("shop", ["stdio", "http"], indirect=True)
async def test_a_workers_run_waits_for_a_server_that_is_down(shop, caplog):
    down = shop.path.with_suffix(".log.down")
    agent = agent_for(shop.server(requires_approval=True, limits={"refund": [Limit(1)]}, retry_for=600), ("refund", {}))

    async def outage(begin):
        caplog.clear()
        down.touch()
        began = await begin
        await until(lambda: "for a server that is out of reach" in caplog.text)
        down.unlink()
        return began

    async with Worker([agent], concurrency=1) as worker:
        handle = await outage(worker.submit(agent, "Go."))
        (item,) = (await reaches(handle, "paused")).pending
        await outage(runs.approve(handle.run_id, item.id))
        assert (await handle.result()).content == '["refund done"]' and shop.calls == ["refund"]


@OVER_HTTP
async def test_reconcile_finds_a_call_by_the_key_that_the_server_was_sent(shop):
    def look_up(ctx, arguments):
        found = [line for line in shop.log if line.get("key") == ctx.idempotency_key]
        return Happened(f"Found {arguments['code']}.") if found else NotHappened()

    server = shop.server(prefix="shop_", reconcile={"protocol_error": look_up})
    assert await results_of(agent_for(server, ("shop_protocol_error", {"code": -32001}))) == ["Found -32001."]
    assert shop.calls == ["protocol_error"]


@OVER_HTTP
async def test_a_block_calls_a_servers_tools_under_its_rules(shop):
    async def handle(**options):
        async with open_run("desk", run_id="r") as run:
            with pytest.raises(UsageError, match="takes an MCPServer"):
                await run.tools("shop")
            tools = await run.tools(shop.server(requires_approval=True, **options))
            return await run.call(tools["protocol_error"], {"code": -32001}, key="pay")

    with pytest.raises(RunPaused) as paused:
        await handle()
    await runs.approve("r", paused.value.pending[0].id)
    with pytest.raises(RunPaused, match="unknown outcome"):
        await handle()
    assert await handle(reconcile={"protocol_error": lambda ctx, arguments: Happened("Found.")}) == "Found."
    shop.kill()
    assert await handle() == "Found." and shop.calls == ["protocol_error"]


@OVER_HTTP
async def test_without_a_worker_an_approved_call_waits_a_while_and_keeps_its_approval(shop):
    def agent(retry_for):
        return agent_for(shop.server(requires_approval=True, retry_for=retry_for), ("refund", {}))

    with pytest.raises(RunPaused) as paused:
        await agent(0).run("Go.", run_id="r")
    await runs.approve("r", paused.value.pending[0].id)
    (down := shop.path.with_suffix(".log.down")).touch()
    with pytest.raises(OutageError, match="HTTP 503"):
        await agent(0).resume("r")
    asyncio.get_running_loop().call_later(0.5, down.unlink)
    assert (await agent(60).resume("r")).content == '["refund done"]' and shop.calls == ["refund"]


@OVER_HTTP
async def test_a_sub_agent_whose_server_stays_down_stops_the_run_and_loses_nothing(shop):
    clerk = agent_for(shop.server(requires_approval=True, retry_for=0), ("refund", {}))
    boss = Agent("boss", llm=script(calls(("clerk", {"task": "Go."}))), tools=[clerk.as_tool()])
    (down := shop.path.with_suffix(".log.down")).touch()
    with pytest.raises(SurefootError, match="out of reach"):
        await boss.run("Go.", run_id="r")
    down.unlink()
    with pytest.raises(RunPaused) as paused:
        await boss.resume("r")
    await runs.approve("r", paused.value.pending[0].id)
    down.touch()
    with pytest.raises(SurefootError, match="out of reach"):
        await boss.resume("r")
    down.unlink()
    assert (await boss.resume("r")).content == '["refund done"]' and shop.calls == ["refund"]


async def test_approval_permissions_and_masking_apply(shop):
    def build():
        server = shop.server(prefix="shop_", requires_approval={"refund": lambda arguments: arguments["amount"] > 100})
        steps = [("shop_add", {"a": 1, "b": 1}), ("shop_refund", {"amount": 5}), ("shop_refund", {"amount": 500})]
        return agent_for(server, *steps, tool_permissions={"deny": ["shop_add"]})

    with pytest.raises(RunPaused) as paused:
        await build().run("Go.")
    assert shop.calls == ["refund"] and not psutil.pid_exists(shop.pids[0])
    await runs.approve(paused.value.run_id, paused.value.pending[0].id, arguments={"amount": 200})
    result = await build().resume(paused.value.run_id)  # It connects for the call, with the tools as recorded.
    assert result.tool_calls_failed == ["shop_add"]
    assert [line["arguments"] for line in shop.log if "tool" in line] == [{"amount": 5}, {"amount": 200}]


@OVER_HTTP
async def test_an_approval_does_not_cover_a_default_that_the_server_has_gained_since(shop):
    model = script(*[calls(("refund", {"amount": 5}))] * 2, "Done.")
    with shop.server(requires_approval=True) as server:
        agent = Agent("a", llm=model, tools=[server], memory=False)
        for _ in range(2):
            with pytest.raises(RunPaused) as paused:
                await agent.run("Go", run_id="r")
            await runs.approve("r", paused.value.pending[0].id)
            shop.path.with_suffix(".log.deployed").touch()
        assert shop.calls == [] and "the default of currency" in model.seen[-1][-1]["content"]
        assert (await agent.resume("r")).content == "Done." and shop.calls == ["refund"]


@OVER_HTTP
async def test_the_provider_sees_every_page_of_tools_and_no_personal_data(shop):
    def brain(request):
        return request.results[-1] if request.results else Call("echo", {"text": request.task})

    with Provider(brain) as provider:
        agent = Agent("clerk", "Help.", llm=provider.model("chat"), tools=[shop.server()], planning="never")
        result = await agent.run(f"Write to {EMAIL}")
    assert result.content == shop.log[-1]["arguments"]["text"] == f"Write to {EMAIL}"
    assert list(provider.requests[0].tools) == NAMES and not provider.refused
    assert not any(EMAIL in str(request.body) for request in provider.requests)


@OVER_HTTP
async def test_names_that_providers_refuse_are_mapped_and_stay_distinct(shop):
    names = ["a.b", "a/b", "a_b", "files.read", "3d", "größe", "x" * 70, "x" * 71, "decompose"]

    def script(messages, info):
        offered.extend(tool["name"] for tool in info["tools"] if messages[-1]["role"] == "user")
        return "Done." if messages[-1]["role"] == "tool" else {"tool_calls": [{"name": name} for name in offered]}

    shop.offer(*names)
    offered, server = [], shop.server()
    await Agent("clerk", "Help.", llm=FunctionModel(script), tools=[server], planning="never").run("Go.")
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in offered)
    assert {"a_b", "files_read", "_3d"} < set(offered)
    assert sorted(shop.calls) == sorted(names)


@OVER_HTTP
async def test_mistakes_that_only_the_server_can_show(shop):
    async with shop.server() as server:
        with pytest.raises(UsageError, match=r"Two tools are named add.*prefix"):
            await agent_for(server, tools=[server]).run("Go.")
    with pytest.raises(UsageError, match=r"requires_approval names refnd, .* Its tools: add, echo, refund"):
        await agent_for(shop.server(requires_approval=["refnd"]), ("refund", {})).run("Go.")
    assert not shop.calls


async def test_the_child_gets_its_folder_and_only_the_variables_given(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("NOT_GIVEN", "1")
    (seen,) = await results_of(agent_for(shop.server(cwd=tmp_path), ("where", {})))
    assert json.loads(seen) == [os.path.realpath(tmp_path), True, False]


async def test_a_time_out_is_an_unknown_outcome(shop):
    with pytest.raises(RunPaused, match="unknown outcome of slow"):
        await agent_for(shop.server(timeout=0.3), ("slow", {"seconds": 60})).run("Go.")


@pytest.mark.parametrize("moment", ["start", "call"])
async def test_cancelling_ends_the_child(shop, moment):
    deaf = (
        "import os, sys; print('{\"started\": 1, \"pid\": %d}' % os.getpid(), file=open(sys.argv[1], 'w'), flush=True)"
    )
    command = [sys.executable, "-c", f"{deaf}; sys.stdin.read()", shop.path] if moment == "start" else shop.command
    task = asyncio.create_task(agent_for(shop.server(command=command), ("slow", {"seconds": 60})).run("Go."))
    while not (shop.pids if moment == "start" else shop.calls):
        await asyncio.sleep(0.02)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not psutil.pid_exists(shop.pids[0])


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("import os, sys; sys.exit('\\x1b[31mBad key ' + os.environ['SHOP_KEY'])", "Bad key [SHOP_KEY]"),
        ("print('Usage: shop'); exit('Unknown option')", "Unknown option"),
        ("import sys; sys.stdin.read()", "no answer in 0.5 seconds"),
        (None, "No such file"),
    ],
)
async def test_a_server_that_will_not_start_gives_one_line(code, said, db, tmp_path, capfd):
    command = [sys.executable, "-c", code, "password-in-argument"] if code else [tmp_path / "missing"]
    server = MCPServer(command=command, env={"SHOP_KEY": KEY}, connect_timeout=0.5 if "no answer" in said else 60)
    with pytest.raises(SurefootError, match=r"^The MCP server \S+ did not start: .* Check its command\.$") as raised:
        await agent_for(server).run("Go.")
    assert said in str(raised.value) and str(raised.value).isprintable()
    assert KEY.encode() not in stored(db) and b"password-in-argument" not in stored(db)
    assert capfd.readouterr().err == ""


async def test_an_unreachable_url_is_named_without_its_secrets():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(SurefootError, match=f"{host} is out of reach") as raised:
            await agent_for(MCPServer(url=f"http://me:hidden@{host}/hidden?key=hidden")).run("Go.")
    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "either command"),
        ({"command": ["x"], "url": "http://127.0.0.1"}, "either command"),
        ({"command": "python server.py"}, "must be a list"),
        ({"command": []}, "must be a list"),
        ({"url": "127.0.0.1/mcp"}, "must start with http"),
        ({"url": "http://127.0.0.1", "env": {"A": "b"}}, "go with"),
        ({"command": ["x"], "headers": {"A": "b"}}, "go with"),
        ({"command": ["x"], "env": {"TOKEN": None}}, "TOKEN"),
        ({"url": "http://127.0.0.1", "headers": {"Authorization": f"Bearer {KEY}\n"}}, "line break"),
        ({"command": ["x"], "auth": str}, "go with"),
        ({"url": "http://127.0.0.1", "auth": KEY}, "auth must be a function"),
        ({"command": ["x"], "idempotency_argument": {"pay": ["id"]}}, "one argument"),
        ({"command": ["x"], "prefix": "a.b"}, "prefix"),
        ({"command": ["x"], "timeout": 0}, "timeout"),
        ({"command": ["x"], "requires_approval": "refund"}, "list of tool names"),
        ({"command": ["x"], "requires_approval": {"refund": None}}, "maps tool names"),
        ({"command": ["x"], "idempotent": {"add": "yes"}}, "idempotent of add"),
        ({"command": ["x"], "reconcile": print}, "must map tool names"),
        ({"command": ["x"], "reconcile": {"pay": lambda: None}}, "reconcile of pay"),
        ({"command": ["x"], "reconcile_after": {"pay": -1}}, "reconcile_after of pay"),
    ],
)
def test_bad_arguments(options, said):
    with pytest.raises(UsageError, match=said) as raised:
        MCPServer(**options)
    assert KEY not in str(raised.value)


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(UsageError, match=r'surefoot\[mcp\].* -m pip install "mcp[<>]'):
        MCPServer(command=["x"])


def test_building_a_server_starts_and_loads_nothing():
    code = "import sys, threading, surefoot.mcp, surefoot.otel; surefoot.mcp.MCPServer(command=['x']); "
    code += "print(threading.active_count(), 'mcp' in sys.modules, 'opentelemetry' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1", "False", "False"]


@OVER_HTTP
async def test_rules_and_limits_judge_what_the_server_will_work_with(shop):
    def is_risky(arguments):
        return arguments["amount"] == 900 or arguments["to"]["is_abroad"] is True

    shop.offer("transfer")
    limit = Limit(1000, of="amount")
    async with shop.server(requires_approval={"transfer": is_risky}, limits={"transfer": [limit]}) as server:

        async def transfer(run_id, **arguments):
            async with open_run("desk", run_id=run_id) as run:
                await run.call((await run.tools(server))["transfer"], arguments)

        await transfer("small", amount="5", to={"kind": "card"})
        await transfer("home", amount=5, to={"kind": "bank", "is_abroad": "no"})
        for run_id, arguments in {
            "spelled": {"amount": "9e2", "to": {"kind": "card"}},
            "abroad": {"amount": 5, "to": {"kind": "bank"}},
            "default": {"to": {"kind": "card"}},
        }.items():
            with pytest.raises(RunPaused) as paused:
                await transfer(run_id, **arguments)
        (item,) = paused.value.pending
        assert item.arguments == {"amount": 900, "to": {"kind": "card", "is_abroad": False}}
        await runs.approve("default", item.id)
        await transfer("default", to={"kind": "card"})
    assert [line["arguments"] for line in shop.log if "tool" in line] == [
        {"amount": 5, "to": {"kind": "card"}},
        {"amount": 5, "to": {"kind": "bank", "is_abroad": False}},
        {"to": {"kind": "card"}},
    ]
    assert await limit.used() == 910
