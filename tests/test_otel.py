import asyncio
import json
import re
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from surefoot import Agent, ModelSettings, otel, runs, tool
from surefoot.errors import GuardrailBlockedError, ProviderError, RunPaused, UsageError
from surefoot.guardrails import TopicGuard
from surefoot.skills import Skill, StepResult, arun_skill, iter_skill, lm, parallel, run_skill
from surefoot.testing import FunctionModel, TestModel, replay
from tests.support import ROOT, mcp_server
from tests.support.provider import KEY, Call, Provider

EMAIL = "mira.okafor@example.com"


class Traces(InMemorySpanExporter):
    def __init__(self):
        super().__init__()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self))
        self.tracer = self.provider.get_tracer("the user's")

    def named(self, start):
        return [span for span in self.get_finished_spans() if span.name.startswith(start)]

    def paths(self):
        """Each span as the names from its root down to it, sorted."""
        spans = {span.context.span_id: span for span in self.get_finished_spans()}

        def path(span):
            return f"{path(spans[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, spans.values()))

    def text(self):
        return "".join(span.to_json() for span in self.get_finished_spans())


@pytest.fixture
def traces():
    traces = Traces()
    otel.instrument(traces.provider)
    yield traces
    otel.uninstrument()


def weather(city: str) -> str:
    return f"Sleet in {city}"


def forecaster(request):
    return "Take a coat." if request.results else Call("weather", {"city": "Tromsø"})


def planner(steps):
    """A model that plans independent steps, each of which calls the tool of its name."""

    def script(messages, info):
        last = messages[-1]
        if last["role"] == "tool":
            return "Done."
        if step := re.match(r"Step (\w+):", last["content"]):
            return {"tool_calls": [{"name": step[1], "arguments": steps[step[1]]}]}
        dag = [{"id": name, "description": f"Use {name}", "depends_on": []} for name in steps]
        return {"tool_calls": [{"name": "decompose", "arguments": {"needs_decomposition": True, "dag": dag}}]}

    return FunctionModel(script)


async def test_spans_follow_the_conventions_and_add_up_to_the_bill(traces):
    otel.instrument(traces.provider)  # A second call doubles nothing.
    with Provider(forecaster, faults=["503"]) as provider:
        settings = ModelSettings(temperature=0.0, max_tokens=500)
        agent = Agent("guide", "Be brief.", llm=provider.model("gemini"), tools=[weather], settings=settings)
        with traces.tracer.start_as_current_span("request"):
            result = await agent.run("What should I wear?", conversation_id="c1")
    top = "request > invoke_agent guide"
    assert traces.paths() == [
        "request",
        top,
        f"{top} > chat fake",
        f"{top} > chat fake",
        f"{top} > execute_tool weather",
    ]

    (whole,), chats, (call,) = traces.named("invoke_agent"), traces.named("chat"), traces.named("execute_tool")
    assert whole.attributes["gen_ai.conversation.id"] == "c1" and whole.attributes["surefoot.run_id"] == result.trace_id
    assert whole.attributes["surefoot.cost"] == pytest.approx(float(provider.bill)) and provider.bill
    assert sum(chat.attributes["surefoot.cost"] for chat in chats) == pytest.approx(float(provider.bill))
    for chat, request, finish in zip(chats, provider.requests[1:], ["tool_call", "stop"], strict=True):
        expected = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "gcp.gemini",
            "gen_ai.request.temperature": 0.0,
            "gen_ai.usage.input_tokens": request.input_tokens,
            "gen_ai.usage.output_tokens": request.output_tokens,
            "gen_ai.response.finish_reasons": (finish,),
        }
        assert {key: chat.attributes[key] for key in expected} == expected and chat.kind is SpanKind.CLIENT
    assert [event.attributes["http.response.status_code"] for event in chats[0].events] == [503]
    assert call.attributes["gen_ai.tool.call.id"] == result.messages[2]["tool_call_id"]
    assert all(span.status.status_code is StatusCode.UNSET for span in traces.get_finished_spans())
    assert not re.search("brief|wear|Troms|Sleet|coat", traces.text())


