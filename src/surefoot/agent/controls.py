"""The keywords that both Agent classes take. Each is declared here, once, with its type, default and check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict, get_args

from surefoot.agent.options import check_settings
from surefoot.config import check_budget, check_budgets, check_count
from surefoot.conversation.context_policy import DEFAULT_POLICY, ContextPolicy
from surefoot.conversation.setup import MAX_PARALLEL_STEPS, MAX_RETRIES, AgentSetup
from surefoot.errors import UsageError
from surefoot.limits import Budget
from surefoot.memory import SharedMemorySpace
from surefoot.steering import SteeringRule
from surefoot.strategies.base import Strategy
from surefoot.tools import Permissions, ToolAccessPolicy
from surefoot.tools.options import check_names
from surefoot.types import Json, ModelSettings

# It takes a control's value and its name. It gives the value as a run uses it, or raises UsageError.
Check = Callable[[Any, str], Any]
Planning = Literal["auto", "always", "never"]
OnUntrusted = Literal["approve", "deny"]
_NO_SETTINGS = ModelSettings()


class AnyAgent:
    """A classic or a typed Agent, as far as another agent's `fallback` and `handoffs` need to know it."""

    def _setup(self) -> AgentSetup:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class ControlSpec:
    """What there is to know of one control, besides its type."""

    check: Check | None = None  # If there is one, what it gives goes into each run's AgentSetup.
    default: object = None  # What the attribute reads if the control was not given.
    setup_field: str | None = None  # Its name in AgentSetup, if that is another.
    # Set for a plain attribute, which is read at each run. Assigning to any other runs the constructor again.
    check_assigned: Check | None = None


def listed(value: Any) -> list[Any]:
    """None, one item or several, as a new list."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set) else [value]


def _one_of(choices: object) -> Check:
    *others, last = map(repr, get_args(choices))

    def check(value: Any, name: str) -> Any:
        if value not in get_args(choices):
            raise UsageError(f"{name} must be {', '.join(others)} or {last}, not {value!r}.")
        return value

    return check


def _instance_of(kind: Any, what: str, otherwise: object = None) -> Check:
    def check(value: Any, name: str) -> Any:
        if value is not None and not isinstance(value, kind):
            raise UsageError(f"{name} must be {what}, not {value!r:.80}.")
        return otherwise if value is None else value

    return check


def _unless_none(check: Check) -> Check:
    return lambda value, name: None if value is None else check(value, name)


def _settings(value: Any, name: str) -> ModelSettings:
    return check_settings(value, name) or _NO_SETTINGS


def _rules(value: Any, name: str) -> list[SteeringRule]:
    check = _instance_of(SteeringRule, "a function decorated with @steer_before_tool or @steer_after_model")
    return [check(item, "A steering rule") for item in listed(value)]


def _fallback(value: Any, name: str) -> Callable[[], AgentSetup] | None:
    agent = _instance_of(AnyAgent, "another Agent")(value, name)
    return agent._setup if agent else None


def _count_from_zero(value: Any, name: str) -> int:
    return check_count(value, name, 0)


_function = _instance_of(Callable, "a function")


class Controls(TypedDict, total=False):
    """An agent's controls. The table in docs/agents.md says what each does."""

    tools: Annotated[Sequence[Any] | None, ControlSpec()]
    guardrails: Annotated[Any, ControlSpec()]
    cost_budget: Annotated[float | None, ControlSpec(check_assigned=_unless_none(check_budget))]
    budgets: Annotated[Sequence[Budget] | None, ControlSpec(lambda value, _: check_budgets(value))]
    max_turns: Annotated[int | None, ControlSpec(check_assigned=_unless_none(check_count))]
    max_retries: Annotated[int, ControlSpec(_count_from_zero, default=MAX_RETRIES)]
    settings: Annotated[ModelSettings | None, ControlSpec(_settings)]
    context: Annotated[
        ContextPolicy | None, ControlSpec(_instance_of(ContextPolicy, "a ContextPolicy", DEFAULT_POLICY))
    ]
    strategy: Annotated[Strategy | None, ControlSpec()]
    planning: Annotated[Planning, ControlSpec(_one_of(Planning), default="auto")]
    max_parallel_steps: Annotated[int, ControlSpec(check_count, default=MAX_PARALLEL_STEPS)]
    tool_permissions: Annotated[
        Mapping[str, Any] | None, ControlSpec(lambda value, _: Permissions.parse(value), setup_field="permissions")
    ]
    tool_policy: Annotated[
        ToolAccessPolicy | None, ControlSpec(_instance_of(ToolAccessPolicy, "a ToolAccessPolicy"), setup_field="policy")
    ]
    steering: Annotated[Sequence[SteeringRule] | None, ControlSpec(_rules)]
    shared_memory: Annotated[Any, ControlSpec(_instance_of(SharedMemorySpace, "a SharedMemorySpace"))]
    retries: Annotated[int, ControlSpec(_count_from_zero, default=0)]
    fallback: Annotated[AnyAgent | None, ControlSpec(_fallback)]
    handoffs: Annotated[Sequence[AnyAgent] | None, ControlSpec(check_assigned=lambda value, _: value)]
    on_complete: Annotated[Callable[[Any], Any] | None, ControlSpec(_function)]
    on_error: Annotated[Callable[[Any], Any] | None, ControlSpec(_function)]
    formerly: Annotated[str | Sequence[str], ControlSpec(lambda value, name: check_names(value or (), name))]
    on_untrusted: Annotated[OnUntrusted, ControlSpec(_one_of(OnUntrusted), default="approve")]


CONTROLS: dict[str, ControlSpec] = {name: hint.__metadata__[0] for name, hint in Controls.__annotations__.items()}
DEFAULTS: Json = {name: control.default for name, control in CONTROLS.items()}


def for_setup(given: Json) -> Json:
    """The fields of an AgentSetup that come straight from these controls. Raises UsageError for a wrong value."""
    return {
        control.setup_field or name: control.check(given[name], name)
        for name, control in CONTROLS.items()
        if control.check
    }
