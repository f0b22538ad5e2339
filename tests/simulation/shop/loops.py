"""Loops on `open_run`, with no Agent. Each takes the shop's parts, an order's task, and the options of `open_run`."""

import asyncio
import importlib
import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from surefoot import Tool, open_run
from surefoot.errors import Pause, ToolCallError
from surefoot.mcp import MCPServer
from tests.simulation.shop.tools import payment, post_with_urllib


async def loop(parts, task, message_history=(), **options):
    """It runs again from the top, and makes the calls of a reply side by side."""
    async with open_run("loop", **options) as run:
        tools = await _tools(parts, run)
        run.read(task, trusted=True)
        messages = _first_messages(parts, task, message_history)
        while True:
            reply = await run.ask(parts.model, messages, **_offer(parts, tools))
            if not reply.tool_calls:
                return reply.text
            make = partial(_call_or_fall_back, parts) if parts.settings.rules.falls_back else _call
            results = await asyncio.gather(*(make(tools, run, call) for call in reply.tool_calls))
            messages += [reply.message, *results]


def sync_loop(parts, task, **options):
    """The same in sync code, one call at a time."""
    with open_run("sync_loop", **options) as run:
        tools = _own_tools(parts)
        for server in _servers(parts):
            tools += run.tools_sync(server).values()
        run.read(task, trusted=True)
        messages = _first_messages(parts, task)
        while True:
            reply = run.ask_sync(parts.model, messages, **_offer(parts, tools))
            if not reply.tool_calls:
                return reply.text
            messages.append(reply.message)
            for call in reply.tool_calls:
                try:
                    result = run.call_sync(_tool_for(tools, call), call.arguments, call_id=call.id)
                except ToolCallError as error:
                    result = error
                messages.append(_result_message(call, result))


async def keyed_loop(parts, task, **options):
    """It keeps a checkpoint of its own after each turn and resumes from there, so its effects have keys."""
    async with open_run("keyed_loop", **options) as run:
        tools = await _tools(parts, run)
        checkpoint = Path(parts.settings.folder, f"checkpoint {run.run_id}")
        if checkpoint.exists():
            messages = json.loads(checkpoint.read_text())
        else:
            run.read(task, trusted=True)
            messages = _first_messages(parts, task)
        while True:
            turn = len(messages)
            reply = await run.ask(parts.model, messages, **_offer(parts, tools), key=f"ask {turn}")
            if not reply.tool_calls:
                return reply.text
            calls = [_call(tools, run, call, f"call {turn} {n}") for n, call in enumerate(reply.tool_calls)]
            messages += [reply.message, *await asyncio.gather(*calls)]
            _save(checkpoint, messages)


async def on_pydantic_ai(parts, task, **options):
    async with open_run("on_pydantic_ai", **options):
        return (await _frameworks().pydantic_agent(parts).run(task)).output


def on_langchain(parts, task, **options):
    """In sync code, and with no checkpointer."""
    with open_run("on_langchain", **options):
        return str(_frameworks().langchain_graph(parts).invoke({"messages": [task]})["messages"][-1].text)


async def on_langgraph(parts, task, **options):
    """With a checkpointer. Half of the orders go on with None as the input, and the others give their task again."""
    async with open_run("on_langgraph", **options) as run:
        graph = _frameworks().graph_with_checkpoints(parts, run.run_id)
        is_even = int(task.partition(",")[0][-1]) % 2 == 0
        has_begun = (await graph.aget_state(graph.config)).values.get("messages")
        state = await graph.ainvoke(None if is_even and has_begun else {"messages": [task]})
        return str(state["messages"][-1].text)


async def on_openai_agents(parts, task, **options):
    """Its replies are streamed."""
    async with open_run("on_openai_agents", **options):
        return await _frameworks().stream_sdk_agent(parts, task)


def _frameworks():
    return importlib.import_module("tests.simulation.shop.frameworks")


def _save(checkpoint, messages):
    draft = checkpoint.with_name(f"draft {os.getpid()}")
    with suppress(OSError):  # The disk is full, so the checkpoint falls behind.
        draft.write_text(json.dumps(messages))
        draft.replace(checkpoint)


def _first_messages(parts, task, history=()):
    return [{"role": "system", "content": parts.instructions}, *history, {"role": "user", "content": task}]


def _offer(parts, tools):
    return {"tools": tools, "settings": parts.controls["settings"]}


async def _tools(parts, run):
    tools = _own_tools(parts)
    for server in _servers(parts):
        tools += (await run.tools(server)).values()
    return tools


def _servers(parts):
    return [each for each in parts.tools if isinstance(each, MCPServer)]


def _own_tools(parts):
    return [each for each in parts.tools if isinstance(each, Tool)]


def _tool_for(tools, call):
    """A reply from before a deploy has the tool's name of that time, and one from a newer process a later name."""
    name = call.name.partition("_v")[0]
    return next(each for each in tools if each.name.partition("_v")[0] == name)


async def _call(tools, run, call, key=None):
    try:
        result = await run.call(_tool_for(tools, call), call.arguments, key=key, call_id=call.id)
    except ToolCallError as error:
        result = error
    return _result_message(call, result)


async def _call_or_fall_back(parts, tools, run, call):
    """It catches the pause of a payment from another task."""

    def pay_otherwise(invoice: str, amount: int, payee: str) -> str:
        return post_with_urllib(parts.settings, payment(invoice, amount, payee))

    [result] = await asyncio.gather(_call(tools, run, call), return_exceptions=True)
    if isinstance(result, Pause) and "invoice" in call.arguments:
        return _result_message(call, await run.call(pay_otherwise, call.arguments))
    if isinstance(result, BaseException):
        raise result
    return result


def _result_message(call, result):
    return {"role": "tool", "tool_call_id": call.id, "content": str(result)}
