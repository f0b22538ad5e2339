"""Which tools an agent may call, how often and with what."""

import re
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.config import check_count
from surefoot.errors import UsageError
from surefoot.journal.codec import encode
from surefoot.types import Json


def _names(tools: Any, what: str) -> frozenset[str]:
    listed = list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    names = [t if isinstance(t, str) else getattr(t, "name", getattr(t, "__name__", None)) for t in listed]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{what} must be a list of tool names, not {tools!r:.80}.")
    return frozenset(map(str, names))


def _one_name(tool: object) -> str:
    if len(names := _names(tool, "tool")) != 1:
        raise UsageError(f"This rule is for one tool, not {tool!r:.80}. Set it for each of them.")
    return min(names)


@dataclass(frozen=True, slots=True)
class Permissions:
    """An allow list, if there is one, and a deny list, which wins."""

    allow: frozenset[str] | None = None
    deny: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None) -> "Permissions":
        """From an agent's `tool_permissions`. Raises UsageError if that has another shape."""
        if given is None:
            return cls()
        if not isinstance(given, Mapping) or given.keys() - {"allow", "deny"}:
            raise UsageError(f"tool_permissions must be a dict with the keys 'allow' and/or 'deny', not {given!r:.80}.")
        allow = _names(given["allow"], "allow") if "allow" in given else None
        return cls(allow, _names(given.get("deny", ()), "deny"))

    def check(self, agent: str, tools: Collection[str]) -> None:
        """Raise UsageError if a list names a tool that the agent does not have. A misspelt denial would fail open."""
        if unknown := ((self.allow or frozenset()) | self.deny) - set(tools):
            raise UsageError(
                f"The permissions of {agent} name {', '.join(sorted(unknown))}, which it has no tool for. "
                f"Its tools: {', '.join(tools) or 'none'}."
            )


class PolicyRules:
    """What a ToolAccessPolicy has been told, and the kernel's questions to it. `rules_of` gives it."""

    def __init__(self) -> None:
        self.permissions: dict[str, Permissions] = {}  # By agent. The others are by tool.
        self.patterns: dict[str, dict[str, re.Pattern[str]]] = {}
        self.caps: dict[str, int] = {}  # The most characters of a result.
        self.rates: dict[str, tuple[int, float, deque[float]]] = {}  # The most calls, the window, and the calls' times.
        self._lock = threading.Lock()

    def permissions_of(self, agent_name: str) -> Permissions:
        """The lists for the agent of this name, which are empty if it has none."""
        return self.permissions.get(agent_name) or Permissions()

    def check_parameters(self, spec: Json) -> None:
        """Raise UsageError if a pattern is for a parameter that the tool with this spec does not take."""
        schema = spec["parameters"]
        unknown = self.patterns.get(spec["name"], {}).keys() - schema.get("properties", {}).keys()
        if unknown and not schema.get("additionalProperties"):
            raise UsageError(f"validate_params names {', '.join(sorted(unknown))}, which {spec['name']} does not take.")

    def objection(self, tool: str, arguments: Json) -> str | None:
        """Why the patterns refuse a call, or None if they allow it."""
        for key, pattern in self.patterns.get(tool, {}).items():
            if key in arguments:
                value = arguments[key]
                if not pattern.fullmatch(value if isinstance(value, str) else encode(value).decode()):
                    return f"The policy does not allow this value for {key}."
        return None

    def count_call(self, tool: str) -> str | None:
        """Count a call, or say why it may not be made now."""
        if tool not in self.rates:
            return None
        most, window, times = self.rates[tool]
        with self._lock:
            now = time.monotonic()
            while times and times[0] <= now - window:
                times.popleft()
            if len(times) >= most:
                return f"The rate limit of {tool} is reached: {most} calls in {window:g} seconds."
            times.append(now)
        return None


class ToolAccessPolicy:
    """Rules that any number of agents can share. Rate limits count the calls made in this process."""

    def __init__(self) -> None:
        self._rules = PolicyRules()

    def allow(self, agent_name: str, tools: Iterable[str]) -> None:
        """Limit the agent of this name to these tools, and to any that were allowed before."""
        old = self._rules.permissions_of(agent_name)
        self._rules.permissions[agent_name] = Permissions((old.allow or frozenset()) | _names(tools, "tools"), old.deny)

    def deny(self, agent_name: str, tools: Iterable[str]) -> None:
        """Forbid these tools to the agent of this name, even if they are also allowed."""
        old = self._rules.permissions_of(agent_name)
        self._rules.permissions[agent_name] = Permissions(old.allow, old.deny | _names(tools, "tools"))

    def rate_limit(self, tool: str, max_calls: int, window_seconds: float = 60) -> None:
        """Refuse calls of a tool past `max_calls` in any `window_seconds`. Raises UsageError for a wrong number."""
        if not isinstance(window_seconds, int | float) or not window_seconds > 0:
            raise UsageError(f"window_seconds must be a number above zero, not {window_seconds!r}.")
        name = _one_name(tool)
        self._rules.rates[name] = (check_count(max_calls, "max_calls", 0), window_seconds, deque())

    def validate_params(self, tool: str, rules: Mapping[str, str]) -> None:
        """Refuse calls of a tool whose arguments do not match these regular expressions, given by parameter name.

        The whole of each value must match. Values other than text are matched as JSON.

        Raises:
            UsageError: If a rule is not a regular expression.
        """
        name = _one_name(tool)
        try:
            self._rules.patterns.setdefault(name, {}).update({key: re.compile(rule) for key, rule in rules.items()})
        except re.error as error:
            raise UsageError(f"A rule for {name} is not a regular expression: {error}.") from None

    def cap_output(self, tool: str, max_chars: int) -> None:
        """Cut a tool's results to `max_chars` characters. Raises UsageError unless that is 1 or more."""
        name = _one_name(tool)
        self._rules.caps[name] = check_count(max_chars, "max_chars")


def rules_of(policy: ToolAccessPolicy) -> PolicyRules:
    """The policy's working side."""
    return policy._rules
