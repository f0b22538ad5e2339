"""What the two Agent classes share: their controls, and the methods that start a run."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, TypedDict, TypeVar

from surefoot.agent.options import check_settings, invocation_of
from surefoot.agent.runnable import AgentRunnable
from surefoot.agent.stream import Stream
from surefoot.config import check_budget, check_budgets, check_count, check_id, setting
from surefoot.conversation.context_policy import DEFAULT_POLICY, ContextPolicy
from surefoot.conversation.output import TEXT
from surefoot.conversation.setup import AgentSetup, Handoff, add_tool
from surefoot.errors import UsageError
from surefoot.events import EVENT_TYPES
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.kernel import Invocation, Opening, Scope, current, mark_as_running, run_to_end, runnable_of, within
from surefoot.limits import Budget
from surefoot.memory import ConversationMemory, SharedMemorySpace
from surefoot.models import Model, resolve_model
from surefoot.steering import Rule
from surefoot.strategies.base import Strategy
from surefoot.strategies.drive import Driver
from surefoot.strategies.handoffs import transfer_tool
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
    context: ContextPolicy | None
    strategy: Strategy | None
    planning: Literal["auto", "always", "never"]
    max_parallel_steps: int
    tool_permissions: Mapping[str, Any] | None
    tool_policy: ToolAccessPolicy | None
    steering: Sequence[Rule] | None
    shared_memory: Any
    retries: int
    fallback: "BaseAgent | None"
    handoffs: "Sequence[BaseAgent] | None"
    on_complete: Callable[[Any], Any] | None
    on_error: Callable[[Any], Any] | None
    formerly: str | Sequence[str]
    on_untrusted: Literal["approve", "deny"]


# What an attribute reads for a control that was not given. For all the others it is None.
_DEFAULTS: Json = {
    "max_retries": 2,
    "retries": 0,
    "planning": "auto",
    "max_parallel_steps": 4,
    "on_untrusted": "approve",
}

_CHECKED_ALONE = {"cost_budget": check_budget, "max_turns": check_count}
# Assigning one of these runs the constructor again. The other arguments are plain attributes, read at each run.
_CHECKED_TOGETHER = {*Controls.__annotations__, "llm", "model", "output_type"} - {*_CHECKED_ALONE, "handoffs"}


class _ToolList(list[Any]):
    """A copy of an agent's tools. Changing it in place would seem to work, and do nothing."""

    def _refuse(self, *arguments: object) -> NoReturn:
        raise UsageError("To change an agent's tools, assign to them: agent.tools = [*agent.tools, another].")

    append = extend = insert = remove = pop = clear = __setitem__ = __delitem__ = _refuse

    def __reduce__(self) -> tuple[type[list[Any]], tuple[list[Any]]]:
        return list, (list(self),)


