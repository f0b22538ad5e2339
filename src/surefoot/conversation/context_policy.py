"""The public setting for long runs."""

from dataclasses import dataclass

from surefoot.config import check_count
from surefoot.models import Model, resolve_model


@dataclass(frozen=True, slots=True)
class ContextPolicy:
    """How much of its tools and of their results an agent's model is shown at once. Pass it as `Agent(context=)`.

    Args:
        largest_result: A result of more characters is set aside. The model sees its start, and can search or read the
            rest with `read_result`. Smaller results are set aside when they have grown old. None shows them all whole.
        search_tools_over: With more tools than this, the model is offered `search_tools`, and then those that it
            finds. None offers them all.
        summary_model: The model that summarises a transcript which has outgrown the window. By default, the agent's.

    Raises:
        UsageError: If a number is out of range, or the model's name is not valid.
    """

    largest_result: int | None = 32_000
    search_tools_over: int | None = 30
    summary_model: str | Model | None = None

    def __post_init__(self) -> None:
        if self.largest_result is not None:
            check_count(self.largest_result, "largest_result")
        if self.search_tools_over is not None:
            check_count(self.search_tools_over, "search_tools_over", 0)
        if self.summary_model is not None:
            resolve_model(self.summary_model)


DEFAULT_POLICY = ContextPolicy()
