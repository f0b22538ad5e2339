"""What the two Agent classes share: their controls, and the ways that a run starts."""

from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack

from surefoot.agent.history import load_conversation
from surefoot.agent.job import Job, RunOptions, Summary, carry_out, check_settings
from surefoot.config import check_budget, check_count, setting
from surefoot.engine import launch, tracing, transcript
from surefoot.engine.output import TEXT, Output, output_for
from surefoot.engine.run import Run, current
from surefoot.engine.setup import Setup, add_tool
from surefoot.engine.stream import Stream
from surefoot.engine.tape import Tape
from surefoot.engine.threads import resolved
from surefoot.errors import UsageError
from surefoot.events import EVENT_TYPES, ResultEvent
from surefoot.guardrails.pipeline import read_ahead, resolve_guardrails
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal
from surefoot.journal.store import StoredRun, check_id
from surefoot.memory import ConversationMemory, SharedMemorySpace, in_use
from surefoot.models import Model, resolve_model
from surefoot.steering import Rule
from surefoot.strategies.base import Strategy, category_of
from surefoot.strategies.react import ReActAgentStrategy
from surefoot.tools import Permissions, Tool, ToolAccessPolicy, ToolSource, delegating_tool, source_of
from surefoot.tools.tool import as_tool, tool_name
from surefoot.types import Json, ModelSettings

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


