"""Workers among many agents, tenants and versions of the code, on all three back ends."""

import asyncio
import threading
import time

import pytest
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as TemporalWorker

from surefoot import Agent, Budget, Happened, Limit, ModelRetry, ModelSettings, runs, tool
from surefoot.errors import ReplayMismatchError, RunCancelledError, RunPaused, UsageError
from surefoot.skills import Skill
from surefoot.temporal import RunHandle, connect, submit
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from surefoot.worker.workflow import RunWorkflow
from tests.fleet.test_conformance import Held
from tests.fleet.test_worker_conformance import Talker, backend, clerk, make, question, sql  # noqa: F401
from tests.fleet.waiting import reaches, until
from tests.support import ROOT, warm
from tests.support.provider import Call, Provider
from tests.support.scripts import calls, in_turn, script, task_of

pytestmark = pytest.mark.xdist_group("fleet")
# ruff: noqa: F811


def noting(name, order):
    return Agent(name, llm=FunctionModel(lambda messages, info: order.append(task_of(messages)) or "Done."))


def desk(tool_name):
    pay = tool(lambda: "Paid.", name=tool_name, requires_approval=True)
    return Agent("desk", llm=script(calls("pay")), tools=[pay])


@pytest.fixture
async def own_client(backend, request):
    """A Temporal client carries only one worker for a queue."""
    return (
        {"temporal": await Client.connect(request.getfixturevalue("temporal").address)} if backend == "temporal" else {}
    )


async def submit_a_crowd(worker):
    """One tenant's 20 runs, and then 4 of other tenants and agents."""
    handles = [await worker.submit("bulk", "acme", labels={"tenant": "acme"}) for _ in range(20)]
    handles += [await worker.submit("bulk", "globex", labels={"tenant": "globex"}) for _ in range(2)]
    return [*handles, await worker.submit("bulk", "nobody"), await worker.submit("chat", "chat")]


async def test_slots_go_in_turn_to_agents_and_then_to_tenants(either):
    order = []
    worker = Worker([noting("bulk", order), noting("chat", order)], concurrency=1, fair_by="tenant")
    handles = await submit_a_crowd(worker)
    async with worker:
        await asyncio.gather(*(handle.result() for handle in handles))
    assert order[:7] == ["nobody", "chat", "acme", "globex", "acme", "globex", "acme"]


async def test_temporal_gives_each_agent_and_tenant_its_turn(client, queue):
    """The server takes turns only among the activities in its backlog, so all are there before any slot opens."""

    async def backlog():
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
            report_stats=True,
        )
        return (await client.workflow_service.describe_task_queue(request)).stats.approximate_backlog_count

    order = []
    agents = [noting("bulk", order), noting("chat", order)]
    worker = Worker(agents, concurrency=1, fair_by="tenant", temporal=client, task_queue=queue, grace=0)
    handles = await submit_a_crowd(worker)
    only_workflows = {"workflows": [RunWorkflow], "workflow_runner": UnsandboxedWorkflowRunner()}
    async with TemporalWorker(client, task_queue=queue, max_cached_workflows=0, **only_workflows):
        while await backlog() < len(handles):
            await asyncio.sleep(0.05)
    async with worker:
        await asyncio.gather(*(handle.result() for handle in handles))
    assert order[:8].count("acme") == 4  # The other four have all had their turns by then.


async def test_agents_take_turns_by_default_and_each_in_its_own_order(either):
    order = []
    worker = Worker([noting("bulk", order), noting("chat", order)], concurrency=1)
    handles = [await worker.submit("bulk", str(n), labels={"tenant": str(-n)}) for n in range(5)]
    handles.append(await worker.submit("chat", "chat"))
    async with worker:
        await asyncio.gather(*(handle.result() for handle in handles))
    assert order == ["0", "chat", "1", "2", "3", "4"]


async def test_a_run_that_an_old_worker_cannot_resume_goes_to_a_new_one_beside_it(make, own_client, caplog):
    talker = Talker()
    async with make([desk("pay"), talker.agent], concurrency=1) as new:
        item = await question(handle := await new.submit("desk", "Pay."))
        await new.submit(talker.agent, "hold")  # So it is the old worker that gets the run.
        await talker.entered.wait()
        async with make([desk("older")], **own_client):
            await runs.approve(handle.run_id, item.id)
            with pytest.raises(ReplayMismatchError):
                await handle.result()
            talker.release.set()
            assert (await reaches(handle, "done")).answer == "Paid."
    assert caplog.text.count("is left to other workers") == 1


