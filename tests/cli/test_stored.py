"""`surefoot runs ...` and `surefoot cost`, on runs that Python code made."""

import time
from datetime import date

import pytest

from surefoot import Agent, RunContext, open_run, runs, tool
from surefoot.errors import OutcomeUnknown, RunPaused
from surefoot.journal import open_journal
from surefoot.journal.reading import reports
from surefoot.testing import TestModel, replay
from tests.cli import shop
from tests.cli.conftest import error_of, ledger, surefoot, surefoot_json
from tests.cli.shop import HOSTILE


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    for agent in vars(shop).values():
        if isinstance(agent, Agent):
            monkeypatch.setattr(agent, "memory", None)


async def paused(agent, run_id):
    with pytest.raises(RunPaused) as caught:
        await agent.run("Refund kim@example.org", run_id=run_id)
    return caught.value.pending


async def test_look_decide_and_resume():
    refund, erase = await paused(shop.clerk, "case one")
    shown = surefoot("runs", "show", "case").stdout
    assert "Refund [EMAIL_" in shown and 'refund(to="kim@example.org", amount=40)' in shown
    assert f"surefoot runs deny 'case one' {erase.id}" in shown
    assert f"{erase.id} (erase)" in error_of("runs", "approve", "case")
    assert "JSON object" in error_of("runs", "approve", "case", refund.id, "--arguments", "{amount: 5}")

    surefoot("runs", "approve", "case", refund.id[:6], "--arguments", '{"to": "kim@example.org", "amount": 5}')
    assert "first decision stands" in error_of("runs", "deny", "case", refund.id)
    surefoot("runs", "deny", "case", "--reason", "Keep it.")
    assert "module:name" in error_of("runs", "resume", "case")
    assert "denied this call. Keep it." in surefoot("runs", "resume", "case", "shop:clerk").stdout
    assert ledger() == ["refund 5 kim@example.org"]

    run = surefoot_json("runs", "show", "case")
    calls = {effect["name"]: effect for effect in run["effects"] if effect["kind"] == "call"}
    assert (run["status"], calls["refund"]["arguments"]["amount"], calls["erase"]["status"]) == ("done", 5, "failed")
    assert "kim@example.org" not in str(run)


async def test_hostile_text_stays_text_and_an_export_replays(folder):
    def fetch() -> str:
        return HOSTILE

    agent = Agent("[red]a", llm=TestModel(HOSTILE), tools=[fetch], memory=False)
    run_id = (await agent.run(HOSTILE)).trace_id
    assert "[red]a" in surefoot("runs", "list").stdout
    assert surefoot("runs", "show", run_id[:8]).stdout.count("[bold red]markup[/]") == 4
    (folder / "piped.jsonl").write_bytes(surefoot("runs", "export", run_id[:8]).stdout.encode())
    surefoot("runs", "export", run_id, "saved/run.jsonl")
    for path in ("piped.jsonl", "saved/run.jsonl"):
        assert (await replay(agent, path)).content == HOSTILE


async def test_an_outsiders_text_is_shown_without_its_wrapping():
    await Agent("a", llm=TestModel()).run("Sort this.", untrusted="Hello there", run_id="mail")
    for command in (("list",), ("show", "mail")):
        assert "Sort this. From an outsider: Hello there" in surefoot("runs", *command).stdout


async def test_the_printed_commands_work_for_an_id_that_starts_with_a_dash():
    def ship() -> str:
        raise OutcomeUnknown("No word.")

    await paused(Agent("a", llm=TestModel(), tools=[ship]), "-1")
    printed = next(line for line in surefoot("runs", "show", "--", "-1").stdout.splitlines() if "--rerun" in line)
    assert "Will run again" in surefoot(*printed.split()[1:]).stdout


async def test_show_names_a_sub_agents_callback():
    helper = Agent("helper", "Help.", llm=TestModel(), on_complete=lambda result: None)
    result = await Agent("boss", "Ask.", llm=TestModel(), tools=[helper.as_tool()]).run("Go.")
    assert "[helper] on_complete: called\n" in surefoot("runs", "show", result.trace_id).stdout


async def test_list_cancel_delete_and_prune():
    for run_id in ("order-1", "order-12", "other"):
        await shop.echo.run("Hi", run_id=run_id)
    for run_id in ("waits", "stops"):
        await paused(shop.refunder, run_id)
    listed = surefoot_json("runs", "list", "--agent", "echo", "--status", "done", "--since", "1h", "--limit", "2")
    assert [run["run_id"] for run in listed] == ["other", "order-12"]

    assert "other, order-1, order-12" in error_of("runs", "delete", "o")
    assert "no run 'o%'" in error_of("runs", "delete", "o%")
    surefoot("runs", "delete", "order-1")
    assert "whole id" in error_of("runs", "delete", "order-1")
    surefoot("runs", "cancel", "st")
    assert "30d" in error_of("runs", "prune", "--older-than", "30")
    assert surefoot("runs", "prune", "--older-than", "1d").stdout == "Deleted 0 runs.\n"
    assert surefoot("runs", "prune", "--older-than", "0s").stdout == "Deleted 3 runs.\n"
    assert [run.id for run in await runs.list()] == ["waits"]


async def test_cost_goes_to_the_agent_and_model_that_spent_it(provider, either, monkeypatch):
    first = await shop.boss.run("Where?")
    between = time.time()
    fork = await shop.boss.fork(first.trace_id, at=len((await runs.get(first.trace_id)).effects) - 1)
    await shop.tracker.run("Where?")
    billed = {"fake": 0.0, "large": 0.0}
    for request in provider.requests:
        billed[request.model] += float(request.cost) * (10 if request.model == "large" else 1)

    report = surefoot_json("cost")
    assert fork.total_cost and report["total"]["calls"] == len(provider.requests) == 7
    assert [(row["agent"], row["calls"]) for row in report["by_agent"]] == [("boss", 3), ("tracker", 4)]
    assert {row["model"][7:]: row["cost"] for row in report["by_model"]} == pytest.approx(billed)
    assert {row["day"] for row in report["by_day"]} <= {str(date.fromtimestamp(t)) for t in (between - 60, time.time())}
    assert f"Total: ${sum(billed.values()):.4f} for 7 model calls" in surefoot("cost").stdout

    monkeypatch.setattr(reports, "BATCH", 2)
    journal = await open_journal()
    assert await journal.ids_starting(first.trace_id[:10], 5) == [first.trace_id]
    assert (await reports.total_spend(journal, {})).calls == 7
    assert (await reports.total_spend(journal, {}, between)).calls == 3


async def test_a_doubt_is_shown_with_its_key_and_what_was_tried():
    keys = []

    @tool(reconcile=lambda ctx, arguments: None)
    def pay(ctx: RunContext):
        keys.append(ctx.idempotency_key)
        raise TimeoutError("The bank is \x1b[2Jsilent.")

    await paused(Agent("payer", llm=TestModel(), tools=[pay]), "r")
    shown = surefoot("runs", "show", "r").stdout
    assert f"Idempotency key: {keys[0]}" in shown and "TimeoutError: The bank is" in shown and "\x1b" not in shown
    assert "reconcile could not tell." in shown and "tries to settle it again at" in shown


def test_a_paused_block_says_how_it_goes_on():
    with pytest.raises(RunPaused), open_run("payables", run_id="r") as run:
        run.call_sync(tool(lambda: None, name="pay", requires_approval=True))
    assert "enters its open_run block again" in surefoot("runs", "show", "r").stdout
    assert "enters its open_run block again" in error_of("runs", "resume", "r")
