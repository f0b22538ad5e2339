"""Making Surefoot's tools out of a server's."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, TypeVar

from surefoot.errors import OutageError, SurefootError, UsageError
from surefoot.journal.codec import digest
from surefoot.kernel import Scope, current
from surefoot.mcp.connection import MisconfiguredError, ServerConnection
from surefoot.mcp.options import ServerAddress, ServerRules
from surefoot.mcp.pool import ConnectionPool
from surefoot.models.tool_schemas import portable, with_portable_characters
from surefoot.tools import File, RunContext, Tool, ToolSource
from surefoot.tools.tool import tool_of_server
from surefoot.types import PLANNING_TOOLS, Json

if TYPE_CHECKING:
    from mcp.types import Tool as ServerTool

T = TypeVar("T")
_FIRST_PAUSE = 0.25  # Seconds before a server that is out of reach is tried again. Each time it doubles.
_RELIST_WAIT = 2.0  # A server that is busy with another run's call must not hold this run up for longer.
_LONGEST_NAME = 64


class ServerSource(ToolSource):
    """The working side of an `MCPServer`. `holder` is the context that keeps its connection open."""

    def __init__(
        self,
        holder: AbstractAsyncContextManager[object],
        address: ServerAddress,
        pool: ConnectionPool,
        rules: ServerRules,
    ) -> None:
        self._holder = holder
        self._name = address.name
        self._pool = pool
        self._rules = rules
        self.reads_untrusted = bool(rules.by_option["untrusted"])
        self.gives_instructions = rules.adds_instructions
        self.identity = digest(repr(address.command or address.url).encode(), 4)

    def hold(self) -> AbstractAsyncContextManager[object]:
        return self._holder

    async def describe(self) -> list[Json]:
        scope = current.get()
        is_mid_run = isinstance(scope, Scope) and bool(scope.path)  # A sub-agent's server.
        try:
            tools = await (self._use if is_mid_run else self._pool.use)(ServerConnection.tools)
        except MisconfiguredError as error:  # Nothing is lost if a run fails here, and its caller hears at once.
            raise SurefootError(str(error)) from None
        self._rules.check_names(self._name, tools)
        return _descriptions(tools)

    async def describe_again(self) -> list[Json] | None:
        """Servers need not announce a change to their tools, and many do not. So they are asked."""
        try:
            async with asyncio.timeout(_RELIST_WAIT):
                tools = await self._pool.use_if_open(ServerConnection.tools)
        except (OutageError, TimeoutError):
            return None
        return None if tools is None else _descriptions(tools)

    async def instructions(self) -> str:
        return await self._pool.use(ServerConnection.instructions)

    def tool(self, description: Json) -> Tool:
        own_name: str = description["name"]
        rules = self._rules
        key_argument = rules.key_arguments.get(own_name)
        schema = description["parameters"]
        if key_argument and schema.get("properties") and key_argument not in schema["properties"]:
            raise UsageError(
                f"idempotency_argument of {own_name} names {key_argument}, which it does not take. "
                f"Its parameters: {', '.join(schema['properties'])}."
            )

        async def call(ctx: RunContext[object], /, **arguments: object) -> str | list[str | File]:
            key = ctx.idempotency_key
            if key_argument:
                arguments[key_argument] = key
            return await self._use(lambda connection: connection.call(own_name, arguments, key, rules.timeout))

        async def current_schema() -> Json:
            found = (await self._use(ServerConnection.tools)).get(own_name)
            now = portable(found.input_schema) if found else schema  # The server will refuse a tool that has gone.
            return _without(now, key_argument)

        return tool_of_server(
            call,
            _without(schema, key_argument),
            current_schema,
            name=name_for_model(rules.prefix, own_name, clashes=description.get("clashes", False)),
            description=description["description"],
            timeout=None,  # The connection times the call itself: time that runs out before sending leaves no doubt.
            **rules.options_of(own_name),
        )

    async def _use(self, work: Callable[[ServerConnection], Awaitable[T]]) -> T:
        """Do `work` in mid-run. A worker's run waits out an outage in the queue, and any other waits here a while."""
        scope = current.get()
        waits_in_queue = isinstance(scope, Scope) and scope.run.can_step_aside(scope.address)
        give_up_at = time.monotonic() + (0 if waits_in_queue else self._rules.retry_for)
        pause = _FIRST_PAUSE
        while True:
            try:
                return await self._pool.use(work)
            except OutageError as error:
                if isinstance(error, MisconfiguredError) or time.monotonic() >= give_up_at:
                    raise
            await asyncio.sleep(min(pause, give_up_at - time.monotonic()))
            pause *= 2


def name_for_model(prefix: str, own_name: str, *, clashes: bool = False) -> str:
    """What the model calls one of a server's tools. `clashes`: another tool's name would come out the same."""
    name = with_portable_characters(prefix + own_name)
    if clashes or len(name) > _LONGEST_NAME or name in PLANNING_TOOLS:
        return f"{name[: _LONGEST_NAME - 7]}_{digest(own_name.encode(), 3)}"
    return name


def _descriptions(tools: "dict[str, ServerTool]") -> list[Json]:
    """The tools as the plain data that a run records."""
    uses = Counter(map(with_portable_characters, tools))
    described = []
    for name, tool in tools.items():
        item: Json = {"name": name, "description": tool.description or "", "parameters": portable(tool.input_schema)}
        mended = with_portable_characters(name)
        if name != mended and uses[mended] > 1:
            item["clashes"] = True
        described.append(item)
    return described


def _without(schema: Json, parameter: str | None) -> Json:
    if parameter is None:
        return schema
    shown = dict(schema)
    if "properties" in schema:
        shown["properties"] = {name: field for name, field in schema["properties"].items() if name != parameter}
    if "required" in schema:
        shown["required"] = [name for name in schema["required"] if name != parameter]
    return shown