async def test_whoever_waits_for_a_result_does_not_hear_of_a_refusal_that_another_worker_mends(monkeypatch, caplog):
    monkeypatch.setattr("surefoot.worker.runner.OFFERED_FOR", 600)
    async with Worker([desk("pay")]) as worker:
        item = await question(handle := await worker.submit("desk", "Pay."))
    await runs.approve(handle.run_id, item.id)
    result = asyncio.create_task(handle.result())
    async with Worker([desk("older")]):
        await until(lambda: "is left to other workers" in caplog.text)
        async with Worker([desk("pay")]):
            assert (await result).content == "Paid."


async def test_a_worker_names_the_runs_that_it_has_no_agent_for(make, caplog):
    handle = await make([desk("pay")]).submit("desk", "Pay.", conversation_id="c")
    async with make([Agent("till", formerly="desk", llm=script("Done."))], concurrency=1):
        await handle.result()
    assert "formerly=" not in caplog.text
    handle = await make([desk("pay")]).submit("desk", "Pay.", conversation_id="c")
    async with make([Agent("till")]):
        assert f"desk ({handle.run_id})" in caplog.text and "formerly=" in caplog.text


async def test_notify_hears_of_items_failures_and_runs_set_aside_whoever_started_them(make, sql, monkeypatch):
    monkeypatch.setattr("surefoot.worker.runner.OFFERED_FOR", 0)
    tries, heard = [], []

    def notify(notice):
        tries.append(notice.id)
        if tries.count(notice.id) == 1:
            raise ConnectionError
        heard.append(notice)

    mail = tool(lambda to: "Sent.", name="mail", requires_approval=True)
    asker = Agent("asker", llm=script(calls(("mail", {"to": "kim@example.org"}))), tools=[mail])
    with pytest.raises(RunPaused):
        await asker.run("Go.", run_id="asks", labels={"tenant": "acme"})
    with pytest.raises(KeyError):
        await Agent("broken", llm=in_turn(KeyError("Oops."))).run("Go.", run_id="fails")
    async with make([desk("pay")]) as worker:
        item = await question(refused := await worker.submit("desk", "Pay."))
    await runs.approve(refused.run_id, item.id)  # So nobody need hear of this item.
    async with make([desk("renamed")], notify=notify):
        await until(lambda: len(heard) == 3 and not sql("SELECT * FROM notices WHERE due IS NOT NULL"))
    by_run = {notice.run_id: notice for notice in heard}
    assert [by_run[name].kind for name in ("asks", "fails", refused.run_id)] == ["pending", "failed", "set_aside"]
    assert by_run["asks"].labels == {"tenant": "acme"} and [by_run["asks"].pending] == await runs.pending()
    assert len(tries) == 6 and by_run["fails"].pending is None
    for name in by_run:
        await runs.delete(name)
    assert not sql("SELECT * FROM notices")


async def test_runs_wait_without_a_slot_while_their_deps_cannot_be_made(make, caplog):
    down, agent = set(), desk("pay")

    def deps(labels):
        if labels.get("tenant") in down:
            raise ConnectionError("The database of kim@example.org is down.")

    async with make([agent], deps=deps, concurrency=1) as worker:
        item = await question(approved := await worker.submit(agent, "Pay.", labels={"tenant": "acme"}))
        down.add("acme")
        await runs.approve(approved.run_id, item.id)
        new = await worker.submit(agent, "Pay.", labels={"tenant": "acme"})
        await until(lambda: all(f"{each.run_id} waits" in caplog.text for each in (approved, new)))
        await question(await worker.submit(agent, "Pay."))
        down.clear()
        assert (await approved.result()).content == "Paid." and (await question(new)).tool == "pay"
    assert "its deps, which raised ConnectionError" in caplog.text and "kim@" not in caplog.text


