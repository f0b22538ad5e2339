"""The checks of an MCPServer's arguments: where the server is, and the rules for its tools."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from surefoot.errors import UsageError
from surefoot.limits.limit import LimitedTool, attach
from surefoot.tools.options import check_names, uniform_rule
from surefoot.types import Json


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A command to start, or a URL to reach."""

    name: str  # Errors are stored, so they name no more than this: arguments and the rest of a URL may hold a key.
    connect_timeout: float
    command: list[str] = field(repr=False)
    url: str | None = field(repr=False)
    cwd: str | None
    env: dict[str, str] = field(repr=False)
    headers: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, command: Any, url: Any, cwd: Any, env: Any, headers: Any, connect_timeout: float) -> "Endpoint":
        if (command is None) == (url is None):
            raise UsageError("Give an MCPServer either command=[...], to start it, or url=..., to reach it.")
        if (env or cwd) if command is None else headers:
            raise UsageError("env and cwd go with an MCPServer's command, and headers with its url.")
        words = [] if command is None else _words(command)
        return cls(
            name=os.path.basename(words[0]) if words else _host(url),
            connect_timeout=connect_timeout,
            command=words,
            url=url,
            cwd=os.fspath(cwd) if cwd else None,
            env=_texts(env, "env", r"[^\0]*"),
            headers=_texts(headers, "headers", r"(?:[!-~]+(?: +[!-~]+)*)?"),
        )

    def hide_keys(self, text: str) -> str:
        """A server that complains of a key may quote it."""
        keys = {**{name: value.rpartition(" ")[2] for name, value in self.headers.items()}, **self.env}
        for name, value in sorted(keys.items(), key=lambda item: -len(item[1])):
            text = text.replace(value, f"[{name}]") if len(value) >= 8 else text
        return text


@dataclass(frozen=True, slots=True)
class ToolRules:
    """Options of `tool`, each given for all of a server's tools or in a dict by the server's own names for them."""

    by_option: dict[str, bool | Json]

    def options_of(self, tool: str) -> Json:
        rules = self.by_option.items()
        shared = {option: rule for option, rule in rules if not isinstance(rule, dict)}
        return shared | {option: rule[tool] for option, rule in rules if isinstance(rule, dict) and tool in rule}

    def check_names(self, server: str, tools: Collection[str]) -> None:
        """A misspelt name would fail open."""
        for option, rule in self.by_option.items():
            if isinstance(rule, dict) and (unknown := rule.keys() - set(tools)):
                raise UsageError(
                    f"{option} names {', '.join(sorted(unknown))}, which the MCP server {server} does not have. "
                    f"Its tools: {', '.join(tools) or 'none'}."
                )


def all_or_named(given: Any, option: str) -> bool | Json:
    """An option that is True, False or a list of the tools for which it is true."""
    if isinstance(given, list | tuple | set | frozenset) and all(isinstance(name, str) for name in given):
        return dict.fromkeys(given, True)
    if not isinstance(given, bool):
        raise UsageError(f"{option} must be True, False or a list of tool names, not {given!r:.80}.")
    return given


def names_by_tool(given: Any, option: str) -> Json:
    """An option that is a list of names, given for some of the tools."""
    if not isinstance(given, Mapping | None) or not all(isinstance(tool, str) for tool in given or ()):
        raise UsageError(
            f"{option} must map tool names to lists of names, as in {{'send': ['to']}}, not {given!r:.80}."
        )
    return {tool: check_names(names, f"{option} of {tool}") for tool, names in (given or {}).items()}


def approval_rules(given: Any) -> bool | Json:
    if not isinstance(given, Mapping):
        return all_or_named(given, "requires_approval")
    for name, rule in given.items():
        if not isinstance(name, str) or not (isinstance(rule, bool) or callable(rule)):
            raise UsageError("A requires_approval dict maps tool names to True, False or a function of the arguments.")
        uniform_rule(rule, name)
    return dict(given)


def limits_by_tool(given: Any, name_of: Callable[[str], str]) -> Json:
    if not isinstance(given, Mapping | None) or not all(isinstance(name, str) for name in given or ()):
        raise UsageError("An MCPServer's limits must map tool names to lists of Limit: {'refund': [Limit(1)]}.")
    # Each learns its tool's name now, so that `used` works in a process that never connects.
    return {own: attach(limits, LimitedTool(name_of(own))) for own, limits in (given or {}).items()}


def _words(command: Any) -> list[str]:
    if not (isinstance(command, list | tuple) and command and all(isinstance(w, str | os.PathLike) for w in command)):
        raise UsageError("command must be a list: the program, then each argument, as in ['python', 'server.py'].")
    return [os.fspath(word) for word in command]


def _host(url: Any) -> str:
    with suppress(ValueError):
        if isinstance(url, str) and (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname:
            return parts.netloc.rpartition("@")[2]
    raise UsageError("An MCPServer's url must start with http:// or https://, and name a host.")


def _texts(given: Any, option: str, pattern: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{option} must be a dict, not a {type(given).__name__}.")
    for name, value in (given or {}).items():
        if not isinstance(name, str) or not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise UsageError(f"{option}[{name!r:.80}] must be plain text. Is it None, or does it end in a line break?")
    return dict(given or {})
