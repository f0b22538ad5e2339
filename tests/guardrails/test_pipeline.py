import asyncio
import copy
import json
import subprocess
import sys

import pytest

from surefoot.config import configure
from surefoot.errors import BudgetExceededError, GuardrailBlockedError, UsageError
from surefoot.guardrails import GuardrailPipeline, ModelGuard, PIIGuard, SecretsGuard, TopicGuard
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.types import Reply, ToolCall
from tests.guardrails.samples import KEYS

EMAIL = "kim@example.org"
HELLO = [{"role": "user", "content": "hello"}]


class Custom:
    def __init__(self, check):
        self.check_input = self.check_output = check


def raising(error):
    def check(_):
        raise error

    return GuardrailPipeline([Custom(check)])


async def test_every_part_of_a_message_is_guarded_and_none_is_mutated(vault, reports):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,+14155550123/4111111111111111"}}
    arguments = {"to": f"a\n{EMAIL}", "card": 4111111111111111}
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": json.dumps(arguments)}}
    messages = [
        {"role": "system", "content": f"The user is {EMAIL}"},
        {"role": "user", "content": [{"type": "text", "text": EMAIL}, image]},
        {"role": "assistant", "content": None, "tool_calls": [call], "provider_data": {"signed": "415-555-0123"}},
        {"role": "tool", "content": "paid", "tool_call_id": "1"},
    ]
    before = copy.deepcopy(messages)
    system, user, assistant, tool = checked = await resolve_guardrails(None).check_input(messages)
    assert messages == before
    assert EMAIL not in str(checked)
    assert system["content"] == f"The user is {vault.placeholder('email', EMAIL)}"
    assert user["content"][1] is image
    assert resolve_guardrails(None).scrub(image) is image
    assert tool is messages[3]
    assert assistant["provider_data"] == before[2]["provider_data"]
    masked = assistant["tool_calls"][0]["function"]["arguments"]
    assert "41111111" not in masked
    assert vault.unmask(json.loads(masked)) == arguments
    assert reports == [("pii", "mask")]


async def test_a_reply_is_masked_but_secrets_are_input_only(vault):
    reply = Reply(f"{EMAIL} {KEYS[0]}", [ToolCall("1", "send", {"to": [EMAIL]})])
    checked = await resolve_guardrails(None).check_output(reply)
    name = vault.placeholder("email", EMAIL)
    assert (checked.text, checked.tool_calls[0].arguments) == (f"{name} {KEYS[0]}", {"to": [name]})
    assert reply.tool_calls[0].arguments == {"to": [EMAIL]}
    assert await resolve_guardrails(None).check_output(checked) is checked


async def test_block_and_warn(vault, reports, caplog):
    messages = [{"role": "user", "content": EMAIL}]
    with pytest.raises(GuardrailBlockedError, match="email") as blocked:
        await GuardrailPipeline([PIIGuard("block")]).check_input(messages)
    assert await GuardrailPipeline([PIIGuard("warn")]).check_input(messages) is messages
    assert reports == [("pii", "block"), ("pii", "warn")]
    assert "email" in caplog.text
    assert EMAIL not in caplog.text + str(blocked.value)


def test_scrub(vault, reports):
    value = {EMAIL: (KEYS[0], 4111111111111111, 1.5, None), "lee@example.org": True}
    assert GuardrailPipeline([SecretsGuard("block"), PIIGuard("block")]).scrub(value) == {
        "[REDACTED_EMAIL]": ["[REDACTED_SECRET]", "[REDACTED_CARD]", 1.5, None],
        "[REDACTED_EMAIL] (2)": True,
    }
    assert GuardrailPipeline([PIIGuard("warn"), TopicGuard(["kim"])]).scrub(value) is value
    masked = resolve_guardrails("pii").scrub(value)
    assert resolve_guardrails("pii").scrub(masked) is masked
    assert vault.unmask(masked) == {**value, EMAIL: list(value[EMAIL])}
    assert not reports