@pytest.mark.parametrize("what", ["budget", "limit"])
async def test_one_tenants_runs_that_wait_for_room_leave_the_slots_to_others(make, what):
    go = threading.Event()

    def brain(request):
        if what == "limit" and not request.results:
            return Call("pay", {"speed": request.task})
        return "Done." if request.task == "quick" or go.wait(60) else None

    @tool(limits=[Limit(1, per="tenant")])
    def pay(speed: str) -> str:
        if speed == "slow" and go.wait(60):
            raise ModelRetry("Declined.")  # So its room comes back.
        return "Paid."

    with Provider(brain) as provider:
        budgets = [Budget(0.02, per="tenant")] if what == "budget" else []
        settings = ModelSettings(max_tokens=400)
        agent = Agent("a", llm=provider.model(), tools=[pay], budgets=budgets, settings=settings, planning="never")
        async with make([agent], concurrency=3) as worker:
            slow = [await worker.submit(agent, "slow", labels={"tenant": "acme"}) for _ in range(6)]
            try:
                quick = await worker.submit(agent, "quick", labels={"tenant": "globex"})
                assert (await asyncio.wait_for(quick.result(), 50)).content == "Done."
            finally:
                go.set()
            assert [(await handle.result()).content for handle in slow] == ["Done."] * 6


async def test_a_worker_that_is_left_sends_its_last_notices_and_a_hanging_one_stops_no_other(monkeypatch):
    monkeypatch.setattr("surefoot.worker.notifying.POLL", 600)
    heard, broken = [], Agent("broken", llm=in_turn(KeyError("Oops."), KeyError("Again.")))

    async def notify(notice):
        heard.append(notice.run_id)
        await asyncio.sleep(600 if notice.run_id == "hangs" else 0)

    async with Worker([broken], notify=notify) as worker:
        await worker.submit(broken, "Go.", run_id="hangs")
        await until(lambda: heard)
        with pytest.raises(KeyError):
            await broken.run("Go.", run_id="last")
    assert heard == ["hangs", "last"]


async def test_an_outage_that_is_over_does_not_count_towards_the_next(monkeypatch, caplog):
    monkeypatch.setattr("surefoot.worker.outages.LONGEST_OUTAGE", 600)
    failures = [ConnectionError()]

    def deps():
        if failures:
            raise failures.pop()

    def shorten() -> str:
        monkeypatch.setattr("surefoot.worker.outages.LONGEST_OUTAGE", 0.4)  # Less than the first one has lasted.
        return "Done."

    with Provider(lambda r: "Done." if r.results else Call("shorten"), faults=[None, "503"]) as provider:
        agent = Agent("a", llm=provider.model(retry_for=0), tools=[shorten])
        async with Worker([agent], deps=deps) as worker:
            handle = await worker.submit(agent, "Go.")
            assert (await handle.result()).content == "Done."
    assert "for its deps" in caplog.text


def payer(paid, name="transfer", **options):
    def transfer() -> str:
        paid.append(1)
        raise TimeoutError

    return Agent("payer", llm=script(calls(name)), tools=[tool(transfer, name=name, **options)])


async def test_a_worker_asks_reconcile_again_at_growing_intervals_without_a_slot(make, monkeypatch):
    monkeypatch.setattr("surefoot.kernel.effects.doubts.FIRST_INTERVAL", 0.2)
    paid, asked, known, talker = [], [], [], Talker()

    def look_up(ctx, arguments):
        asked.append(time.time())
        return known[0] if known else None

    async with make([payer(paid, reconcile=look_up), talker.agent], concurrency=1) as worker:
        handle = await worker.submit("payer", "Pay.")
        await until(lambda: len(asked) >= 3)
        assert (await (await worker.submit(talker.agent, "hello")).result()).content == "hello"
        known.append(Happened("Found."))
        assert (await handle.result()).content == "Found."
    assert paid == [1] and asked[-1] - asked[-2] > 0.6 * (asked[-2] - asked[0])
    assert [each["by"] for each in (await runs.get(handle.run_id)).decisions] == ["reconcile"]


async def test_a_deploy_that_adds_reconcile_settles_the_calls_already_in_doubt(make, own_client, sql, queue):
    paid, name = [], f"transfer_{queue}"
    async with make([payer(paid, name)]) as old:
        handle = await old.submit("payer", "Pay.")
        assert (await question(handle)).kind == "unknown_outcome"
    epoch = sql("SELECT epoch FROM runs")
    async with make([payer(paid, name)]):
        await until(lambda: len(sql("SELECT tried_by FROM queue")[0][0].split()) == 2)
        assert sql("SELECT epoch FROM runs") == epoch  # With nothing to ask, it has not resumed the run.
        async with make([payer(paid, name, reconcile=lambda ctx, arguments: Happened("Found."))], **own_client):
            assert (await handle.result()).content == "Found." and paid == [1]


