"""An agent as the kernel runs it: as the owner of a run, or as a sub-agent in a scope of one."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from surefoot.agent.finished import FinishedRun
from surefoot.agent.history import conversation_of_sub_agent, keep_history, name_conversation
from surefoot.agent.options import task_of
from surefoot.agent.own_history import note_answer, recall_answers
from surefoot.agent.task import guard_task, note_provenance
from surefoot.bridge.threads import in_thread
from surefoot.callbacks import resolved
from surefoot.conversation import followers
from surefoot.conversation.agents import load_tools_and_instructions, report
from surefoot.conversation.asking import written_by
from surefoot.conversation.earlier_turns import EarlierTurns
from surefoot.conversation.output import Output, output_for
from surefoot.conversation.replies import consult
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import AgentSetup
from surefoot.errors import Pause, RunCancelledError, RunPaused, UsageError
from surefoot.events import PausedEvent, ResultEvent
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.scrubbing import masking_of, read_ahead, scrub_message
from surefoot.guardrails.vault import unmasked
from surefoot.journal.codec import encode, plain
from surefoot.journal.log.entries import Answer, Input, RunKind
from surefoot.journal.reading.tree import CALLBACKS
from surefoot.kernel import Consult, Invocation, Mode, Scope, abandon, close, failures, record, root_scope, tracing
from surefoot.memory.conversation import ConversationMemory, as_argument, in_use, memory_for, personal_values, recall
from surefoot.memory.shared import space_for
from surefoot.strategies.drive import Conclusion, Driver
from surefoot.types import Message, ModelSettings, Origin, Sealed, copied, digests, given_settings, overlaid, text_of

_LONG_TEXT = 100_000  # Masking more characters than this would hold up the event loop.
# Why someone should look at a run that is done, by its stop reason.
_CUT_SHORT = {
    "max_turns": "It ran out of turns.",
    "stall": "It was stopped for repeating itself.",
    "length": "Its answer was cut off.",
}


@dataclass(slots=True)
class _Start:
    """The messages that an agent starts from."""

    scope: ChatScope  # Its transcript knows the history.
    history: list[Message]  # From memory or a conversation. It has passed the guards.
    new: list[Message]  # `message_history`, then the task. These have yet to pass them.
    origin: Origin  # Who wrote the task.
    kept_in: str | ConversationMemory | None  # The conversation's id, or the memory, that the exchange is added to.
    settings: ModelSettings | None


@dataclass(slots=True)
class AgentRunnable:
    """An agent as the kernel's `Runnable`. One is made for each invocation.

    For a run of its own the kernel calls `store_input`, and then `finish`. A resume calls only `finish`. A sub-agent
    is started with `join`.
    """

    name: str
    formerly: tuple[str, ...]
    cost_budget: float | None
    default_budget: float
    setup: Callable[[], AgentSetup]
    driver: Driver
    output: Output
    is_typed: bool
    memory: ConversationMemory | None
    deps_for: Callable[[object], object]  # `agent.override` may replace those that are given.
    own_guards: GuardrailPipeline | None  # Unlike `setup`, it needs no model, and so no key.
    kind: RunKind = "agent"
    _start: _Start | None = field(default=None, init=False)  # Only of a run that has just been stored.

    @property
    def consult(self) -> Consult:
        """How a guard in this agent's run asks a model."""
        return consult

    observers_for = staticmethod(followers.observers_for)

    def task_data(self, invocation: Invocation) -> bytes:
        """What tells this task from another that is given under the same run id."""
        return encode(task_of(invocation).messages[-1])

    def check_input(self, run_id: str, given: Input, invocation: Invocation) -> None:
        """Raise UsageError if a resume lacks something that the run was started with, and that is never stored."""
        if given.get("typed") and invocation.response_model is None:
            raise UsageError(f"Run {run_id} was started with a response_model. Pass it again.")
        if given["deps"] and self.deps_for(invocation.deps) is None:
            raise UsageError(f"Run {run_id} was started with deps, which are never stored. Pass deps= again.")

    async def store_input(self, root: Scope, invocation: Invocation, /) -> tuple[str, Input]:
        """Mask and store the messages that a new run starts from. Gives its task's text, and its `input` entry."""
        task = task_of(invocation)
        scope = ChatScope.of(root)
        run = scope.run
        transcript = scope.transcript
        guards = scope.setup.guards
        memory = await recall(self.memory, scope.shared.labels, scope.shared.requesters) if task.uses_memory else None
        conversation = invocation.conversation_id
        remembered = memory.messages if memory else []
        history = [*await name_conversation(scope, conversation)] if conversation else []
        run.vault.follow(personal_values(memory) if memory else {})
        new = await recall_answers(run, task.messages)
        await read_ahead(guards, run.vault, [*remembered, *new])
        history += [transcript.masked(message, None) for message in remembered]
        sealed = [*history, *[await _stored_form(scope, message) for message in new]]
        real_history = [*map(transcript.with_real_values, history)]
        self._start = _Start(scope, real_history, new, "user", conversation or memory, task.settings)

        given: Input = {
            "add": digests(sealed),
            "history": len(history),
            "conversation_id": conversation,
            "memory": memory is not None,
            "settings": scope.scrub(plain(given_settings(task.settings))) if task.settings else None,
            "deps": self.deps_for(invocation.deps) is not None,
            "typed": invocation.response_model is not None,
        }
        if history:
            given["masking"] = masking_of(guards)
        if task.has_own_history:
            given["own_history"] = "given"
        elif remembered:
            given["own_history"] = "memory" if as_argument(self.memory) is not None else "default memory"
        if task.max_turns:
            given["max_turns"] = task.max_turns
        if self.is_typed and run.log.was_submitted:  # The submitter builds the result, with no agent.
            given["output"] = "text"
            if self.output.spec:
                given["output"] = "wrapped" if self.output.wrapped else "object"
        return text_of(sealed[-1]), given

    def _restore(self, scope: ChatScope) -> _Start:
        """What `store_input` stored, for any later pass over the run."""
        run = scope.run
        transcript = scope.transcript
        given = run.log.input
        sealed = [run.recorder.stored_message(name) for name in given["add"]]
        history = sealed[: given["history"]]
        if history and not run.mode.is_replay and given.get("masking") != masking_of(scope.setup.guards):
            history = [*map(transcript.masked_again, history)]
        memory = memory_for(self.memory, scope.shared.labels) if given["memory"] and not run.mode.is_offline else None
        return _Start(
            scope,
            history=[*map(transcript.with_real_values, history)],
            new=[unmasked(run.vault, message) for message in sealed[given["history"] :]],
            origin="user",
            kept_in=given["conversation_id"] or memory,
            settings=ModelSettings(**scope.unmask(given["settings"])) if given["settings"] else None,
        )

    async def finish(self, root: Scope, invocation: Invocation, /) -> Any:
        """Take an open run to its end, and close it. Gives what `run` does, and raises RunPaused or its failure."""
        scope = self._start.scope if self._start else ChatScope.of(root)
        run = scope.run
        output = self._output_for(invocation)
        if run.mode is Mode.DONE:
            finished = FinishedRun.stored(run.id, run.log, run.vault, output)
            run.recorder.close()
            if invocation.reader:
                invocation.reader(ResultEvent(run.id, "", self.returned(finished, invocation)))
            return self.returned(finished, invocation)
        if task := asyncio.current_task():
            run.on_cancel(task.cancel)
        with tracing.span("agent", scope, invocation.conversation_id or run.log.input["conversation_id"]):
            try:
                while (done := await self._one_pass(scope, invocation, output)) is None:
                    scope = ChatScope.of(root_scope(run, self.setup(), invocation, self))
            except BaseException as error:
                raise await _notify_if_paused(scope, await abandon(scope, error)) from error.__cause__
            if failure := await close(scope, answer=done.answer, attention=_CUT_SHORT.get(done.answer["stop_reason"])):
                raise await _notify_if_paused(scope, failure)
        await self._announce(scope, invocation, done, _on_complete(scope))
        return self.returned(done, invocation)

    async def _one_pass(self, scope: ChatScope, invocation: Invocation, output: Output) -> FinishedRun | None:
        """Go through the run once. Gives None if that has to be done again: see the kernel's `TurnedBack`."""
        run = scope.run
        task = task_of(invocation)
        start = self._start or self._restore(scope)
        self._start = None
        scope.shared.deps = self.deps_for(invocation.deps)
        if kind := run.log.input.get("own_history"):
            EarlierTurns(kind, [run.log.contents[name] for name in run.log.input["add"]]).attach_to(scope)
        scope.setup.max_turns = task.max_turns or run.log.input.get("max_turns") or scope.setup.max_turns
        try:
            with in_use(start.kept_in) if isinstance(start.kept_in, ConversationMemory) else nullcontext():
                finished = await self._answer(scope, start, output, marks_cut_text=not task.needs_whole_answer)
        except BaseException as error:
            if isinstance(failures.stopper(error), Pause) and await run.prepare_another_pass():
                return None
            raise
        return None if await run.prepare_another_pass() else finished

    async def join(self, invocation: Invocation, parent: Scope, origin: Origin = "code") -> FinishedRun:
        """Run as a sub-agent inside `parent`, with a task that `origin` wrote. A failure is raised to the caller."""
        run = parent.run
        task = task_of(invocation)
        conversation = invocation.conversation_id
        keys = _task_keys(parent, task.messages[-1])
        place = parent.child(invocation.run_id or self.name, () if invocation.run_id else self.formerly, keys)
        budget = self.cost_budget if invocation.cost_budget is None else invocation.cost_budget
        deps = self.deps_for(invocation.deps)
        scope = ChatScope.of(place.joined_by(self.setup(), deps, budget, invocation.labels, invocation.requested_by))
        scope.setup.max_turns = task.max_turns or scope.setup.max_turns
        if task.has_own_history:
            EarlierTurns("given", task.messages).attach_to(scope)
        if invocation.reader:
            scope.readers += (invocation.reader,)
        if scope.address not in run.log.scopes:
            run.recorder.write({"type": "scope", "address": scope.address, "kind": "agent", "task_key": keys[0]})
        history = await conversation_of_sub_agent(scope, conversation) if conversation else []
        kept_in = None if run.is_fork or not run.is_real else conversation
        start = _Start(scope, history, list(task.messages), origin, kept_in, task.settings)
        with tracing.span("agent", scope, conversation):
            output = self._output_for(invocation)
            finished = await self._answer(scope, start, output, marks_cut_text=not task.needs_whole_answer)
        if callbacks := _on_complete(scope):  # Recorded, because a resume may go through this sub-agent again.
            aside = scope.at(scope.place("callbacks").aside(CALLBACKS))
            await record(aside, "complete", partial(self._call_back, callbacks, finished))
        await scope.hook(self._announce, scope, invocation, finished, [])
        return finished

    async def _answer(self, scope: ChatScope, start: _Start, output: Output, *, marks_cut_text: bool) -> FinishedRun:
        """Take a run, or a sub-agent's scope of one, from its first message to its answer."""
        began = time.perf_counter()
        scope.progress.settings = start.settings
        scope.progress.conversation = start.kept_in if isinstance(start.kept_in, str) else None
        scope.setup.settings = overlaid(scope.setup.settings, start.settings)
        conclusion = None
        was_stopped = False
        try:
            await load_tools_and_instructions(scope)
            sealed_history = self._fill_transcript(scope, start)
            await guard_task(scope, start.origin)
            conclusion = await self.driver.drive(scope, output, marks_cut_text=marks_cut_text)
        except BaseException as error:
            was_stopped = isinstance(error, asyncio.CancelledError | KeyboardInterrupt | RunCancelledError)
            if isinstance(error, Exception):
                await report(scope, error)
            raise
        finally:
            try:
                sealed = keep_history(
                    scope, start.history, start.kept_in, is_complete=conclusion is not None, was_stopped=was_stopped
                )
            finally:
                if scope.progress.held:
                    await scope.progress.held.aclose()

        if not scope.address:
            note_answer(scope.run, conclusion.text, scope.transcript.messages)
        answer = _as_stored(scope, conclusion, output, sealed, seconds=time.perf_counter() - began)
        # Once the run is over nothing reads its own copies, so the caller can have those that the guards left alone.
        messages: list[Message] = []
        if not scope.address and scope.transcript.messages[1:] == sealed:
            messages = scope.transcript.messages[1:]
        elif not scope.address and sealed[: len(sealed_history)] == sealed_history:
            messages = start.history[:]
        messages += [unmasked(scope.run.vault, message) for message in sealed[len(messages) :]]
        return FinishedRun(scope.run.id, answer, conclusion.text, conclusion.output, messages, scope.ceiling.spend)

    def _fill_transcript(self, scope: ChatScope, start: _Start) -> list[Sealed]:
        """Put the instructions, the history and the task in the transcript. Gives the history as it is stored."""
        transcript = scope.transcript
        assert transcript.system
        new = [copied(message) for message in start.new if message != transcript.system]
        transcript.task = new[-1]
        earlier = [] if self.driver.category == "rag" else [*start.history, *new[:-1]]
        transcript.messages[:] = [transcript.system, *earlier, transcript.task]
        sealed_start = transcript.sealed([transcript.system, *start.history])
        assert sealed_start, "The instructions and the history have passed the guards."
        sealed_history = sealed_start[1:]
        note_provenance(scope, start.history, sealed_history, new, start.origin)
        return sealed_history

    def _output_for(self, invocation: Invocation) -> Output:
        if invocation.response_model is None:
            return self.output
        return replace(output_for(invocation.response_model), validators=self.output.validators)

    def returned(self, finished: FinishedRun, invocation: Invocation) -> Any:
        """What `run` gives. With `response_model`, the classic Agent gives just the value."""
        return self._result(finished) if self.is_typed or invocation.response_model is None else finished.output

    def _result(self, finished: FinishedRun) -> object:
        return finished.typed() if self.is_typed else finished.classic()

    async def _call_back(self, callbacks: list[Callable[[Any], Any]], finished: FinishedRun) -> None:
        for callback in callbacks:
            await resolved(callback(self._result(finished)))

    async def _announce(
        self, scope: ChatScope, invocation: Invocation, finished: FinishedRun, callbacks: list[Callable[[Any], Any]]
    ) -> None:
        """Give the answer to the shared memory, the `callbacks`, the `result` handlers and the stream."""
        own = scope.setup.first
        if scope.run.mode is Mode.CHECK:
            return
        if own.shared_memory is not None and scope.run.extensions.executor.is_real:
            await space_for(own.shared_memory, scope.shared.labels).put(f"{self.name}_output", finished.output)
        await self._call_back(callbacks, finished)
        if invocation.reader or "result" in own.handlers:
            event = ResultEvent(finished.run_id, scope.path, self.returned(finished, invocation))
            for handler in own.handlers.get("result", ()):
                await resolved(handler(event))
            if invocation.reader:
                invocation.reader(event)


