import json
import random
import re
import time

import pytest

from surefoot import Agent, RunContext, decorators, runs, tool
from surefoot.errors import BudgetExceededError, JournalError, ReplayMismatchError, RunPaused
from surefoot.strategies import AgentStrategy
from surefoot.testing import FunctionModel, TestModel, block_model_requests, replay
from tests.support.provider import Provider
from tests.support.scripts import calls, in_turn, script

REPLIES = (calls(("find", {"name": "kim"})), calls(("clerk", {"task": "File it"}), ("send", {"text": "Hi"})))


def office(
    ran, *, llm="openai/gpt-4o", clerk_llm="openai/gpt-4o", rules="Help.", clerk_rules="File.", found="kim", **o
):
    @tool(readonly=True)
    def find(name: str) -> str:
        """Find a customer."""
        ran.append("find")
        return f"{found}@example.org"

    def send(text: str) -> str:
        ran.append("send")
        return "sent"

    clerk = Agent("clerk", clerk_rules, llm=clerk_llm)
    return Agent("office", rules, llm=llm, tools=[tool(find, **o), send, clerk.as_tool()])


@pytest.fixture
async def exported(tmp_path):
    await office([], llm=script(*REPLIES), clerk_llm=TestModel()).run("Write to lee@example.org é", run_id="r")
    await runs.export("r", path := tmp_path / "run.jsonl")
    return path


async def test_an_export_replays_with_no_model_and_no_tool(exported):
    ran = []
    with block_model_requests():
        result = await replay(office(ran), exported)
    assert (ran, result.tool_calls_made, len(await runs.list())) == ([], ["find", "clerk", "send"], 1)
    assert result.content.endswith("@example.com | Test response | sent")
    assert "example.org" not in exported.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "diff"),
    [
        ({"rules": "Help a lot."}, r'(?s)Effect 1 .*-messages\[0\].content: "Help.".*"Help a lot."'),
        ({"description": "Seek."}, r'(?s)Effect 1 .*-tools\[0\].description: "Find a customer."'),
        ({"clerk_rules": "Shred."}, r'(?s)Effect 4/@clerk/1 .*"Shred."'),
    ],
)
async def test_a_change_fails_with_a_diff(exported, change, diff):
    with pytest.raises(ReplayMismatchError, match=diff):
        await replay(office([], **change), exported)


async def test_a_change_deep_in_a_long_line_is_shown(tmp_path):
    await Agent("a", "word " * 500 + "yes", llm=TestModel()).run("x", run_id="r")
    await runs.export("r", tmp_path / "r")
    with pytest.raises(ReplayMismatchError, match=r'(?s)word yes".*word no"'):
        await replay(Agent("a", "word " * 500 + "no"), tmp_path / "r")


async def test_the_order_and_number_of_calls_matter(tmp_path):
    def agent(*names):
        class InOrder(AgentStrategy):
            @classmethod
            def get_category(cls):
                return "workflow"

            async def run(self):
                for name in names:
                    await self.call_tool({"name": name})
                self.finish("Done.")

        return Agent("a", llm=TestModel(), tools=[tool(lambda: 1, name=name) for name in "xy"], strategy=InOrder)

    await agent("x", "y").run("Go", run_id="r")
    await runs.export("r", path := tmp_path / "r")
    for names, message in [("yx", '(?s)-call: "x".*call: "y"'), ("x", "unused, first effect 2"), ("xyx", "effect 3")]:
        with pytest.raises(ReplayMismatchError, match=message):
            await replay(agent(*names), path)


async def test_live_tools_run_and_are_compared(exported):
    ran = []
    result = await replay(office(ran), exported, tools="live")
    assert (ran, result.content) == (["find", "send"], "kim@example.org | Test response | sent")
    with pytest.raises(ReplayMismatchError, match=r"(?s)call find.*nobody"):
        await replay(office(ran, found="nobody at x"), exported, tools="live")


async def test_what_could_differ_is_served(tmp_path):
    agent = decorators.Agent(in_turn("1", "2"), output_type=int)
    agent.instructions_func(lambda: f"It is {time.time_ns()}.")
    verdicts = iter([False])

    @agent.output_validator
    def moody(ctx: RunContext, output):
        if not next(verdicts, True):
            raise decorators.ModelRetry("Again.")
        return output

    await agent.run("Go", run_id="r")
    await runs.export("r", tmp_path / "r")
    assert (await replay(agent, tmp_path / "r")).output == 2


async def test_a_failed_run_replays_its_failure(tmp_path):
    agent = Agent("a", llm=in_turn(TimeoutError("slow")))
    with pytest.raises(TimeoutError):
        await agent.run("Go", run_id="r")
    await runs.export("r", tmp_path / "r")
    with pytest.raises(TimeoutError, match="slow"):
        await replay(agent, tmp_path / "r")


