"""Names and addresses through whole runs: what leaves, what is stored, and what tools still get."""

import json
import logging
import re
import sys
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from surefoot import Agent, Wait, configure, otel, runs, tool
from surefoot.errors import RunPaused
from surefoot.guardrails import PIIGuard
from surefoot.mcp import MCPServer
from surefoot.memory import ConversationMemory
from surefoot.skills import Skill, StepResult, arun_skill
from surefoot.testing import FunctionModel, replay
from tests.guardrails.test_agents import sent, tables_holding
from tests.journal.helpers import sql
from tests.support.provider import Call, Provider
from tests.support.scripts import calls, script

RECORD = {"id": "u7", "name": {"first_name": "Ines", "last_name": "Quill"}, "address1": "12 Larch Way", "zip": 94107}
FIELDS = ["secrets", PIIGuard(fields=["first_name", "last_name", "address1", "zip"]), "injection"]


def private_in(text):
    return re.findall(r"(?i)(?<![\w.])(?:Ines|Quill|Larch|94107)\b", text)


@tool(readonly=True)
def customer() -> dict:
    return RECORD


def placeholder(kind, text):
    return re.search(rf"\[{kind}_\w+\]", text)[0]


def staff(text):
    return [(*match.span(), "staff") for match in re.finditer(r"Quill(?= of HR)", text)]


async def exported(run_id, tmp_path):
    await runs.export(run_id, tmp_path / "run.jsonl")
    return (tmp_path / "run.jsonl").read_text("utf-8")


@pytest.fixture
def spans():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.instrument(provider, include_content=True)
    yield lambda: "".join(span.to_json() for span in exporter.get_finished_spans())
    otel.uninstrument()


async def test_a_records_fields_leave_by_no_exit_and_tools_still_get_them(db, tmp_path, spans, caplog):
    shipped = []

    @tool(requires_approval=True)
    def ship(name: str, address: str) -> str:
        shipped.append((name, address))
        raise LookupError(f"{name.upper()} has moved from {address}, {RECORD['zip']}")

    def brain(request):
        if len(request.results) != 1:
            return f"Sorry, {placeholder('FIRST_NAME', request.results[0])}." if request.results else Call("customer")
        kinds = {"name": "LAST_NAME", "address": "ADDRESS1"}
        return Call("ship", {name: placeholder(kind, request.results[0]) for name, kind in kinds.items()})

    caplog.set_level(logging.DEBUG, "surefoot")
    with Provider(brain) as provider:
        agent = Agent("desk", llm=provider.model("chat"), tools=[customer, ship], guardrails=FIELDS, memory=False)
        with pytest.raises(RunPaused) as pause:
            await agent.run("Ship it.", run_id="r")
        await runs.approve("r", pause.value.pending[0].id, by="lee@example.org")
        result = await agent.resume("r")
    assert (shipped, result.content) == ([("Quill", "12 Larch Way")], "Sorry, Ines.")
    assert "[ADDRESS1_" in spans()
    assert private_in(sent(provider) + await exported("r", tmp_path) + spans() + caplog.text) == []
    assert [tables_holding(db, value) for value in ("Larch", "Ines", "lee@example.org")] == [["vault"]] * 3
    assert (await runs.get("r")).decisions[0]["by"] == "lee@example.org"
    assert (await replay(agent, tmp_path / "run.jsonl")).content.startswith("Sorry, [FIRST_NAME_")


async def test_a_name_that_was_said_before_it_was_known_does_not_upset_a_resume_or_a_replay(tmp_path):
    gate = tool(lambda: "open", name="gate", requires_approval=True)

    def brain(request):
        return [Call("customer"), Call("gate"), "Done."][len(request.results)]

    with Provider(brain) as provider:
        agent = Agent("desk", llm=provider.model("chat"), tools=[customer, gate], guardrails=FIELDS, memory=False)
        with pytest.raises(RunPaused) as pause:
            await agent.run("I am Ines Quill of 12 Larch Way.", run_id="r")
        await runs.approve("r", pause.value.pending[0].id)
        await agent.resume("r", strict=True)
    await exported("r", tmp_path)
    for tools in ("recorded", "live"):
        assert (await replay(agent, tmp_path / "run.jsonl", tools=tools)).content == "Done."


@pytest.mark.parametrize("kept_in", ["conversation", "memory"])
async def test_a_later_turn_masks_what_only_a_sub_agent_had_read(kept_in):
    def brain(request):
        wanted = "customer" if "customer" in request.tools else "clerk"
        return "Found." if request.results else Call(wanted, {"task": "Look"} if wanted == "clerk" else {})

    options = {"conversation_id": "c"} if kept_in == "conversation" else {}
    with Provider(brain) as provider:
        model = provider.model("chat")
        clerk = Agent("clerk", llm=model, tools=[customer], guardrails=FIELDS)
        desk = Agent("desk", llm=model, tools=[clerk.as_tool()], memory=ConversationMemory())
        await desk.run("Find me.", **options)
        provider.brain = lambda request: request.task
        result = await desk.run("ines here, at 12 larch way", **options)
    assert (result.content, private_in(sent(provider))) == ("ines here, at 12 larch way", [])


async def test_a_field_called_name_leaves_tools_and_their_arguments_alone(tmp_path):
    code = "from mcp.server.mcpserver import MCPServer as S\ns = S('s')\ns.tool('stock')(lambda name: 3)\ns.run()"
    server = MCPServer(command=[sys.executable, "-c", code])
    with Provider(lambda request: "ok" if request.results else Call("stock", {"name": "Kettle"})) as provider:
        agent = Agent("a", llm=provider.model("chat"), tools=[server], guardrails=[PIIGuard(fields=["name"])])
        result = await agent.run("Any in stock?")
    assert (result.tool_calls_made, result.tool_calls_failed) == (["stock"], [])
    assert "[NAME_" not in sent(provider) + await exported(result.trace_id, tmp_path)


