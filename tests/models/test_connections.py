"""Ids, keys, and the network between a Model and its server."""

import asyncio
import datetime
import ipaddress
import os
import socket
import ssl
import subprocess
import sys
from contextvars import ContextVar

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from surefoot.errors import ModelRequestsBlockedError, ProviderError, UsageError
from surefoot.models import Model, block_requests, client_of, resolve_model
from tests.models.server import HELLO, KEY, SSE, Answer, Server, events, sse, whole
from tests.support.provider import Provider, Say


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name.startswith(("SSL_CERT", "OLLAMA_", "AZURE_")):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("id", "prefix", "url_variable", "path", "header"),
    [
        ("openai:gpt-4o", "OPENAI", "OPENAI_BASE_URL", "/chat/completions", "authorization"),
        ("openai-responses/gpt-4o", "OPENAI", "OPENAI_BASE_URL", "/responses", "authorization"),
        ("anthropic/claude", "ANTHROPIC", "ANTHROPIC_BASE_URL", "/v1/messages", "x-api-key"),
        ("gemini/g", "GEMINI", "GOOGLE_GEMINI_BASE_URL", "/v1beta/models/g:generateContent", "x-goog-api-key"),
        ("azure/mine", "AZURE_OPENAI", "AZURE_OPENAI_ENDPOINT", "/openai/v1/chat/completions", "api-key"),
        ("ollama/qwen3:8b", "OLLAMA", "OLLAMA_HOST", "/v1/chat/completions", "authorization"),
        ("groq/openai/gpt-oss-20b", "GROQ", "GROQ_BASE_URL", "/chat/completions", "authorization"),
    ],
)
async def test_variables_are_read_at_each_request(server, monkeypatch, id, prefix, url_variable, path, header):
    model = Model(id, headers={"X-Team": "blue"})
    server.answers = [Answer(whole(model.id.partition("/")[0]), headers={"Set-Cookie": "a=b"})]
    monkeypatch.setenv(url_variable, server.url + "/")
    for key in ("first", "second"):
        monkeypatch.setenv(f"{prefix}_API_KEY", key + "\n")
        assert (await model.ask(HELLO)).text == "Hi"
        seen = server.seen[-1]
        assert (seen.target, seen.headers[header].split()[-1], seen.headers["x-team"]) == (path, key, "blue")
        assert "cookie" not in seen.headers


async def test_a_change_of_project_holds_from_the_next_request(server, monkeypatch):
    model = server.model("openai", whole("openai"))
    for project in ("first", "second", ""):
        monkeypatch.setenv("OPENAI_PROJECT_ID", project)
        await model.ask(HELLO)
    assert [seen.headers.get("openai-project") for seen in server.seen] == ["first", "second", None]


@pytest.mark.parametrize(
    ("id", "options", "words"),
    [
        ("opnai/gpt-4o", {}, "Unknown provider 'opnai'.*anthropic, gemini"),
        ("gpt-4o", {}, "provider/name"),
        ("openai/", {}, "provider/name"),
        (None, {}, "provider/name"),
        ("auto", {"api_key": KEY}, "Name the model"),
        ("openai/x", {"price": (1, 2)}, "Price"),
        ("openai/x", {"timeout": 0}, "timeout"),
        ("openai/x", {"headers": {"A": "b\r\nC: d"}}, "one line"),
    ],
)
def test_bad_arguments_fail_at_once(id, options, words):
    with pytest.raises(UsageError, match=words):
        Model(id, **options)


def test_missing_and_unusable_settings():
    for model, words in [
        (Model("anthropic/claude"), "Set ANTHROPIC_API_KEY"),
        (Model("azure/mine", api_key=KEY), "Set AZURE_OPENAI_ENDPOINT"),
        (Model("auto"), "OPENAI_API_KEY, ANTHROPIC_API_KEY.*local/"),
        (Model("openai/x", base_url="localhost:80"), "http://"),
        (Model("openai/x", api_key=f"{KEY}\nmore"), "line break"),
    ]:
        with pytest.raises(UsageError, match=words) as caught:
            client_of(model).check()
        assert KEY not in f"{caught.value} {model!r}"


def test_auto_follows_the_keys(monkeypatch):
    model = resolve_model("auto")
    assert model is resolve_model("auto") is resolve_model(model) and model.id == "auto"
    for provider in ("groq", "anthropic", "openai"):
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
        assert model.id.startswith(f"{provider}/")


async def test_a_server_of_your_own_needs_no_key_and_can_be_blocked(server):
    model = server.model("openai", whole("openai"), api_key=None)
    with block_requests(), pytest.raises(ModelRequestsBlockedError):
        await model.ask(HELLO)
    await model.ask(HELLO)
    assert ["authorization" in seen.headers for seen in server.seen] == [False]


@pytest.mark.skipif(sys.platform == "win32", reason="It looks into a selector loop.")
async def test_an_open_connection_does_not_keep_the_context_of_the_run_that_opened_it():
    sockets = asyncio.get_running_loop()._selector.get_map()
    before = set(sockets)
    customer = ContextVar("customer")
    customer.set("Kim")
    with Provider(lambda request: Say("Hi")) as provider:
        await provider.model().ask(HELLO)
        readers = [sockets[number].data[0] for number in set(sockets) - before]
        assert [customer in reader._context for reader in readers] == [False]


