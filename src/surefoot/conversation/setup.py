"""An agent's controls, as they stand for one run."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.conversation.context_policy import DEFAULT_POLICY, ContextPolicy
from surefoot.conversation.output import Output
from surefoot.errors import UsageError
from surefoot.kernel import Setup
from surefoot.models import Model
from surefoot.tools import Tool, ToolSource
from surefoot.tools.options import name_in_use
from surefoot.types import PLANNING_TOOLS, Json, ModelSettings

# The defaults of three controls.
MAX_TURNS = 25
MAX_RETRIES = 2
MAX_PARALLEL_STEPS = 4


@dataclass(frozen=True, slots=True)
class Handoff:
    """An agent that may be handed the conversation."""

    setup: "Callable[[], AgentSetup]"
    driver: object  # Its strategy, which is the business of the layer above.
    output: Output
    cost_budget: float | None  # These two are set only if they were given to that agent.
    max_turns: int | None


@dataclass(slots=True, kw_only=True)
class AgentSetup(Setup):
    """The kernel's rules for an agent's calls, together with all that shapes its conversation."""

    model: Model
    settings: ModelSettings = field(default_factory=ModelSettings)
    instructions: str = ""
    dynamic: Sequence[Callable[..., Any]] = ()  # Functions of the RunContext that add to the instructions.
    sources: Sequence[ToolSource] = ()  # Such as MCP servers.
    listed: Mapping[str, list[Json]] = field(default_factory=dict)  # What each source last said of its tools.
    from_sources: frozenset[str] = frozenset()  # Their names in `tools`.
    offered: tuple[Json, ...] = ()  # The specs of the tools that the model may call, once they are all known.
    has_switched_tools: bool = False  # Whether any of its tools has an `enabled` rule.
    context: ContextPolicy = DEFAULT_POLICY
    window: int | None = None  # The model's, in tokens. It is kept from one small request to the next.
    max_turns: int = MAX_TURNS
    max_retries: int = MAX_RETRIES  # For answers that do not validate.
    planning: str = "never"
    max_parallel_steps: int = MAX_PARALLEL_STEPS
    retries: int = 0  # For model calls that fail.
    fallback: "Callable[[], AgentSetup] | None" = None
    handoffs: Mapping[str, Handoff] = field(default_factory=dict)  # By the name of the tool that asks for each.
    on_error: Callable[[BaseException], Any] | None = None
    on_complete: Callable[[Any], Any] | None = None
    earlier: "tuple[AgentSetup, ...]" = ()

    @property
    def first(self) -> "AgentSetup":
        """The agent that began in this scope, before any fallback or handoff."""
        return self.earlier[0] if self.earlier else self

    def binding(self) -> "tuple[AgentSetup, ...]":
        """The agents whose rules apply here: the run's first, any that came between, and this one."""
        return (*self.earlier, self)

    def successors(self) -> Iterator[tuple[object, Callable[[], Setup]]]:
        """The fallback and the handoffs, each with something that identifies it and a way to get its setup."""
        if self.fallback:
            yield self.fallback, self.fallback
        for handoff in self.handoffs.values():
            yield handoff.driver, handoff.setup  # Each agent has a driver of its own.

    def offer_permitted_tools(self) -> None:
        """Work out `offered` and `has_switched_tools`, after `tools` has changed."""
        offered = []
        self.has_switched_tools = False
        for name, tool in self.tools.items():
            if tool.enabled:
                self.has_switched_tools = True
            if not self.forbids(name):
                offered.append(tool.spec)
        self.offered = tuple(offered)


def may_read_untrusted(setups: Iterable[Setup]) -> bool:
    """Whether any of these agents or skills has a tool, or a source of tools, that returns an outsider's text."""
    for setup in setups:
        sources = setup.sources if isinstance(setup, AgentSetup) else ()
        if any(tool.untrusted for tool in setup.tools.values()) or any(source.reads_untrusted for source in sources):
            return True
    return False


def add_tool(tools: dict[str, Tool], tool: Tool) -> None:
    """Add a tool under its name. Raises UsageError if that, or a name that it had formerly, is taken."""
    if tool.name in PLANNING_TOOLS:
        raise UsageError(f"The tool name {tool.name} is reserved for planning. Choose another with tool(fn, name=...).")
    if tool.name in tools:
        remedy = "Rename one with tool(fn, name=...), or give an MCP server a prefix."
        raise UsageError(f"Two tools are named {tool.name}. {remedy}")
    for other in tools.values():
        if not (tool.formerly or other.formerly):
            continue
        if shared := {tool.name, *tool.formerly} & {other.name, *other.formerly}:
            raise name_in_use(other.name, tool.name, min(shared))
    tools[tool.name] = tool