async def test_a_detector_reads_each_message_once_and_off_the_event_loop(tmp_path):
    read = []

    def detector(text):
        read.append((text, threading.current_thread() is threading.main_thread()))
        return staff(text)

    def notes() -> str:
        return "Signed by Quill of HR."

    def brain(request):
        return f"Answer {len(request.messages)}" if request.results else Call("notes")

    with Provider(brain) as provider:
        guards = ["secrets", PIIGuard(detectors=[detector])]
        agent = Agent("a", llm=provider.model("chat"), tools=[notes], guardrails=guards)
        for task in ("Who signed?", "And who is Quill?"):
            result = await agent.run(task, conversation_id="c")
    texts = [text for text, _ in read]
    assert sorted(texts) == sorted(set(texts))
    assert {"Who signed?", "Signed by Quill of HR.", "And who is Quill?"} < set(texts)
    assert not any(on_loop for _, on_loop in read)
    assert private_in(sent(provider) + await exported(result.trace_id, tmp_path)) == []


async def test_a_skills_entry_steps_answer_and_error_are_masked(db, tmp_path):
    configure(guardrails=[PIIGuard(fields=["address1", "zip"], detectors=[staff])])

    def fail(ctx):
        raise LookupError("Ask Quill of HR")

    found = await arun_skill(
        Skill("find", lambda ctx: StepResult({"zip": 94107}), record=True), {"address1": "12 Larch Way"}, run_id="a"
    )
    await arun_skill(Skill("plain", lambda ctx: StepResult([{"zip": 94107}, "Quill of HR"])), "x", run_id="b")
    with pytest.raises(LookupError):
        await arun_skill(Skill("fail", fail, record=True), "x", run_id="c")
    assert found.value == {"zip": 94107}
    for run_id in "abc":
        assert private_in(await exported(run_id, tmp_path)) == []


@pytest.mark.parametrize(
    ("task", "miscopy", "mailed"),
    [
        ("kim@example.org or lee@example.org", str.lower, ["kim@example.org"]),
        ("kim@example.org or lee@example.org", lambda name: name.replace("_", "\\_"), ["kim@example.org"]),
        ("kim@example.org", lambda name: "[EMAIL]", ["kim@example.org"]),
        ("kim@example.org", lambda name: "[E-MAIL_ADDRESS]", ["kim@example.org"]),
        ("kim@example.org or lee@example.org", lambda name: "{{" + name[1:-1] + "}}", ["kim@example.org"]),
        ("kim@example.org or lee@example.org", lambda name: name[:-1], ["kim@example.org"]),
        ("kim@example.org or lee@example.org", lambda name: "[EMAIL]", []),
        ("kim@example.org", lambda name: "[EMAIL_0a0a0a]", []),
        ("kim@example.org wants the text [EMAIL] kept", lambda name: "[EMAIL]", ["[EMAIL]"]),
    ],
)
async def test_a_miscopied_placeholder_gives_the_value_or_no_call(task, miscopy, mailed):
    got = []

    def send(to: str) -> str:
        got.append(to)
        return "Sent."

    def answer(messages, info):
        if messages[-1]["role"] == "tool":
            return messages[-1]["content"]
        return {
            "tool_calls": [{"name": "send", "arguments": {"to": miscopy(placeholder("EMAIL", json.dumps(messages)))}}]
        }

    result = await Agent("a", llm=FunctionModel(answer), tools=[send]).run(task)
    assert (got, "not clear which value" in result.content) == (mailed, not mailed)


async def test_a_password_in_a_tools_exception_stays_home(db, caplog):
    url = "postgresql://app:hunter2@db/pay"

    def pay() -> str:
        raise ConnectionError(f"could not reach {url}")

    with Provider(lambda request: request.results[0] if request.results else Call("pay")) as provider:
        result = await Agent("a", llm=provider.model("chat"), tools=[tool(pay, readonly=True)]).run("Pay")
        with pytest.raises(RunPaused) as in_doubt:
            await Agent("a", llm=provider.model("chat"), tools=[pay]).run("Pay")
    assert in_doubt.value.pending[0].tried[0][1].endswith("postgresql://app:[REDACTED_SECRET]@db/pay")
    assert result.content.endswith("postgresql://app:[REDACTED_SECRET]@db/pay")
    assert ("hunter2" in sent(provider) + caplog.text, tables_holding(db, "hunter2")) == (False, [])


async def test_detectors_read_a_waits_prompt_and_the_arguments_that_a_handler_sets(tmp_path):
    def ask(who: str) -> Wait:
        return Wait(prompt="Which size, E-11111?", key="size E-22222")

    def staff(text):
        return [(*match.span(), "staff") for match in re.finditer(r"E-\d{5}", text)]

    model, guard = script(calls(("ask", {"who": "me"}))), PIIGuard(detectors=[staff])
    agent = Agent("a", llm=model, tools=[ask], guardrails=[guard])
    agent.on("tool_call")(lambda event: event.arguments.update(who="E-33333"))
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go", run_id="r")
    assert paused.value.pending[0].prompt == "Which size, E-11111?"
    assert not re.search(r"E-\d{5}", str(sql("SELECT * FROM entries") + sql("SELECT * FROM pending")))
    await runs.signal("size E-22222", "large")
    assert (await agent.resume("r")).content == "large"
