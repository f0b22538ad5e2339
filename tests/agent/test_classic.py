import asyncio
import gc
import math
import os
import subprocess
import sys
import warnings

import pytest

from surefoot import Agent, AgentResult, ModelSettings, RunContext, configure, open_run, runs, tool
from surefoot.errors import JournalError, ModelRequestsBlockedError, ProviderError, SurefootError
from surefoot.testing import FunctionModel, TestModel, block_model_requests, capture_run_messages
from tests.support.provider import Call, Provider
from tests.support.scripts import calls, in_turn, script


def add(a: int, b: int) -> int:
    return a + b


async def test_a_result_describes_the_run():
    with Provider(lambda r: f"It is {r.results[0]}." if r.results else Call("add", {"a": 2, "b": 3})) as provider:
        result = await Agent("sums", llm=provider.model(), tools=[add]).run("2 + 3?")
    assert isinstance(result, AgentResult)
    assert (result.content, result.agent_name, result.turns, result.stop_reason) == ("It is 5.", "sums", 2, "answer")
    assert (result.tool_calls_made, result.tool_calls_failed) == (["add"], [])
    assert (result.total_cost, result.total_tokens) == (float(provider.bill), provider.tokens)
    assert [m["role"] for m in result.messages] == ["user", "assistant", "tool", "assistant"]
    stored = await runs.get(result.trace_id)
    assert (stored.status, [e.kind for e in stored.effects]) == ("done", ["ask", "call", "ask"])


async def test_override_needs_no_key_and_stays_in_its_task():
    agent = Agent(name="helper", llm="openai/gpt-4o-mini", guardrails=False, memory=False)

    async def with_text(text):
        model = TestModel(custom_output_text=text)
        with agent.override(model=model):
            await asyncio.sleep(0)
            return (await agent.run("anything")).content, model.calls

    assert await asyncio.gather(with_text("one"), with_text("two")) == [("one", 1), ("two", 1)]
    with pytest.raises(SurefootError, match="OPENAI_API_KEY"):
        await agent.run("anything")


async def test_max_turns_forces_an_answer():
    count = iter(range(99))
    model = FunctionModel(lambda m, info: calls(("add", {"a": next(count), "b": 1})) if info["tools"] else "Enough.")
    result = await Agent("a", llm=model, tools=[add], max_turns=3).run("Go")
    assert (model.calls, result.stop_reason, result.content) == (4, "max_turns", "Enough.")


async def test_calls_in_the_forced_answer_do_not_run():
    count = iter(range(99))
    model = FunctionModel(lambda m, info: calls(("add", {"a": next(count), "b": 1})))
    result = await Agent("a", llm=model, tools=[add], max_turns=3).run("Go")
    assert (model.calls, result.tool_calls_made) == (4, ["add"] * 3)
    assert "tool_calls" not in result.messages[-1]


async def test_callbacks_may_be_sync_or_async():
    seen = []

    async def done(result):
        seen.append(result.content)

    await Agent("a", llm=TestModel(), on_complete=done).run("Go")
    with pytest.raises(RuntimeError):
        await Agent("a", llm=in_turn(RuntimeError("down")), on_error=lambda e: seen.append(str(e))).run("Go")
    assert seen == ["Test response", "down"]


async def test_overlapping_runs_keep_their_own_deps():
    both = asyncio.Barrier(2)

    async def colour(ctx: RunContext[str]) -> str:
        await both.wait()
        return ctx.deps

    agent = Agent("a", llm=script(calls("colour")), tools=[colour], memory=False)
    answers = await asyncio.gather(agent.run("x", deps="red"), agent.run("x", deps="blue"))
    assert [answer.content for answer in answers] == ["red", "blue"]


async def test_a_sub_agent_is_a_tool_with_the_callers_deps():
    def whoami(ctx: RunContext[str]) -> str:
        return ctx.deps

    inner = Agent("the expert", llm=script(calls("whoami")), tools=[whoami])
    outer = Agent("outer", llm=script(calls(("the_expert", {"task": "Who?"}))), tools=[inner.as_tool()])
    result = await outer.run("Ask", deps="u1")
    assert (result.content, result.tool_calls_made, inner.memory.messages) == ("u1", ["the_expert"], [])
    assert len(await runs.list()) == 1


async def test_run_sync_refuses_a_running_loop():
    with pytest.raises(RuntimeError, match=r"await agent\.run"):
        Agent("a", llm=TestModel()).run_sync("Go")


def test_sync_and_async_calls_mix_with_no_warning_at_exit():
    with Provider() as provider:
        arguments = provider.model_arguments()
        code = f"""
import asyncio, threading
from surefoot import Agent, Model, Price
agent = Agent("a", llm=Model(**{arguments!r} | {{"price": Price(1, 1)}}), memory=False)
answers = [agent.run_sync("1"), agent.run_sync("2"), asyncio.run(agent.run("3")), asyncio.run(agent.run("4"))]
thread = threading.Thread(target=lambda: answers.append(agent.run_sync("5")))
thread.start(); thread.join()
print(*(answer.content for answer in answers))
"""
        done = subprocess.run([sys.executable, "-X", "dev", "-c", code], capture_output=True, text=True)
    noise = [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]  # Slow-callback notes.
    assert (done.stdout.split(), noise) == (["Hello."] * 5, [])
    assert provider.connections == 4  # The two run_sync calls shared one.