async def test_a_server_that_is_down():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ProviderError, match="Check that the server is running") as caught:
            await Model("ollama/x", base_url=f"127.0.0.1:{unused.getsockname()[1]}").ask(HELLO)
    assert caught.value.retryable and not caught.value.billed


@pytest.mark.parametrize(
    "answer",
    [
        Answer(status=0, then="drop"),
        Answer(status=0, then="stall"),
        sse(*events("openai")[:2], then="stall"),
        Answer((": still here\n\n", 0.05) * 10_000, content_type=SSE),
    ],
)
async def test_a_reset_or_a_stall_may_be_billed(server, answer):
    with pytest.raises(ProviderError, match=r"timed out|broke") as caught:
        await server.model("openai", answer, timeout=0.5).ask(HELLO, on_text=[].append)
    assert caught.value.retryable and caught.value.billed


async def test_a_slow_reader_and_a_connection_left_open_are_no_stall(server):
    pieces = sse(*events("openai")).body
    model = server.model("openai", Answer((*pieces[:2], 1.2, *pieces[2:]), then="stall"), timeout=1)
    assert (await model.ask(HELLO, on_text=lambda _: asyncio.sleep(1.3))).text == "Hi"


async def test_a_redirect_is_not_followed(server):
    async with Server() as other:
        with pytest.raises(ProviderError, match="redirects"):
            await server.model("anthropic", Answer(status=307, headers={"Location": other.url})).ask(HELLO)
    assert not other.connections


@pytest.mark.parametrize("bypassed", [False, True])
async def test_proxy_variables(server, monkeypatch, bypassed):
    async with Server() as proxy:
        proxy.answers = [Answer(whole("openai", "From the proxy"))]
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//kim:secret@"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if bypassed else "example.org")
        reply = await server.model("openai", whole("openai"), base_url=f"{server.url}/{bypassed}").ask(HELLO)
    assert reply.text == ("Hi" if bypassed else "From the proxy")
    assert bypassed or "proxy-authorization" in proxy.seen[0].headers


@pytest.fixture
def certificate(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    path = tmp_path / "certificate.pem"
    path.write_bytes(
        builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


async def test_certificate_variables_and_a_proxy_that_refuses(server, monkeypatch, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    async with Server(context) as secure:

        def ask(path):  # The variables are read again for a URL only once it could not be reached.
            return secure.model("openai", whole("openai"), base_url=f"{secure.url}/{path}").ask(HELLO)

        with pytest.raises(ProviderError, match="SSL_CERT_FILE") as caught:
            await ask("direct")
        assert not caught.value.retryable and not caught.value.billed
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert (await ask("direct")).text == "Hi"

        server.answers = [Answer(status=407)]
        monkeypatch.setenv("HTTPS_PROXY", server.url.replace("//", "//kim:secret@"))
        with pytest.raises(ProviderError, match="proxy answered 407") as caught:
            await ask("proxied")
        assert "secret" not in str(caught.value) and KEY not in str(server.seen[0].headers)


def run_child(provider, code):
    start = (
        "import asyncio; from surefoot.models import Model\n"
        f"model = Model('openai/fake', base_url='{provider.url}/v1', api_key='fake-provider-key', timeout=30)\n"
        f"ask = lambda: model.ask({HELLO})\n"
    )
    done = subprocess.run([sys.executable, "-W", "default", "-c", start + code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_sessions_close_quietly_however_their_loop_ends():
    code = """
import threading
asyncio.run(ask()); asyncio.run(ask())
idle = asyncio.new_event_loop()
idle.run_until_complete(ask()); idle.run_until_complete(ask())
background = asyncio.new_event_loop()
threading.Thread(target=background.run_forever, daemon=True).start()
asyncio.run_coroutine_threadsafe(ask(), background).result()
import warnings; warnings.filterwarnings("ignore", "unclosed event loop")
"""
    with Provider() as provider:
        run_child(provider, code)
    assert (len(provider.requests), provider.connections) == (5, 4)


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_a_forked_child_leaves_its_parents_connection_alone():
    code = """
import os, sys, warnings
warnings.filterwarnings("ignore", "unclosed event loop|This process .* is multi-threaded")
loop = asyncio.new_event_loop()
loop.run_until_complete(ask())
if not os.fork():
    asyncio.run(ask())
    sys.exit()
assert os.wait()[1] == 0
loop.run_until_complete(ask())
"""
    with Provider() as provider:
        run_child(provider, code)
    assert (len(provider.requests), provider.connections) == (3, 2)


@pytest.mark.skipif(sys.platform == "win32", reason="sets a limit on file handles")
def test_more_calls_than_file_handles_wait_their_turn():
    code = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
async def main():
    await asyncio.gather(*(ask() for _ in range(200)))
asyncio.run(main())
"""
    with Provider(lambda _: Say("Hi", delay=0.02)) as provider:
        run_child(provider, code)
    assert (len(provider.requests), provider.connections) == (200, 32)
