"""What becomes of a payment whose client raises, with the real clients."""

import asyncio
import json
import subprocess
import urllib.request
from functools import partial
from importlib import import_module

import aiohttp
import pydantic
import pytest

from surefoot import Agent, Limit, ModelRetry, runs, tool
from surefoot.errors import OutageError, RunPaused
from surefoot.mcp import MCPServer
from surefoot.skills import Skill, StepResult, arun_skill
from surefoot.testing import FunctionModel
from tests.doubts.bank import Bank, nowhere
from tests.support.scripts import calls, replayed, script


def patience(url):
    """Only the silent bank is not waited for, so that a busy machine cannot turn a refusal into a time-out."""
    return 0.5 if "silent" in url else 60


def with_httpx(url):
    import httpx

    httpx.post(url, json={}, timeout=httpx.Timeout(60, read=patience(url)), verify=False).raise_for_status()


def with_requests(url):
    import requests

    requests.post(url, json={}, timeout=(60, patience(url))).raise_for_status()


def with_urllib(url):
    with urllib.request.urlopen(url, b"{}", timeout=patience(url)) as response:
        response.read()


def with_aiohttp(url):
    async def post():
        options = {"timeout": aiohttp.ClientTimeout(sock_read=patience(url)), "raise_for_status": True}
        async with aiohttp.ClientSession(**options) as session, session.post(url, json={}) as response:
            await response.read()

    asyncio.run(post())


def with_openai(url, max_retries=0):
    import openai

    timeout = openai.Timeout(60, read=patience(url))
    with openai.OpenAI(base_url=url, api_key="k", max_retries=max_retries, timeout=timeout) as client:
        client.post("/pay", cast_to=object, body={})


def with_stripe(url):
    import stripe

    http = stripe.RequestsClient(timeout=(60, patience(url)))
    client = stripe.StripeClient("sk", base_addresses={"api": url}, max_network_retries=0, http_client=http)
    client.v1.refunds.create({"amount": 1})


CLIENTS = [with_httpx, with_requests, with_urllib, with_aiohttp, with_openai, with_stripe]


@pytest.fixture
def bank():
    with Bank() as bank:
        yield bank


async def ending(pay, **options):
    """How a run ends whose model asks for the payment twice."""
    made = tool(lambda: pay(), name="pay", **options)
    agent = Agent("desk", llm=script(calls("pay"), calls("pay")), tools=[made], memory=False)
    try:
        result = await agent.run("Pay.")
    except RunPaused as paused:
        assert [item.kind for item in paused.pending] == ["unknown_outcome"]
        assert [item.id for item in (await runs.get(paused.run_id)).pending] == [paused.pending[0].id]
        return "in doubt"
    assert result.tool_calls_failed == ["pay", "pay"]
    return "the model is told"


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_request_with_no_answer_is_in_doubt_and_is_not_sent_again(client, bank):
    faults = ["silent", "closed", "reset", "garbage", "half", "408", "500", "504"]
    found = {fault: await ending(lambda fault=fault: client(f"{bank.url}/{fault}")) for fault in faults}
    assert found == dict.fromkeys(faults, "in doubt")
    assert sorted(bank.paid) == sorted(faults)


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_refusal_or_a_connection_that_was_never_made_is_told_to_the_model(client, bank):
    urls = [nowhere(), *(f"{bank.url}/{status}" for status in (400, 402, 409, 429))]
    found = {url: await ending(lambda url=url: client(url)) for url in urls}
    assert found == dict.fromkeys(urls, "the model is told")


def json_by_httpx(url):
    import httpx

    return httpx.post(url, timeout=60, verify=False).json()


def json_by_requests(url):
    import requests

    return requests.post(url, timeout=60).json()


def json_by_aiohttp(url):
    async def post():
        async with aiohttp.request("POST", url) as response:
            return await response.json()

    return asyncio.run(post())


@pytest.mark.parametrize("client", [json_by_httpx, json_by_requests, json_by_aiohttp])
async def test_a_reply_that_cannot_be_read_is_in_doubt_unless_its_status_refuses(client, bank):
    faults = ["page-200", "page-502", "page-504", "gzip"]
    found = {fault: await ending(lambda fault=fault: client(f"{bank.url}/{fault}")) for fault in faults}
    assert found == dict.fromkeys(faults, "in doubt") and bank.paid == faults
    assert await ending(lambda: client(f"{bank.url}/page-403")) == "the model is told"
    assert await ending(lambda: json.loads("<html>")) == "the model is told"


