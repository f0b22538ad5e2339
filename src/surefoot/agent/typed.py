"""The typed Agent: `Agent[Deps, Out]`, with tools, validators and instructions added by decorators."""

from collections.abc import Callable
from dataclasses import replace
from types import NoneType
from typing import Any, Generic, Unpack, get_args, overload

from typing_extensions import ParamSpec, TypeForm, TypeVar

from surefoot.agent.base import BaseAgent
from surefoot.agent.controls import Controls
from surefoot.agent.options import OptionsBesideDeps, invocation_of
from surefoot.agent.signatures import First, ToolDecorator, Validator, WithContext, WithoutContext
from surefoot.agent.stream import Stream
from surefoot.callbacks import accepts, resolved
from surefoot.conversation.output import output_for
from surefoot.conversation.setup import add_tool
from surefoot.errors import UsageError
from surefoot.kernel import Fork, Resume, run_sync
from surefoot.models import Model
from surefoot.tools import RunContext, ToolOptions, tool
from surefoot.types import AgentRunResult, Json

DepsT = TypeVar("DepsT", default=None)
OutputT = TypeVar("OutputT", default=str)
T = TypeVar("T")
P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])


class Agent(BaseAgent, Generic[DepsT, OutputT]):
    """An agent whose deps and output have types. It keeps no memory of its own."""

    _default_budget = 1.0
    _is_typed = True
    model: str | Model | None
    output_type: Any

    @overload
    def __init__(
        self,
        model: str | Model | None = None,
        *,
        deps_type: type[DepsT] = ...,
        instructions: str = "",
        name: str = "agent",
        **controls: Unpack[Controls],
    ) -> None: ...
    @overload
    def __init__(
        self,
        model: str | Model | None = None,
        *,
        deps_type: type[DepsT] = ...,
        output_type: TypeForm[OutputT],
        instructions: str = "",
        name: str = "agent",
        **controls: Unpack[Controls],
    ) -> None: ...
    def __init__(
        self,
        model: str | Model | None = None,
        *,
        deps_type: Any = NoneType,
        output_type: Any = None,
        instructions: str = "",
        name: str = "agent",
        **controls: Unpack[Controls],
    ) -> None:
        """`output_type` is `str` unless it is given here, or as the second argument of `Agent[...]`.

        The other keywords are its controls, such as `tools`, `guardrails` and `cost_budget`. The manual's page "Agents"
        lists them. Raises UsageError for a value that cannot be used.
        """
        super().__init__(name, instructions, model, controls)
        self.deps_type: type[DepsT] = deps_type
        self._output = output_for(output_type)
        self._output_given = output_type is not None
        self._given |= {"model": model, "deps_type": deps_type, "output_type": output_type or str}

    def _construct(self, arguments: Json) -> None:
        Agent.__init__(self, **arguments)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # Python passes on the arguments of `Agent[...]` only after __init__ has run.
        if name == "__orig_class__" and not self._output_given and len(get_args(value)) == 2:
            _, output_type = get_args(value)
            is_open = output_type is Any or isinstance(output_type, TypeVar)
            self._given["output_type"] = str if is_open else output_type
            self._output = output_for(self.output_type)

    @overload
    def tool(self, fn: WithContext[DepsT, P, T], /, **options: Unpack[ToolOptions]) -> WithContext[DepsT, P, T]: ...
    @overload
    def tool(self, fn: WithoutContext[First, T], /, **options: Unpack[ToolOptions]) -> Callable[..., T]: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> ToolDecorator[DepsT]: ...
    def tool(self, fn: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Add a tool, with the options of `surefoot.tool`, and give the function back.

        Its first parameter may be a `RunContext`. Raises UsageError if its name is taken, or an option is wrong.
        """
        if fn is None:
            return lambda fn: self.tool(fn, **options)
        made = tool(fn, **options)
        add_tool(self._tools, made)
        self._given["tools"] = [*self._given["tools"], made]
        return fn

    @overload
    def tool_plain(self, fn: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool_plain(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool_plain(self, fn: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """The same as `tool`, except that a type checker takes any function."""
        return self.tool(fn, **options)

    def output_validator(self, fn: Validator[DepsT, OutputT]) -> Callable[..., Any]:
        """Add `fn(ctx, output)`, which returns the output, changed or not, or raises ModelRetry."""
        check = _given_context(fn, 1)

        async def validate(ctx: RunContext[Any], output: Any) -> Any:
            checked = await resolved(check(ctx, output))
            return output if checked is None else checked

        self._output = replace(self._output, validators=(*self._output.validators, validate))
        return fn

    def instructions_func(self, fn: Callable[[RunContext[DepsT]], T] | Callable[[], T]) -> Callable[..., T]:
        """Add `fn(ctx)`, whose text is appended to the instructions of each run."""
        self._dynamic.append(_given_context(fn, 0))
        return fn

    @overload
    async def run(
        self: "Agent[None, OutputT]",
        task: str,
        *,
        deps: None = None,
        response_model: None = None,
        **options: Unpack[OptionsBesideDeps],
    ) -> AgentRunResult[OutputT]: ...
    @overload
    async def run(
        self: "Agent[None, Any]",
        task: str,
        *,
        deps: None = None,
        response_model: TypeForm[T],
        **options: Unpack[OptionsBesideDeps],
    ) -> AgentRunResult[T]: ...
    @overload
    async def run(
        self, task: str, *, deps: DepsT, response_model: None = None, **options: Unpack[OptionsBesideDeps]
    ) -> AgentRunResult[OutputT]: ...
    @overload
    async def run(
        self, task: str, *, deps: DepsT, response_model: TypeForm[T], **options: Unpack[OptionsBesideDeps]
    ) -> AgentRunResult[T]: ...
    async def run(self, task: str, **options: Any) -> Any:
        """Do the task, and give its result. `response_model` replaces the output type for this run.

        The other keywords, such as `run_id`, `deps` and `conversation_id`, are in the manual under "Agents".

        Raises:
            RunPaused: If it waits for a person, a signal or a time. `resume` goes on from there.
            SurefootError: If it fails, as with a BudgetExceededError, a ProviderError or a GuardrailBlockedError.
        """
        return await self._run(invocation_of(task, options))

    @overload
    def run_sync(
        self: "Agent[None, OutputT]",
        task: str,
        *,
        deps: None = None,
        response_model: None = None,
        **options: Unpack[OptionsBesideDeps],
    ) -> AgentRunResult[OutputT]: ...
    @overload
    def run_sync(
        self: "Agent[None, Any]",
        task: str,
        *,
        deps: None = None,
        response_model: TypeForm[T],
        **options: Unpack[OptionsBesideDeps],
    ) -> AgentRunResult[T]: ...
    @overload
    def run_sync(
        self, task: str, *, deps: DepsT, response_model: None = None, **options: Unpack[OptionsBesideDeps]
    ) -> AgentRunResult[OutputT]: ...
    @overload
    def run_sync(
        self, task: str, *, deps: DepsT, response_model: TypeForm[T], **options: Unpack[OptionsBesideDeps]
    ) -> AgentRunResult[T]: ...
    def run_sync(self, task: str, **options: Any) -> Any:
        """`run` for sync code. Raises RuntimeError inside a running event loop."""
        return run_sync(lambda: self.run(task, **options), "agent.run(...)")

    @overload
    def stream(
        self: "Agent[None, OutputT]",
        task: str,
        *,
        deps: None = None,
        response_model: None = None,
        **options: Unpack[OptionsBesideDeps],
    ) -> Stream[AgentRunResult[OutputT]]: ...
    @overload
    def stream(
        self: "Agent[None, Any]",
        task: str,
        *,
        deps: None = None,
        response_model: TypeForm[T],
        **options: Unpack[OptionsBesideDeps],
    ) -> Stream[AgentRunResult[T]]: ...
    @overload
    def stream(
        self, task: str, *, deps: DepsT, response_model: None = None, **options: Unpack[OptionsBesideDeps]
    ) -> Stream[AgentRunResult[OutputT]]: ...
    @overload
    def stream(
        self, task: str, *, deps: DepsT, response_model: TypeForm[T], **options: Unpack[OptionsBesideDeps]
    ) -> Stream[AgentRunResult[T]]: ...
    def stream(self, task: str, **options: Any) -> Stream[Any]:
        """Run, and yield the events. The last is `result`, with what `run` would return."""
        return self._stream(task, options)

    async def resume(
        self,
        run_id: str,
        *,
        deps: DepsT | None = None,
        response_model: Any = None,
        cost_budget: float | None = None,
        take_over: bool = False,
        strict: bool = False,
    ) -> AgentRunResult[OutputT]:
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
        return await self._reopen(run_id, Resume(take_over, strict), deps, response_model, cost_budget)  # type: ignore[no-any-return]

    async def fork(
        self, run_id: str, *, at: int, deps: DepsT | None = None, response_model: Any = None
    ) -> AgentRunResult[OutputT]:
        """Start a new run that reuses another's effects before index `at`, and is live from there.

        It gives and raises what `run` does, and raises UsageError if there is no such run or index.
        """
        return await self._reopen(run_id, Fork(at), deps, response_model)  # type: ignore[no-any-return]


def _given_context(fn: Callable[..., Any], others: int) -> Callable[..., Any]:
    """`fn` as a function of the context and `others` more arguments, whether or not it wants the context."""
    wants_context = accepts(fn, others + 1)
    if not (wants_context or accepts(fn, others)):
        raise UsageError(f"{getattr(fn, '__name__', fn)} must take (ctx{', output' * others}).")

    def given_context(ctx: RunContext[Any], *arguments: Any) -> Any:
        return fn(ctx, *arguments) if wants_context else fn(*arguments)

    given_context.__name__ = getattr(fn, "__name__", type(fn).__name__)
    return given_context
