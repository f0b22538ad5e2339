"""The tools of an agent's MCP servers: listed when it starts, and again before each later request."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import TypeVar

from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import AgentSetup, add_tool
from surefoot.errors import OutageError, UsageError
from surefoot.journal.log.address import Address
from surefoot.kernel import record
from surefoot.tools import Tool, ToolSource
from surefoot.types import Json

T = TypeVar("T")
_log = logging.getLogger("surefoot.tools")


async def load(scope: ChatScope) -> None:
    """Add the tools of the agent's sources to the scope's setup, and hold the sources open until the agent ends.

    Raises UsageError if two tools have one name, and OutageError if a source is out of reach.
    """
    setup = scope.setup
    listed = {}
    tools = dict(setup.tools)
    held = scope.progress.held or AsyncExitStack()
    scope.progress.held = held
    for key, source in _by_key(setup).items():
        await held.enter_async_context(source.hold())
        listed[key] = await record(scope, "tools", partial(_ask, scope, source.describe), source=source.identity)
        for description in listed[key]:
            add_tool(tools, source.tool(description))
    scope.setup = replace(setup, tools=tools, listed=listed, from_sources=frozenset(tools.keys() - setup.tools.keys()))


async def refresh(scope: ChatScope, ask: Address) -> None:
    """Before the request at `ask`, take up any change in the sources' tools. Only a change is recorded."""
    run = scope.run
    setup = scope.setup
    aside = ask.aside("tools")
    sources = _by_key(setup)
    changed = {}
    if aside not in run.replay.past:
        past = run.log.effects.get(ask)
        if run.mode.is_offline or not scope.progress.turns or (past and past.stands):
            return
        now = await asyncio.gather(*(source.describe_again() for source in sources.values()))
        changed = {key: new for key, new in zip(sources, now, strict=True) if new not in (None, setup.listed[key])}
        if not changed:
            return
    listed: dict[str, list[Json]] = {**setup.listed, **await record(scope.at(aside), "tools", lambda: changed)}

    tools = {name: tool for name, tool in setup.tools.items() if name not in setup.from_sources}
    own = frozenset(tools)
    known: list[Tool] = []
    new: list[Tool] = []
    for key, source in sources.items():
        for description in listed[key]:
            group = known if description in setup.listed[key] else new
            group.append(source.tool(description))
    for tool in (*known, *new):  # In this order, no new tool can take the name of one that the model already knows.
        try:
            add_tool(tools, tool)
        except UsageError as clash:
            _log.warning("A tool that an MCP server has added is left out. %s", clash)
    scope.setup = replace(setup, tools=tools, listed=listed, from_sources=frozenset(tools.keys() - own))
    scope.setup.offer_permitted_tools()


async def instructions(scope: ChatScope, guard: Callable[[str], Awaitable[str]]) -> list[str]:
    """What the sources that were asked to add to the agent's instructions say, as `guard` leaves it."""

    async def guarded(source: ToolSource) -> str:
        return await guard(await _ask(scope, source.instructions))

    giving = [source for source in scope.setup.sources if source.gives_instructions]
    return [await record(scope, "instructions", partial(guarded, each), source=each.identity) for each in giving]


async def _ask(scope: ChatScope, question: Callable[[], Awaitable[T]]) -> T:
    """What a source answers. If it is out of reach, a worker's run waits for it."""
    try:
        return await question()
    except OutageError as error:
        scope.run.step_aside(scope.address, error)
        raise


def _by_key(setup: AgentSetup) -> dict[str, ToolSource]:
    """The agent's sources, by keys that stay the same when a deploy adds another."""
    seen: Counter[str] = Counter()
    keyed = {}
    for source in setup.sources:
        seen[source.identity] += 1
        keyed[f"source_{source.identity}_{seen[source.identity]}"] = source
    return keyed
