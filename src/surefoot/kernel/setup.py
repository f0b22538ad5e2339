"""An agent's controls, as they stand for one run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal, cast

from surefoot.errors import UsageError
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.kernel.output import Output
from surefoot.limits import Budget
from surefoot.models import Model
from surefoot.steering import Rule
from surefoot.tools import Permissions, Tool, ToolAccessPolicy, ToolSource, rules_of
from surefoot.tools.options import name_in_use
from surefoot.types import PLANNING_TOOLS, Json, ModelSettings

Handlers = Mapping[str, Sequence[Callable[..., Any]]]


@dataclass(frozen=True, slots=True)
class Handoff:
    """An agent that may be handed the conversation."""

    setup: "Callable[[], Setup]"
    driver: object  # Its strategy, which is the business of the layer above.
    output: Output
    cost_budget: float | None  # These two only if they were given to that agent.
    max_turns: int | None


@dataclass(slots=True)
class Setup:
    name: str
    model: Model
    guards: GuardrailPipeline
    settings: ModelSettings = field(default_factory=ModelSettings)
    instructions: str = ""
    dynamic: Sequence[Callable[..., Any]] = ()  # Functions of the RunContext that add to the instructions.
    tools: Mapping[str, Tool] = field(default_factory=dict)
    sources: Sequence[ToolSource] = ()
    listed: Mapping[str, list[Json]] = field(default_factory=dict)  # What each source last said of its tools.
    from_sources: frozenset[str] = frozenset()  # Their names in `tools`.
    offered: tuple[Json, ...] = ()  # The specs of the tools that the model may call, once they are all known.
    formerly: tuple[str, ...] = ()
    budgets: tuple[Budget, ...] = ()
    permissions: Permissions = field(default_factory=Permissions)
    policy: ToolAccessPolicy | None = None
    steering: Sequence[Rule] = ()
    handlers: Handlers = field(default_factory=dict)
    shared_memory: Any = None
    max_turns: int = 25
    max_retries: int = 2
    planning: str = "never"
    max_parallel_steps: int = 4
    on_untrusted: Literal["approve", "deny"] = "approve"
    retries: int = 0
    fallback: "Callable[[], Setup] | None" = None
    handoffs: Mapping[str, Handoff] = field(default_factory=dict)  # By the name of the tool that asks for each.
    on_error: Callable[[BaseException], Any] | None = None
    on_complete: Callable[[Any], Any] | None = None
    earlier: "tuple[Setup, ...]" = ()  # The agents that this one has taken over from. Their rules still bind.

    @classmethod
    def bare(cls, name: str, model: Model | None = None) -> "Setup":
        """For a skill, of whose scopes only those of model calls have a model."""
        return cls(name, cast(Model, model), resolve_guardrails(None))

    @property
    def has_switched_tools(self) -> bool:
        return any(map(attrgetter("enabled"), self.tools.values()))

    def offer_permitted_tools(self) -> None:
        self.offered = tuple([tool.spec for name, tool in self.tools.items() if not self.forbids(name)])

    def tool_named(self, name: str) -> Tool | None:
        """The tool that has that name, or had it."""
        return self.tools.get(name) or next((tool for tool in self.tools.values() if name in tool.formerly), None)

    def binding(self) -> "tuple[Setup, ...]":
        return (*self.earlier, self)

    def policies(self) -> list[ToolAccessPolicy]:
        if not self.earlier:
            return [self.policy] if self.policy else []
        return list(dict.fromkeys(setup.policy for setup in self.binding() if setup.policy))

    def rules(self, moment: str) -> list[Rule]:
        if not (self.steering or self.earlier):
            return []
        rules = {id(rule): rule for setup in self.binding() for rule in setup.steering}  # An agent may come up twice.
        return [rule for rule in rules.values() if rule.moment == moment]

    def forbids(self, tool: str) -> bool:
        if not (self.earlier or self.policy or self.permissions.deny) and self.permissions.allow is None:
            return False
        for setup in self.binding():
            for permissions in setup._permissions():
                # An earlier agent's allow list speaks only of that agent's own tools.
                listed = permissions.allow is None or tool in permissions.allow
                if tool in permissions.deny or (not listed and (setup is self or tool in setup.tools)):
                    return True
        return False

    def check(self) -> None:
        """Refuse rules that name no tool, once all the tools are known."""
        for permissions in self._permissions():
            permissions.check(self.name, self.tools)
        if self.policy:
            for tool in self.tools.values():
                rules_of(self.policy).check_parameters(tool.spec)

    def _permissions(self) -> Iterator[Permissions]:
        yield self.permissions
        if self.policy:
            yield rules_of(self.policy).permissions_of(self.name)


def add_tool(tools: dict[str, Tool], tool: Tool) -> None:
    if tool.name in PLANNING_TOOLS:
        raise UsageError(f"The tool name {tool.name} is reserved for planning. Choose another with tool(fn, name=...).")
    if tool.name in tools:
        remedy = "Rename one with tool(fn, name=...), or give an MCP server a prefix."
        raise UsageError(f"Two tools are named {tool.name}. {remedy}")
    for other in (other for other in tools.values() if tool.formerly or other.formerly):
        if shared := {tool.name, *tool.formerly} & {other.name, *other.formerly}:
            raise name_in_use(other.name, tool.name, min(shared))
    tools[tool.name] = tool


def with_guards(pipeline: GuardrailPipeline, others: Sequence[Any]) -> GuardrailPipeline:
    """Add guards. One that redacts or blocks a value goes first, because masking would hide the value from it."""
    more = [guard for guard in others if guard not in pipeline.guards]
    strict = [guard for guard in GuardrailPipeline(more).scrubbers if guard.action != "mask"] if more else []
    return GuardrailPipeline([*strict, *pipeline.guards, *(g for g in more if g not in strict)]) if more else pipeline


def merged(first: Handlers, second: Handlers) -> Handlers:
    if not first or not second:
        return first or second
    return {kind: list(dict.fromkeys([*first.get(kind, ()), *second.get(kind, ())])) for kind in {*first, *second}}
