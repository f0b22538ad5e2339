import pytest

from surefoot import Agent, ToolAccessPolicy, decorators, runs
from surefoot.errors import OutputValidationError
from surefoot.steering import accept, discard, guide, interrupt, proceed, steer_after_model, steer_before_tool
from surefoot.testing import FunctionModel, TestModel
from tests.support.scripts import calls, in_turn, results, script


def read(path: str = "a") -> str:
    return f"contents of {path}"


def wipe() -> str:
    raise SystemExit("wipe must never run")


def denying():
    (policy := ToolAccessPolicy()).deny("a", ["wipe"])
    return policy


@pytest.mark.parametrize(
    "options",
    [
        {"tool_permissions": {"deny": ["wipe"]}},
        {"tool_permissions": {"allow": ["read"]}},
        {"tool_permissions": {"allow": ["read", "wipe"], "deny": ["wipe"]}},
        {"tool_policy": denying()},
    ],
)
async def test_a_forbidden_tool_is_not_offered_and_is_refused(options):
    model = script(calls("wipe", "read"))
    result = await Agent("a", llm=model, tools=[read, wipe], **options).run("Go")
    assert (model.offered[0], result.tool_calls_failed) == (["read", "decompose"], ["wipe"])


async def test_a_rule_that_names_nothing_is_an_error():
    for options in ({"tool_permissions": {"deny": ["wpie"]}}, {"tool_permissions": {"denied": []}}):
        with pytest.raises(ValueError, match=r"wpie|'deny'"):
            Agent("a", tools=[wipe], **options)
    with pytest.raises(ValueError, match="wipe"):
        await decorators.Agent(TestModel(), name="a", tool_policy=denying()).run("Go")
    (policy := ToolAccessPolicy()).validate_params("read", {"pth": ".*"})
    with pytest.raises(ValueError, match="pth"):
        await Agent("a", llm=TestModel(), tools=[read], tool_policy=policy).run("Go")


async def test_a_policy_checks_final_arguments_limits_rates_and_caps_output():
    policy = ToolAccessPolicy()
    policy.validate_params("read", {"path": "[a-z]+"})
    policy.rate_limit("read", 2, 3600)
    policy.cap_output("read", 60)
    paths = ["a\n", "rewritten", "b" * 99, "c", "d"]
    model = script(*(calls(("read", {"path": path})) for path in paths))
    agent = Agent("a", llm=model, tools=[read], tool_policy=policy)
    agent.on("tool_call")(lambda e: e.arguments.update(path="../x") if e.arguments["path"] == "rewritten" else None)
    expected = ["does not allow", "does not allow", "b\n[cut", "contents of c", "rate limit"]
    assert all(part in text for part, text in zip(expected, results((await agent.run("Go")).messages), strict=True))


async def test_steering_before_a_tool():
    @steer_before_tool
    async def careful(name, arguments, ctx):
        if name == "wipe":
            return interrupt(f"Stopped for {ctx.deps}.")
        return guide("Not that file.") if arguments["path"] == "secret" else proceed()

    model = script(calls(("read", {"path": "secret"}), ("read", {"path": "b"})), calls("wipe"))
    result = await Agent("a", llm=model, tools=[read, wipe], steering=[careful]).run("Go", deps="kim")
    assert (result.content, result.stop_reason, model.calls) == ("Stopped for kim.", "interrupted", 2)
    assert results(result.messages)[:2] == ["Error: Not that file.", "contents of b"]


async def test_steering_after_the_model():
    @steer_after_model
    def no_wiping(reply, ctx):
        return discard("Do not wipe.") if reply.tool_calls or reply.text == "wipe" else accept()

    model = in_turn(calls("wipe"), "Fine.")
    result = await Agent("a", llm=model, tools=[wipe], steering=[no_wiping]).run("Go")
    assert (result.content, [m["content"] for m in model.seen[1][1:]]) == ("Fine.", ["Go", "Do not wipe."])
    with pytest.raises(OutputValidationError):
        await Agent("a", llm=TestModel("wipe"), steering=[no_wiping], max_turns=2).run("Go")


async def test_a_rule_that_returns_nothing_fails_closed():
    agent = Agent("a", llm=TestModel(), tools=[wipe], steering=[steer_before_tool(lambda *_: None)])
    with pytest.raises(ValueError, match=r"proceed\(\)"):
        await agent.run("Go")


async def test_a_number_that_only_its_label_gave_away_stays_masked(tmp_path):
    def check(number: str) -> str:
        assert number == "123456789"
        return f"{number} is on file"

    def answer(messages, info):
        return calls(("check", {"number": messages[1]["content"].split()[-1]}))

    seen = []
    model = FunctionModel(lambda m, info: seen.append(m) or (results(m)[0] if results(m) else answer(m, info)))
    agent = Agent("a", llm=model, tools=[check])
    assert (await agent.run("SSN: 123456789", conversation_id="c", run_id="r")).content == "123456789 is on file"
    await agent.run("Thanks", conversation_id="c")
    await runs.export("r", tmp_path / "r")
    assert "123456789" not in str(seen) + (tmp_path / "r").read_text()


async def test_a_call_is_refused_even_when_no_tool_is_on_offer():
    model = script(calls("wipe", "decompose"))
    result = await Agent("a", llm=model, tools=[wipe], tool_permissions={"allow": []}).run("Go")
    assert (model.offered[0], result.tool_calls_failed, "not permitted" in result.content) == ([], ["wipe"], True)