async def test_a_redirect_to_the_result_is_in_doubt_and_one_to_another_address_is_not(bank):
    assert await ending(lambda: with_httpx(f"{bank.url}/303")) == "in doubt"
    assert await ending(lambda: with_httpx(f"{bank.url}/308")) == "the model is told"


@pytest.mark.parametrize("library", ["httpx", "requests"])
async def test_a_response_that_is_returned_is_judged_by_its_status(library, bank):
    post = partial(import_module(library).post, timeout=60, verify=False)
    assert [await ending(lambda fault=fault: post(f"{bank.url}/{fault}")) for fault in (408, 504)] == ["in doubt"] * 2

    def answer(status, **options):
        made = tool(lambda: post(f"{bank.url}/{status}"), name="pay", **options)
        return Agent("desk", llm=script(calls("pay")), tools=[made]).run("Pay.")

    assert "402" in (await answer(402)).content and "504" in (await answer(504, readonly=True)).content


async def test_a_clients_own_retries_and_redirects_do_not_hide_a_doubt(bank):
    import requests

    def with_retries(status):
        retry = requests.adapters.Retry(total=0, status_forcelist=[429, 503], allowed_methods=None)
        with requests.Session() as session:
            session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
            session.post(f"{bank.url}/{status}", timeout=60)

    assert await ending(lambda: with_retries(503)) == "in doubt"
    assert await ending(lambda: with_retries(429)) == "the model is told"
    assert await ending(lambda: with_requests(f"{bank.url}/receipt-elsewhere")) == "in doubt"
    assert await ending(lambda: with_stripe(f"{bank.url}/page-200")) == "in doubt"


async def test_a_program_that_was_killed_is_in_doubt_and_one_that_failed_is_not():
    assert await ending(lambda: subprocess.run(["sh", "-c", "kill -9 $$"], check=True)) == "in doubt"
    assert await ending(lambda: subprocess.run(["sh", "-c", "exit 1"], check=True)) == "the model is told"


async def test_a_refusal_of_an_sdks_own_retry_says_nothing_of_its_first_attempt(bank):
    assert await ending(lambda: with_openai(f"{bank.url}/409", max_retries=1)) == "in doubt"


@pytest.mark.parametrize("hide", [False, True])
@pytest.mark.parametrize("kind", [RuntimeError, ModelRetry])
async def test_a_time_out_counts_anywhere_in_the_chain_of_causes(kind, hide, bank):
    def pay():
        try:
            with_httpx(f"{bank.url}/closed")
        except Exception as error:
            raise kind("Try again.") from (None if hide else error)

    assert await ending(pay) == "in doubt"


@pytest.mark.parametrize("client", [with_urllib, with_requests])
@pytest.mark.parametrize("lost_first", [True, False])
async def test_a_tool_that_tries_two_hosts_is_in_doubt_if_either_may_have_got_it(client, lost_first, bank):
    first, second = [f"{bank.url}/silent", nowhere()][:: 1 if lost_first else -1]

    def pay():
        try:
            client(first)
        except OSError:
            client(second)

    assert await ending(pay) == "in doubt"


async def test_a_time_out_in_a_group_or_in_connecting():
    import httpx

    def in_a_group():
        raise ExceptionGroup("Two payments", [ValueError(), TimeoutError()])

    def in_connecting():
        try:
            raise TimeoutError
        except TimeoutError as error:
            raise httpx.ConnectTimeout("timed out") from error

    assert [await ending(in_a_group), await ending(in_connecting)] == ["in doubt", "the model is told"]


async def test_an_exception_that_the_caller_was_handling_says_nothing_of_the_tool():
    async def pay():
        raise ValueError("No such invoice.")

    try:
        raise TimeoutError
    except TimeoutError:
        assert await ending(pay) == "the model is told"


async def test_a_readonly_tool_has_no_doubts(bank):
    assert await ending(lambda: with_httpx(f"{bank.url}/504"), readonly=True) == "the model is told"


