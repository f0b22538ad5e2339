"""What a run reports as it goes. The same objects serve `agent.stream`, `@agent.on` and the command line."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeAlias, get_args

from typing_extensions import TypeVar

from surefoot.types import Json, Pending, Usage

__all__ = [
    "DecomposeEvent",
    "Event",
    "GuardrailEvent",
    "ModelCallEvent",
    "PartialEvent",
    "PausedEvent",
    "PlanUpdateEvent",
    "ReasoningEvent",
    "ResultEvent",
    "RetryEvent",
    "StallEvent",
    "StepIntroEvent",
    "StepIterationEvent",
    "StepLeaveEvent",
    "TextEvent",
    "ToolCallEvent",
    "ToolReturnEvent",
]

R = TypeVar("R", default=Any)


@dataclass(slots=True)
class _Base:
    """The fields that every event has."""

    run_id: str
    scope: str  # Empty for the run's own events; else the path of plan steps and sub-agents, joined by "/".
    id: int | None = field(default=None, kw_only=True)  # Set by `runs.follow`. Within a run, later ones are greater.


@dataclass(slots=True)
class TextEvent(_Base):
    """A piece of the model's reply, as it is written."""

    type: ClassVar[Literal["text"]] = "text"
    text: str


@dataclass(slots=True)
class ReasoningEvent(_Base):
    """What the model thought before the text or the calls that follow, as far as its provider lets that be read."""

    type: ClassVar[Literal["reasoning"]] = "reasoning"
    text: str


@dataclass(slots=True)
class PartialEvent(_Base):
    """A typed answer as far as it has been written: JSON data, not yet validated."""

    type: ClassVar[Literal["partial"]] = "partial"
    output: Any


@dataclass(slots=True)
class ModelCallEvent(_Base):
    """A model call has ended. `cost` is in dollars."""

    type: ClassVar[Literal["model_call"]] = "model_call"
    model: str
    usage: Usage
    cost: float


@dataclass(slots=True)
class RetryEvent(_Base):
    """The model is asked again. Text and partial output since the last `model_call` in this scope are void."""

    type: ClassVar[Literal["retry"]] = "retry"
    reason: str


@dataclass(slots=True)
class ToolCallEvent(_Base):
    """The model has asked for a tool, which has not run yet.

    A handler may change `arguments`, or set `cancel` to True or to a reason for the model.
    """

    type: ClassVar[Literal["tool_call"]] = "tool_call"
    tool: str
    arguments: Json
    cancel: bool | str = False
    call_id: str = field(default="", kw_only=True)  # The model's id for the call. Its `tool_return` has the same.


@dataclass(slots=True)
class ToolReturnEvent(_Base):
    """A tool call has ended. A handler may replace `result` before the model sees it."""

    type: ClassVar[Literal["tool_return"]] = "tool_return"
    tool: str
    failed: bool
    result: Any
    call_id: str = field(default="", kw_only=True)
    error: BaseException | None = field(default=None, kw_only=True)  # What the tool raised, if it did.


@dataclass(slots=True)
class GuardrailEvent(_Base):
    """A guard has acted on some text. `guard` names it, and `action` says what it did."""

    type: ClassVar[Literal["guardrail"]] = "guardrail"
    guard: str
    action: str


@dataclass(slots=True)
class DecomposeEvent(_Base):
    """The model has split its task into a plan. `dag` lists the steps."""

    type: ClassVar[Literal["decompose"]] = "decompose"
    dag: list[Json]
    reason: str


@dataclass(slots=True)
class PlanUpdateEvent(_Base):
    """The model has changed its plan. `dag` lists the steps as they are now."""

    type: ClassVar[Literal["plan_update"]] = "plan_update"
    dag: list[Json]
    reason: str


@dataclass(slots=True)
class StepIntroEvent(_Base):
    """A step of the plan begins."""

    type: ClassVar[Literal["step_intro"]] = "step_intro"
    step_id: str
    description: str


@dataclass(slots=True)
class StepIterationEvent(_Base):
    """A turn in a step of the plan. A handler may set `end_step` to end the step."""

    type: ClassVar[Literal["step_iteration"]] = "step_iteration"
    step_id: str
    end_step: bool = False


@dataclass(slots=True)
class StepLeaveEvent(_Base):
    """A step of the plan has ended. A handler may change its summary: `verb` and `object`."""

    type: ClassVar[Literal["step_leave"]] = "step_leave"
    step_id: str
    verb: str
    object: str


@dataclass(slots=True)
class StallEvent(_Base):
    """The model keeps repeating a call of `tool`. `step_id` is None outside a plan."""

    type: ClassVar[Literal["stall"]] = "stall"
    step_id: str | None
    tool: str


@dataclass(slots=True)
class PausedEvent(_Base):
    """The run has stopped until one of `pending` is decided, answered or timed out."""

    type: ClassVar[Literal["paused"]] = "paused"
    pending: list[Pending]


@dataclass(slots=True)
class ResultEvent(_Base, Generic[R]):
    """The last event of a run. `result` is what `run` returns."""

    type: ClassVar[Literal["result"]] = "result"
    result: R


_BeforeResult: TypeAlias = (
    TextEvent
    | ReasoningEvent
    | PartialEvent
    | ModelCallEvent
    | RetryEvent
    | ToolCallEvent
    | ToolReturnEvent
    | GuardrailEvent
    | DecomposeEvent
    | PlanUpdateEvent
    | StepIntroEvent
    | StepIterationEvent
    | StepLeaveEvent
    | StallEvent
    | PausedEvent
)
Event: TypeAlias = _BeforeResult | ResultEvent
"""Any event. Its `type` says which it is."""

EventOf: TypeAlias = _BeforeResult | ResultEvent[R]  # Of a run that returns an R.
EVENT_TYPES: tuple[str, ...] = tuple(kind.type for kind in get_args(Event))