async def test_an_attempt_that_was_billed_and_lost_is_counted(traces):
    with Provider(faults=["cut"]) as provider:
        result = await Agent("guide", "Help.", llm=provider.model("chat")).run("Hello")
    (chat,) = traces.named("chat")
    assert chat.attributes["surefoot.cost"] == pytest.approx(result.total_cost)
    assert result.total_cost > provider.requests[-1].cost and chat.attributes["surefoot.cost_is_exact"] is False


async def test_content_comes_only_when_asked_for_and_masked(traces):
    def notify(address: str):
        raise LookupError(f"No mailbox {address}, and none for other.person@example.org")

    def brain(request):
        address = request.task.split()[-1]
        return f"{address} and made.up@example.net failed." if request.results else Call("notify", {"address": address})

    for include_content in (False, True):
        traces.clear()
        otel.instrument(traces.provider, include_content=include_content)
        with Provider(brain) as provider:
            agent = Agent("mailer", "Be brief.", llm=provider.model("chat"), tools=[notify])
            result = await agent.run(f"Write to {EMAIL}", conversation_id=f"{include_content} {EMAIL}")
        assert EMAIL in result.content and "@example" not in traces.text()
        assert ("No mailbox" in traces.text()) == include_content
        (call,) = traces.named("execute_tool")
        assert call.status.status_code is StatusCode.ERROR and call.attributes["error.type"] == "tool_error"

    placeholder = json.loads(call.attributes["gen_ai.tool.call.arguments"])["address"]
    assert re.fullmatch(r"\[EMAIL_\w+\]", placeholder) and placeholder in call.attributes["gen_ai.tool.call.result"]
    sent = json.loads(traces.named("chat")[1].attributes["gen_ai.input.messages"])
    assert [message["parts"][0]["type"] for message in sent] == ["text", "text", "tool_call", "tool_call_response"]
    assert sent[2]["parts"][0]["arguments"] == {"address": placeholder}
    whole = traces.named("invoke_agent")[0].attributes
    assert json.loads(whole["gen_ai.input.messages"]) == [sent[1]]
    assert json.loads(whole["gen_ai.output.messages"])[0]["parts"][0]["content"].startswith(placeholder)
    used = {key for span in traces.get_finished_spans() for key in span.attributes if key.startswith("gen_ai.")}
    used.remove("gen_ai.usage.cache_write.input_tokens")  # The conventions have it, and their Python package lags.
    assert used <= {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


async def test_parents_of_parallel_steps_sub_agents_and_the_users_own_spans(traces):
    both = asyncio.Barrier(2)

    async def left():
        with traces.tracer.start_as_current_span("in async tool"):
            await both.wait()

    async def meet():
        await both.wait()

    def lookup():
        with traces.tracer.start_as_current_span("in sync tool"):
            return Agent("inner", "Help.", llm=TestModel()).run_sync("Look.").content

    right = Agent("right", "Help.", llm=TestModel(), tools=[meet, lookup])
    boss = Agent("boss", "Help.", llm=planner({"left": {}, "right": {"task": "Go."}}), tools=[left, right])
    async for _ in boss.stream("Do both."):
        with traces.tracer.start_as_current_span("reader"):
            pass
    sub = "invoke_agent boss > step right > execute_tool right > invoke_agent right"
    paths = traces.paths()
    assert {
        "invoke_agent boss > chat function",
        "invoke_agent boss > step left > chat function",
        "invoke_agent boss > step left > execute_tool left > in async tool",
        f"{sub} > chat test",
        f"{sub} > execute_tool meet",
        f"{sub} > execute_tool lookup > in sync tool > invoke_agent inner > chat test",
    } <= set(paths)
    assert {path for path in paths if not path.startswith("invoke_agent boss")} == {"reader"}
    assert [span.attributes["surefoot.status"] for span in traces.named("step")] == ["done", "done"]


async def test_a_skills_model_calls_fall_under_the_span_around_it(traces):
    @lm(TestModel())
    def label(ctx, call):
        return StepResult(value=call(messages=[{"role": "user", "content": ctx.entry}]))

    skill = Skill("triage", steps=[Skill("label", fn=label)])
    with traces.tracer.start_as_current_span("batch"):
        run_skill(skill, "The printer is on fire.")
    await Agent("desk", "Help.", llm=TestModel(), tools=[skill]).run("Go.")
    expected = {"batch > invoke_workflow triage > chat test", "invoke_agent desk > execute_tool triage > chat test"}
    assert expected <= set(traces.paths())
    assert "label" in traces.named("chat")[0].attributes["surefoot.scope"]


@pytest.mark.parametrize("runner", ["sync", "async", "stepwise"])
async def test_a_skill_is_one_trace(traces, runner):
    @lm("openai/gpt-4o-mini")
    def label(ctx, call):
        return StepResult(call(messages=[{"role": "user", "content": ctx.entry}]))

    guide = Agent("guide", "Help.", llm=TestModel(), tools=[weather])
    skill = Skill("triage", steps=[parallel("both", [Skill("a", label), Skill("b", label)]), guide.as_skill()])
    with Provider(lambda request: "Fine.") as provider, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        patch.setenv("OPENAI_API_KEY", KEY)
        if runner == "async":
            await arun_skill(skill, "Hi.")
        else:
            run_skill(skill, "Hi.") if runner == "sync" else list(iter_skill(skill, "Hi."))
    beneath = ["chat gpt-4o-mini"] * 2 + ["invoke_agent guide"] + ["invoke_agent guide > chat test"] * 2
    beneath += ["invoke_agent guide > execute_tool weather"]
    assert traces.paths() == ["invoke_workflow triage", *(f"invoke_workflow triage > {path}" for path in beneath)]
    cost = sum(span.attributes["surefoot.cost"] for span in traces.named("chat"))
    assert traces.named("invoke_workflow")[0].attributes["surefoot.cost"] == pytest.approx(cost) and cost > 0


def test_a_skills_span_says_how_it_ended_and_rules_alone_make_none(traces):
    run_skill(Skill("rule", lambda ctx: StepResult(1)), "Hi.")
    assert traces.paths() == []
    with pytest.raises(KeyError):
        run_skill(Skill("broken", lambda ctx: ctx.trace[EMAIL]), "Hi.", run_id="broken")
    gated = Agent("gated", "Help.", llm=TestModel(), tools=[tool(weather, requires_approval=True)])
    with pytest.raises(RunPaused):
        run_skill(gated.as_skill(), "Hi.")
    broken, paused = traces.named("invoke_workflow")
    assert (broken.status.status_code, broken.attributes["error.type"]) == (StatusCode.ERROR, "KeyError")
    assert (paused.status.status_code, paused.attributes["surefoot.status"]) == (StatusCode.UNSET, "paused")
    assert EMAIL not in traces.text()


async def test_concurrent_runs_have_a_trace_each(traces):
    agent = Agent("guide", "Help.", llm=TestModel(), tools=[weather], memory=False)
    results = await asyncio.gather(*(agent.run("Go.") for _ in range(8)))
    pairs = {(span.context.trace_id, span.attributes["surefoot.run_id"]) for span in traces.get_finished_spans()}
    assert sorted(run_id for _, run_id in pairs) == sorted(result.trace_id for result in results)
    assert len({trace_id for trace_id, _ in pairs}) == 8


async def test_a_pause_is_no_error_and_what_the_journal_serves_makes_no_span(traces, tmp_path):
    @tool(requires_approval=True)
    def refund():
        return "Paid."

    agent = Agent("clerk", "Help.", llm=planner({"weather": {"city": "Oslo"}, "refund": {}}), tools=[weather, refund])
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go.")
    waiting = {span.name for span in traces.get_finished_spans() if span.attributes.get("surefoot.status") == "paused"}
    assert waiting == {"invoke_agent clerk", "step refund", "execute_tool refund"}
    assert all(span.status.is_ok for span in traces.get_finished_spans())
    tokens = traces.named("invoke_agent")[0].attributes["gen_ai.usage.input_tokens"]

    traces.clear()
    await runs.approve(run_id := paused.value.run_id, paused.value.pending[0].id)
    await agent.resume(run_id)
    top, step = "invoke_agent clerk", "invoke_agent clerk > step refund"
    assert traces.paths() == [
        top,
        f"{top} > chat function",
        step,
        f"{step} > chat function",
        f"{step} > execute_tool refund",
    ]
    now = sum(chat.attributes["gen_ai.usage.input_tokens"] for chat in traces.named("chat"))
    assert tokens and traces.named("invoke_agent")[0].attributes["gen_ai.usage.input_tokens"] == now

    traces.clear()
    await agent.resume(run_id)
    await runs.export(run_id, tmp_path / "run.jsonl")
    await replay(agent, tmp_path / "run.jsonl")
    assert not traces.paths()


async def test_a_failure_gives_its_type_and_none_of_its_text(traces):
    def refuse(messages, info):
        raise ProviderError(f"Cannot serve {EMAIL}", 400)

    otel.instrument(traces.provider, include_content=True)
    with pytest.raises(ProviderError):
        await Agent("a", "Help.", llm=FunctionModel(refuse)).run("Go.")
    with pytest.raises(GuardrailBlockedError):
        await Agent("a", "Help.", llm=TestModel(), guardrails=[TopicGuard(["merger"])]).run("About the merger")
    failed = [(span.attributes["error.type"], span.status.status_code) for span in traces.get_finished_spans()]
    assert failed == [(name, StatusCode.ERROR) for name in ("ProviderError", "ProviderError", "GuardrailBlockedError")]
    assert not re.search("Cannot serve|merger", traces.text())


async def test_a_cancelled_run_ends_its_spans(traces):
    async def stop():
        task.cancel()
        await asyncio.sleep(60)

    task = asyncio.create_task(Agent("a", "Help.", llm=TestModel(), tools=[stop]).run("Go."))
    with pytest.raises(asyncio.CancelledError):
        await task
    ended = [*traces.named("execute_tool"), *traces.named("invoke_agent")]
    assert [(span.attributes["surefoot.status"], span.status.is_ok) for span in ended] == [("cancelled", True)] * 2


def test_the_global_provider_and_the_mcp_sdks_own_spans(tmp_path):
    """In a process of its own, because the global provider can be set only once."""
    code = """if True:
        import sys
        from opentelemetry import trace
        from surefoot import Agent, otel
        from surefoot.mcp import MCPServer
        from surefoot.testing import TestModel
        from tests.test_otel import Traces

        otel.instrument(include_content=True)
        trace.set_tracer_provider((traces := Traces()).provider)
        server = MCPServer(command=[sys.executable, *sys.argv[1:]])
        Agent("a", "Help.", llm=TestModel(call_tools=["fail", "protocol_error"]), tools=[server]).run_sync("Go.")
        print(*traces.paths(), traces.text(), sep="\\n")
    """
    command = [sys.executable, "-c", code, mcp_server.__file__, tmp_path / "log"]
    printed = subprocess.check_output(command, text=True, cwd=ROOT)
    assert "invoke_agent a > execute_tool protocol_error > MCP send tools/call protocol_error" in printed
    assert "No account for [EMAIL_" in printed and "@example" not in printed


async def test_uninstrument(traces):
    otel.uninstrument()
    await Agent("a", "Help.", llm=TestModel()).run("Go.")
    assert not traces.paths()


def test_bad_arguments_and_a_missing_extra(monkeypatch):
    with pytest.raises(UsageError, match="TracerProvider"):
        otel.instrument(True)
    with pytest.raises(UsageError, match="True or False"):
        otel.instrument(include_content="false")
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(UsageError, match=r'surefoot\[otel\].* -m pip install "opentelemetry-api'):
        otel.instrument()


async def test_spans_carry_labels_and_what_the_provider_said_of_its_reply(traces):
    with Provider(lambda r: "Sleet." if r.results else Call("transfer_to_b"), thinking=True) as provider:
        expert = Agent("b", llm=provider.model("responses"))
        await Agent("a", llm=provider.model(), handoffs=[expert]).run("Go", labels={"tenant": "acme", "who": EMAIL})
    assert {span.attributes["surefoot.label.tenant"] for span in traces.get_finished_spans()} == {"acme"}
    assert EMAIL not in traces.text()
    chats = [span.attributes for span in traces.named("chat")]
    assert [chat["gen_ai.agent.name"] for chat in chats] == ["a", "b"]
    for chat in chats:
        assert chat["gen_ai.response.id"] and chat["gen_ai.response.model"] == "fake"
        assert 0 < chat["gen_ai.usage.reasoning.output_tokens"] < chat["gen_ai.usage.output_tokens"]
