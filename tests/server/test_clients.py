"""The real clients of the three protocols. What the two JavaScript ones do and check is in clients/."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from surefoot import Agent, ModelSettings, runs
from surefoot.server import create_app
from surefoot.worker import Worker
from tests.server import desk
from tests.server.desk import PNG, STORY
from tests.support import need
from tests.support.provider import Provider

CLIENTS = Path(__file__).with_name("clients")


@pytest.fixture
async def provider():
    with Provider(lambda request: STORY) as provider:
        yield provider


@pytest.fixture
async def brief_provider():
    with Provider(lambda request: STORY) as provider:
        yield provider


@pytest.fixture
async def url(serve, provider, brief_provider):
    """Beside the desk, an agent whose provider fails in the middle of its first reply, and one with few tokens."""
    flaky, is_followed = Agent("flaky", llm=provider.model("chat")), asyncio.Event()
    provider.faults.append("error-event")

    @flaky.on("retry")
    async def wait_for_the_client(event):  # Text that is void before a client comes is never sent to it.
        await is_followed.wait()

    brief = Agent("brief", llm=brief_provider.model("chat"), settings=ModelSettings(max_tokens=3))
    app = create_app(Worker([desk.desk, flaky, brief], grace=0), auth=desk.authenticate)

    async def watched(scope, receive, send):
        async def note(message):
            if b"One" in message.get("body", b"") and provider.requests:
                is_followed.set()
            await send(message)

        await app(scope, receive, note)

    return (await serve(watched)).url


@pytest.mark.parametrize(
    ("script", "version", "paid"),
    [("ag-ui.mjs", "", ["A1 99"]), ("ai-sdk.mjs", "6", ["A1 250", "B2 5"]), ("ai-sdk.mjs", "7", ["A1 250", "B2 5"])],
)
async def test_a_javascript_client_holds_a_conversation(url, script, version, paid):
    need(shutil.which("node") and (CLIENTS / "node_modules").is_dir(), f"Run `npm install` in {CLIENTS}.")
    env = os.environ | {
        "URL": url,
        "GO": str(desk.beside_journal("go")),
        "STORY": STORY,
        "PNG": PNG,
        "VERSION": version,
    }
    node = await asyncio.create_subprocess_exec("node", CLIENTS / script, env=env, stderr=asyncio.subprocess.PIPE)
    try:
        _, complaints = await asyncio.wait_for(node.communicate(), 120)
    finally:
        if node.returncode is None:
            node.kill()
    assert node.returncode == 0, complaints.decode()
    with_file = next(messages[-1]["content"] for messages in desk.asked if "Look" in str(messages[-1]))
    assert with_file[1]["image_url"]["url"] == PNG and "the basket page" in with_file[0]["text"]
    after_edit = str(next(messages for messages in desk.asked if messages[-1]["content"] == "B, edited"))
    assert "refund(" in after_edit and "Paid from" in after_edit and "Refund slowly" not in after_edit
    assert (desk.payments(), len(await runs.pending())) == (paid, 1)


@pytest.mark.xdist_group("sdks")
async def test_the_openai_package_holds_a_conversation(url, provider):
    import openai

    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="kim") as client:

        def ask(*said, model="desk", **options):
            messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]
            return client.chat.completions.create(model=model, messages=messages, **options)

        async def streamed(*said, **options):
            chunks = [chunk async for chunk in await ask(*said, stream=True, **options) if chunk.choices]
            assert chunks[-1].choices[0].finish_reason == "stop"
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

        assert [model.id async for model in client.models.list()] == ["desk", "flaky", "brief"]
        assert await streamed("A", await streamed("A"), "B") == "You said: A / B"
        messages = [{"role": "user", "content": [{"type": "text", "text": "slowly"}]}]
        async with client.chat.completions.stream(
            model="desk", messages=messages, stream_options={"include_usage": True}
        ) as stream:
            async for event in stream:
                if event.type == "content.delta" and event.delta:
                    desk.go_on()  # The rest comes only once the start has been seen.
            final = await stream.get_final_completion()
        assert final.choices[0].message.content == STORY
        assert final.usage.total_tokens == (await runs.get(final.id)).total_tokens > final.usage.prompt_tokens > 0

        first, second = [await ask("Refund", extra_headers={"Idempotency-Key": "k"}) for _ in range(2)]
        sentence = f"This request is paused (run {first.id}). refund needs approval."
        assert (second.id, second.choices[0].message.content) == (first.id, sentence)
        assert await streamed("Refund", extra_headers={"Idempotency-Key": "k"}) == f"Let me see.\n\n{sentence}"
        void, whole = (await streamed("Go", model="flaky")).split("\n\n")
        assert whole == STORY and STORY.startswith(void)

        assert (await ask("Go", model="brief")).choices[0].finish_reason == "length"
        assert [chunk async for chunk in await ask("Go", model="brief", stream=True)][-1].choices[
            0
        ].finish_reason == "length"

        image = {"type": "image_url", "image_url": {"url": PNG}}
        document = {"type": "file", "file": {"filename": "a.pdf", "file_data": desk.PDF.partition(",")[2]}}
        await ask([image], "A picture.", [{"type": "text", "text": "And this?"}, document])
        assert (desk.asked[-1][1]["content"], desk.asked[-1][-1]["content"][1]["file"]["file_data"]) == (
            [image],
            desk.PDF,
        )

        count = len(await runs.list())
        with pytest.raises(openai.InternalServerError, match="The run failed"):
            await ask("fail")
        assert len(await runs.list()) == count + 1  # The client did not try again by itself.
        with pytest.raises(openai.APIError, match="The run failed"):
            await streamed("fail again")
        with pytest.raises(openai.NotFoundError, match="desk, flaky"):
            await ask("Hi", model="nobody")
        with pytest.raises(openai.AuthenticationError):
            await client.with_options(api_key="forged").models.list()
