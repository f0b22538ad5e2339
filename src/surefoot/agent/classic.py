"""The classic Agent: keyword arguments in, an AgentResult out."""

from typing import Any, Literal, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from surefoot.agent.base import BaseAgent, Controls
from surefoot.agent.options import RunOptions, invocation_of
from surefoot.agent.stream import Stream
from surefoot.errors import UsageError
from surefoot.kernel import Fork, Resume, run_sync
from surefoot.memory.conversation import ConversationMemory, default_memory
from surefoot.models import Model
from surefoot.tools import rules_of
from surefoot.types import AgentResult, Json

T = TypeVar("T")


class Agent(BaseAgent):
    """A model with instructions, tools and controls. Building one needs no key and opens nothing."""

    llm: str | Model | None

    def __init__(
        self,
        name: str,
        instructions: str = "You are a helpful assistant.",
        *,
        llm: str | Model | None = None,
        memory: ConversationMemory | Literal[False] | None = None,
        **controls: Unpack[Controls],
    ) -> None:
        super().__init__(name, instructions, llm, controls)
        if not isinstance(memory, ConversationMemory | bool | None):
            raise UsageError(f"memory must be a ConversationMemory or False, not {memory!r:.80}.")
        self._given |= {"llm": llm, "memory": memory}
        if isinstance(memory, ConversationMemory):
            self.memory = memory
        else:
            self.memory = None if memory is False else default_memory()
        if not self._sources:
            tools = self._with_handoffs()["tools"]
            self._fixed["permissions"].check(name, tools)
            if policy := self._fixed["policy"]:
                rules_of(policy).permissions_of(name).check(name, tools)

    def _construct(self, arguments: Json) -> None:
        Agent.__init__(self, **arguments)

    @overload
    async def run(self, task: str, *, response_model: None = None, **options: Unpack[RunOptions]) -> AgentResult: ...
    @overload
    async def run(self, task: str, *, response_model: TypeForm[T], **options: Unpack[RunOptions]) -> T: ...
    async def run(self, task: str, **options: Any) -> Any:
        """Do the task. With `response_model`, return the answer as that type instead of an AgentResult."""
        return await self._run(invocation_of(task, options))

    @overload
    def run_sync(self, task: str, *, response_model: None = None, **options: Unpack[RunOptions]) -> AgentResult: ...
    @overload
    def run_sync(self, task: str, *, response_model: TypeForm[T], **options: Unpack[RunOptions]) -> T: ...
    def run_sync(self, task: str, **options: Any) -> Any:
        """`run` for sync code. Raises RuntimeError inside a running event loop."""
        return run_sync(lambda: self.run(task, **options), "agent.run(...)")

    @overload
    def stream(
        self, task: str, *, response_model: None = None, **options: Unpack[RunOptions]
    ) -> Stream[AgentResult]: ...
    @overload
    def stream(self, task: str, *, response_model: TypeForm[T], **options: Unpack[RunOptions]) -> Stream[T]: ...
    def stream(self, task: str, **options: Any) -> Stream[Any]:
        """Run, and yield the events. The last is `result`, with what `run` would return."""
        return self._stream(task, options)

    @overload
    async def resume(
        self,
        run_id: str,
        *,
        deps: Any = None,
        response_model: None = None,
        cost_budget: float | None = None,
        take_over: bool = False,
        strict: bool = False,
    ) -> AgentResult: ...
    @overload
    async def resume(
        self,
        run_id: str,
        *,
        deps: Any = None,
        response_model: TypeForm[T],
        cost_budget: float | None = None,
        take_over: bool = False,
        strict: bool = False,
    ) -> T: ...
    async def resume(
        self,
        run_id: str,
        *,
        deps: Any = None,
        response_model: Any = None,
        cost_budget: float | None = None,
        take_over: bool = False,
        strict: bool = False,
    ) -> Any:
        """Go on with a run from what the journal holds, or return its result if it is done.

        What it has done stands, whatever has changed in the code. With `strict`, any change is an error.
        """
        return await self._reopen(run_id, Resume(take_over, strict), deps, response_model, cost_budget)

    @overload
    async def fork(self, run_id: str, *, at: int, deps: Any = None, response_model: None = None) -> AgentResult: ...
    @overload
    async def fork(self, run_id: str, *, at: int, deps: Any = None, response_model: TypeForm[T]) -> T: ...
    async def fork(self, run_id: str, *, at: int, deps: Any = None, response_model: Any = None) -> Any:
        """Start a new run that reuses another's effects before index `at`, and is live from there."""
        return await self._reopen(run_id, Fork(at), deps, response_model)
