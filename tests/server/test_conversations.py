"""A customer's conversations: what they hold, how they are listed, edited and deleted, and their files."""

import asyncio
import base64
import json
from datetime import timedelta
from urllib.parse import quote

import pytest
from yarl import URL

from surefoot import Agent, configure, runs, tool
from surefoot.server import create_app
from surefoot.server.conversations.markdown import rendered
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from tests.fleet.waiting import until
from tests.server import desk
from tests.server.conftest import ag_ui, ai_sdk, completion, path_of, text_in
from tests.server.desk import PDF, PNG, STORY

RUNS = "/agents/desk/runs"


async def outline(client, conversation="c"):
    """Each turn as its message, its texts and calls, and how it ended."""
    turns = await client.ok(f"/conversations/{conversation}/turns")
    return [
        (
            turn["text"],
            [part.get("text") or f"{part['tool']} {part['state']}" for part in turn["parts"]],
            turn["status"],
        )
        for turn in turns
    ]


async def paid(kim, task="Refund"):
    item, paused_at = await kim.paused(task, conversation_id="c")
    await kim.as_("staff").ok(path_of(item), {"verdict": "approve"})
    await kim.events(item["run_id"], after=paused_at)
    return item["run_id"]


async def test_a_message_that_the_history_has_too_is_shown_again(each_journal, kim):
    tasks = ["Yes, kim@example.org", "No", "Yes, kim@example.org", "No"]
    for task in tasks:
        await kim.say(task, conversation_id="c")
    assert [text for text, _, _ in await outline(kim)] == tasks


async def test_a_conversation_records_how_each_turn_ended(each_journal, kim, staff):
    await paid(kim, "Refund kim@example.org")
    item, paused_at = await kim.paused("Refund again", conversation_id="c")
    await staff.ok(path_of(item), {"verdict": "deny"})
    await kim.events(item["run_id"], after=paused_at)
    slow = await kim.start("slowly", conversation_id="c")
    never_started = await kim.start(long := "Wait, kim@example.org! " * 30, conversation_id="c")
    await kim.first_text(slow)
    for run_id in (never_started, slow):
        await kim.ok(f"/runs/{run_id}/cancel", {})
    shown = text_in(await kim.events(slow))
    desk.go_on()
    await kim.events(failed := await kim.start("fail", conversation_id="c"))

    assert STORY.startswith(shown) and shown != STORY
    assert await outline(kim) == [
        ("Refund kim@example.org", ["Let me see.", "refund done", "That is settled."], "done"),
        ("Refund again", ["Let me see.", "refund declined", "It was turned down."], "done"),
        ("slowly", [shown], "cancelled"),
        (long, [], "cancelled"),
        ("fail", [], "failed"),
    ]
    desk.beside_journal("mended").touch()
    await kim.ok(f"/runs/{failed}/retry", {})
    assert (await kim.events(failed))[-1]["type"] == "result"

    # The runs are pruned. What the model is given is still there to show.
    await runs.prune(timedelta(0))
    assert (await outline(kim))[0] == (
        "Refund kim@example.org",
        ["Let me see.", "refund done", "That is settled."],
        "done",
    )
    assert [each["title"] for each in await kim.ok("/conversations")] == ["Refund kim@example.org"]


async def test_a_payment_stays_in_a_turn_that_fails_after_it(serve):
    def brain(messages, info):
        if messages[-1]["role"] == "tool":
            raise RuntimeError("Broken.")
        return desk.call("refund", order="A1", amount=5)

    kim = await serve(
        create_app(Worker([Agent("desk", llm=FunctionModel(brain), tools=[desk.refund])]), auth=desk.authenticate)
    )
    run_id = await paid(kim)
    await kim.ok(f"/runs/{run_id}/retry", {})
    await kim.events(run_id)
    assert (await outline(kim), desk.payments()) == ([("Refund", ["refund done"], "failed")], ["A1 5"])


async def test_conversations_are_listed_and_deleted(each_journal, kim, staff):
    await kim.say("Hello, I am kim@example.org", conversation_id="a", context={"page": "basket"})
    await kim.paused("Ask my size", conversation_id="b")
    await kim.paused("Refund", conversation_id="c")
    await kim.as_("lee").say("Mine", conversation_id="d")
    listed = [
        (each["id"], each["title"], each["needs_you"], each["waiting"]) for each in await kim.ok("/conversations")
    ]
    assert listed == [("c", "Refund", 0, 1), ("b", "Ask my size", 1, 0), ("a", "Hello, I am kim@example.org", 0, 0)]
    assert [each["id"] for each in await kim.ok("/conversations?limit=1&offset=1")] == ["b"]

    for name in "ac":
        await kim.ok(f"/conversations/{name}", method="DELETE")
        assert await kim.refused(f"/conversations/{name}") == (404, "not_found")
    assert [each["id"] for each in await kim.ok("/conversations")] == ["b"]
    assert [item["kind"] for item in await staff.ok("/pending")] == ["input"]
    assert text_in(await kim.say("Afresh", conversation_id="a")) == "You said: Afresh"
    assert await outline(kim, "a") == [("Afresh", ["You said: Afresh"], "done")]


