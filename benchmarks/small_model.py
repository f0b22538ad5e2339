"""How often a real, very small model finds a tool among 200, and a fact in 1 MB. See docs/long-runs.md.

    python -m benchmarks.small_model [tools] [tools-without] [fact] [fact-without]

It needs the extra `local`, and takes some minutes. The model's temperature is 0, so each task is run once.
"""

import asyncio
import sys
from collections.abc import Callable

from surefoot import Agent, AgentResult, ContextPolicy, ModelSettings, ToolAccessPolicy, configure, tool
from surefoot.errors import ContextWindowExceededError
from tests.support.many_tools import many_tools

MODEL = "local/ibm-granite/granite-4.0-350m"
WITH = ContextPolicy(largest_result=1_000)  # Reading a page of the default size would take this model minutes.
WITHOUT = ContextPolicy(largest_result=None, search_tools_over=None)
# What a user might ask, with the tool that does it. Surefoot's wording was tuned on other tasks and facts than these.
TASKS = [
    ("Cancel subscription U17.", "cancel_subscription"),
    ("Archive ticket T52, please.", "archive_ticket"),
    ("I want a copy of coupon Q08.", "duplicate_coupon"),
    ("Give me contract C36 as a PDF.", "export_contract"),
    ("Lock product R63 against edits.", "lock_product"),
    ("Approve booking B29.", "approve_booking"),
    ("Supplier L44 looks like fraud. Flag it.", "flag_supplier"),
    ("Look up vehicle H09.", "get_vehicle"),
]
FACTS = [
    ("Who repaired the forklift?", "The forklift was repaired on Monday by Thaddeus.", "Thaddeus"),
    ("Why was the invoice export late?", "The invoice export was late because of a full disk.", "disk"),
    ("How many crates went to Genoa?", "In the afternoon 216 crates were shipped to Genoa.", "216"),
    ("Where is the spare key kept?", "The spare key is kept in the orange cabinet.", "orange"),
]


def agent_with(tools: list[Callable[..., str]], instructions: str, **controls: object) -> Agent:
    settings = ModelSettings(max_tokens=80)
    return Agent(
        "small", instructions, llm=MODEL, tools=tools, memory=False, max_turns=4, settings=settings, **controls
    )


async def attempt(agent: Agent, task: str) -> AgentResult:
    """The result, which is empty if the run has failed. What happened is printed."""
    try:
        result = await agent.run(task)
    except ContextWindowExceededError as error:
        print(task, error, file=sys.stderr, flush=True)
        return AgentResult(content="", agent_name=agent.name)
    print(task, calls_in(result.messages), repr(result.content), file=sys.stderr, flush=True)
    return result


async def finds_tools(context: ContextPolicy) -> list[bool]:
    agent = agent_with(many_tools(), "Do what the user asks, with your tools.", context=context)
    verdicts = []
    for task, wanted in TASKS:
        result = await attempt(agent, task)
        verdicts.append(wanted in result.tool_calls_made and wanted not in result.tool_calls_failed)
    return verdicts


async def finds_facts(context: ContextPolicy) -> list[bool]:
    """Without the policy the result has to be cut. That loses its middle, at 1,000 characters as at 100,000."""
    filler = "The routine check has passed, and there is nothing to report.\n" * 8_100
    policy = ToolAccessPolicy()
    if context is WITHOUT:
        policy.cap_output("get_log", 1_000)
    verdicts = []
    for question, fact, key in FACTS:
        log = tool(constant(f"{filler}{fact}\n{filler}"), name="get_log", description="Get the log.", readonly=True)
        agent = agent_with([log], "Answer from the log. Use your tools.", context=context, tool_policy=policy)
        result = await attempt(agent, f"Get the log, and find out: {question}")
        verdicts.append(key in result.content)
    return verdicts


def constant(text: str) -> Callable[[], str]:
    return lambda: text


def calls_in(messages: list[dict]) -> list[str]:
    functions = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    return [f"{function['name']}({function['arguments']})" for function in functions]


async def main() -> None:
    configure(db=":memory:")
    for name in sys.argv[1:] or ["tools", "tools-without", "fact", "fact-without"]:
        measure = finds_tools if name.startswith("tools") else finds_facts
        verdicts = await measure(WITHOUT if name.endswith("without") else WITH)
        print(f"{name}: {sum(verdicts)} of {len(verdicts)}", flush=True)


asyncio.run(main())