@pytest.mark.parametrize(
    ("error", "used"), [(ModelRetry("No."), 0), (ConnectionRefusedError(), 2), (KeyError(), 2), (TimeoutError(), 1)]
)
async def test_only_model_retry_gives_a_count_back(error, used):
    def pay():
        raise error

    await ending(pay, limits=[limit := Limit(5)])
    assert await limit.used() == used


async def test_a_recorded_step_is_judged_by_the_same_rule(bank):
    def skill(fault):
        return Skill("pay", lambda ctx: StepResult(with_httpx(f"{bank.url}/{fault}")), record=True)

    for _ in range(2):
        with pytest.raises(RunPaused, match="unknown outcome"):
            await arun_skill(skill("504"), "x", run_id="lost")
    with pytest.raises(Exception, match="402"):
        await arun_skill(skill("402"), "x", run_id="declined")
    assert bank.paid == ["504", "402"]


async def test_a_model_that_fails_inside_a_tool_leaves_no_doubt_about_the_tool():
    def down(messages, info):
        raise TimeoutError

    assert await ending(lambda: Agent("inner", llm=FunctionModel(down)).run("Go")) == "the model is told"


async def test_a_run_whose_sub_agent_cannot_reach_its_server_fails_and_can_be_resumed():
    def boss(*tools):
        clerk = Agent("clerk", llm=FunctionModel(lambda messages, info: "Paid."), tools=list(tools)).as_tool()
        return Agent("boss", llm=script(calls(("clerk", {"task": "Pay."}))), tools=[clerk])

    with pytest.raises(OutageError):
        await boss(MCPServer(url=nowhere(), retry_for=0)).run("Go.", run_id="r")
    assert (await boss().resume("r")).content == "Paid."


@pytest.mark.parametrize("library", ["httpx", "requests"])
async def test_tripping_over_the_body_of_a_server_error_is_in_doubt(library, bank):
    def pay(status):
        response = import_module(library).post(f"{bank.url}/{status}", timeout=60, verify=False)
        return response.json()["id"]

    found = {status: await ending(partial(pay, status)) for status in (500, 408, 402)}
    assert found == {500: "in doubt", 408: "in doubt", 402: "the model is told"}


@pytest.mark.parametrize("library", ["httpx", "requests"])
async def test_tripping_over_a_reply_that_is_gone_is_in_doubt(library, bank):
    post = partial(import_module(library).post, f"{bank.url}/500", timeout=60, verify=False)

    class Receipt(pydantic.BaseModel):
        id: str

    def by_way_of_a_variable():
        body = post().json()
        return body.get("id").upper()

    def beside_another_reply():
        login = import_module(library).post(f"{bank.url}/200", timeout=60, verify=False)
        return post(headers={"Session": str(login.status_code)}).json()["id"]

    ways = [lambda: post().json()["id"], lambda: Receipt(**post().json()), by_way_of_a_variable, beside_another_reply]
    ways += [lambda: json.loads(post().text)["id"], lambda: Receipt.model_validate_json(post().content)]
    for pay in ways:
        assert await ending(pay) == "in doubt"
    assert bank.paid.count("500") == len(ways)

    def before_the_request():
        return post(json={}["payee"]).json()

    for pay in (before_the_request, lambda: json.loads("{}")["id"]):
        assert await ending(pay) == "the model is told"


async def test_a_session_of_aiohttp_is_not_taken_for_the_reply_that_is_gone(bank):
    async def pay():
        async with aiohttp.ClientSession() as session:
            return (await (await session.post(f"{bank.url}/500")).json(content_type=None))["id"]

    assert await ending(lambda: asyncio.run(pay())) == "in doubt"


@pytest.mark.parametrize(
    ("error", "options", "is_warned"),
    [(KeyError("id"), {}, True), (KeyError("id"), {"readonly": True}, False), (ValueError("Declined."), {}, False)],
)
async def test_after_an_accident_the_model_is_warned_against_a_repeat(error, options, is_warned, tmp_path):
    def pay():
        raise error

    agent = Agent("desk", llm=script(calls("pay")), tools=[tool(pay, **options)], memory=False)
    told = (await agent.run("Pay.", run_id="r")).content
    assert ("may have had its effect. Do not repeat" in told) == is_warned
    assert (await replayed(agent, "r", tmp_path, tools="live")).content == told