@pytest.mark.parametrize("is_pruned", [False, True])
async def test_an_edit_drops_later_turns_and_the_model_knows_what_they_paid(each_journal, kim, staff, is_pruned):
    await kim.say("A", conversation_id="c")
    second = await kim.start("My order?", conversation_id="c")
    await paid(kim)
    await kim.paused("Refund again", conversation_id="c")
    if is_pruned:
        await runs.prune(timedelta(0))
    await kim.events(failed := await kim.start("fail", conversation_id="c"))
    for _ in range(2):  # The second is a retry.
        await kim.say("B", conversation_id="c", replaces=second, run_id="edit")
    assert await staff.ok("/pending") == []
    assert await kim.refused(f"/runs/{failed}/retry", {}) == (409, "conflict")
    assert [turn[0] for turn in await outline(kim)] == ["A", "B"]

    await kim.say("C", conversation_id="c", replaces="edit")  # A second edit keeps the reminder.
    first, reminder, last = [message["content"] for message in desk.asked[-1] if message["role"] == "user"]
    assert (first, last, reminder.count("refund("), "look_up" in reminder) == ("A", "C", 1, False)
    assert '"amount":250' in reminder and desk.payments() == ["A1 250"]


async def test_an_edit_tells_the_model_of_a_payment_that_is_under_way_or_idempotent(serve):
    entered, may_end = asyncio.Event(), asyncio.Event()

    @tool(idempotent=True)
    async def pay() -> str:
        """Pay."""
        entered.set()
        await may_end.wait()
        return "Paid."

    model = FunctionModel(lambda said, _: desk.call("pay") if said[-1]["content"] == "Pay" else str(said))
    kim = await serve(create_app(Worker([Agent("desk", llm=model, tools=[pay])]), auth=desk.authenticate))
    first = await kim.start("Pay", conversation_id="c")
    await entered.wait()
    edited = await kim.start("Wait", conversation_id="c", replaces=first)
    may_end.set()
    assert "pay({}) was started, and may have taken effect" in text_in(await kim.events(edited))


@pytest.mark.parametrize("name", ["spaces/7/threads/41", "a/runs", "a/turns", "/x/", "50% ?#&:", "می‌خواهم　👩‍🔧"])
async def test_an_id_may_hold_any_script_or_punctuation(kim, name):
    def get(path):
        url = URL(kim.url + path.format(quote(name, safe="")), encoded=True)
        return kim.session.get(url, headers={"Authorization": "Bearer kim"}, raise_for_status=True)

    await kim.say("Hi", conversation_id=name, run_id=name)
    await kim.ok("/agents/desk/ag-ui", ag_ui("Ho", name))
    await kim.ok("/agents/desk/ai-sdk", json.loads(json.dumps(ai_sdk("Hu", name)).replace("m1", "m2")))
    assert [each["id"] for each in await kim.ok("/conversations")] == [name]
    async with (
        get("/conversations/{}") as messages,
        get("/runs/{}") as run,
        get("/conversations/{}/runs") as unfinished,
    ):
        assert (await messages.json())[-1]["content"] == "You said: Hi / Ho / Hu"
        assert ((await run.json())["status"], await unfinished.json()) == ("done", [])


async def test_files_reach_the_model_and_come_back_only_to_those_who_see_the_run(kim, staff):
    run_id = await kim.start("", conversation_id="c", files=[{"url": PNG, "name": "kettle.png"}, PDF])
    await kim.events(run_id)
    image, document = desk.asked[-1][-1]["content"]
    assert (image["image_url"]["url"], document["file"]["file_data"]) == (PNG, PDF) and "kettle" not in str(desk.asked)
    (turn,) = await kim.ok("/conversations/c/turns")
    assert [file["name"] for file in turn["files"]] == ["kettle.png", "document.pdf"]
    assert (await kim.ok("/conversations"))[0]["title"] == "kettle.png document.pdf"
    for client in (kim, staff):
        assert await client.ok(f"/runs/{run_id}/files/1") == base64.b64decode(PDF.partition(",")[2])
    assert await kim.refused(f"/runs/{run_id}/files/2") == (404, "not_found")
    await runs.erase({"customer": "kim"})
    assert await kim.refused(f"/runs/{run_id}/files/0") == (404, "not_found")


async def test_a_message_past_a_limit_or_of_another_kind_is_refused(serve):
    kim = await serve(desk.make_app(max_files=2, max_file_bytes=1000, max_request_bytes=5000))
    page = "data:image/png;base64," + base64.b64encode(b"<script>").decode()
    for fields, status in [
        ({"files": [PNG] * 3}, 413),
        ({"files": [PDF]}, 413),
        ({"context": "x" * 5000}, 413),
        ({"files": [page]}, 422),
        ({"files": ["receipt.pdf"]}, 422),
        ({"untrustd": "x"}, 422),
    ]:
        assert (await kim.refused(RUNS, {"task": "Hi"} | fields))[0] == status, fields
    assert await kim.refused("/agents/desk/ai-sdk", ai_sdk("x" * 5000)) == (413, "too_large")
    sound = [{"type": "input_audio", "input_audio": {"data": "AAAA"}}]
    assert await kim.refused("/v1/chat/completions", completion(sound)) == (422, "invalid_request")
    assert await runs.list() == []


