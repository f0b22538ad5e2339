"""What the two Agent classes share: their controls, and the methods that start a run."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from surefoot.agent.controls import CONTROLS, DEFAULTS, AnyAgent, Controls, OnUntrusted, Planning, for_setup, listed
from surefoot.agent.options import invocation_of, task_of
from surefoot.agent.runnable import AgentRunnable
from surefoot.agent.stream import Stream
from surefoot.config import check_budget, check_id, setting
from surefoot.conversation.context_policy import ContextPolicy
from surefoot.conversation.output import TEXT
from surefoot.conversation.setup import MAX_TURNS, AgentSetup, Handoff, add_tool
from surefoot.errors import UsageError
from surefoot.events import EVENT_TYPES
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.kernel import Invocation, Opening, Scope, current, mark_as_running, run_to_end, runnable_of, within
from surefoot.limits import Budget
from surefoot.memory.conversation import ConversationMemory, as_argument, default_memory
from surefoot.models import Model, resolve_model
from surefoot.steering import SteeringRule
from surefoot.strategies.base import Strategy
from surefoot.strategies.drive import Driver
from surefoot.strategies.handoffs import transfer_tool
from surefoot.tools import (
    Tool,
    ToolAccessPolicy,
    ToolSource,
    as_tool,
    delegating_tool,
    source_of,
    tool_name,
)
from surefoot.types import Json, ModelSettings, Origin

if TYPE_CHECKING:
    from surefoot.skills import Skill

F = TypeVar("F", bound=Callable[..., Any])
_UNSET: Any = object()
# What `override` has replaced, for each agent.
_overrides: ContextVar[Mapping["BaseAgent", Json]] = ContextVar("surefoot_overrides", default={})  # noqa: B039
_OTHER_ARGUMENTS = ("llm", "model", "output_type")  # Besides controls, these too are checked by the constructor.


def _checked_instructions(instructions: object) -> str:
    if not isinstance(instructions, str):
        raise UsageError(f"instructions must be text, not a {type(instructions).__name__}.")
    return instructions


def _checked_memory(memory: object) -> ConversationMemory | None:
    if isinstance(memory, bool):
        return default_memory() if memory else None
    if not isinstance(memory, ConversationMemory | None):
        raise UsageError(f"memory must be a ConversationMemory or False, not {memory!r:.80}.")
    return memory


# The arguments that are kept as plain attributes, each with the function that checks what is assigned to it.
_PLAIN_ARGUMENTS: dict[str, Callable[[object], object]] = {
    "name": lambda name: check_id(name, "An agent's name"),
    "instructions": _checked_instructions,
    "memory": _checked_memory,
}


class _ToolList(list[Any]):
    """A copy of an agent's tools. Changing it in place would seem to work, and do nothing."""

    def _refuse(self, *arguments: object) -> NoReturn:
        raise UsageError("To change an agent's tools, assign to them: agent.tools = [*agent.tools, another].")

    append = extend = insert = remove = pop = clear = __setitem__ = __delitem__ = _refuse

    def __reduce__(self) -> tuple[type[list[Any]], tuple[list[Any]]]:
        return list, (list(self),)