def _as_stored(
    scope: ChatScope, conclusion: Conclusion, output: Output, sealed: list[Sealed], seconds: float
) -> Answer:
    """The answer as the journal keeps it. `sealed` is the transcript."""
    answer: Answer = {
        "text": scope.scrub(conclusion.text),
        "stop_reason": conclusion.stop,
        "agent": scope.setup.name,
        "turns": scope.progress.turns,
        "retry_count": scope.shared.retry_count,
        "calls": scope.scrub([[call.tool, call.status] for call in scope.calls]),
        "duration_ms": seconds * 1000,
        "add": digests(sealed),
    }
    if kept := output.dump(conclusion.output, conclusion.text):
        answer["output"] = scope.scrub(kept["output"])
        answer["output_shape"] = kept["output_shape"]
    return answer


async def _notify_if_paused(scope: Scope, stop: BaseException) -> BaseException:
    """Give `stop` back, after telling the handlers if it is a pause. That is stored by now, so they may decide it."""
    if isinstance(stop, RunPaused) and not scope.run.mode.is_offline:
        for handler in scope.handlers.get("paused", ()):
            try:
                await resolved(handler(PausedEvent(scope.run.id, "", list(stop.pending))))
            except Exception:
                logging.getLogger("surefoot").exception("A paused handler raised in run %s.", scope.run.id)
    return stop


def _task_keys(parent: Scope, task: Message) -> list[str]:
    """What a sub-agent's task is known by. A resume may build it from the journal, and so without what was redacted."""
    run = parent.run
    masked = scrub_message(parent.setup.guards, run.vault, task)
    forms = [task] if masked is task else [unmasked(run.vault, dict(masked)), task]
    return [run.fingerprint(encode(form)) for form in forms]


async def _stored_form(scope: Scope, message: Message) -> Sealed:
    """Store a new message masked, but not yet judged: a resume needs it even if the guards never get to see it."""
    mask = partial(scrub_message, scope.setup.guards, scope.run.vault, copied(message))
    masked = await in_thread(mask) if len(text_of(message)) > _LONG_TEXT else mask()
    return scope.run.recorder.seal(masked, written_by(message, "user"))


def _on_complete(scope: ChatScope) -> list[Callable[[Any], Any]]:
    setups = scope.setup.binding() if scope.run.is_real else ()
    return list(dict.fromkeys(setup.on_complete for setup in setups if setup.on_complete))
