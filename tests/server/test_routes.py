"""The server's own routes, over real HTTP."""

import asyncio
import json
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

from surefoot import Agent, configure, decorators, runs, tool
from surefoot.errors import OutcomeUnknown, ReplayMismatchError, UsageError
from surefoot.server import Caller, create_app
from surefoot.skills import Skill, StepResult
from surefoot.testing import FunctionModel, TestModel
from surefoot.worker import Worker
from tests.server import desk
from tests.server.conftest import path_of, text_in
from tests.server.desk import SECRET, STORY


@pytest.mark.parametrize("journal", ["sqlite", "postgres"])
async def test_a_conversation_with_an_approval(journal, serve, request):
    if journal == "postgres":
        configure(db=request.getfixturevalue("postgres").schema())
    staff = (kim := await serve(desk.make_app(max_open_runs=1))).as_("staff")
    assert text_in(await kim.say("I am kim@example.org", conversation_id="c")) == "You said: I am kim@example.org"
    item, paused_at = await kim.paused("Refund it, kim@example.org", conversation_id="c")
    run_id = item["run_id"]
    assert (item["kind"], item["tool"], item["can_decide"]) == ("approval", "refund", False)
    assert await kim.ok("/conversations/c/runs") == [
        {"run_id": run_id, "status": "paused", "task": "Refund it, kim@example.org"}
    ]
    (seen,) = await staff.ok("/pending")
    assert (seen["id"], seen["arguments"]["amount"], seen["can_decide"]) == (item["id"], 250, True)

    following = asyncio.create_task(kim.events(run_id, after=paused_at))
    edited = {"verdict": "approve", "arguments": {"order": "A1", "amount": 200}}
    await asyncio.gather(staff.ok(path_of(item), edited), staff.ok(path_of(item), edited))
    events = await following
    assert (text_in(events), events[-1]["output"], desk.payments()) == ("That is settled.",) * 2 + (["A1 200"],)
    assert await staff.refused(path_of(item), {"verdict": "deny"}) == (409, "already_decided")
    assert await kim.call(f"/runs/{run_id}/events", headers={"Last-Event-ID": str(events[-1]["id"])}) == (204, None)
    state = await kim.ok(f"/runs/{run_id}")
    assert (state["status"], state["output"], state["pending"], state["cost"]) == ("done", "That is settled.", [], 0)
    assert [(message["role"], message["content"]) for message in await kim.ok("/conversations/c")] == [
        ("user", "I am kim@example.org"),
        ("assistant", "You said: I am kim@example.org"),
        ("user", "Refund it, kim@example.org"),
        ("assistant", "Let me see."),
        ("assistant", "That is settled."),
    ]
    stored = await runs.get(run_id)
    assert (stored.labels, stored.decisions[0]["by"]) == ({"tenant": "acme", "customer": "kim"}, "sam")
    await kim.start("slowly")
    assert await kim.refused("/agents/desk/runs", {"task": "Hi"}) == (429, "too_many_runs")


async def test_a_double_click_starts_one_run_and_a_reconnect_goes_on_where_it_was(kim):
    (run_id,) = set(await asyncio.gather(*(kim.start("slowly", run_id="click") for _ in range(5))))
    first = await kim.first_text(run_id)
    assert (await kim.ok("/runs/click"))["status"] == "running"
    desk.go_on()
    assert first["text"] + text_in(await kim.events(run_id, after=first["id"])) == STORY
    assert first["text"] + text_in(await kim.ok(f"/runs/click/events?after={first['id']}")) == STORY
    assert (len(desk.asked), len(await runs.list())) == (1, 1)
    assert await kim.refused("/agents/desk/runs", {"task": "Other", "run_id": "click"}) == (409, "conflict")


