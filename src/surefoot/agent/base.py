"""What the two Agent classes share: their controls, and the methods that start a run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack

from surefoot.agent.options import RunOptions, check_settings, invocation_of
from surefoot.agent.runnable import AgentRunnable
from surefoot.config import check_budget, check_budgets, check_count, check_id, setting
from surefoot.engine import start
from surefoot.engine.invocation import Invocation, runnable_of
from surefoot.engine.joining import within
from surefoot.engine.output import TEXT
from surefoot.engine.scope import Scope, current
from surefoot.engine.setup import Setup, add_tool
from surefoot.engine.stream import Stream
from surefoot.errors import UsageError
from surefoot.events import EVENT_TYPES
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.limits import Budget
from surefoot.memory import ConversationMemory, SharedMemorySpace
from surefoot.models import Model, resolve_model
from surefoot.steering import Rule
from surefoot.strategies.base import Strategy
from surefoot.strategies.drive import Driver
from surefoot.tools import (
    Permissions,
    Tool,
    ToolAccessPolicy,
    ToolSource,
    as_tool,
    delegating_tool,
    source_of,
    tool_name,
)
from surefoot.tools.options import check_names
from surefoot.types import Json, ModelSettings, Origin

if TYPE_CHECKING:
    from surefoot.skills import Skill

F = TypeVar("F", bound=Callable[..., Any])
_UNSET: Any = object()
_NO_SETTINGS = ModelSettings()
_overrides: ContextVar[Mapping["BaseAgent", Json]] = ContextVar("surefoot_overrides", default={})  # noqa: B039


class Controls(TypedDict, total=False):
    tools: Sequence[Any] | None
    guardrails: Any
    cost_budget: float | None
    budgets: Sequence[Budget] | None
    max_turns: int | None
    max_retries: int
    settings: ModelSettings | None
    strategy: Strategy | None
    planning: Literal["auto", "always", "never"]
    max_parallel_steps: int
    tool_permissions: Mapping[str, Any] | None
    tool_policy: ToolAccessPolicy | None
    steering: Sequence[Rule] | None
    shared_memory: Any
    retries: int
    fallback: "BaseAgent | None"
    on_complete: Callable[[Any], Any] | None
    on_error: Callable[[Any], Any] | None
    formerly: str | Sequence[str]
    on_untrusted: Literal["approve", "deny"]


class BaseAgent:
    """Holds nothing of any run, so one agent can serve many at once."""

    _is_typed = False
    _default_budget = 5.0
    _output = TEXT
    memory: ConversationMemory | None = None

    def __init__(self, name: str, instructions: str, model: str | Model | None, controls: Controls) -> None:
        if unknown := controls.keys() - Controls.__annotations__.keys():
            known = ", ".join(Controls.__annotations__)
            hint = " The model is llm= on the classic Agent, else model=." if unknown & {"llm", "model"} else ""
            raise TypeError(f"Unknown argument {', '.join(sorted(unknown))}.{hint} An agent's controls are: {known}.")
        if not isinstance(instructions, str):
            raise UsageError(f"instructions must be text, not a {type(instructions).__name__}.")
        self.name, self.instructions = check_id(name, "An agent's name"), instructions
        get: Callable[..., Any] = controls.get
        self._model = None if model is None else resolve_model(model)
        self._guards = None if get("guardrails") in (None, True) else resolve_guardrails(get("guardrails"))
        self.cost_budget = None if get("cost_budget") is None else check_budget(get("cost_budget"))
        self.max_turns = None if get("max_turns") is None else check_count(get("max_turns"), "max_turns")
        self.formerly = check_names(get("formerly") or (), f"formerly of {name}")
        self._driver = Driver(get("strategy"))
        self.fallback = fallback = _expect(get("fallback"), BaseAgent, "fallback", "another Agent")
        if get("planning", "auto") not in ("auto", "always", "never"):
            raise UsageError(f"planning must be 'auto', 'always' or 'never', not {get('planning')!r}.")
        if get("on_untrusted", "approve") not in ("approve", "deny"):
            raise UsageError(f"on_untrusted must be 'approve' or 'deny', not {get('on_untrusted')!r}.")
        rule = "a function decorated with @steer_before_tool or @steer_after_model"
        self._tools: dict[str, Tool] = {}
        self._sources: list[ToolSource] = []
        self._handlers: dict[str, list[Callable[..., Any]]] = {}
        self._dynamic: list[Callable[..., Any]] = []
        self._fixed: Json = {
            "settings": check_settings(get("settings")) or _NO_SETTINGS,
            "budgets": check_budgets(get("budgets")),
            "tools": self._tools,
            "sources": self._sources,
            "handlers": self._handlers,
            "dynamic": self._dynamic,
            "permissions": Permissions.parse(get("tool_permissions")),
            "policy": _expect(get("tool_policy"), ToolAccessPolicy, "tool_policy", "a ToolAccessPolicy"),
            "steering": [_expect(item, Rule, "A steering rule", rule) for item in _listed(get("steering"))],
            "shared_memory": _expect(get("shared_memory"), SharedMemorySpace, "shared_memory", "a SharedMemorySpace"),
            "max_retries": check_count(get("max_retries", 2), "max_retries", 0),
            "retries": check_count(get("retries", 0), "retries", 0),
            "planning": get("planning", "auto"),
            "max_parallel_steps": check_count(get("max_parallel_steps", 4), "max_parallel_steps"),
            "fallback": fallback and fallback._setup,
            "formerly": self.formerly,
            "on_untrusted": get("on_untrusted", "approve"),
            "on_complete": _expect(get("on_complete"), Callable, "on_complete", "a function"),
            "on_error": _expect(get("on_error"), Callable, "on_error", "a function"),
        }
        for item in _listed(get("tools")):
            if source := source_of(item):
                self._sources.append(source)
            else:
                add_tool(self._tools, as_tool(item))

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def stream(self, task: str, *, response_model: Any = None, **options: Unpack[RunOptions]) -> Stream:
        """Run, and yield the events. The last is `result`, with what `run` would return."""
        invocation = invocation_of(task, {"response_model": response_model, **options})
        return Stream(lambda reader: self._run(replace(invocation, reader=reader)))

    @contextmanager
    def override(self, *, model: str | Model | None = None, deps: Any = _UNSET) -> Iterator[None]:
        """Use another model or other deps inside the block. Other tasks and threads are not affected."""
        changes: Json = {} if deps is _UNSET else {"deps": deps}
        if model is not None:
            changes["model"] = resolve_model(model)
        before = _overrides.get()
        token = _overrides.set({**before, self: before.get(self, {}) | changes})
        try:
            yield
        finally:
            _overrides.reset(token)

    def on(self, event_type: str) -> Callable[[F], F]:
        """Register a handler, sync or async. It hears sub-agents and plan steps too: see the event's `scope`."""
        if event_type not in EVENT_TYPES:
            raise UsageError(f"There is no event {event_type!r}. Choose from: {', '.join(EVENT_TYPES)}.")

        def register(handler: F) -> F:
            self._handlers.setdefault(event_type, []).append(handler)
            return handler

        return register

    def as_tool(self, name: str | None = None, description: str | None = None) -> Tool[[str], Any]:
        """This agent as a tool that takes a task. It gets the caller's deps, and spends from the caller's budget."""

        async def delegate(task: str) -> Any:
            return await self._delegate("model", task)

        vars(delegate)["_runs"] = self  # `surefoot check` follows it.
        description = description or f"Give a task to the agent {self.name}, and get its answer."
        made = delegating_tool(delegate, "agent", name or tool_name(self.name), description)
        made.formerly = () if name else tuple(map(tool_name, self.formerly))
        return made

    def as_skill(self, name: str | None = None) -> "Skill":
        """This agent as a skill step, which gives it the skill's entry as its task."""
        from surefoot.skills.agents import agent_step  # Programs with no skills need not import them.

        return agent_step(self, name, partial(self._delegate, "code"), self.instructions)

    async def _delegate(self, origin: Origin, task: str) -> Any:
        around, runnable = current.get(), self._runnable()
        invocation = invocation_of(task, {"deps": around.shared.deps if isinstance(around, Scope) else None})
        invocation.needs_whole_answer = True

        async def output(parent: Scope | None) -> Any:
            if parent:
                return (await runnable.join(invocation, parent, origin)).output
            result = await start.run(runnable, invocation)
            return result.output if self._is_typed else result.content

        return await within(output)

    async def _run(self, invocation: Invocation) -> Any:
        runnable = self._runnable()

        async def result(parent: Scope | None) -> Any:
            if parent:
                return runnable.returned(await runnable.join(invocation, parent), invocation)
            return await start.run(runnable, invocation)

        return await within(result)

    async def _reopen(
        self, run_id: str, opening: start.Opening, deps: Any, response_model: Any, cost_budget: float | None = None
    ) -> Any:
        budget = None if cost_budget is None else check_budget(cost_budget)
        invocation = Invocation(run_id=run_id, deps=deps, response_model=response_model, cost_budget=budget)
        return await start.run(self._runnable(), invocation, opening)

    def _runnable(self) -> AgentRunnable:
        return AgentRunnable(
            self.name,
            self.formerly,
            self.cost_budget,
            self._default_budget,
            self._setup,
            self._driver,
            self._output,
            self._is_typed,
            self.memory,
            self._deps_for,
            self._guards,
        )

    def _deps_for(self, given: object) -> object:
        return _overrides.get().get(self, {}).get("deps", given)

    def _setup(self) -> Setup:
        model = _overrides.get().get(self, {}).get("model") or self._model or resolve_model(setting("model", "auto"))
        guards, turns = self._guards or resolve_guardrails(None), self.max_turns or setting("max_turns", 25)
        return Setup(self.name, model, guards, instructions=self.instructions, max_turns=turns, **self._fixed)


runnable_of.register(BaseAgent, BaseAgent._runnable)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple | set) else [value]


def _expect(value: Any, kind: Any, name: str, what: str) -> Any:
    if value is not None and not isinstance(value, kind):
        raise UsageError(f"{name} must be {what}, not {value!r:.80}.")
    return value
