"""The course that a conversation took. It stands after a deploy, though today's limits would have led elsewhere."""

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
    """The call that ends a run which is out of turns has no tools, and so does not count."""
    upcoming = scope.upcoming_ask()
    return bool(upcoming and upcoming.stands and "tools" in upcoming.request)


def asked_again(scope: ChatScope, address: Address) -> RecordedEffect | None:
    """The recorded request by which the engine followed up the one at `address`, which failed or was sent back."""
    upcoming = scope.upcoming_ask()
    return upcoming if upcoming and upcoming.again and scope.run.replay.standing(address) else None


def feedback_on(scope: ChatScope, address: Address) -> str | None:
    """What the model was told was wrong with the reply at `address`."""
    if (following := asked_again(scope, address)) is None:
        return None
    return scope.unmask(text_of(scope.run.log.messages(following.request)[-1]))


def expect_what_followed(scope: ChatScope, answer: RecordedEffect) -> None:
    """An answer that today's output type refuses may be asked for again, though the run had gone on from it."""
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
    past, address = scope.run.replay.past, asked.recorded.address
    later = [ask for ask in past[address.parent].effects("ask") if ask.request.get("after") == address]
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
    is_same = _only_says_more([list(tools), output.spec], then)
    return (log.tools(past.request), replace(output, spec=past.request.get("output"))) if is_same else (tools, output)


def _only_says_more(now: object, then: object) -> bool:
    if isinstance(now, list) and isinstance(then, list):
        return len(now) == len(then) and all(map(_only_says_more, now, then))
    if not (isinstance(now, dict) and isinstance(then, dict)):
        return now == then
    keys = now.keys() | then.keys()
    if isinstance(text := now.get("description"), str) and isinstance(earlier := then.get("description", ""), str):
        keys -= {"description"} if set(earlier.splitlines()) - {""} <= set(text.splitlines()) else set()
    return all(key in now and key in then and _only_says_more(now[key], then[key]) for key in keys)