async def test_an_export_survives_git_and_editors(exported):
    text = exported.read_text(encoding="utf-8")
    for data in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        f"{text}\n \n".encode(),
        text.strip().encode("utf-16"),
    ):
        exported.write_bytes(data)
        assert (await replay(office([]), exported)).turns == 3


async def test_a_damaged_or_newer_export_names_the_line_or_the_version(exported):
    lines = exported.read_text(encoding="utf-8").splitlines()
    for changed, message in [
        ([lines[0].replace('"version": 3', '"version": 7'), *lines[1:]], "version 7"),
        ([*lines[:3], lines[3][:20], *lines[4:]], "line 4: it is not JSON"),
        ([lines[0], lines[1].replace("Write", "Wrote"), *lines[2:]], "line 2: its content"),
        (lines[:-1], f"line {len(lines) - 1}: the file stops"),
        (["[" * 100_000], "line 1"),
        ([], "line 1"),
    ]:
        exported.write_text("\n".join(changed), encoding="utf-8")
        with pytest.raises(JournalError, match=message):
            await replay(office([]), exported)


async def test_random_damage_never_gives_an_obscure_error(exported):
    rng, text, refused = random.Random(1), exported.read_text(encoding="utf-8"), 0
    for _ in range(300):
        at = rng.randrange(len(text))
        exported.write_text(text[:at] + rng.choice(["", "x", "7"]) + text[at + 1 :], encoding="utf-8")
        try:
            await replay(office([]), exported)
        except (JournalError, ReplayMismatchError):
            refused += 1
    assert refused > 200


async def test_a_fork_is_served_up_to_a_point_and_asks_before_repeating_a_side_effect(exported):
    ran, model = [], script(*REPLIES)
    agent = office(ran, llm=model, clerk_llm=TestModel("Forked."))
    with pytest.raises(RunPaused) as paused:
        await agent.fork("r", at=3)
    fork, (item,) = paused.value.run_id, paused.value.pending
    assert (fork != "r", item.tool, ran, model.calls) == (True, "send", [], 0)
    await runs.approve(fork, item.id)
    result = await agent.resume(fork)
    assert (result.content, ran, model.calls) == ("kim@example.org | Forked. | sent", ["send"], 1)
    await runs.delete("r")
    await runs.export(fork, exported)
    assert "Forked." in (await replay(office([]), exported)).content


async def test_a_fork_goes_live_at_the_first_difference(exported):
    effects = (await runs.get("r")).effects
    model = script(calls(("find", {"name": "lee"})))
    result = await office(ran := [], llm=model, rules="Other rules.").fork("r", at=len(effects))
    assert (ran, model.calls, len((await runs.get(result.trace_id)).effects)) == (["find"], 2, 3)
    with pytest.raises(ValueError, match=f"0 to {len(effects)}"):
        await office([]).fork("r", at=99)


async def test_an_export_whose_keys_were_sorted_replays(exported):
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in exported.read_text(encoding="utf-8").splitlines()]
    exported.write_text("\n".join(lines), encoding="utf-8")
    assert (await replay(office([]), exported)).turns == 3


@pytest.mark.parametrize("wrapped", ["as_tool", "by hand"])
async def test_a_sub_agent_that_ran_out_of_budget_replays_as_it_was(wrapped, tmp_path):
    async def clerk(task: str) -> str:
        return (await poor.run(task)).content

    with Provider() as provider:
        poor = Agent("clerk", llm=provider.model(), cost_budget=1e-9)
        boss = Agent("boss", llm=script(REPLIES[1]), tools=[clerk if wrapped == "by hand" else poor.as_tool()])
        with pytest.raises(BudgetExceededError):
            await boss.run("Go", run_id="r")
    await runs.export("r", tmp_path / "r")
    with pytest.raises(BudgetExceededError):
        await replay(boss, tmp_path / "r")


async def test_a_live_tool_that_needs_a_real_value_can_be_given_it(tmp_path):
    def find(email: str) -> str:
        return {"kim@example.org": "Gold customer."}.get(email, "Unknown.")

    model = FunctionModel(
        lambda m, info: m[-1]["content"] if len(m) > 2 else calls(("find", {"email": m[1]["content"]}))
    )
    agent = Agent("a", llm=model, tools=[find])
    await agent.run("kim@example.org", run_id="r")
    await runs.export("r", path := tmp_path / "r")
    with pytest.raises(ReplayMismatchError, match=r"stand-in-1@example.com for \[EMAIL_") as error:
        await replay(agent, path, tools="live")
    values = {re.search(r"\[EMAIL_\w+\]", str(error.value))[0]: "kim@example.org"}
    assert (await replay(agent, path, tools="live", values=values)).content == "Gold customer."
    with pytest.raises(ValueError, match="no placeholder of this run"):
        await replay(agent, path, values={"[EMAIL_000000]": "lee@example.org"})