async def test_a_deploy_may_rename_a_step_as_it_adds_reconcile(make, queue):
    paid, name = [], f"wire_{queue}"

    async def wire(ctx):
        paid.append(1)
        raise ConnectionResetError

    async with make([Skill("payout", steps=[Skill(name, wire, record=True)])]) as old:
        handle = await old.submit("payout", "Pay.")
        assert (await question(handle)).kind == "unknown_outcome"
    renamed = Skill("send", wire, record=True, formerly=name, reconcile=lambda ctx, arguments: Happened("Found."))
    async with make([Skill("payout", steps=[renamed])]), asyncio.timeout(30):
        assert (await handle.result()).value == "Found." and paid == [1]


async def test_held_runs_go_on_by_themselves_after_the_release(make):
    paid = []
    agent = clerk(tool(lambda: paid.append(1), name="pay"))
    async with make([agent], concurrency=1) as worker:
        first, second = await runs.hold(tool="pay"), await runs.hold()
        handles = [await worker.submit(agent, "Pay.") for _ in range(3)]
        assert [(await question(handle)).kind for handle in handles] == ["held"] * 3
        await runs.release(first.id)
        handles.append(await worker.submit(agent, "Pay."))  # It races the last release.
        assert not paid
        await runs.release(second.id)
        await asyncio.gather(*(handle.result() for handle in handles))
    assert len(paid) == 4


def test_bad_options_are_refused():
    for options in [{"notify": "https://example.org"}, {"notify": lambda: None}, {"fair_by": ["tenant"]}]:
        with pytest.raises(UsageError, match=next(iter(options))):
            Worker([desk("pay")], **options)


async def test_a_handle_made_from_a_client_also_lets_a_side_effect_finish(client, queue, url):
    held = Held()
    async with Worker([held.agent], temporal=client, task_queue=queue, grace=0) as worker:
        handle = await submit(client, "held", "Go.", task_queue=queue)
        assert handle == RunHandle(client, handle.run_id) == worker.handle(handle.run_id)
        await held.entered.wait()
        await handle.cancel()
        epoch = time.monotonic()
        await until(lambda: worker._backend._read_taken_at > epoch + 0.5)  # The worker has seen it.
        held.release.set()
        with pytest.raises(RunCancelledError):
            await handle.result()
    assert held.done == ["first"] and not await runs.pending()


async def test_temporals_own_settings_say_where_it_is(temporal, tmp_path, monkeypatch):
    (file := tmp_path / "temporal.toml").write_text(
        f'[profile.test]\naddress = "{temporal.address}"\nnamespace = "shop"\n'
        f'[profile.cloud]\naddress = "{temporal.address}"\napi_key = "key-of-the-cloud"\n'
    )
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(file))
    assert (await connect(profile="test")).namespace == "shop"
    assert (await connect(namespace="default", profile="test")).namespace == "default"
    for profile in ("cloud", "absent"):  # A key turns TLS on, which this server does not speak.
        with pytest.raises(UsageError, match="Temporal") as raised:
            await connect(profile=profile)
        assert "key-of-the-cloud" not in str(raised.value)


@pytest.mark.parametrize("command", ["worker", "serve"])
async def test_both_commands_take_the_same_connection_settings(command, temporal, queue, url, tmp_path):
    options = ["--task-queue", queue, "--temporal", *(["--port", "0"] if command == "serve" else [])]
    env = {"TEMPORAL_ADDRESS": temporal.address, "TEMPORAL_NAMESPACE": "shop", "PYTHONPATH": str(ROOT)}
    process = warm.Process("-m", "surefoot", command, "tests.worker.app:shop", *options, cwd=tmp_path, env=env)
    try:
        handle = await submit(await connect(temporal.address, "shop"), "shop", "look", task_queue=queue)
        assert (await reaches(handle, "done")).answer == "look"
    finally:
        process.kill()
        process.wait()
