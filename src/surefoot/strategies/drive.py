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
from surefoot.strategies.loop import driving, last_word, limited, rounds
from surefoot.strategies.planner import Planner, asks_first
from surefoot.strategies.react import ReActAgentStrategy
from surefoot.strategies.steps import PlanRunner
from surefoot.types import Reply, StopReason


@dataclass(slots=True)
class Answer:
    text: str
    output: Any
    stop: StopReason


class Driver:
    """An agent's strategy, checked."""

    def __init__(self, strategy: Strategy | None) -> None:
        self.strategy: Strategy = strategy or ReActAgentStrategy
        self.category = category_of(strategy) if strategy else "agent-mixed"

    async def drive(self, scope: ChatScope, output: Output, *, marks_cut_text: bool) -> Answer:
        """Run the strategy, and then that of each agent that is handed the conversation."""
        driver, wanted, handoffs = self, output, 0
        while True:
            chat = ChatObject(scope, wanted, marks_cut_text=marks_cut_text)
            try:
                # A strategy can hand over without asking the model, and so without using up a turn.
                if handoffs > scope.setup.binding()[0].max_turns or (handoffs and is_out_of_turns(scope)):
                    chat._stop = "max_turns"
                    return await _conclude(chat)
                if answer := await driver._drive(chat):
                    return answer
            finally:
                chat._complete_transcript()
            assert chat._handoff and isinstance(chat._handoff.driver, Driver)
            driver, own, handoffs = chat._handoff.driver, chat._handoff.output, handoffs + 1
            # The caller's type binds. The new agent's validators were written for its own type.
            both = tuple(dict.fromkeys((*own.validators, *output.validators)))
            wanted = replace(output, validators=both) if own.spec == output.spec else output
            await hand_over(scope, chat._handoff)

    async def _drive(self, chat: ChatObject) -> Answer | None:
        """None if the agent has handed over."""
        scope, ctx, given = chat._scope, StrategyContext(chat), self.strategy
        strategy = given(ctx) if isinstance(given, type) else given
        has_hooks = scope.handlers or scope.setup.steering or chat._output.validators
        scope.batches_commits = given is ReActAgentStrategy and not has_hooks
        chat._planner = planner = Planner()

        async def planned() -> bool:
            return planner.plan is not None

        with driving(strategy, ctx):
            if METHODS[self.category] == "run":
                await limited(chat, strategy.run)
            else:
                may_plan = self.category == "agent-mixed"
                if asks_first(scope, wanted=may_plan and scope.setup.planning == "always"):
                    await planner.ask_first(chat)
                else:
                    chat._offers_planning = may_plan and scope.setup.planning == "auto" and bool(scope.setup.offered)
                if not planner.plan:
                    await rounds(strategy, chat, planned)
                if planner.plan and chat._answer is None:
                    await PlanRunner(strategy, chat, planner).execute()
            await limited(chat, strategy.on_post_process)
            return None if chat._handoff and chat._stop != "interrupted" else await _conclude(chat)


async def _conclude(chat: ChatObject) -> Answer:
    reply = chat._last
    if chat._answer is None:
        reply = await last_word(chat)
    elif reply is None or reply.text != chat._answer:
        reply = await _own_answer(chat, chat._answer)
    is_cut = reply.finish == "length" and chat._stop == "answer"
    return Answer(reply.text, reply.output, "length" if is_cut else chat._stop)


async def _own_answer(chat: ChatObject, text: str) -> Reply:
    """An answer that the strategy or a steering rule wrote meets the same guards and checks as the model's."""
    scope = chat._scope
    chat._complete_transcript()
    masked = await guard_output(scope, scope.place("blank").aside("out"), Reply(text))
    message = scope.transcript.with_real_values(scope.run.recorder.seal(masked.message, "code"))
    reply = Reply(message["content"])
    if message != chat.messages[-1]:
        chat.messages.append(message)
    reply.output, feedback = await checked(scope, reply.text, chat._output)
    if feedback is not None:
        if chat._stop == "interrupted":
            raise OutputValidationError(f"The result given to interrupt() is not a valid output. {feedback}", text)
        return await last_word(chat, feedback)
    if reply.text != chat._said and not scope.run.mode.is_offline:  # A stream's reader has not seen it yet.
        await scope.emit(TextEvent(scope.run.id, scope.path, reply.text), scope.address.aside("answer"))
    return reply
