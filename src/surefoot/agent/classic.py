"""The classic Agent: keyword arguments in, an AgentResult out."""

from typing import Any, Literal, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from surefoot.agent.base import BaseAgent, Controls
from surefoot.agent.job import Job, RunOptions, Summary
from surefoot.engine import launch
from surefoot.errors import UsageError
from surefoot.memory import ConversationMemory
from surefoot.models import Model
from surefoot.tools import rules_of
from surefoot.types import AgentResult

T = TypeVar("T")


class Agent(BaseAgent):
    """A model with instructions, tools and controls. Building one needs no key and opens nothing."""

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
        if memory is not False:
            self.memory = memory if isinstance(memory, ConversationMemory) else ConversationMemory()
        if not self._sources:
            self._fixed["permissions"].check(name, self._tools)
            if policy := self._fixed["policy"]:
                rules_of(policy).permissions_of(name).check(name, self._tools)

    @overload
    async def run(self, task: str, *, response_model: None = None, **options: Unpack[RunOptions]) -> AgentResult: ...
    @overload
    async def run(self, task: str, *, response_model: TypeForm[T], **options: Unpack[RunOptions]) -> T: ...
    async def run(self, task: str, **options: Any) -> Any:
        """Do the task. With `response_model`, return the answer as that type instead of an AgentResult."""
        return await self._start(Job.of(task, options))

    @overload
    def run_sync(self, task: str, *, response_model: None = None, **options: Unpack[RunOptions]) -> AgentResult: ...
    @overload
    def run_sync(self, task: str, *, response_model: TypeForm[T], **options: Unpack[RunOptions]) -> T: ...
    def run_sync(self, task: str, **options: Any) -> Any:
        """`run` for sync code. Raises RuntimeError inside a running event loop."""
        return launch.block_on(lambda: self.run(task, **options), "agent.run(...)")

    @overload
    async def resume(
        self,
        run_id: str,
        *,
        deps: Any = None,
        response_model: None = None,
        cost_budget: float | None = None,
        take_over: bool = False,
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
    ) -> T: ...
    async def resume(
        self,
        run_id: str,
        *,
        deps: Any = None,
        response_model: Any = None,
        cost_budget: float | None = None,
        take_over: bool = False,
    ) -> Any:
        """Go on with a run from what the journal holds, or return its result if it is done."""
        return await self._resume(run_id, deps, response_model, cost_budget, take_over)

    @overload
    async def fork(self, run_id: str, *, at: int, deps: Any = None, response_model: None = None) -> AgentResult: ...
    @overload
    async def fork(self, run_id: str, *, at: int, deps: Any = None, response_model: TypeForm[T]) -> T: ...
    async def fork(self, run_id: str, *, at: int, deps: Any = None, response_model: Any = None) -> Any:
        """Start a new run that reuses another's effects before index `at`, and is live from there."""
        return await self._fork(run_id, at, deps, response_model)

    def _returned(self, summary: Summary, job: Job) -> Any:
        return self._result(summary) if job.response_model is None else summary.output

    def _result(self, summary: Summary) -> AgentResult:
        facts, spend = summary.facts, summary.spend
        return AgentResult(
            content=summary.text,
            agent_name=facts["agent"],
            total_cost=spend.dollars,
            total_tokens=spend.input_tokens + spend.output_tokens,
            turns=facts["turns"],
            duration_ms=facts["duration_ms"],
            **summary.common(),
        )
