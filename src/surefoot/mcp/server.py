"""The class that users list among an agent's tools."""

import asyncio
import importlib.util
import os
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Self

from surefoot.config import check_flag
from surefoot.errors import UsageError, missing_extra
from surefoot.limits import Limit
from surefoot.mcp import options
from surefoot.mcp.options import ServerAddress, ServerRules, TokenFunction
from surefoot.mcp.pool import ConnectionPool
from surefoot.mcp.source import ServerSource, name_for_model
from surefoot.tools import Toolset
from surefoot.tools.approval import Approval, ApprovalRule
from surefoot.tools.options import check_seconds
from surefoot.tools.reconciling import RECONCILE_AFTER, Reconcile

if TYPE_CHECKING:
    import httpx2


class MCPServer(Toolset):
    """The tools of a Model Context Protocol server. List it in an agent's `tools`.

    Runs that overlap share one connection, which closes when the last of them ends. `with server:` or
    `async with server:` keeps it open between runs. Options that name tools use the server's own names.

    Args:
        command: The program that serves over stdio, and its arguments. Give this or `url`.
        url: A streamable HTTP endpoint.
        env: Variables for the program, which inherits only a few basics such as PATH.
        cwd: The program's folder.
        headers: HTTP headers for each request.
        auth: A function, sync or async, that gives a bearer token and is asked again after a 401. Or one of the MCP
            SDK's OAuth providers.
        prefix: Put before each tool's name, for when two servers use the same one.
        instructions: Whether to add the server's own instructions to the agent's.
        requires_approval: True for all tools, a list of names, or a dict from name to rule.
        idempotent: True, or the tools that are safe to run again under the same key. To say for how long the
            server remembers a key, give a duration, or a dict from name to duration.
        readonly: True, or the tools that change nothing.
        idempotency_argument: By tool, the argument that gets the call's idempotency key. The model is not shown it.
        reconcile: By tool, a function that finds out what became of a call in doubt, as for `surefoot.tool`.
        reconcile_after: How long a request may still be on its way: one duration, or a dict of them by tool.
        limits: Lists of `Limit`, by tool.
        untrusted: True, or the tools that return an outsider's text.
        trusted_fields: By tool, the keys of its result that no outsider wrote.
        targets: By tool, the parameters that aim it.
        timeout: Seconds for one call, from when it is sent. None lifts the limit.
        connect_timeout: Seconds to start or reach the server, and again to list its tools.
        retry_for: Seconds for which a call waits for a server that is down. A worker's run waits in the queue instead.

    Raises:
        UsageError: An argument is wrong, or the extra `mcp` is not installed.
    """

    def __init__(
        self,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        auth: "TokenFunction | httpx2.Auth | None" = None,
        prefix: str = "",
        instructions: bool = False,
        requires_approval: bool | Approval | Collection[str] | Mapping[str, bool | ApprovalRule | Approval] = False,
        idempotent: bool | float | timedelta | Collection[str] | Mapping[str, bool | float | timedelta] = False,
        readonly: bool | Collection[str] = False,
        idempotency_argument: Mapping[str, str] | None = None,
        reconcile: Mapping[str, Reconcile] | None = None,
        reconcile_after: float | timedelta | Mapping[str, float | timedelta] = RECONCILE_AFTER,
        limits: Mapping[str, Sequence[Limit]] | None = None,
        untrusted: bool | Collection[str] = False,
        trusted_fields: Mapping[str, str | Sequence[str]] | None = None,
        targets: Mapping[str, str | Sequence[str]] | None = None,
        timeout: float | timedelta | None = 300,
        connect_timeout: float | timedelta = 60,
        retry_for: float | timedelta = 10,
    ) -> None:
        if not importlib.util.find_spec("mcp"):  # It takes a second to import, which a replay need not spend.
            raise missing_extra("mcp", "MCPServer")
        options.check_prefix(prefix)
        connect_seconds = check_seconds(connect_timeout, "connect_timeout")
        if connect_seconds is None:
            raise UsageError("connect_timeout must be a number of seconds above zero: it cannot be lifted.")
        self._address = ServerAddress.of(command, url, cwd, env, headers, auth, connect_seconds)
        self._pool = ConnectionPool(self._address)
        rules = ServerRules(
            by_option={
                "requires_approval": options.check_requires_approval(requires_approval),
                "idempotent": options.check_idempotent(idempotent),
                "reconcile": options.check_reconcile(reconcile, partial(name_for_model, prefix)),
                "reconcile_after": options.check_reconcile_after_by_tool(reconcile_after),
                "readonly": options.check_all_or_named(readonly, "readonly"),
                "limits": options.check_limits(limits, partial(name_for_model, prefix)),
                "untrusted": options.check_all_or_named(untrusted, "untrusted"),
                "trusted_fields": options.check_names_by_tool(trusted_fields, "trusted_fields"),
                "targets": options.check_names_by_tool(targets, "targets"),
            },
            key_arguments=options.check_idempotency_argument(idempotency_argument),
            prefix=prefix,
            timeout=check_seconds(timeout, "timeout"),
            retry_for=options.check_retry_for(retry_for),
            adds_instructions=check_flag(instructions, "instructions"),
        )
        super().__init__(ServerSource(self, self._address, self._pool, rules))

    def __repr__(self) -> str:
        return f"MCPServer({self._address.name})"

    def __enter__(self) -> Self:
        self._pool.hold()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.release().result()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.wrap_future(self._pool.release()))