class BaseAgent(AnyAgent):
    """What the classic and the typed Agent have in common. It holds nothing of any run, so it can serve many at once.

    The constructor's arguments can be read back as attributes. Assigning to one checks the value as the constructor
    does, and changes the agent for later runs.
    """

    _is_typed = False
    _default_budget = 5.0
    _output = TEXT
    memory: ConversationMemory | None = None
    # These three controls read back in another form than they may be given in:
    tools: list[Any]
    formerly: tuple[str, ...]
    handoffs: "list[BaseAgent]"
    if TYPE_CHECKING:  # A type checker cannot take the others from Controls. A test keeps the two in step.
        guardrails: Any
        cost_budget: float | None
        budgets: Sequence[Budget] | None
        max_turns: int | None
        max_retries: int
        settings: ModelSettings | None
        context: ContextPolicy | None
        strategy: Strategy | None
        planning: Planning
        max_parallel_steps: int
        tool_permissions: Mapping[str, Any] | None
        tool_policy: ToolAccessPolicy | None
        steering: Sequence[SteeringRule] | None
        shared_memory: Any
        retries: int
        fallback: "BaseAgent | None"
        on_complete: Callable[[Any], Any] | None
        on_error: Callable[[Any], Any] | None
        on_untrusted: OnUntrusted

    def __init__(self, name: str, instructions: str, model: str | Model | None, controls: Controls) -> None:
        """Raises TypeError for an unknown control, and UsageError for a value that cannot be used."""
        if unknown := controls.keys() - CONTROLS.keys():
            known = ", ".join(CONTROLS)
            hint = " The model is llm= on the classic Agent, else model=." if unknown & {"llm", "model"} else ""
            raise TypeError(f"Unknown argument {', '.join(sorted(unknown))}.{hint} An agent's controls are: {known}.")
        self.name = name
        self.instructions = instructions
        given: Json = {**DEFAULTS, **controls, "tools": listed(controls.get("tools"))}
        self._given = given  # The constructor's arguments, which `__getattr__` serves.
        self._model = None if model is None else resolve_model(model)
        self._guards = None if given["guardrails"] in (None, True) else resolve_guardrails(given["guardrails"])
        self._driver = Driver(given["strategy"])
        self.cost_budget = given["cost_budget"]
        self.max_turns = given["max_turns"]
        # The list itself, read at each run: of two agents that hand over to each other, one has to be added later.
        self.handoffs = given["handoffs"] if type(given["handoffs"]) is list else listed(given["handoffs"])

        # Decorators add to these four later.
        self._tools: dict[str, Tool] = {}
        self._sources: list[ToolSource] = []
        self._handlers: dict[str, list[Callable[..., Any]]] = {}
        self._dynamic: list[Callable[..., Any]] = []
        # The part of each run's AgentSetup that is always the same.
        self._fixed = for_setup(given)
        self._fixed.update(tools=self._tools, sources=self._sources, handlers=self._handlers, dynamic=self._dynamic)
        given["formerly"] = self._fixed["formerly"]
        for item in given["tools"]:
            if source := source_of(item):
                self._sources.append(source)
            else:
                add_tool(self._tools, as_tool(item))
        self._with_handoffs()  # To raise now if one of them is wrong.

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    if not TYPE_CHECKING:  # A type checker should still catch a misspelt name.

        def __getattr__(self, name: str) -> Any:
            given = self._arguments
            if name not in given and name not in CONTROLS:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)
            return _ToolList(given[name]) if name == "tools" and given else given.get(name)

        def __setattr__(self, name: str, value: Any) -> None:
            control = CONTROLS.get(name)
            if control and control.check_assigned:
                super().__setattr__(name, control.check_assigned(value, name))
            elif (control or name in _OTHER_ARGUMENTS) and self._serves(name):
                self._change(name, value)
            else:
                super().__setattr__(name, _PLAIN_ARGUMENTS[name](value) if name in _PLAIN_ARGUMENTS else value)

    def _serves(self, name: str) -> bool:
        """Whether this is an argument that `__getattr__` serves. A subclass may have an attribute of the same name."""
        return name in self._arguments and name not in vars(self) and not hasattr(type(self), name)

    def _change(self, name: str, value: object) -> None:
        """Become an agent that was built with another value for one argument."""
        try:
            changed = self.clone(**{name: value})
        except (UsageError, TypeError):
            if type(self).__module__.startswith("surefoot."):
                raise
            object.__setattr__(self, name, value)  # A subclass may use the name for something of its own.
        else:
            vars(self).update(vars(changed), memory=self.memory, handoffs=self.handoffs)

    @property
    def _arguments(self) -> Json:
        """The constructor's arguments, or nothing before it has run."""
        return vars(self).get("_given", {})  # type: ignore[no-any-return]

    def clone(self, **changes: Any) -> Self:
        """A new agent with some of the constructor's keywords changed. What decorators have added comes along.

        It raises what the constructor does.
        """
        twin = copy.copy(self)
        twin._become_like(self, changes)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Other agents and memory are copied. Models, tools, guards and policies are shared, with their limits."""
        twin = copy.copy(self)
        memo[id(self)] = twin
        agents = {"fallback": self.fallback, "handoffs": self.handoffs}
        twin._become_like(self, copy.deepcopy(agents, memo))
        twin.memory = copy.deepcopy(self.memory, memo)
        return twin

    def _become_like(self, original: "BaseAgent", changes: Json) -> None:
        # These can be assigned to after construction.
        current = {name: getattr(original, name) for name in ("name", "instructions", "cost_budget", "max_turns")}
        if "memory" in original._given:
            current["memory"] = as_argument(original.memory)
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
        """Register a handler, sync or async. It hears sub-agents and plan steps too: see the event's `scope`.

        Use it as a decorator. Raises UsageError if there is no such type of event.
        """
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
        """Run as a tool or a skill's step, and give just the answer. `origin` wrote the task."""
        around = current.get()
        runnable = self._runnable()
        invocation = invocation_of(task, {"deps": around.shared.deps if isinstance(around, Scope) else None})
        task_of(invocation).needs_whole_answer = True

        async def output(parent: Scope | None) -> Any:
            if parent:
                return (await runnable.join(invocation, parent, origin)).output
            result = await run_to_end(runnable, invocation)
            return result.output if self._is_typed else result.content

        return await within(output)

    async def _run(self, invocation: Invocation) -> Any:
        """Run as a sub-agent if the caller is inside a run, and otherwise as a run of its own."""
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
        """The controls for one run. Those that were not given come from the process's settings as they are now."""
        model = _overrides.get().get(self, {}).get("model") or self._model or resolve_model(setting("model", "auto"))
        return AgentSetup(
            name=self.name,
            model=model,
            guards=self._guards or resolve_guardrails(None),
            instructions=self.instructions,
            max_turns=self.max_turns or setting("max_turns", MAX_TURNS),
            **self._with_handoffs(),
        )

    def _with_handoffs(self) -> Json:
        """`_fixed`, with a transfer tool for each agent that `handoffs` has now."""
        if not self.handoffs:
            return self._fixed
        tools = dict(self._tools)
        handoffs = {}
        for other in listed(self.handoffs):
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