class BaseAgent:
    """Holds nothing of any run, so one agent can serve many at once."""

    _is_typed = False
    _default_budget = 5.0
    _output = TEXT
    memory: ConversationMemory | None = None
    # The constructor's arguments, which `__getattr__` and `__setattr__` serve:
    tools: list[Any]
    guardrails: Any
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
    formerly: tuple[str, ...]
    budgets: Sequence[Budget] | None
    on_untrusted: Literal["approve", "deny"]
    on_complete: Callable[[Any], Any] | None
    on_error: Callable[[Any], Any] | None

    def __init__(self, name: str, instructions: str, model: str | Model | None, controls: Controls) -> None:
        if unknown := controls.keys() - Controls.__annotations__.keys():
            known = ", ".join(Controls.__annotations__)
            hint = " The model is llm= on the classic Agent, else model=." if unknown & {"llm", "model"} else ""
            raise TypeError(f"Unknown argument {', '.join(sorted(unknown))}.{hint} An agent's controls are: {known}.")
        if not isinstance(instructions, str):
            raise UsageError(f"instructions must be text, not a {type(instructions).__name__}.")
        self.name, self.instructions = check_id(name, "An agent's name"), instructions
        self._given: Json = {**_DEFAULTS, **controls, "tools": _listed(controls.get("tools"))}
        get: Callable[..., Any] = self._given.get
        self._model = None if model is None else resolve_model(model)
        self._guards = None if get("guardrails") in (None, True) else resolve_guardrails(get("guardrails"))
        self.cost_budget: float | None = get("cost_budget")
        self.max_turns: int | None = get("max_turns")
        self._given["formerly"] = check_names(get("formerly") or (), f"formerly of {name}")
        self._driver = Driver(get("strategy"))
        fallback = _expect(get("fallback"), BaseAgent, "fallback", "another Agent")
        # The list itself, read at each run: of two agents that hand over to each other, one has to be added later.
        self.handoffs: list[BaseAgent] = get("handoffs") if type(get("handoffs")) is list else _listed(get("handoffs"))
        if get("planning") not in ("auto", "always", "never"):
            raise UsageError(f"planning must be 'auto', 'always' or 'never', not {get('planning')!r}.")
        if get("on_untrusted") not in ("approve", "deny"):
            raise UsageError(f"on_untrusted must be 'approve' or 'deny', not {get('on_untrusted')!r}.")
        rule = "a function decorated with @steer_before_tool or @steer_after_model"
        self._tools: dict[str, Tool] = {}
        self._sources: list[ToolSource] = []
        self._handlers: dict[str, list[Callable[..., Any]]] = {}
        self._dynamic: list[Callable[..., Any]] = []
        self._fixed: Json = {
            "settings": check_settings(get("settings")) or _NO_SETTINGS,
            "budgets": check_budgets(get("budgets")),
            "context": _expect(get("context"), ContextPolicy, "context", "a ContextPolicy") or DEFAULT_POLICY,
            "tools": self._tools,
            "sources": self._sources,
            "handlers": self._handlers,
            "dynamic": self._dynamic,
            "permissions": Permissions.parse(get("tool_permissions")),
            "policy": _expect(get("tool_policy"), ToolAccessPolicy, "tool_policy", "a ToolAccessPolicy"),
            "steering": [_expect(item, Rule, "A steering rule", rule) for item in _listed(get("steering"))],
            "shared_memory": _expect(get("shared_memory"), SharedMemorySpace, "shared_memory", "a SharedMemorySpace"),
            "max_retries": check_count(get("max_retries"), "max_retries", 0),
            "retries": check_count(get("retries"), "retries", 0),
            "planning": get("planning"),
            "max_parallel_steps": check_count(get("max_parallel_steps"), "max_parallel_steps"),
            "fallback": fallback and fallback._setup,
            "formerly": self.formerly,
            "on_untrusted": get("on_untrusted"),
            "on_complete": _expect(get("on_complete"), Callable, "on_complete", "a function"),
            "on_error": _expect(get("on_error"), Callable, "on_error", "a function"),
        }
        for item in get("tools"):
            if source := source_of(item):
                self._sources.append(source)
            else:
                add_tool(self._tools, as_tool(item))
        self._with_handoffs()

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    if not TYPE_CHECKING:  # A type checker should still catch a misspelt name.

        def __getattr__(self, name: str) -> Any:
            given = self._arguments
            if name not in given and name not in Controls.__annotations__:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)
            return _ToolList(given[name]) if name == "tools" and given else given.get(name)

        def __setattr__(self, name: str, value: Any) -> None:
            if name in _CHECKED_ALONE and value is not None:
                value = _CHECKED_ALONE[name](value, name)
            elif name == "memory" and value is False:
                value = None
            is_argument = name in _CHECKED_TOGETHER and (name in Controls.__annotations__ or name in self._arguments)
            if not is_argument or not self._arguments or name in vars(self) or hasattr(type(self), name):
                super().__setattr__(name, value)
                return
            try:
                changed = self.clone(**{name: value})
            except (UsageError, TypeError):
                if type(self).__module__.startswith("surefoot."):
                    raise
                super().__setattr__(name, value)  # A subclass may use the name for something of its own.
            else:
                vars(self).update(vars(changed), memory=self.memory, handoffs=self.handoffs)

    @property
    def _arguments(self) -> Json:
        """Empty until the constructor has run."""
        return vars(self).get("_given", {})  # type: ignore[no-any-return]

    def clone(self, **changes: Any) -> Self:
        """A new agent with some of the constructor's keywords changed. What decorators have added comes along."""
        twin = copy.copy(self)
        twin._become_like(self, changes)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Other agents and memory are copied. Models, tools, guards and policies are shared, with their limits."""
        twin = memo[id(self)] = copy.copy(self)
        agents = {"fallback": self.fallback, "handoffs": self.handoffs}
        twin._become_like(self, copy.deepcopy(agents, memo))
        twin.memory = copy.deepcopy(self.memory, memo)
        if isinstance(twin._given.get("memory"), ConversationMemory):
            twin._given["memory"] = twin.memory
        return twin

    def _become_like(self, original: "BaseAgent", changes: Json) -> None:
        # These can be assigned to after construction.
        current = {name: getattr(original, name) for name in ("name", "instructions", "cost_budget", "max_turns")}
        self._construct(original._given | current | {"handoffs": list(original.handoffs)} | changes)
        self._handlers |= {kind: list(handlers) for kind, handlers in original._handlers.items()}
        self._dynamic += original._dynamic
        self._output = replace(self._output, validators=original._output.validators)

    def _construct(self, arguments: Json) -> None:
        """Run the constructor of Surefoot's class, since that of a subclass may take other arguments."""
        raise NotImplementedError

    def _stream(self, task: str, options: Json) -> Stream[Any]:
        invocation = invocation_of(task, options)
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

        mark_as_running(delegate, self)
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
            result = await run_to_end(runnable, invocation)
            return result.output if self._is_typed else result.content

        return await within(output)

    async def _run(self, invocation: Invocation) -> Any:
        runnable = self._runnable()

        async def result(parent: Scope | None) -> Any:
            if parent:
                return runnable.returned(await runnable.join(invocation, parent), invocation)
            return await run_to_end(runnable, invocation)

        return await within(result)

    async def _reopen(
        self, run_id: str, opening: Opening, deps: Any, response_model: Any, cost_budget: float | None = None
    ) -> Any:
        budget = None if cost_budget is None else check_budget(cost_budget)
        invocation = Invocation(run_id=run_id, deps=deps, response_model=response_model, cost_budget=budget)
        return await run_to_end(self._runnable(), invocation, opening)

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

    def _setup(self) -> AgentSetup:
        model = _overrides.get().get(self, {}).get("model") or self._model or resolve_model(setting("model", "auto"))
        guards, turns = self._guards or resolve_guardrails(None), self.max_turns or setting("max_turns", 25)
        return AgentSetup(
            name=self.name,
            model=model,
            guards=guards,
            instructions=self.instructions,
            max_turns=turns,
            **self._with_handoffs(),
        )

    def _with_handoffs(self) -> Json:
        if not self.handoffs:
            return self._fixed
        tools, handoffs = dict(self._tools), {}
        for other in _listed(self.handoffs):
            if not isinstance(other, BaseAgent):
                raise UsageError(f"handoffs must be a list of Agents, and {other!r:.80} is not one.")
            transfer = transfer_tool(other.name, other.formerly)
            if transfer.name in tools:
                raise UsageError(f"{self.name} has two tools named {transfer.name}. Give each agent a name of its own.")
            tools[transfer.name] = transfer
            handoffs[transfer.name] = Handoff(
                other._setup, other._driver, other._output, other.cost_budget, other.max_turns
            )
        return self._fixed | {"tools": tools, "handoffs": handoffs}


runnable_of.register(BaseAgent, BaseAgent._runnable)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple | set) else [value]


def _expect(value: Any, kind: Any, name: str, what: str) -> Any:
    if value is not None and not isinstance(value, kind):
        raise UsageError(f"{name} must be {what}, not {value!r:.80}.")
    return value