async def test_stop_stops_it_and_a_busy_conversation_does_as_it_is_told(kim):
    await kim.first_text(run_id := await kim.start("slowly", conversation_id="c"))
    second = {"task": "Hi, kim@example.org", "conversation_id": "c"}
    assert await kim.refused("/agents/desk/runs", second | {"if_busy": "reject"}) == (409, "busy")
    queued = await kim.start(**second)
    assert [run["task"] for run in await kim.ok("/conversations/c/runs")] == ["slowly", second["task"]]
    for _ in range(2):
        assert (await kim.ok(f"/runs/{run_id}/cancel", {}))["status"] == "cancelled"
    assert (await kim.events(run_id))[-1]["error"]["type"] == "cancelled"
    assert (await kim.events(queued))[-1]["type"] == "result"
    assert (await kim.ok(f"/runs/{queued}/cancel", {}))["status"] == "done"


async def test_a_question_is_put_again_until_the_answer_fits(kim):
    item, paused_at = await kim.paused("Ask my size")
    assert (item["prompt"], item["schema"]["enum"], item["can_decide"]) == ("Which size?", ["small", "large"], True)
    assert await kim.refused(path_of(item), {"verdict": "answer"}) == (422, "invalid_request")
    await kim.ok(path_of(item), {"verdict": "answer", "value": "huge"})
    last = (await kim.events(item["run_id"], after=paused_at))[-1]
    (again,) = last["pending"]
    assert "small" in again["reason"]
    for _ in range(2):
        await kim.ok(path_of(again), {"verdict": "answer", "value": "large"})
    assert text_in(await kim.events(item["run_id"], after=last["id"])) == "A large one it is."


async def test_an_edited_number_is_not_rounded(staff):
    item, paused_at = await staff.paused("Refund")
    await staff.ok(path_of(item), {"verdict": "approve", "arguments": {"order": "A1", "amount": 10**22 + 1}})
    await staff.events(item["run_id"], after=paused_at)
    assert desk.payments() == [f"A1 {10**22 + 1}"]


async def test_a_value_beside_an_approval_is_refused_even_if_it_is_zero(staff):
    item, _ = await staff.paused("Refund")
    for value in (0, False):
        assert await staff.refused(path_of(item), {"verdict": "approve", "value": value}) == (422, "invalid_request")
    await staff.ok(path_of(item), {"verdict": "approve", "value": None, "reason": "", "rerun": False})


async def test_resolving_an_unknown_outcome(serve, db):
    @tool
    def ship() -> str:
        """Ship it."""
        raise OutcomeUnknown("No word from kim@example.org.")

    model = FunctionModel(lambda said, _: said[-1]["content"] if said[-1]["role"] == "tool" else desk.call("ship"))
    kim = await serve(create_app(Worker([Agent("desk", llm=model, tools=[ship])]), auth=desk.authenticate))
    (item, paused_at), staff = await kim.paused("Go"), kim.as_("staff")
    # A chat client shows the item on the call that has its id, and would otherwise show the call twice.
    assert item["call_id"] == next(e["call_id"] for e in await kim.events(item["run_id"]) if e["type"] == "tool_call")
    assert (await staff.ok("/pending"))[0]["reason"] == "No word from kim@example.org." and "reason" not in item
    with closing(sqlite3.connect(db)) as journal:
        assert "kim@" not in str(journal.execute("SELECT * FROM pending").fetchall())
    assert await kim.refused(path_of(item), {"verdict": "resolve", "rerun": True}) == (403, "forbidden")
    for unclear in (
        {"verdict": "resolve"},
        {"verdict": "resolve", "value": "Sent", "rerun": True},
        {"verdict": "resolve", "value": "Sent", "reason": "Seen"},
        {"verdict": "resolve", "result": "Sent"},
        {"verdict": "approve"},
    ):
        assert await staff.refused(path_of(item), unclear) == (422, "invalid_request"), unclear
    await staff.ok(path_of(item), {"verdict": "resolve", "value": "Sent"})
    assert (await kim.events(item["run_id"], after=paused_at))[-1]["output"] == "Sent"


