"""The checks of an MCPServer's arguments: where the server is, and the rules for its tools."""

import math
import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from surefoot.callbacks import accepts
from surefoot.errors import UsageError
from surefoot.limits.limit import LimitedTool, attach
from surefoot.tools.approval import Approval, uniform_rule
from surefoot.tools.options import check_names, check_seconds
from surefoot.tools.reconciling import check_reconcile_after, key_lasts, register_reconcile
from surefoot.types import Json

if TYPE_CHECKING:
    import httpx2

TokenFunction = Callable[[], str | Awaitable[str]]


@dataclass(frozen=True, slots=True)
class ServerAddress:
    """Where a server is: a command to start, or a URL to reach."""

    name: str  # Errors are stored, so they name no more than this: arguments and the rest of a URL may hold a key.
    connect_timeout: float
    command: list[str] = field(repr=False)
    url: str | None = field(repr=False)
    cwd: str | None
    env: dict[str, str] = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    auth: "TokenFunction | httpx2.Auth | None" = field(repr=False)

    @classmethod
    def of(
        cls,
        command: object,
        url: str | None,
        cwd: str | os.PathLike[str] | None,
        env: object,
        headers: object,
        auth: "TokenFunction | httpx2.Auth | None",
        connect_timeout: float,
    ) -> "ServerAddress":
        """From the arguments of `MCPServer`. Raises UsageError if they are wrong."""
        if (command is None) == (url is None):
            raise UsageError("Give an MCPServer either command=[...], to start it, or url=..., to reach it.")
        misplaced = (env or cwd) if command is None else (headers or auth)
        if misplaced:
            raise UsageError("env and cwd go with an MCPServer's command, and headers and auth with its url.")
        is_provider = hasattr(auth, "async_auth_flow")
        if not (auth is None or is_provider or (callable(auth) and accepts(auth, 0))):
            raise UsageError(
                "auth must be a function with no arguments that gives a token, or one of the MCP SDK's OAuth "
                "providers. A token that never changes goes in headers={'Authorization': 'Bearer ...'}."
            )
        words = [] if command is None else _words(command)
        return cls(
            name=os.path.basename(words[0]) if words else _host(url),
            connect_timeout=connect_timeout,
            command=words,
            url=url,
            cwd=os.fspath(cwd) if cwd else None,
            env=_texts(env, "env", r"[^\0]*"),
            headers=_texts(headers, "headers", r"(?:[!-~]+(?: +[!-~]+)*)?"),
            auth=auth,
        )


@dataclass(frozen=True, slots=True)
class ServerRules:
    """How a server's tools are named and called."""

    # Options of `surefoot.tool`. Each is one value for all the tools, or a dict by the server's own names for them.
    by_option: Json
    key_arguments: dict[str, str]  # By tool, the argument that gets the idempotency key.
    prefix: str
    timeout: float | None
    retry_for: float
    adds_instructions: bool

    def options_of(self, tool: str) -> Json:
        """The options of `surefoot.tool` for the tool that the server knows by that name."""
        found = {}
        for option, rule in self.by_option.items():
            if not isinstance(rule, dict):
                found[option] = rule
            elif tool in rule:
                found[option] = rule[tool]
        return found

    def check_names(self, server: str, tools: Collection[str]) -> None:
        """Raise UsageError if a rule names a tool that the server lacks: the tool that was meant would go unruled."""
        for option, rule in {**self.by_option, "idempotency_argument": self.key_arguments}.items():
            if isinstance(rule, dict) and (unknown := rule.keys() - set(tools)):
                raise UsageError(
                    f"{option} names {', '.join(sorted(unknown))}, which the MCP server {server} does not have. "
                    f"Its tools: {', '.join(tools) or 'none'}."
                )


def check_prefix(prefix: object) -> None:
    """Raise UsageError unless providers accept it at the start of a tool's name."""
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", prefix):
        raise UsageError(f"prefix must be up to 32 ASCII letters, digits, '_' and '-', not {prefix!r:.80}.")


def check_retry_for(given: object) -> float:
    """`retry_for`, in seconds."""
    if given in (0, timedelta(0)):
        return 0
    return check_seconds(given, "retry_for") or math.inf


