import json

import pytest
from pydantic import BaseModel

from surefoot import Agent, events
from surefoot.errors import GuardrailBlockedError
from surefoot.guardrails import PIIGuard
from surefoot.kernel import PartialOutput
from tests.support.provider import PROTOCOLS, Provider


class Note(BaseModel):
    cents: int
    text: str


async def streamed(*replies, kind=Note, protocol="chat", task="Go", seen=None, **controls):
    seen, waiting = [] if seen is None else seen, list(replies)
    with Provider(lambda request: waiting.pop(0).replace("TASK", request.task)) as provider:
        async for event in Agent("a", llm=provider.model(protocol), **controls).stream(task, response_model=kind):
            seen.append(event)
    return seen


def outputs(seen):
    return [event.output for event in seen if isinstance(event, events.PartialEvent)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_the_data_grows_to_the_answer(protocol):
    note = {"cents": 12345678901234567890, "text": 'A "long" note, é, with 12 words in it. ' * 4}
    seen = await streamed(f"Here:\n```json\n{json.dumps(note)}\n```", protocol=protocol)
    grown = outputs(seen)
    assert len(grown) > 3 and grown[-1] == note and seen[-1].result == Note(**note)
    assert all(data["cents"] == note["cents"] and note["text"].startswith(data.get("text", "")) for data in grown)


@pytest.mark.parametrize(
    "reply", ['{"result": ["one two three", "four five six"]}', '["one two three", "four five six"]']
)
async def test_the_wrapper_of_a_list_does_not_show(reply):
    grown = outputs(await streamed(reply, kind=list[str]))
    assert all(isinstance(data, list) for data in grown) and grown[-1] == ["one two three", "four five six"]


async def test_plain_text_has_none_and_a_long_answer_has_few():
    assert outputs(await streamed('{"text": "a"}', kind=None)) == []
    partial = PartialOutput(wrapped=False)
    assert sum(partial.feed(piece) for piece in ['{"text": "', *["word "] * 100_000]) < 700


async def test_a_retry_starts_afresh():
    seen = await streamed('{"text": "first"}', '{"cents": 1, "text": "second"}')
    retry = [event.type for event in seen].index("retry")
    assert outputs(seen[:retry])[-1] == {"text": "first"} and "first" not in str(outputs(seen[retry:]))


@pytest.mark.parametrize("before", [" ", "\n", "\t", '"'])
async def test_nothing_shows_that_a_guard_holds_back(before):
    reply = json.dumps({"cents": 1, "text": f"The card is{before}4242 4242 4242 4242 and that is all."})
    grown = outputs(await streamed(reply, guardrails=[PIIGuard("redact")]))
    assert "42" not in str(grown) and grown[-1]["text"].endswith("that is all.")
    with pytest.raises(GuardrailBlockedError):
        await streamed(reply, guardrails=[PIIGuard("block")], seen=(seen := []))
    assert "42" not in str(outputs(seen))


async def test_a_masked_value_shows_as_the_real_one():
    grown = outputs(await streamed('{"cents": 1, "text": "For TASK only."}', task="kim.lee@example.org"))
    assert "[" not in str(grown)[1:] and grown[-1]["text"] == "For kim.lee@example.org only."


async def test_a_guard_that_needs_the_whole_reply_sees_it_first():
    class Polite:
        def check_output(self, reply):
            if "darn" in reply.text:
                raise GuardrailBlockedError("Language.")

    fine = await streamed('{"cents": 1, "text": "A fine long note."}', guardrails=[Polite()])
    assert outputs(fine) == [{"cents": 1, "text": "A fine long note."}]
    with pytest.raises(GuardrailBlockedError):
        await streamed('{"cents": 1, "text": "A darn long note."}', guardrails=[Polite()], seen=(seen := []))
    assert outputs(seen) == []


async def test_a_handler_hears_them_without_a_stream():
    with Provider(lambda request: '{"cents": 1, "text": "A fine long note."}') as provider:
        agent, heard = Agent("a", llm=provider.model()), []
        agent.on("partial")(heard.append)
        await agent.run("Go", response_model=Note)
    assert heard[-1].output == {"cents": 1, "text": "A fine long note."}