async def test_typed_agents_and_skills_give_their_data(serve):
    class City(BaseModel):
        name: str

    typed = decorators.Agent(TestModel('{"name": "Oslo"}'), output_type=City, name="typed")
    double = Skill("double", fn=lambda ctx: StepResult(ctx.entry["n"] * 2))
    kim = await serve(create_app(Worker([typed, double]), auth=desk.authenticate))
    assert (await kim.say("Where?", agent="typed"))[-1]["output"] == {"name": "Oslo"}
    assert (await kim.say({"n": 21}, agent="double"))[-1]["output"] == 42
    chat = {"model": "typed", "messages": [{"role": "user", "content": "Where?"}], "stream": True}
    chunks = await kim.ok("/v1/chat/completions", chat)
    assert json.loads("".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)) == {"name": "Oslo"}
    assert [model["id"] for model in (await kim.ok("/v1/models"))["data"]] == ["typed"]
    assert await kim.refused("/v1/chat/completions", chat | {"model": "double"}) == (422, "invalid_request")
    assert await kim.refused("/agents/typed/runs", {"task": {"n": 1}}) == (422, "invalid_request")


async def test_show_tools_shows_tools_and_errors_to_everyone(serve):
    kim = await serve(desk.make_app(show_tools=True))
    events = {event["type"]: event for event in await kim.say("My order?")}
    assert (events["tool_call"]["arguments"], events["tool_return"]["result"]) == (
        {"shelf": SECRET},
        f"It is in {SECRET}.",
    )
    assert SECRET in (await kim.say("fail"))[-1]["error"]["message"]
    item, _ = await kim.paused("Refund")
    assert (item["arguments"]["note"], item["can_decide"]) == (SECRET, False)


@pytest.mark.parametrize("host_enters_it", [True, False])
async def test_mounted_in_another_app(serve, host_enters_it):
    worker = Worker([desk.desk], grace=0)

    @asynccontextmanager
    async def lifespan(_):
        async with worker:
            yield

    async def authenticate(request):
        if "x-banned" in request.headers:
            raise HTTPException(403, "Banned.")
        return True if "x-slip" in request.headers else desk.authenticate(request)

    host = FastAPI(lifespan=lifespan if host_enters_it else None)
    host.mount("/chat", create_app(worker, auth=authenticate))
    kim = await serve(host)
    kim = kim.at(kim.url + "/chat")
    answers = await asyncio.gather(kim.say("A"), kim.say("B"))
    assert [*map(text_in, answers)] == ["You said: A", "You said: B"]
    assert await kim.refused("/pending", headers={"x-banned": "1"}) == (403, "forbidden")
    assert await kim.refused("/pending", headers={"x-slip": "1"}) == (500, "server_error")
    assert await kim.as_(None).ok("/healthz") == {"status": "ok"}


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: create_app([desk.desk], auth=desk.authenticate), "takes a Worker"),
        (lambda: create_app(Worker([desk.desk]), auth=None), "auth must be a function"),
        (lambda: desk.make_app(max_open_runs=0), "max_open_runs"),
        (lambda: desk.make_app(show_tools="no"), "True or False"),
        (lambda: Caller("kim", {"customer": 7}), "label customer"),
        (lambda: Caller("kim", can_approve="false"), "True or False"),
        (lambda: Caller(""), "name"),
    ],
)
def test_mistakes_name_the_fix(make, fix):
    with pytest.raises(UsageError, match=fix):
        make()