def test_importing_and_building_create_and_print_nothing(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SUREFOOT", "XDG"))} | {"HOME": str(home)}
    code = "import sys, surefoot; surefoot.Agent('a', llm='openai/gpt-4o'); assert 'aiohttp' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env, cwd=home)
    assert (done.returncode, done.stdout, done.stderr, list(home.iterdir())) == (0, "", "", [])


async def test_settings_win_in_order(monkeypatch):
    async def budget(**options):
        return (await runs.get((await Agent("a", llm=TestModel(), **options).run("x")).trace_id)).budget

    assert await budget() == 5
    monkeypatch.setenv("SUREFOOT_COST_BUDGET", "3")
    assert await budget() == 3
    configure(cost_budget=2)
    assert (await budget(), await budget(cost_budget=1), await budget(cost_budget=math.inf)) == (2, 1, None)
    with pytest.raises(ValueError, match="Choose from: model"):
        configure(modle="x")
    monkeypatch.setenv("SUREFOOT_MAX_TURNS", "many")
    with pytest.raises(ValueError, match="SUREFOOT_MAX_TURNS"):
        await budget()


async def test_a_runs_settings_add_to_the_agents():
    with Provider() as provider:
        agent = Agent("a", llm=provider.model(), settings=ModelSettings(temperature=0.5, seed=1))
        await agent.run("x", settings=ModelSettings(seed=2))
        await agent.run("x")
    assert [(r.body["temperature"], r.body["seed"]) for r in provider.requests] == [(0.5, 2), (0.5, 1)]


async def test_a_forced_tool_choice_holds_for_one_round():
    with Provider(lambda r: "Done." if r.results else Call("add", {"a": 1, "b": 1})) as provider:
        await Agent("a", llm=provider.model(), tools=[add], settings=ModelSettings(tool_choice="required")).run("x")
    assert [(r.body.get("tool_choice"), r.tools) for r in provider.requests] == [("required", ["add"]), (None, ["add"])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"llm": "opnai/gpt"}, "anthropic"),
        ({"max_turns": 0}, "max_turns"),
        ({"planning": "yes"}, "always"),
        ({"tool": [add]}, "tools"),
        ({"tools": [add, add]}, "Two tools are named add"),
        ({"tools": ["add"]}, "must be a function"),
        ({"fallback": "openai/gpt-4o"}, "another Agent"),
        ({"guardrails": ["pi"]}, "injection"),
        ({"steering": [add]}, "steer_before_tool"),
        ({"settings": {"seed": 1}}, "ModelSettings"),
    ],
)
def test_a_bad_argument_is_refused_when_the_agent_is_built(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Agent("a", **options)


async def test_a_server_that_is_down_gives_one_line_and_the_run_id():
    with Provider() as provider:
        model = provider.model()
    with pytest.raises(ProviderError) as caught:
        await Agent("a", llm=model).run("x")
    stored = await runs.get(caught.value.run_id)
    assert ("\n" not in str(caught.value), stored.status, stored.cost) == (True, "failed", 0)


async def test_blocking_requests_and_capturing_messages():
    with Provider() as provider, block_model_requests(), capture_run_messages() as captured:
        with pytest.raises(ModelRequestsBlockedError):
            await Agent("a", "Be brief.", llm=provider.model(), retries=2).run("first")
        await Agent("b", "", llm=TestModel()).run("second")
    assert not provider.requests
    assert [m["content"] for m in captured] == ["Be brief.", "first", "second", "Test response"]


async def test_the_journal_is_private_and_an_explicit_bad_one_is_an_error(db, tmp_path):
    await Agent("a", llm=TestModel()).run("x")
    assert os.name != "posix" or db.stat().st_mode & 0o777 == 0o600
    configure(db=db / "below-a-file.db")
    with pytest.raises(JournalError, match="below-a-file"):
        await Agent("a", llm=TestModel()).run("x")


def test_an_unwritable_default_journal_warns_once_and_uses_memory(tmp_path):
    (tmp_path / "file").touch()
    env = {k: v for k, v in os.environ.items() if k != "SUREFOOT_DB"}
    env |= dict.fromkeys(("HOME", "XDG_DATA_HOME"), str(tmp_path / "file"))
    code = "from surefoot import Agent, testing\na = Agent('a', llm=testing.TestModel())\n"
    code += "print(a.run_sync('1').turns + a.run_sync('2').turns)"
    done = subprocess.run([sys.executable, "-W", "always", "-c", code], capture_output=True, text=True, env=env)
    assert (done.stdout.strip(), done.stderr.count("kept in memory")) == ("2", 1)


async def test_awkward_text_is_carried_whole():
    def name() -> str:
        return "caf\udce9 \0 \u2028 😀"

    with Provider(lambda r: r.results[0] if r.results else Call("name")) as provider, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        agent = Agent("a", llm=provider.model(), tools=[name])
        result = await agent.run("\0 \udce9", run_id="odd")
        assert result.content == "caf? \0 \u2028 😀" == (await agent.resume("odd")).content


@pytest.mark.parametrize("kind", ["agent", "block"])
async def test_a_finished_run_is_freed_without_the_garbage_collector(kind):
    look = tool(lambda: "Seen.", name="look")
    agent = Agent("a", llm=TestModel(), tools=[look], memory=False)

    async def in_a_block():
        async with open_run("b") as run:
            await run.call(look)

    work = in_a_block if kind == "block" else lambda: agent.run("Go")
    await work()
    gc.freeze()  # So only what the next run makes is looked at.
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        await work()
        await asyncio.sleep(0)  # The loop drops the timers that were cancelled.
        gc.collect()
        in_cycles = {type(each).__name__ for each in gc.garbage if type(each).__module__.startswith("surefoot.kernel")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert in_cycles == set()
