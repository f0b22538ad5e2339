"""`surefoot serve`, killed and stopped for real."""

import asyncio
import signal

import aiohttp
import pytest
from click.testing import CliRunner

from surefoot import runs
from surefoot.cli import main
from tests.fleet.waiting import until
from tests.server import desk
from tests.server.conftest import AUTH, DESK, ag_ui, completion, events_in, path_of, text_in
from tests.server.desk import STORY


async def test_one_of_two_processes_is_killed_in_mid_answer(launch):
    first, kim, _ = await launch(DESK, *AUTH)
    kim = kim.as_("kim")
    item, paused_at = await kim.paused("Refund slowly", conversation_id="c")
    await kim.as_("staff").ok(path_of(item), {"verdict": "approve"})
    seen = []
    async with kim.open(f"/runs/{item['run_id']}/events?after={paused_at}") as response:
        events = events_in(response)
        while "six" not in text_in(seen):
            seen.append(await anext(events))
        _, other, _ = await launch(DESK, *AUTH)  # It starts only now, so that it is the first which has the run.
        assert (await other.as_("kim").ok(f"/runs/{item['run_id']}"))["status"] == "running"
        first.kill()
        with pytest.raises(aiohttp.ClientPayloadError):
            async for event in events:
                seen.append(event)
    await first.wait()
    desk.go_on()
    seen += await other.as_("kim").events(item["run_id"], after=seen[-1]["id"])
    assert (text_in(seen), seen[-1]["output"], desk.payments()) == (STORY, STORY, ["A1 250"])
    assert "retry" in [event["type"] for event in seen]
    assert (await other.as_("kim").ok("/conversations/c"))[-1]["content"] == STORY


async def test_without_auth_it_wants_its_token_and_a_sigterm_hands_the_runs_over(launch, serve):
    process, nobody, fragment = await launch(DESK, SUREFOOT_TOKEN=" ")  # Blank is the same as unset.
    owner, port = nobody.as_(fragment.removeprefix("token=")), nobody.url.rpartition(":")[2]
    for who in (nobody, nobody.as_("guess"), nobody.as_("é")):
        assert await who.refused("/pending") == (401, "unauthorized")
    for headers in ({"Host": f"shop.example:{port}"}, {"Origin": "https://shop.example"}, {"Origin": "null"}):
        for path in ("/pending", "/"):
            assert await owner.refused(path, headers=headers) == (403, "forbidden")
    assert await owner.ok("/pending", headers={"Origin": owner.url}) == []

    running, queued = [await owner.start(task, conversation_id="c") for task in ("slowly", "Next")]
    async with (
        owner.open(f"/runs/{running}/events") as plain,
        owner.open("/agents/desk/ai-sdk/c/stream") as in_ai_sdk,
        owner.open("/agents/desk/ag-ui", ag_ui()) as in_ag_ui,
        owner.open("/v1/chat/completions", completion("slowly", stream=True)) as in_openai,
    ):
        await anext(events_in(plain))
        process.send_signal(signal.SIGTERM)
        for response in (in_ai_sdk, in_ag_ui, in_openai):  # Their clients would take half an answer for the whole.
            assert "restarting" in str([event async for event in events_in(response)][-1])
        assert {event["type"] async for event in events_in(plain)} <= {"text"}
    await process.stderr.readuntil(b"Stopping")
    assert process.returncode is None  # It gives the reply under way time to end.
    desk.go_on()
    assert await process.wait() == 0
    assert (await runs.get(running)).answer == STORY
    await serve(desk.make_app())
    assert [event async for event in runs.follow(queued)][-1].result.content == "You said: slowly / Next"


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--host", "192.0.2.1"], "Give --auth"),
        (["--auth", "tests.server.desk:STORY"], "--auth must name a function"),
        (["--deps", "tests.server.desk:nothing"], "--deps must name a function"),
    ],
)
def test_mistakes_name_the_fix(arguments, fix):
    result = CliRunner().invoke(main, ["serve", DESK, *arguments])
    assert result.exit_code == 2 and fix in result.stderr


@pytest.mark.xdist_group("sdks")
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_the_openai_client_posts_again_to_the_next_server_and_starts_no_second_run(launch, how):
    import openai

    first, kim, _ = await launch(DESK, *AUTH)
    async with openai.AsyncOpenAI(base_url=f"{kim.url}/v1", api_key="kim", max_retries=30) as client:
        asking = asyncio.create_task(client.chat.completions.create(**completion("slowly")))
        await until(lambda: runs.list(status="running"))
        first.send_signal(how)
        if how == signal.SIGTERM:  # By then it has cut the request off.
            await first.stderr.readuntil(b"Stopping")
        desk.go_on()
        await first.wait()
        await launch(DESK, *AUTH, port=kim.url.rpartition(":")[2])
        assert ((await asking).choices[0].message.content, len(await runs.list())) == (STORY, 1)