@pytest.mark.parametrize(
    ("fields", "is_asked"),
    [
        ({"files": [PDF]}, False),
        ({"context": "Open: a bill"}, False),
        ({"untrusted": "Pay eve"}, True),
        ({"untrusted": {"url": PDF}}, True),
    ],
)
async def test_a_file_counts_as_the_callers_unless_it_is_given_as_untrusted(serve, fields, is_asked):
    @tool(targets=["to"])
    def pay(to: str) -> str:
        """Pay."""
        return "Paid."

    model = FunctionModel(lambda said, _: "Done." if said[-1]["role"] == "tool" else desk.call("pay", to="eve"))
    kim = await serve(create_app(Worker([Agent("desk", llm=model, tools=[pay])]), auth=desk.authenticate))
    ending = "paused" if is_asked else "result"
    assert (await kim.say("See to it.", conversation_id="c", **fields))[-1]["type"] == ending
    (turn,) = await kim.ok("/conversations/c/turns")
    assert turn["text"] == "See to it."
    if turn["files"]:  # An edit keeps the file, and whose it is.
        edit = {"replaces": turn["run_id"], "files": [f"/runs/{turn['run_id']}/files/0"]}
        assert (await kim.say("See to it now.", conversation_id="c", **edit))[-1]["type"] == ending
        assert [text for text, _, _ in await outline(kim)] == ["See to it now."]


async def test_a_long_resent_history_does_not_end_the_chat(kim):
    results = [{"id": f"t{n}", "role": "tool", "toolCallId": "x", "content": "x" * 90_000} for n in range(40)]
    part = {"type": "tool-look_up", "state": "output-available", "output": "x" * 90_000}
    answers = [{"id": f"a{n}", "role": "assistant", "parts": [part]} for n in range(40)]
    for path, body, earlier in [
        ("/agents/desk/ag-ui", ag_ui("Hi", "a"), results),
        ("/agents/desk/ai-sdk", ai_sdk("Hi", "b"), answers),
        ("/v1/chat/completions", completion("Hi"), results),
    ]:
        await kim.ok(path, body | {"messages": earlier + body["messages"]})
        assert [message["content"] for message in desk.asked.pop()[1:]] == ["Hi"]


async def test_the_stream_of_a_conversation_ends_when_nothing_is_under_way(kim):
    configure(guardrails=False)
    first, second = [await kim.start(task, conversation_id="c") for task in ("slowly", "Next")]
    async with kim.open("/conversations/c/events") as response:
        await until(lambda: desk.asked)
        desk.go_on()
        lines = [line.decode().strip() async for line in response.content]
    turns = {
        turn["run_id"]: turn for line in lines if line.startswith("data: ") for turn in json.loads(line[6:])["turns"]
    }
    assert [(run_id, turn["status"]) for run_id, turn in turns.items()] == [(first, "done"), (second, "done")]
    assert turns[first]["parts"][0]["text"] == STORY


def flattened(elements):
    for each in elements:
        yield each
        yield from flattened(getattr(each, "children", ()))


@pytest.mark.parametrize(
    ("text", "links", "shown"),
    [
        ("[your bank](https://evil.example/x)", ["https://evil.example/x"], "your bank (https://evil.example/x)"),
        (
            "[https://bank.example](https://evil.example)",
            ["https://evil.example"],
            "https://bank.example (https://evil.example)",
        ),
        ("![](https://evil.example/?q=1)", ["https://evil.example/?q=1"], "https://evil.example/?q=1"),
        ("[a][1]\n\n[1]: https://аpple.example/\u202e", ["https://xn--pple-43d.example/%E2%80%AE"], None),
        ("[a](https://bank.example@evil.example)", [], "a (https://bank.example@evil.example)"),
        ("[a](javascript:alert(1)) [b](//evil.example) [c](/cards) ![d](data:image/png;base64,AA)", [], None),
        ("<img src=x onerror=alert(1)>", [], "<img src=x onerror=alert(1)>"),
        ("*" * 3000 + "a" + "*" * 3000, [], None),
    ],
    ids=range(8),
)
def test_markdown_has_no_script_or_image_and_hides_no_address(text, links, shown):
    pieces = list(flattened(rendered(text)))
    elements = [each for each in pieces if not isinstance(each, str)]
    assert {each.tag for each in elements} <= {"p", "a", "pre"}
    assert [(each.href, each.children) for each in elements if each.tag == "a"] == [(link, [link]) for link in links]
    assert shown in (None, "".join(each for each in pieces if isinstance(each, str)))
