"""From a strategy and a transcript to a valid answer."""

from dataclasses import dataclass, replace
from typing import Any

from surefoot.conversation.agents import hand_over
from surefoot.conversation.output import Output
from surefoot.conversation.replies import checked, is_out_of_turns
from surefoot.conversation.scope import ChatScope
from surefoot.errors import OutputValidationError
from surefoot.events import TextEvent
from surefoot.kernel import guard_output
from surefoot.strategies.base import METHODS, Strategy, StrategyContext, category_of
from surefoot.strategies.chat import ChatObject
from surefoot.strategies.loop import driving, last_word, rounds, within_turns
from surefoot.strategies.planner import Planner, asks_for_plan_first
from surefoot.strategies.react import ReActAgentStrategy
from surefoot.strategies.steps import PlanRunner
from surefoot.types import Reply, StopReason


@dataclass(slots=True)
class Conclusion:
    """How a strategy's work ended: the answer's text, its validated value, and why it stopped."""

    text: str
    output: Any
    stop: StopReason


class Driver:
    """Runs an agent's strategy, with the planning, the handoffs and the final answer that go around it."""

    def __init__(self, strategy: Strategy | None) -> None:
        """None stands for the default. Raises UsageError if `strategy` cannot be run."""
        self.strategy: Strategy = strategy or ReActAgentStrategy
        self.category = category_of(strategy) if strategy else "agent-mixed"

    async def drive(self, scope: ChatScope, output: Output, *, marks_cut_text: bool) -> Conclusion:
        """Run the strategy, and then that of each agent that is handed the conversation, until there is an answer.

        The answer is valid for `output`. This raises whatever a strategy or one of its model calls does.
        """
        driver = self
        wanted = output
        handoffs = 0
        while True:
            chat = ChatObject(scope, wanted, marks_cut_text=marks_cut_text)
            try:
                # A strategy can hand over without asking the model, and so without using up a turn.
                if handoffs > scope.setup.first.max_turns or (handoffs and is_out_of_turns(scope)):
                    chat._stop = "max_turns"
                    return await _conclude(chat)
                if conclusion := await driver._run_strategy(chat):
                    return conclusion
            finally:
                chat._complete_transcript()
            handoff = chat._handoff
            assert handoff and isinstance(handoff.driver, Driver)
            driver = handoff.driver
            wanted = _output_after_handoff(output, handoff.output)
            handoffs += 1
            await hand_over(scope, handoff)

    async def _run_strategy(self, chat: ChatObject) -> Conclusion | None:
        """Gives None if the agent has handed over."""
        scope = chat._scope
        ctx = StrategyContext(chat)
        strategy = self.strategy(ctx) if isinstance(self.strategy, type) else self.strategy
        has_hooks = scope.handlers or scope.setup.steering or chat._output.validators
        scope.batches_commits = self.strategy is ReActAgentStrategy and not has_hooks
        planner = Planner()
        chat._planner = planner

        async def has_planned() -> bool:
            return planner.plan is not None

        with driving(strategy, ctx):
            if METHODS[self.category] == "run":
                await within_turns(chat, strategy.run)
            else:
                planning = scope.setup.planning if self.category == "agent-mixed" else "never"
                if asks_for_plan_first(scope, wanted=planning == "always"):
                    await planner.ask_first(chat)
                else:
                    chat._offers_planning = planning == "auto" and bool(scope.setup.offered)
                if not planner.plan:
                    await rounds(strategy, chat, has_planned)
                if planner.plan and chat._answer is None:
                    await PlanRunner(strategy, chat, planner).execute()
            await within_turns(chat, strategy.on_post_process)
            if chat._handoff and chat._stop != "interrupted":
                return None
            return await _conclude(chat)


def _output_after_handoff(callers: Output, successors: Output) -> Output:
    """The caller's type binds. The new agent's validators join in only if they were written for that type."""
    if successors.spec != callers.spec:
        return callers
    return replace(callers, validators=tuple(dict.fromkeys((*successors.validators, *callers.validators))))


async def _conclude(chat: ChatObject) -> Conclusion:
    """The answer is the model's last reply, or the strategy's own text. With neither, the model is asked for one."""
    reply = chat._last_answer
    if chat._answer is None:
        reply = await last_word(chat)
    elif reply is None or reply.text != chat._answer:
        reply = await _own_answer(chat, chat._answer)
    is_cut = reply.finish == "length" and chat._stop == "answer"
    return Conclusion(reply.text, reply.output, "length" if is_cut else chat._stop)


async def _own_answer(chat: ChatObject, text: str) -> Reply:
    """An answer that the strategy or a steering rule wrote meets the same guards and checks as the model's."""
    scope = chat._scope
    chat._complete_transcript()
    masked = await guard_output(scope, scope.place("blank"), "out", Reply(text))
    message = scope.transcript.with_real_values(scope.run.recorder.seal(masked.message, "code"))
    reply = Reply(message["content"])
    if message != chat.messages[-1]:
        chat.messages.append(message)
    reply.output, feedback = await checked(scope, reply.text, chat._output)
    if feedback is not None:
        if chat._stop == "interrupted":
            raise OutputValidationError(f"The result given to interrupt() is not a valid output. {feedback}", text)
        return await last_word(chat, feedback)
    if reply.text != chat._last_text and not scope.run.mode.is_offline:  # A stream's reader has not seen it yet.
        await scope.emit(TextEvent(scope.run.id, scope.path, reply.text), scope.address.aside("answer"))
    return reply
