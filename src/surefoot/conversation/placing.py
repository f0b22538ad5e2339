"""Finding a question's place on a resume, in code that may ask its questions in another order each time."""

from typing import Literal

from surefoot.journal.log.address import Address
from surefoot.journal.reading.tree import Node
from surefoot.kernel import Scope, same_value
from surefoot.types import Message


def place_question(scope: Scope, messages: list[Message], role: Literal["ask", "question"]) -> Address:
    """Take the address of the recorded question that ends in the same message, or else of the next one.

    So a loop over a set gets each item's own answer back. `role` is `question` for a group of model calls.
    """
    if not (scope.position.not_reached and messages):
        return scope.place(role)
    run = scope.run
    wanted = scope.scrub(messages[-1].get("content"))

    def asked_the_same(node: Node) -> bool:
        asked = node.effect or next(iter(node.effects("ask")), None)
        if asked is None:
            return False
        last = (asked.request["add"] or run.log.message_ids(asked.request))[-1]
        return same_value(run.vault, run.log.contents[last].get("content"), wanted)

    is_recorded = run.replay.upcoming(scope.position, role, asked_the_same)
    return scope.place(role, asked_the_same if is_recorded else None)
