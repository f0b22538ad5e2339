"""The one loop: the rounds of a run or of a plan step, and the answer that ends them."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from surefoot.conversation.past import took_more_turns
from surefoot.conversation.replies import OutOfTurns
from surefoot.kernel import current
from surefoot.strategies.base import StrategyContext, _StrategyBase, active
from surefoot.strategies.chat import ChatObject
from surefoot.strategies.handoffs import HandedOver
from surefoot.types import Reply

_LAST_WORD = {
    "max_turns": "You have no turns left, and can call no more tools. Give your final answer from what you have.",
    "stall": "You are repeating yourself, so give up that line. Answer from what you have, and say what is missing.",
}


@contextmanager
def driving(strategy: _StrategyBase, ctx: StrategyContext) -> Iterator[None]:
    """Make `ctx` the strategy's context, and its run the one that sub-agents join."""
    outer_strategy = active.set((strategy, ctx))
    outer_scope = current.set(ctx.chat_object._scope)
    try:
        yield
    finally:
        active.reset(outer_strategy)
        current.reset(outer_scope)


async def rounds(strategy: _StrategyBase, chat: ChatObject, should_stop: Callable[[], Awaitable[bool]]) -> None:
    """Call `single_execute` until there is an answer or a handoff, it or `should_stop` says so, or turns run out."""
    scope = chat._scope
    done = 0
    while done < scope.setup.max_turns or (done <= scope.turns and took_more_turns(scope)):
        done += 1
        wants_more = await within_turns(chat, strategy.single_execute)
        if await should_stop() or not wants_more:
            return
        if chat._handoff or chat._answer is not None or chat._stop != "answer":
            return
    chat._stop = "max_turns"


async def within_turns(chat: ChatObject, work: Callable[[], Awaitable[object]]) -> object:
    """What a strategy's method returns, or None if it was unwound because its turns ran out or it had handed over."""
    try:
        return await work()
    except* OutOfTurns:
        chat._stop = "max_turns"
    except* HandedOver:
        pass
    return None


async def last_word(chat: ChatObject, feedback: str | None = None) -> Reply:
    """Ask the model for its answer, with no tools, and make that the chat's. `feedback` is what to tell it first."""
    chat._complete_transcript()
    messages = list(chat.messages)
    prompt = feedback or _LAST_WORD.get(chat._stop)
    if prompt or messages[-1]["role"] == "assistant":
        request = {"role": "user", "content": prompt or "Give your final answer."}
        messages.append(chat._scope.transcript.already_judged(request))
    reply = await chat._reply(messages, None, chat._output)
    chat.messages.append(reply.message)
    chat._answer = reply.text
    return reply