class BaseAgent:
    """Holds nothing of any run, so one agent can serve many at once."""

    _kind = "agent"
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
        self._strategy: Strategy = get("strategy") or ReActAgentStrategy
        self._category = category_of(self._strategy) if get("strategy") else "agent-mixed"
        self._fallback = _expect(get("fallback"), BaseAgent, "fallback", "another Agent")
        if get("planning", "auto") not in ("auto", "always", "never"):
            raise UsageError(f"planning must be 'auto', 'always' or 'never', not {get('planning')!r}.")
        rule = "a function decorated with @steer_before_tool or @steer_after_model"
        self._tools: dict[str, Tool] = {}
        self._sources: list[ToolSource] = []
        self._handlers: dict[str, list[Callable[..., Any]]] = {}
        self._dynamic: list[Callable[..., Any]] = []
        self._fixed: Json = {
            "settings": check_settings(get("settings")) or _NO_SETTINGS,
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
            "fallback": self._fallback and self._fallback._setup,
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
        job = Job.of(task, {"response_model": response_model, **options})
        return Stream(lambda reader: self._start(replace(job, reader=reader)))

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
        name = name or tool_name(self.name)
        description = description or f"Give a task to the agent {self.name}, and get its answer."
        return delegating_tool(self._delegate, "agent", name, description)

    def as_skill(self, name: str | None = None) -> "Skill":
        """This agent as a skill step, which gives it the skill's entry as its task."""
        from surefoot.skills.agents import agent_step

        return agent_step(name or self.name, self._delegate, self.instructions)

    async def _delegate(self, task: str) -> Any:
        scope = current.get()
        job = Job.of(task, {"deps": scope.shared.deps if isinstance(scope, Run) else None})
        return (await launch.within(partial(self._enter, job))).output

    def _result(self, summary: Summary) -> Any:
        raise NotImplementedError

    def _returned(self, summary: Summary, job: Job) -> Any:
        return self._result(summary)

    def _setup(self) -> Setup:
        model = _overrides.get().get(self, {}).get("model") or self._model or resolve_model(setting("model", "auto"))
        guards, turns = self._guards or resolve_guardrails(None), self.max_turns or setting("max_turns", 25)
        return Setup(self.name, model, guards, instructions=self.instructions, max_turns=turns, **self._fixed)

    def _output_of(self, job: Job) -> Output:
        if job.response_model is None:
            return self._output
        return replace(output_for(job.response_model), validators=self._output.validators)

    async def _start(self, job: Job) -> Any:
        return self._returned(await launch.within(partial(self._enter, job)), job)

    def _enter(self, job: Job, parent: Run | None) -> Coroutine[Any, Any, Summary]:
        job.deps = _overrides.get().get(self, {}).get("deps", job.deps)
        return self._join(job, parent) if parent else self._open(job)

    async def _join(self, job: Job, parent: Run) -> Summary:
        """Run as a sub-agent: a scope of the run around us."""
        run = parent.child(job.run_id or self.name).join(self._setup(), job.deps, self.cost_budget)
        run.readers += (job.reader,) if job.reader else ()
        if job.conversation_id:
            history = await run.record("history", partial(load_conversation, job.conversation_id))
            job.history = [transcript.trust(run, message) for message in history]
            job.conversation_id = None if run.tape.log.input.get("forked_from") else job.conversation_id
        with tracing.span("agent", run, job):
            summary = await carry_out(run, job, self._strategy, self._category, self._output_of(job), None)
        if callbacks := _on_complete(run):  # Recorded, because a resume may go through this sub-agent again.
            await run.beneath(run.next_address(), "end").record("complete", partial(self._tell, callbacks, summary))
        return await run.hook(self._announce, run, job, summary, [])  # type: ignore[no-any-return]

    async def _open(self, job: Job) -> Summary:
        journal, setup, output = await open_journal(), self._setup(), self._output_of(job)
        if job.run_id and (stored := await journal.find(job.run_id)):
            return await self._reopen(job, journal, stored)
        own = job.conversation_id is None and job.message_history is None
        memory = self.memory if own else None
        if job.conversation_id:
            job.history = await load_conversation(job.conversation_id)
        elif memory is not None:
            job.history = memory.messages
        return await self._lead(launch.new_tape(journal, job.run_id, self.name), job, setup, output, memory, journal)

    async def _reopen(
        self, job: Job, journal: Journal, stored: StoredRun, budget: float | None = None, *, take_over: bool = False
    ) -> Summary:
        launch.check_identity(stored, "agent", self.name, job.key(journal))
        setup, output = self._setup(), self._output_of(job)
        if stored.row.status == "done":
            summary = Summary.stored(stored.row.id, stored.log, Vault(journal.key, stored.values), output)
            if job.reader:
                job.reader(ResultEvent(summary.run_id, "", self._returned(summary, job)))
            return summary
        _check_given(stored, job)
        tape = await launch.resume_tape(journal, stored, explicit=job.task is None, take_over=take_over)
        if budget is not None:
            tape.set_budget(budget)
        return await self._lead(tape, job, setup, output, self.memory if tape.log.input["memory"] else None)

    async def _resume(self, run_id: str, deps: Any, response_model: Any, budget: float | None, take_over: bool) -> Any:
        budget = None if budget is None else check_budget(budget)
        journal, job = await open_journal(), self._again(deps, response_model)
        summary = await self._reopen(job, journal, await journal.load(run_id), budget, take_over=take_over)
        return self._returned(summary, job)

    async def _fork(self, run_id: str, at: int, deps: Any, response_model: Any) -> Any:
        journal, job = await open_journal(), self._again(deps, response_model)
        stored, setup, output = await journal.load(run_id), self._setup(), self._output_of(job)
        launch.check_identity(stored, "agent", stored.row.agent, None)
        _check_given(stored, job)
        tape = launch.fork_tape(journal, stored, at, self.name)
        return self._returned(await self._lead(tape, job, setup, output, None), job)

    async def _replay(self, tape: Tape, deps: Any, response_model: Any) -> Any:
        job = self._again(deps, response_model)
        return self._returned(await self._lead(tape, job, self._setup(), self._output_of(job), None), job)

    def _again(self, deps: Any, response_model: Any) -> Job:
        return Job(None, deps=_overrides.get().get(self, {}).get("deps", deps), response_model=response_model)

    async def _lead(
        self,
        tape: Tape,
        job: Job,
        setup: Setup,
        output: Output,
        memory: ConversationMemory | None,
        new_in: Journal | None = None,
    ) -> Summary:
        """Run as the owner of a run."""
        run = launch.root_run(tape, setup, job.deps, self.cost_budget, self._default_budget)
        run.readers += (job.reader,) if job.reader else ()

        async def body() -> tuple[Summary, Json]:
            if new_in is None:
                job.restore(run)
            else:
                await read_ahead(setup.guards, tape.vault, [*job.history, *job.new])
                job.store(run, new_in, memory=memory is not None)
                if job.run_id:
                    await tape.flush()  # Someone else may be starting a run with the same id.
            with nullcontext() if memory is None else in_use(memory):
                summary = await carry_out(run, job, self._strategy, self._category, output, memory)
            return summary, summary.facts

        with tracing.span("agent", run, job):
            summary = await launch.own(run, body)
        return await self._announce(run, job, summary, _on_complete(run))

    async def _tell(self, callbacks: list[Callable[[Any], Any]], summary: Summary) -> None:
        for callback in callbacks:
            await resolved(callback(self._result(summary)))

    async def _announce(self, run: Run, job: Job, summary: Summary, callbacks: list[Callable[[Any], Any]]) -> Summary:
        if (shared := self._fixed["shared_memory"]) is not None:
            await shared.put(f"{self.name}_output", summary.output)
        await self._tell(callbacks, summary)
        if job.reader or "result" in self._handlers:
            event = ResultEvent(summary.run_id, run.scope, self._returned(summary, job))
            for handler in self._handlers.get("result", ()):
                await resolved(handler(event))
            if job.reader:
                job.reader(event)
        return summary


def _on_complete(run: Run) -> list[Callable[[Any], Any]]:
    return [] if run.tape.replay else list(dict.fromkeys(s.on_complete for s in run.setup.binding() if s.on_complete))


def _check_given(stored: StoredRun, job: Job) -> None:
    if stored.log.input.get("typed") and job.response_model is None:
        raise UsageError(f"Run {stored.row.id} was started with a response_model. Pass it again.")
    if stored.log.input["deps"] and job.deps is None:
        raise UsageError(f"Run {stored.row.id} was started with deps, which are never stored. Pass deps= again.")


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple | set) else [value]


def _expect(value: Any, kind: Any, name: str, what: str) -> Any:
    if value is not None and not isinstance(value, kind):
        raise UsageError(f"{name} must be {what}, not {value!r:.80}.")
    return value
