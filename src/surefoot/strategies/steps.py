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
# The status of a step, by the reason for which its rounds stopped early.
_STATUS = {"stall": "stalled", "max_turns": "incomplete", "interrupted": "incomplete"}


class PlanRunner:
    """Runs the steps of one plan. It is also the tool `update_step`, by which a step's model revises that plan."""

    spec = UPDATE_STEP

    def __init__(self, strategy: _StrategyBase, chat: ChatObject, planner: Planner) -> None:
        """`chat` is the run's, in which `planner` has just been given a plan."""
        assert planner.plan
        self.strategy = strategy
        self.chat = chat
        self.planner = planner
        self.plan: Plan = planner.plan
        self.scope = chat._scope.at(chat._scope.place("plan"))
        self.scopes: dict[str, ChatScope] = {}  # Of the steps that have started, by id.
        self.ending: set[str] = set()  # Steps that have marked themselves done.
        self.changed = asyncio.Event()  # Set when a step ends or the plan is edited.

    async def execute(self) -> None:
        """Run all the steps, and make what they came to the result of `decompose`."""
        scope = self.scope
        plan = self.plan
        chat = self.chat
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
        """The values of the steps' records of this name, from earlier passes over the run."""
        return self.scope.run.replay.values(self.scope.address, name, depth=1)

    async def _schedule(self) -> None:
        """Start steps as they become ready, until none is running. Raises the worst that any of them raised."""
        running: set[asyncio.Task[None]] = set()
        raised: list[BaseException] = []
        try:
            while True:
                # After an error no new step starts, but those under way finish. A pause holds up only its dependants.
                has_stopped = self.chat._answer is not None or any(not isinstance(each, Pause) for each in raised)
                takes_new_steps = not (has_stopped or self.scope.run.mode.is_replay)
                for step in self._ready():
                    has_room = len(running) < self.scope.setup.max_parallel_steps
                    if has_room and (takes_new_steps or step.id in self.plan.started):
                        running.add(self._start(step))
                if not running:
                    break
                await self.changed.wait()
                self.changed.clear()
                for task in [task for task in running if task.done()]:
                    running.remove(task)
                    if error := task.exception():
                        raised.append(error)
        except BaseException as error:
            # A cancellation's message says how gently to stop, so the steps get the same one.
            how = error.args[:1] if isinstance(error, asyncio.CancelledError) else ()
            for task in running:
                task.cancel(*how)
            await asyncio.gather(*running, return_exceptions=True)
            raise
        if raised:
            raise failures.worst(raised)
        if self.scope.run.mode.is_replay and self.chat._answer is None and (left := self._ready()):
            raise ReplayMismatchError(f"The recording stops before step {left[0].id}. Resume it, then export it again.")

    def _ready(self) -> list[Step]:
        """Steps that can start now: first those that an earlier pass had started."""
        steps = self.plan.steps
        needs = {step.id: step.depends_on for step in steps.values()}
        ended: set[str] = set()
        for name in TopologicalSorter(needs).static_order():
            # Skipping a step does not free its dependants from what it waited for.
            if steps[name].status in _ENDED and ended.issuperset(needs[name]):
                ended.add(name)
        ready = [step for step in steps.values() if step.status == "waiting" and ended.issuperset(step.depends_on)]
        return sorted(ready, key=lambda step: step.id not in self.plan.started)

    def _start(self, step: Step) -> asyncio.Task[None]:
        self.plan.started.setdefault(step.id, max(self.plan.started.values(), default=0) + 1)
        step.status = "running"
        self.scopes[step.id] = self.scope.child(step.id)
        task = asyncio.create_task(self._run_step(step))
        task.add_done_callback(lambda _: self.changed.set())
        return task

    async def _run_step(self, step: Step) -> None:
        scope = self.scopes[step.id]
        with tracing.span("step", scope, step):
            chat = await self._enter(step, scope)
            first_own_message = len(chat.messages)
            with driving(self.strategy, StrategyContext(chat)):
                await self.strategy.intro_step(step)
                try:
                    status, result = await self._work(step, chat, first_own_message)
                except Exception as error:
                    # Only a model call that has failed ends just this step. Anything else ends the run.
                    if error is not chat._failure or isinstance(error, (*failures.FATAL, GuardrailBlockedError)):
                        raise
                    status = "failed"
                    result = await record(scope, "step_error", partial(str, error))
                if chat._stop == "interrupted":
                    self.chat._finish(result, "interrupted")
                await self._leave(step, scope, status, result)

    async def _enter(self, step: Step, scope: ChatScope) -> ChatObject:
        """Record a step's start. Its chat has the run's transcript, the reports that it waited for, and its task."""
        event = StepIntroEvent(scope.run.id, scope.path, step.id, step.description)
        start = {"id": step.id, "order": self.plan.started[step.id], "outline": self.plan.outline()}
        start = await record(scope, "step_intro", partial(_announce, scope, event, start))

        reports = [self._report(self.plan.steps[name]) for name in step.depends_on]
        messages = self._with_result("\n\n".join([f"The plan:\n{start['outline']}", *reports]))
        transcript = self.chat._scope.transcript.branch(messages)
        task = f"Step {step.id}: {step.description}\n\nDo only this, then reply with its result."
        transcript.task = transcript.already_judged({"role": "user", "content": task}, "model")
        messages.append(transcript.task)
        scope.transcript = transcript
        chat = ChatObject(scope, TEXT, step.id)
        chat._planner = self
        chat._offers_planning = True
        return chat

    async def _work(self, step: Step, chat: ChatObject, first_own_message: int) -> tuple[str, str]:
        """Do a step's rounds. Gives its status and its result."""
        scope = chat._scope

        async def is_marked_done() -> bool:
            await self.strategy.after_iteration(step)
            event = StepIterationEvent(scope.run.id, scope.path, step.id)
            (ends_step,) = await record(scope, "step_iteration", partial(_after_round, scope, event))
            if ends_step:
                self.ending.add(step.id)
            return step.id in self.ending

        await rounds(self.strategy, chat, is_marked_done)
        if chat._answer is None and step.id in self.ending and chat._stop == "answer":
            chat._complete_transcript()
            chat._answer = "\n".join(filter(None, map(text_of, chat.messages[first_own_message:])))
        result = (await last_word(chat)).text if chat._answer is None else chat._answer
        was_cut = chat._last_answer is not None and chat._last_answer.finish == "length"
        return _STATUS.get(chat._stop, "incomplete" if was_cut else "done"), result

    async def _leave(self, step: Step, scope: ChatScope, status: str, result: str) -> None:
        """Record a step's end. Handlers may reword its summary, and the strategy may change that and its result."""
        if status == "done":
            verb, _, rest = step.description.strip().partition(" ")
        else:
            verb = status
            rest = step.id
        event = StepLeaveEvent(scope.run.id, scope.path, step.id, verb, cut(rest, 120))
        verb, rest, _ = await record(scope, "step_leave", partial(_after_step, scope, event, status))
        ended = Step(step.id, step.description, step.depends_on, status, result, f"{verb} {rest}".strip())
        await self.strategy.leave_step(ended)
        step.status = status
        step.result = ended.result
        step.summary = ended.summary

    async def __call__(self, chat: ChatObject, request: ToolCall) -> str:
        """Act on a call of `update_step` in a step's chat, and say what came of it."""
        scope = chat._scope
        arguments = request.arguments
        if arguments.get("action") == "mark_done" and str(arguments.get("node_id") or chat._step_id) == chat._step_id:
            self.ending.add(str(chat._step_id))
            return "This step is marked done."
        events: list[PlanUpdateEvent] = []  # It stays empty if the edit is refused, or served from the journal.

        def edit() -> Json:  # It never waits, so the journal has edits in the order that they took effect.
            try:
                if request.error:
                    raise BadPlan(request.error)
                self.plan.edit(arguments)
            except BadPlan as problem:
                return {"plan": None, "text": f"The plan is unchanged. {problem}"}
            events.append(PlanUpdateEvent(scope.run.id, scope.path, self.plan.dag(), arguments["action"]))
            self.changed.set()
            return {"plan": self.plan.snapshot(), "text": f"The plan is now:\n{self.plan.outline()}"}

        text: str = (await record(scope, "plan_update", edit))["text"]
        for event in events:
            await scope.emit(event)
        return text

    def _report(self, step: Step) -> str:
        """What the model is told of a step: its result, and for one that did not finish, the tools that it called."""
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
        transcript = self.scope.transcript
        messages = list(self.chat.messages)
        call_id = self.planner.call_id
        places = [place for place, message in enumerate(messages) if message.get("tool_call_id") == call_id]
        if not places:  # The strategy keeps tool calls out of its transcript.
            return [*messages, transcript.already_judged({"role": "assistant", "content": text}, "model")]
        messages[places[-1]] = transcript.already_judged(result_message(call_id, text), "model")
        return messages


# These three run inside a record, so that a resume does not emit the event again.


async def _announce(scope: ChatScope, event: DecomposeEvent | StepIntroEvent, value: Json) -> Json:
    await scope.emit_in_record(event)
    return value


async def _after_round(scope: ChatScope, event: StepIterationEvent) -> list[bool]:
    """Gives whether a handler has ended the step."""
    await scope.emit_in_record(event)
    return [bool(event.end_step)]


async def _after_step(scope: ChatScope, event: StepLeaveEvent, status: str) -> list[str]:
    """Gives the summary as the handlers leave it, and the step's status, which the viewer shows."""
    await scope.emit_in_record(event)
    return [str(event.verb), str(event.object), status]
