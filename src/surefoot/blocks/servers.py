"""The tools of an MCP server, for a block's code to call."""

from contextlib import AsyncExitStack

from surefoot.errors import OutageError, UsageError
from surefoot.kernel import Scope, record
from surefoot.tools import Tool, source_of
from surefoot.types import Json


async def tools_of(scope: Scope, server: object, held: AsyncExitStack) -> dict[str, Tool]:
    """List a server's tools, or serve the list that is recorded. `held` keeps its connection open from now on."""
    source = source_of(server)
    if source is None:
        raise UsageError(f"tools takes an MCPServer, not {server!r:.80}.")

    async def describe() -> list[Json]:
        try:
            return await source.describe()
        except OutageError as error:
            scope.run.step_aside(scope.address, error)  # A worker's run waits for the server.
            raise

    await held.enter_async_context(source.hold())
    with scope.run.busy():
        descriptions = await record(scope, "tools", describe, source=source.identity)
    return {made.name: made for made in map(source.tool, descriptions)}
