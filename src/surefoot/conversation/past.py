"""Keeping a resumed conversation on the course that it took.

A deploy may lower `max_turns`, or add a validator. What the journal has still stands, so these functions say what
happened next at the time.
"""

from collections.abc import Sequence
from dataclasses import replace

from surefoot.conversation.asking import Asked
from surefoot.conversation.output import Output
from surefoot.conversation.scope import ChatScope
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import RecordedEffect
from surefoot.types import PLANNING_TOOLS, Json, text_of

MISFIT = "That answer does not fit the schema: "


def took_more_turns(scope: ChatScope) -> bool:
    """Whether the journal has a further turn. The tool-free call that ends a run which is out of turns is not one."""
    upcoming = scope.upcoming_ask()
    return bool(upcoming and upcoming.stands and "tools" in upcoming.request)


def asked_again(scope: ChatScope, address: Address) -> RecordedEffect | None:
    """The recorded request that followed the one at `address` because that failed or was sent back, if any."""
    upcoming = scope.upcoming_ask()
    return upcoming if upcoming and upcoming.again and scope.run.replay.standing(address) else None


def feedback_on(scope: ChatScope, address: Address) -> str | None:
    """What the model was told was wrong with the reply at `address`. None if that was accepted."""
    if (following := asked_again(scope, address)) is None:
        return None
    return scope.unmask(text_of(scope.run.log.messages(following.request)[-1]))


def expect_what_followed(scope: ChatScope, answer: RecordedEffect) -> None:
    """Note that an answer which the run had gone on from is being asked for again, since today's type refuses it.

    The recorded effects that came after it may then be claimed later, and do not hold up the new request.
    """
    run = scope.run
    if not (run.replay.is_caught_up or scope.upcoming_ask()):
        later = [address for address, node in run.replay.past.items() if node.began_at > answer.started_at]
        run.replay.outstanding.expect(answer.address, later)


def may_ask_again(scope: ChatScope, asked: Asked) -> bool:
    """Whether an empty reply is followed up. One that was taken for an answer at the time still is."""
    if asked.recorded is None:
        return True
    if asked.recorded.is_approximate:
        return False
    address = asked.recorded.address
    asks = scope.run.replay.past[address.parent].effects("ask")
    later = [ask for ask in asks if ask.request.get("after") == address]
    return any(ask.again for ask in later) or not later


def as_described_then(
    scope: ChatScope, address: Address, tools: Sequence[Json], output: Output
) -> tuple[Sequence[Json], Output]:
    """The tools and output type of a recorded request, in the words of the release that recorded it.

    The planning tools have been reworded, and format 1 left out some of an author's descriptions. Neither is a change
    to the user's code, so neither may fail a replay.
    """
    log = scope.run.log
    past = log.effects.get(address)
    if not (past and past.stands):
        return tools, output
    planning = {spec["name"]: spec for spec in log.tools(past.request) if spec["name"] in PLANNING_TOOLS}
    tools = [planning.get(spec["name"], spec) for spec in tools]
    if not (past.is_approximate and scope.run.mode.is_replay):
        return tools, output
    then = [list(log.tools(past.request)), past.request.get("output")]
    if not _only_says_more([list(tools), output.spec], then):
        return tools, output
    return log.tools(past.request), replace(output, spec=past.request.get("output"))


def _only_says_more(now: object, then: object) -> bool:
    """Whether two schemas are the same, but for lines that have been added to descriptions."""
    if isinstance(now, list) and isinstance(then, list):
        return len(now) == len(then) and all(map(_only_says_more, now, then))
    if not (isinstance(now, dict) and isinstance(then, dict)):
        return now == then
    keys = now.keys() | then.keys()
    text = now.get("description")
    earlier = then.get("description", "")
    if isinstance(text, str) and isinstance(earlier, str) and set(earlier.splitlines()) <= {"", *text.splitlines()}:
        keys.discard("description")
    return all(key in now and key in then and _only_says_more(now[key], then[key]) for key in keys)
