"""What a tool, a validator or a steering rule is told about its run."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from pydantic_core import core_schema
from typing_extensions import TypeVar

from surefoot.types import Message

DepsT = TypeVar("DepsT", default=Any)

# The Tool whose function is running, or True in a skill's step. Such code may call a tool that has rules as a function.
inside_own_code: ContextVar[object] = ContextVar("surefoot_inside_own_code", default=False)
step_key: ContextVar[str] = ContextVar("surefoot_step_key", default="")  # The idempotency key of a recorded step.


@dataclass(slots=True)
class RunContext(Generic[DepsT]):
    """What a tool, a validator or a rule is told about its run.

    Attributes:
        deps: What the run was given as `deps`.
        usage: What it has used so far.
        retry_count: How often the model has been asked to try again.
        messages: The transcript so far.
        model: The model's id.
        run_id: The run's id.
        idempotency_key: The same on every attempt at one tool call, in any process. No other call ever has it.
        shared_memory: The agent's shared memory, if it has one.
        labels: The run's labels.
        approved_by: In a tool: those who approved this call, in order.
    """

    deps: DepsT = field(repr=False)
    usage: dict[str, Any] = field(default_factory=dict)
    retry_count: int = 0
    messages: list[Message] = field(default_factory=list, repr=False)
    model: str = ""
    run_id: str = ""
    idempotency_key: str = ""
    shared_memory: Any = None
    labels: Mapping[str, str] = field(default_factory=dict)
    approved_by: list[str] = field(default_factory=list)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> core_schema.CoreSchema:
        """Lets another framework build a schema for a tool that takes this. Its adapter then hides the parameter."""
        return core_schema.any_schema()

    if TYPE_CHECKING:  # So that a tool with the wrong RunContext does not pass for one with none: see NotAContext.
        __sizeof__: ClassVar[None]  # type: ignore[assignment]