async def test_guards_run_in_order_sync_or_async(vault, reports):
    async def shout(messages):
        return messages[0]["content"].upper()

    def edit_in_place(messages):
        messages[0]["content"] += " there"

    pipeline = GuardrailPipeline([Custom(shout), Custom(lambda _: None), Custom(edit_in_place)])
    assert await pipeline.check_input(HELLO) == [{"role": "user", "content": "HELLO there"}]
    assert HELLO[0]["content"] == "hello"
    assert reports == [("Custom", "replace")] * 2
    assert (await GuardrailPipeline([Custom(lambda r: r.content * 2)]).check_output(Reply("a"))).text == "aa"


@pytest.mark.parametrize("result", [False, True, [], "one for two", [1, 2], {"role": "user"}])
async def test_an_unusable_replacement_blocks(result):
    with pytest.raises(GuardrailBlockedError, match="must return") as blocked:
        await GuardrailPipeline([Custom(lambda _: result)]).check_input(HELLO * 2)
    assert blocked.value.guard_type == "Custom"


async def test_a_crash_blocks_without_quoting_the_error():
    with pytest.raises(GuardrailBlockedError, match="KeyError") as blocked:
        await raising(KeyError(EMAIL)).check_output(Reply("a"))
    assert EMAIL not in str(blocked.value)
    assert isinstance(blocked.value.__cause__, KeyError)
    for error in (BudgetExceededError("spent"), asyncio.CancelledError()):
        with pytest.raises(type(error)):
            await raising(error).check_input(HELLO)


def test_resolving(monkeypatch):
    def names(spec):
        return [guard.name for guard in resolve_guardrails(spec).guards]

    assert names(None) == names(True) == ["secrets", "pii", "injection"]
    assert names(False) == names([]) == []
    assert names(["toxicity", GuardrailPipeline([PIIGuard()])]) == ["toxicity", "pii"]
    monkeypatch.setenv("SUREFOOT_GUARDRAILS", "pii, secrets")
    assert names(None) == ["pii", "secrets"]
    configure(guardrails=False)
    assert names(None) == []


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: resolve_guardrails(["pi"]), "secrets, pii, injection, toxicity"),
        (lambda: resolve_guardrails(3), "neither"),
        (lambda: resolve_guardrails({"pii": False}), "list"),
        (lambda: GuardrailPipeline([PIIGuard]), "instance"),
        (lambda: PIIGuard("hide"), "mask, redact"),
        (lambda: PIIGuard(kinds=["name"]), "email, phone"),
        (lambda: PIIGuard(kinds=[]), "at least one"),
        (lambda: SecretsGuard("mask"), "redact, block"),
        (lambda: TopicGuard("cats"), "list of words"),
        (lambda: TopicGuard(["cats", " "]), "list of words"),
        (lambda: ModelGuard(""), "policy"),
    ],
)
def test_bad_arguments_say_what_to_do(build, advice):
    with pytest.raises(UsageError, match=advice):
        build()


async def test_outside_a_run():
    (masked,) = await PIIGuard().check_input([{"role": "user", "content": EMAIL}])
    assert masked["content"].startswith("[EMAIL_")
    with pytest.raises(UsageError, match="inside a run"):
        await ModelGuard("No spam.").check_input(HELLO)


@pytest.mark.parametrize("unit", ["4", ".", "@", " ", "a@a.", "\\", "%", "-eyJ", "ignore all "])
async def test_a_huge_hostile_result_lets_other_tasks_run(unit):
    messages = [{"role": "tool", "content": unit * (1_000_000 // len(unit))}]
    task = asyncio.create_task(resolve_guardrails(None).check_input(messages))
    turns = 0
    while not task.done():
        turns += 1
        await asyncio.sleep(0)
    assert len(task.result()) == 1
    assert turns > 100


def test_phonenumbers_loads_only_for_a_candidate():
    code = (
        "import sys; from surefoot.guardrails import GuardrailPipeline as P;"
        "P(['pii']).scrub('order 4155550123456 on 2024-03-05, kim@example.org'); print('phonenumbers' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


async def test_masking_a_past_call_keeps_its_long_integers(vault):
    def call(to):
        function = {"name": "pay", "arguments": f'{{"to":"{to}","amount":{10**30 + 1}}}'}
        return [{"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": function}]}]

    masked = await GuardrailPipeline(["pii"]).check_input(call("kim@example.org"))
    assert masked == call(vault.placeholder("email", "kim@example.org"))
