"""From a strategy and a transcript to a valid answer."""

from dataclasses import dataclass
from typing import Any

from surefoot.engine import transcript
from surefoot.engine.converse import checked
from surefoot.errors import OutputValidationError
from surefoot.events import TextEvent
from surefoot.strategies.base import METHODS, Strategy, StrategyContext
from surefoot.strategies.chat import ChatObject
from surefoot.strategies.loop import driving, last_word, limited, rounds
from surefoot.strategies.planner import Planner
from surefoot.strategies.react import ReActAgentStrategy
from surefoot.types import Reply, StopReason


@dataclass(slots=True)
class Answer:
    text: str
    output: Any
    stop: StopReason


async def drive(given: Strategy, category: str, chat: ChatObject) -> Answer:
    run, ctx = chat._run, StrategyContext(chat)
    strategy = given(ctx) if isinstance(given, type) else given
    run.lazy = given is ReActAgentStrategy and not (run.handlers or run.setup.steering or chat._output.validators)
    planner = Planner()

    async def planned() -> bool:
        return planner.plan is not None

    with driving(strategy, ctx):
        if METHODS[category] == "run":
            await limited(chat, strategy.run)
        else:
            if category == "agent-mixed" and run.setup.planning == "always":
                await planner.ask_first(chat)
            elif category == "agent-mixed" and run.setup.planning == "auto" and run.offered:
                chat._planning = planner
            if not planner.plan:
                await rounds(strategy, chat, planned)
            if planner.plan and chat._answer is None:
                from surefoot.strategies.steps import PlanRunner

                await PlanRunner(strategy, chat, planner).execute()
        await limited(chat, strategy.on_post_process)
        return await _conclude(chat)


async def _conclude(chat: ChatObject) -> Answer:
    reply = chat._last
    if chat._answer is None:
        reply = await last_word(chat)
    elif reply is None or reply.text != chat._answer:
        reply = await _own_answer(chat, chat._answer)
    else:
        chat._mend()
    cut = reply.finish == "length" and chat._stop == "answer"
    return Answer(reply.text, reply.output, "length" if cut else chat._stop)


async def _own_answer(chat: ChatObject, text: str) -> Reply:
    """An answer that the strategy or a steering rule wrote meets the same guards and checks as the model's."""
    run = chat._run
    chat._mend()
    masked = await transcript.guard(run, run.next_address(), "out", run.setup.guards.check_output, Reply(text))
    message = transcript.admit(run, run.tape.seal(masked.message))
    reply = Reply(message["content"])
    if message != chat.messages[-1]:
        chat.messages.append(message)
    reply.output, feedback = await checked(run, reply.text, chat._output)
    if feedback is not None:
        if chat._stop == "interrupted":
            raise OutputValidationError(f"The result given to interrupt() is not a valid output. {feedback}", text)
        return await last_word(chat, feedback)
    if reply.text != chat._said and not run.tape.replay:  # A stream's reader has not seen it yet.
        await run.emit(TextEvent(run.tape.run_id, run.scope, reply.text))
    return reply
