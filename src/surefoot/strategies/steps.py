"""Running a plan: each step starts as soon as those it depends on have ended.

Timing decides which steps an edit can still touch, so starts and edits are recorded. A resume or a replay first
restores the last recorded revision, and the set of steps that had started; then every step runs through again.
"""

import asyncio
from functools import partial
from graphlib import TopologicalSorter

from surefoot.conversation.output import TEXT
from surefoot.conversation.scope import ChatScope
from surefoot.errors import GuardrailBlockedError, Pause, ReplayMismatchError
from surefoot.events import DecomposeEvent, PlanUpdateEvent, StepIntroEvent, StepIterationEvent, StepLeaveEvent
from surefoot.guardrails import cut
from surefoot.kernel import failures, record, tracing
from surefoot.strategies.base import StrategyContext, _StrategyBase
from surefoot.strategies.chat import ChatObject
from surefoot.strategies.loop import driving, last_word, rounds
from surefoot.strategies.plan import UPDATE_STEP, BadPlan, Plan, Step
from surefoot.strategies.planner import Planner
from surefoot.types import Json, Message, ToolCall, result_message, text_of

_ENDED = ("done", "skipped", "stalled", "incomplete", "failed")
_STATUS = {"stall": "stalled", "max_turns": "incomplete", "interrupted": "incomplete"}


