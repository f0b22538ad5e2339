"""The rules under which a part of a run makes its calls."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.limits import Budget
from surefoot.memory import SharedMemorySpace
from surefoot.models import Model
from surefoot.steering import SteeringRule
from surefoot.tools import Permissions, Tool, ToolAccessPolicy, rules_of

Handlers = Mapping[str, Sequence[Callable[..., Any]]]  # Users' functions, by the type of event that they hear.


@dataclass(slots=True, kw_only=True)
class Setup:
    """The tools, guards and rules of one agent, skill or `open_run` block, as they stand for one run.

    Only a name and guards are needed. An agent has more, which the kernel need not know: see `AgentSetup`.
    """

    name: str
    guards: GuardrailPipeline
    formerly: tuple[str, ...] = ()
    model: Model | None = None  # The one that a guard asks, unless it has its own.
    tools: Mapping[str, Tool] = field(default_factory=dict)  # Those that can be called by name.
    budgets: tuple[Budget, ...] = ()
    permissions: Permissions = field(default_factory=Permissions)
    policy: ToolAccessPolicy | None = None
    steering: Sequence[SteeringRule] = ()
    handlers: Handlers = field(default_factory=dict)
    shared_memory: SharedMemorySpace | None = None
    on_untrusted: Literal["approve", "deny"] = "approve"
    earlier: "tuple[Setup, ...]" = ()  # The agents that this one has taken over from. Their rules still bind.

    @staticmethod
    def bare(name: str, formerly: tuple[str, ...] = ()) -> "Setup":
        """One with no tools or rules, and the guards of the process."""
        return Setup(name=name, guards=resolve_guardrails(None), formerly=formerly)

    def successors(self) -> "Iterator[tuple[object, Callable[[], Setup]]]":
        """Who may take over from this one: each with something that identifies it, and a way to get its setup."""
        return iter(())

    def tool_named(self, name: str) -> Tool | None:
        """The tool that has that name, or had it."""
        return self.tools.get(name) or next((tool for tool in self.tools.values() if name in tool.formerly), None)

    def binding(self) -> "tuple[Setup, ...]":
        """All the setups whose rules apply here, ending with this one."""
        return (*self.earlier, self)

    def policies(self) -> list[ToolAccessPolicy]:
        """The policies that apply here, each once."""
        if not self.earlier:
            return [self.policy] if self.policy else []
        return list(dict.fromkeys(setup.policy for setup in self.binding() if setup.policy))

    def rules(self, moment: Literal["before_tool", "after_model"]) -> list[SteeringRule]:
        """The steering rules that apply here at that moment."""
        if not (self.steering or self.earlier):
            return []
        rules = {id(rule): rule for setup in self.binding() for rule in setup.steering}  # An agent may come up twice.
        return [rule for rule in rules.values() if rule.moment == moment]

    def forbids(self, tool: str) -> bool:
        """Whether an allow list or a deny list keeps this tool from being called."""
        if not (self.earlier or self.policy or self.permissions.deny) and self.permissions.allow is None:
            return False
        for setup in self.binding():
            for permissions in setup._permissions():
                if tool in permissions.deny:
                    return True
                is_left_out = permissions.allow is not None and tool not in permissions.allow
                # An earlier agent's allow list speaks only of that agent's own tools.
                if is_left_out and (setup is self or tool in setup.tools):
                    return True
        return False

    def check(self) -> None:
        """Raise UsageError for a rule that names no tool. Call it once all the tools are known."""
        for permissions in self._permissions():
            permissions.check(self.name, self.tools)
        if self.policy:
            for tool in self.tools.values():
                rules_of(self.policy).check_parameters(tool.spec)

    def _permissions(self) -> Iterator[Permissions]:
        yield self.permissions
        if self.policy:
            yield rules_of(self.policy).permissions_of(self.name)


def with_guards(pipeline: GuardrailPipeline, others: Sequence[Any]) -> GuardrailPipeline:
    """The pipeline with more guards. One that redacts or blocks goes first, since masking would hide values from it."""
    new = [guard for guard in others if guard not in pipeline.guards]
    if not new:
        return pipeline
    strict = [guard for guard in GuardrailPipeline(new).scrubbers if guard.action != "mask"]
    return GuardrailPipeline([*strict, *pipeline.guards, *(guard for guard in new if guard not in strict)])


def merged(first: Handlers, second: Handlers) -> Handlers:
    """Both sets of handlers, with each function once."""
    if not first or not second:
        return first or second
    return {kind: list(dict.fromkeys([*first.get(kind, ()), *second.get(kind, ())])) for kind in {*first, *second}}