def check_idempotency_argument(given: object) -> dict[str, str]:
    """`idempotency_argument`, checked."""
    example = "{'pay': 'request_id'}"
    found = _by_tool(given, "idempotency_argument", f"the name of one argument, as in {example}")
    if not all(isinstance(name, str) and name for name in found.values()):
        raise UsageError(f"idempotency_argument must map tool names to the name of one argument, as in {example}.")
    return found


def check_all_or_named(given: object, option: str) -> bool | Json:
    """An option that is True, False or a list of the tools for which it is true."""
    if isinstance(given, list | tuple | set | frozenset) and all(isinstance(name, str) for name in given):
        return dict.fromkeys(given, True)
    if not isinstance(given, bool):
        raise UsageError(f"{option} must be True, False or a list of tool names, not {given!r:.80}.")
    return given


def check_names_by_tool(given: object, option: str) -> Json:
    """An option that is a list of names, given for some of the tools."""
    found = _by_tool(given, option, "lists of names, as in {'send': ['to']}")
    return {tool: check_names(names, f"{option} of {tool}") for tool, names in found.items()}


def check_requires_approval(given: object) -> bool | Approval | Json:
    """`requires_approval`, checked."""
    if isinstance(given, Approval):
        return given
    if not isinstance(given, Mapping):
        return check_all_or_named(given, "requires_approval")
    for name, rule in given.items():
        if not isinstance(name, str) or not (isinstance(rule, bool | Approval) or callable(rule)):
            raise UsageError("A requires_approval dict maps tool names to True, False, a function or an Approval.")
        uniform_rule(rule, name)
    return dict(given)


def check_idempotent(given: object) -> object:
    """`idempotent`, checked."""
    if isinstance(given, Mapping):
        for tool, lifetime in _by_tool(given, "idempotent", "durations").items():
            key_lasts(lifetime, tool)
        return dict(given)
    if isinstance(given, int | float | timedelta):
        key_lasts(given, "an MCPServer")
        return given
    return check_all_or_named(given, "idempotent")


def check_reconcile(given: object, name_of: Callable[[str], str]) -> Json:
    """`reconcile`, checked."""
    found = _by_tool(given, "reconcile", "functions of (ctx, arguments), as in {'pay': look_up}")
    return {own: register_reconcile(look_up, name_of(own)) for own, look_up in found.items()}


def check_reconcile_after_by_tool(given: object) -> float | Json:
    """`reconcile_after`, in seconds."""
    if not isinstance(given, Mapping):
        return check_reconcile_after(given, "an MCPServer")
    found = _by_tool(given, "reconcile_after", "durations")
    return {tool: check_reconcile_after(wait, tool) for tool, wait in found.items()}


def check_limits(given: object, name_of: Callable[[str], str]) -> Json:
    """`limits`, checked. Each learns its tool's name now, so that `used` works in a process that never connects."""
    found = _by_tool(given, "limits", "lists of Limit, as in {'refund': [Limit(1)]}")
    return {own: attach(limits, LimitedTool(name_of(own))) for own, limits in found.items()}


def _by_tool(given: object, option: str, values: str) -> Json:
    if not isinstance(given, Mapping | None) or not all(isinstance(tool, str) for tool in given or ()):
        raise UsageError(f"{option} must map tool names to {values}, not {given!r:.80}.")
    return dict(given or {})


def _words(command: object) -> list[str]:
    if not (isinstance(command, list | tuple) and command and all(isinstance(w, str | os.PathLike) for w in command)):
        raise UsageError("command must be a list: the program, then each argument, as in ['python', 'server.py'].")
    return [os.fspath(word) for word in command]


def _host(url: object) -> str:
    with suppress(ValueError):
        if isinstance(url, str) and (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname:
            return parts.netloc.rpartition("@")[2]
    raise UsageError("An MCPServer's url must start with http:// or https://, and name a host.")


def _texts(given: object, option: str, pattern: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{option} must be a dict, not a {type(given).__name__}.")
    for name, value in (given or {}).items():
        if not isinstance(name, str) or not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise UsageError(f"{option}[{name!r:.80}] must be plain text. Is it None, or does it end in a line break?")
    return dict(given or {})