@pytest.mark.parametrize("stopped_by", ["a wait", "a restart"])
async def test_a_run_under_way_is_set_aside_and_not_failed_if_its_deps_stay_down(serve, stopped_by, monkeypatch):
    monkeypatch.setattr("surefoot.worker.outages.LONGEST_OUTAGE", 0)
    monkeypatch.setattr("surefoot.worker.runner.OFFERED_FOR", 0)

    def no_database():
        raise ConnectionError(SECRET)

    async with Worker([desk.desk], grace=0) as worker:
        kim = await serve(create_app(worker, auth=desk.authenticate))
        if stopped_by == "a wait":
            run_id = (await kim.paused("Let me pay"))[0]["run_id"]
        else:
            await kim.first_text(run_id := await kim.start("slowly"))
    await runs.signal(f"payment-{SECRET}")
    async with Worker([desk.desk], deps=no_database) as worker:
        kim = await serve(create_app(worker, auth=desk.authenticate))
        error = (await kim.events(run_id))[-1]["error"]
        assert error["type"] == "set_aside" and error == (await kim.ok(f"/runs/{run_id}"))["error"]
        assert SECRET not in error["message"]
    desk.go_on()
    async with Worker([desk.desk]):
        assert (await kim.events(run_id))[-1]["type"] == "result"


async def test_runs_stay_in_sight_when_their_agent_is_renamed(serve):
    ids = {"conversation_id": "c", "run_id": "r"}
    async with Worker([desk.desk]) as worker:
        item, _ = await (await serve(create_app(worker, auth=desk.authenticate))).paused("Refund", **ids)
    renamed = desk.desk.clone(name="support", formerly="desk")
    staff = (kim := await serve(create_app(Worker([renamed]), auth=desk.authenticate))).as_("staff")
    assert [each["id"] for each in await staff.ok("/pending")] == [item["id"]]
    assert await kim.start("Refund", "support", **ids) == item["run_id"]
    assert (await kim.ok("/agents/support/ai-sdk/c/stream"))[0]["messageId"] == item["run_id"]
    await staff.ok(path_of(item), {"verdict": "approve"})
    assert (await kim.events(item["run_id"]))[-1]["output"] == "That is settled."


async def test_a_typed_answer_streams_to_an_openai_client_as_the_json_that_it_gets_whole(serve):
    def brain(messages, info):
        return '{"result": [1, 2]}' if len(messages) > 2 else '{"result": ["one"]}'

    agent = decorators.Agent(FunctionModel(brain), name="count", instructions="Count.", output_type=list[int])
    kim = await serve(create_app(Worker([agent]), auth=desk.authenticate))
    body = {"model": "count", "messages": [{"role": "user", "content": "Go."}]}
    whole = (await kim.ok("/v1/chat/completions", body))["choices"][0]["message"]["content"]
    chunks = await kim.ok("/v1/chat/completions", body | {"stream": True})
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == whole == "[1,2]"


async def test_the_health_check_fails_once_the_worker_has(serve, monkeypatch):
    async def serve_until_broken(self, runner, started, stop):
        started.set()
        await broken.wait()
        raise RuntimeError("Turned away.")

    monkeypatch.setattr("surefoot.worker.embedded.Embedded.serve", serve_until_broken)
    broken = asyncio.Event()
    kim = await serve(desk.make_app())
    await kim.ok("/healthz")
    broken.set()
    assert await kim.refused("/healthz") == (503, "unavailable")


async def test_a_crashed_run_that_new_code_cannot_go_on_with_is_listed_and_can_be_stopped(serve, db):
    # With no grace it might be cut off before it has put the run away, and the next worker would then take that up.
    async with Worker([desk.desk], grace=120) as worker:
        kim = await serve(create_app(worker, auth=desk.authenticate))
        run_id = (await kim.paused("Refund", conversation_id="c"))[0]["run_id"]
    with closing(sqlite3.connect(db)) as journal, journal:  # As a process leaves it that dies while resuming.
        journal.execute("UPDATE runs SET status = 'running', owner = ''")
    async with Worker([changed := Agent("desk", llm=TestModel(), tools=[desk.look_up])]) as worker:
        kim = await serve(create_app(worker, auth=desk.authenticate))
        with pytest.raises(ReplayMismatchError):
            await changed.resume(run_id)
        assert [(run["run_id"], run["status"]) for run in await kim.ok("/conversations/c/runs")] == [
            (run_id, "crashed")
        ]
        await kim.ok(f"/runs/{run_id}/cancel", {})
        assert (await runs.get(run_id)).status == "cancelled"