class PlanRunner:
    spec = UPDATE_STEP

    def __init__(self, strategy: _StrategyBase, chat: ChatObject, planner: Planner) -> None:
        assert planner.plan
        self.strategy, self.chat, self.planner = strategy, chat, planner
        self.plan: Plan = planner.plan
        self.scope = chat._scope.at(chat._scope.place("plan"))
        self.scopes: dict[str, ChatScope] = {}
        self.ending: set[str] = set()  # Steps that have marked themselves done.
        self.changed = asyncio.Event()

    async def execute(self) -> None:
        """Run all the steps, and make what they came to the result of `decompose`."""
        scope, plan, chat = self.scope, self.plan, self.chat
        chat._complete_transcript()
        event = DecomposeEvent(scope.run.id, scope.path, plan.dag(), self.planner.reason)
        await record(scope, "plan", partial(_announce, scope, event, plan.snapshot()))
        if edits := [edit["plan"] for edit in self._recorded("plan_update") if edit["plan"]]:
            plan.restore(max(edits, key=lambda snapshot: snapshot["revision"]))
        plan.started = {start["id"]: start["order"] for start in self._recorded("step_intro")}
        try:
            await self._schedule()
        finally:
            for name in sorted(self.scopes, key=plan.started.__getitem__):
                chat._scope.calls += self.scopes[name].calls
            report = "\n\n".join(self._report(step) for step in plan.steps.values())
            chat.messages[:] = self._with_result(f"The steps of the plan:\n\n{report}\n\nAnswer from these results.")

    def _recorded(self, name: str) -> list[Json]:
        return self.scope.run.replay.values(self.scope.address, name, depth=1)

    async def _schedule(self) -> None:
        running: set[asyncio.Task[None]] = set()
        raised: list[BaseException] = []
        try:
            while True:
                # After an error no new step starts, but those under way finish. A pause holds up only its dependants.
                stopped = self.chat._answer is not None or any(not isinstance(e, Pause) for e in raised)
                for step in self._ready():
                    if step.id not in self.plan.started and (stopped or self.scope.run.mode.is_replay):
                        continue
                    if len(running) < self.scope.setup.max_parallel_steps:
                        self.plan.started.setdefault(step.id, max(self.plan.started.values(), default=0) + 1)
                        step.status, self.scopes[step.id] = "running", self.scope.child(step.id)
                        running.add(task := asyncio.create_task(self._traced(step)))
                        task.add_done_callback(lambda _: self.changed.set())
                if not running:
                    break
                await self.changed.wait()
                self.changed.clear()
                for task in [task for task in running if task.done()]:
                    running.remove(task)
                    if error := task.exception():
                        raised.append(error)
        except BaseException as error:
            for task in running:
                task.cancel(*error.args[:1] if isinstance(error, asyncio.CancelledError) else ())  # As gently.
            await asyncio.gather(*running, return_exceptions=True)
            raise
        if raised:
            raise failures.worst(raised)
        if self.scope.run.mode.is_replay and self.chat._answer is None and (left := self._ready()):
            raise ReplayMismatchError(f"The recording stops before step {left[0].id}. Resume it, then export it again.")

    def _ready(self) -> list[Step]:
        """Steps that can start now: first those that an earlier execution had started."""
        steps, order = self.plan.steps, {step.id: step.depends_on for step in self.plan.steps.values()}
        ended: set[str] = set()
        for name in TopologicalSorter(order).static_order():
            # Skipping a step does not free its dependants from what it waited for.
            if steps[name].status in _ENDED and ended.issuperset(order[name]):
                ended.add(name)
        ready = [step for step in steps.values() if step.status == "waiting" and ended.issuperset(step.depends_on)]
        return sorted(ready, key=lambda step: step.id not in self.plan.started)

    async def _traced(self, step: Step) -> None:
        with tracing.span("step", self.scopes[step.id], step):
            await self._step(step)

    async def _step(self, step: Step) -> None:
        scope = self.scopes[step.id]
        ids = (scope.run.id, scope.path, step.id)
        start = {"id": step.id, "order": self.plan.started[step.id], "outline": self.plan.outline()}
        start = await record(
            scope, "step_intro", partial(_announce, scope, StepIntroEvent(*ids, step.description), start)
        )

        given = [self._report(self.plan.steps[name]) for name in step.depends_on]
        messages = self._with_result("\n\n".join([f"The plan:\n{start['outline']}", *given]))
        scope.transcript = transcript = self.chat._scope.transcript.branch(messages)
        task = f"Step {step.id}: {step.description}\n\nDo only this, then reply with its result."
        transcript.task = transcript.already_judged({"role": "user", "content": task}, "model")
        messages.append(transcript.task)
        chat, begun = ChatObject(scope, TEXT, step.id), len(messages)
        chat._planner, chat._offers_planning = self, True

        async def after_round() -> bool:
            await self.strategy.after_iteration(step)
            event = StepIterationEvent(*ids)
            if await record(scope, "step_iteration", partial(_outcome, scope, event)) == [True]:
                self.ending.add(step.id)
            return step.id in self.ending

        with driving(self.strategy, StrategyContext(chat)):
            await self.strategy.intro_step(step)
            try:
                await rounds(self.strategy, chat, after_round)
                if chat._answer is None and step.id in self.ending and chat._stop == "answer":
                    chat._complete_transcript()
                    chat._answer = "\n".join(filter(None, map(text_of, messages[begun:])))
                result = (await last_word(chat)).text if chat._answer is None else chat._answer
                short = chat._last is not None and chat._last.finish == "length"
                status = _STATUS.get(chat._stop, "incomplete" if short else "done")
            except Exception as error:
                if error is not chat._failure or isinstance(error, (*failures.FATAL, GuardrailBlockedError)):
                    raise
                status, result = "failed", await record(scope, "step_error", partial(str, error))
            if chat._stop == "interrupted":
                self.chat._finish(result, "interrupted")
            verb, _, rest = step.description.strip().partition(" ") if status == "done" else (status, "", step.id)
            leave = partial(_outcome, scope, StepLeaveEvent(*ids, verb, cut(rest, 120)), status)
            verb, rest, _ = await record(scope, "step_leave", leave)
            ended = Step(step.id, step.description, step.depends_on, status, result, f"{verb} {rest}".strip())
            await self.strategy.leave_step(ended)
            step.status, step.result, step.summary = status, ended.result, ended.summary

    async def __call__(self, chat: ChatObject, request: ToolCall) -> str:
        """The tool `update_step`."""
        scope, arguments = chat._scope, request.arguments
        if arguments.get("action") == "mark_done" and str(arguments.get("node_id") or chat._step_id) == chat._step_id:
            self.ending.add(str(chat._step_id))
            return "This step is marked done."

        def edit() -> Json:  # It never waits, so the journal has edits in the order that they took effect.
            try:
                if request.error:
                    raise BadPlan(request.error)
                self.plan.edit(arguments)
            except BadPlan as problem:
                return {"plan": None, "text": f"The plan is unchanged. {problem}"}
            edited.append(PlanUpdateEvent(scope.run.id, scope.path, self.plan.dag(), arguments["action"]))
            self.changed.set()
            return {"plan": self.plan.snapshot(), "text": f"The plan is now:\n{self.plan.outline()}"}

        edited: list[PlanUpdateEvent] = []
        text: str = (await record(scope, "plan_update", edit))["text"]
        for event in edited:
            await scope.emit(event)
        return text

    def _report(self, step: Step) -> str:
        if step.status == "skipped":
            return f"Step {step.id} was marked done without being run."
        calls = self.scopes[step.id].calls if step.id in self.scopes else []
        made = "".join(dict.fromkeys(f" Tool {call.tool}: {call.status}." for call in calls))
        if step.status not in _ENDED:
            return f"Step {step.id} did not finish.{made}"
        warning = "" if step.status == "done" else f" It did not finish, and must not be reported as if it had.{made}"
        return f"Step {step.id} ({step.summary}): {step.status}.{warning}\n{step.result}"

    def _with_result(self, text: str) -> list[Message]:
        """The run's transcript, with `text` as the result of `decompose`."""
        messages, call_id = list(self.chat.messages), self.planner.call_id
        index = max((n for n, m in enumerate(messages) if m.get("tool_call_id") == call_id), default=None)
        if index is None:  # The strategy keeps tool calls out of its transcript.
            return [*messages, self.scope.transcript.already_judged({"role": "assistant", "content": text}, "model")]
        messages[index] = self.scope.transcript.already_judged(result_message(call_id, text), "model")
        return messages


async def _announce(scope: ChatScope, event: DecomposeEvent | StepIntroEvent, value: Json) -> Json:
    await scope.emit(event)
    return value


async def _outcome(scope: ChatScope, event: StepIterationEvent | StepLeaveEvent, status: str = "") -> list[object]:
    """Emit an event, and return what its handlers may have set. A step's `status` is recorded for the viewer."""
    await scope.emit(event)
    if isinstance(event, StepIterationEvent):
        return [bool(event.end_step)]
    return [str(event.verb), str(event.object), status]
