"""The classic Agent: keyword arguments in, an AgentResult out."""

from typing import Any, Literal, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from surefoot.agent.base import BaseAgent
from surefoot.agent.controls import Controls
from surefoot.agent.options import RunOptions, invocation_of
from surefoot.agent.stream import Stream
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
        """`llm` is a model's id or a Model. `memory` holds earlier runs' messages, and False keeps none.

        The other keywords are its controls, such as `tools`, `guardrails` and `cost_budget`. The manual's page "Agents"
        lists them. Raises UsageError for a value that cannot be used.
        """
        super().__init__(name, instructions, llm, controls)
        self._given |= {"llm": llm, "memory": memory}
        self.memory = default_memory() if memory is None else memory  # type: ignore[assignment]  # False becomes None.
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
        """Do the task, and give an AgentResult. With `response_model`, give just the answer, as that type.

        The other keywords, such as `run_id`, `deps` and `conversation_id`, are in the manual under "Agents".

        Raises:
            RunPaused: If it waits for a person, a signal or a time. `resume` goes on from there.
            SurefootError: If it fails, as with a BudgetExceededError, a ProviderError or a GuardrailBlockedError.
        """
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

        What it has done stands, whatever has changed in the code.

        Args:
            deps: These are never stored, so pass them again. So it is with `response_model`.
            cost_budget: A new ceiling for the whole run.
            take_over: Go on even if another process seems to have the run.
            strict: Make any change in the code an error.

        Raises:
            RunBusyError: If another process has the run.
            ReplayMismatchError: If today's code does not come to a side effect or an approval that the run has had.
            SurefootError: Whatever `run` raises.
        """
        return await self._reopen(run_id, Resume(take_over, strict), deps, response_model, cost_budget)

    @overload
    async def fork(self, run_id: str, *, at: int, deps: Any = None, response_model: None = None) -> AgentResult: ...
    @overload
    async def fork(self, run_id: str, *, at: int, deps: Any = None, response_model: TypeForm[T]) -> T: ...
    async def fork(self, run_id: str, *, at: int, deps: Any = None, response_model: Any = None) -> Any:
        """Start a new run that reuses another's effects before index `at`, and is live from there.

        It gives and raises what `run` does, and raises UsageError if there is no such run or index.
        """
        return await self._reopen(run_id, Fork(at), deps, response_model)
