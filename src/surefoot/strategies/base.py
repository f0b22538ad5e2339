"""The contract between a strategy and the framework."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from surefoot.errors import UsageError
from surefoot.kernel import record
from surefoot.strategies.chat import ChatObject
from surefoot.strategies.plan import Step
from surefoot.types import Json, Message, Reply, ToolCall

# For each category of strategy, the method that it has to define.
METHODS = {"agent": "single_execute", "agent-mixed": "single_execute", "rag": "run", "workflow": "run"}


@dataclass(slots=True)
class StrategyContext:
    """A strategy's view of one run, or of one plan step. A field left at None falls back to `chat_object`."""

    chat_object: ChatObject
    preset: Any = None
    config: Any = None
    io_stream: Any = None
    train_content: str | None = None
    stream_id: str | None = None
    resp_extra_usage: Any = None

    @property
    def messages(self) -> list[Message]:
        """The transcript, with real values. It starts with the system message, and may be edited."""
        return self.chat_object.messages

    @messages.setter
    def messages(self, messages: list[Message]) -> None:
        self.chat_object.messages[:] = messages


# The strategy that the running code belongs to, and its context. One strategy object may serve many runs, and many
# steps of one, at once. So its context cannot be an attribute.
active: ContextVar[tuple["_StrategyBase", StrategyContext] | None] = ContextVar("surefoot_strategy", default=None)


class _StrategyBase(ABC):
    """What the two kinds of strategy share: the methods to define, and those through which a strategy acts."""

    _given: StrategyContext | None = None

    @classmethod
    @abstractmethod
    def get_category(cls) -> str:
        """`agent` or `agent-mixed`, which define `single_execute`; or `rag` or `workflow`, which define `run`."""

    async def single_execute(self) -> bool:
        """Do one round, and say whether another should follow."""
        raise NotImplementedError

    async def run(self) -> None:
        """Do the whole task."""
        raise NotImplementedError

    async def on_post_process(self) -> None:  # noqa: B027
        """Called once after the last round, or after `run`."""

    async def intro_step(self, step: Step) -> None:  # noqa: B027
        """Called before a plan step's first round."""

    async def after_iteration(self, step: Step) -> None:  # noqa: B027
        """Called after each round of a plan step."""

    async def leave_step(self, step: Step) -> None:  # noqa: B027
        """Called when a plan step has ended."""

    async def ask(
        self, messages: Sequence[Message] | None = None, *, tools: Sequence[Any] | None = None, output_type: Any = None
    ) -> Reply:
        """Ask the model, and give its reply: tool calls, or an answer that is valid.

        Args:
            messages: What to send, in place of the transcript.
            tools: What to offer in place of the agent's tools: some of those by name, or new ones.
            output_type: The type of the answer. For the transcript it is the agent's by default, and otherwise text.

        Raises:
            UsageError: If `messages` is not a list, or a name in `tools` is unknown.
            SurefootError: If the call fails for good, as with a ProviderError or a BudgetExceededError.
        """
        return await self.chat_object._ask(messages, tools, output_type)

    async def call_tool(self, call: ToolCall | Json) -> str:
        """Run one of a reply's calls, or `{"name": ..., "arguments": ...}`. Returns the whole result, as text.

        A refusal or the tool's exception is a result too. Raises UsageError if `call` has neither shape.
        """
        return (await self.chat_object._call(call)).text

    async def record(self, name: str, fn: Callable[[], Any]) -> Any:
        """The value of `fn()` as JSON data. A resume or a replay gets the same value without calling it.

        Raises UsageError if the value is not JSON data, and whatever `fn` raises.
        """
        return await record(self.chat_object._scope, name, fn, is_users=True)

    def finish(self, text: str) -> None:
        """Give the answer of the run, or of the plan step. Raises UsageError if it is not text."""
        if not isinstance(text, str):
            raise UsageError(f"finish takes the answer as text, not as a {type(text).__name__}.")
        self.chat_object._finish(text)

    @property
    def ctx(self) -> StrategyContext:
        """The context of the run or step that the caller is part of. Raises UsageError outside one."""
        strategy, ctx = active.get() or (None, None)
        if ctx and strategy is self:
            return ctx
        if self._given is None:
            raise UsageError(f"{type(self).__name__}.ctx is only there while an agent is running the strategy.")
        return self._given

    @ctx.setter
    def ctx(self, ctx: StrategyContext) -> None:
        self._given = ctx

    @property
    def chat_object(self) -> ChatObject:
        """The run, or the plan step, that this strategy is driving."""
        return self.ctx.chat_object

    @property
    def preset(self) -> Any:
        """The agent's `model` and `settings`."""
        return self._resource("preset")

    @property
    def config(self) -> Any:
        """The agent's limits, such as `max_turns` and `cost_budget`."""
        return self._resource("config")

    @property
    def io_stream(self) -> Any:
        """A channel whose `send(text)` reaches streams and handlers."""
        return self._resource("io_stream")

    @property
    def train_content(self) -> str:
        """The agent's instructions."""
        return self.chat_object.train.content if self.ctx.train_content is None else self.ctx.train_content

    @property
    def stream_id(self) -> str:
        """The run's id."""
        return self._resource("stream_id")  # type: ignore[no-any-return]

    @property
    def resp_extra_usage(self) -> Any:
        """The tokens used so far."""
        return self._resource("resp_extra_usage")

    def _resource(self, name: str) -> Any:
        value = getattr(self.ctx, name)
        return getattr(self.chat_object, name) if value is None else value


class AgentStrategy(_StrategyBase):
    """A strategy of which each run makes its own instance. Give the agent the class."""

    def __init__(self, ctx: StrategyContext) -> None:
        self.ctx = ctx


class StrategyLikedObject(_StrategyBase):
    """A strategy that keeps its state from run to run. Give the agent an instance. `ctx` is still each run's own."""


Strategy = type[AgentStrategy] | StrategyLikedObject


def category_of(strategy: Any) -> str:
    """The category of what was given as `strategy=`. Raises UsageError unless it is a strategy that can be run."""
    is_class = isinstance(strategy, type)
    kind = strategy if is_class else type(strategy)
    if not issubclass(kind, AgentStrategy if is_class else StrategyLikedObject):
        raise UsageError(
            f"strategy must be an AgentStrategy class or a StrategyLikedObject instance, not {strategy!r}."
        )
    if inspect.isabstract(kind):
        raise UsageError(f"The strategy {kind.__name__} must define {', '.join(sorted(kind.__abstractmethods__))}.")
    if is_class and not inspect.ismethod(strategy.get_category) and strategy.get_category.__code__.co_argcount:
        raise UsageError(f"{kind.__name__}.get_category must be a classmethod.")
    category: str = strategy.get_category()
    if category not in METHODS:
        raise UsageError(f"{kind.__name__} has the category {category!r}. Choose from: {', '.join(METHODS)}.")
    method = getattr(kind, METHODS[category])
    if method is getattr(_StrategyBase, METHODS[category]) or not inspect.iscoroutinefunction(inspect.unwrap(method)):
        raise UsageError(f"{kind.__name__} has the category {category}, so it needs `async def {METHODS[category]}`.")
    return category
