"""What a strategy may read of its agent, and its way to the run's listeners."""

from dataclasses import dataclass

from surefoot.conversation.scope import ChatScope
from surefoot.events import TextEvent
from surefoot.guardrails.pipeline import as_streamed
from surefoot.models import Model
from surefoot.types import ModelSettings


@dataclass(frozen=True, slots=True)
class Preset:
    """A strategy's `preset`: the model that it asks, and with which settings."""

    model: Model
    settings: ModelSettings


@dataclass(frozen=True, slots=True)
class Config:
    """A strategy's `config`: the agent's limits, which the framework enforces."""

    max_turns: int
    cost_budget: float
    max_retries: int
    max_parallel_steps: int
    planning: str


@dataclass(frozen=True, slots=True)
class Train:
    """A chat object's `train`: the agent's instructions."""

    content: str


@dataclass(frozen=True, slots=True)
class Channel:
    """A strategy's `io_stream`."""

    _scope: ChatScope

    async def send(self, text: str) -> None:
        """Give streams and handlers a `text` event. Raises GuardrailBlockedError if an output guard blocks it."""
        scope = self._scope
        guarded = await as_streamed(scope.setup.guards, scope.run.vault, text)
        await scope.emit(TextEvent(scope.run.id, scope.path, guarded), scope.address)
