"""Deciding what the next request leaves out. This runs only for a live request: any other follows the journal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

from surefoot.conversation.context.builtin_tools import READ_RESULT, SEARCH_TOOLS, free_name
from surefoot.conversation.context.sizes import CHARACTERS_PER_TOKEN, is_nearly_full, tokens_in
from surefoot.conversation.context.summary_note import stands_for_results
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.view.ageing import SMALLEST_RESULT, Ageing
from surefoot.conversation.view.results import START_SHOWN, StoredResult
from surefoot.conversation.view.state import View, instructions_count
from surefoot.models import client_of
from surefoot.types import PLANNING_TOOLS

# A request with no tools cannot read anything back, so it is shown more. These are characters.
LARGEST_UNREADABLE = 100_000  # Of one result.
MOST_RESTORED = 400_000  # Of the results that had been set aside.
# Shares of the window, once that is nearly full:
ROOM_AIMED_AT = 0.5
ROOM_ENOUGH = 0.65  # If setting results aside leaves it fuller than this, a summary is made instead.


class ContextDecision(TypedDict, total=False):
    """What changes with one request, as the journal has it. A request for which nothing changes has none."""

    shortened: dict[str, int]  # By handle: how many characters of a result are shown from now on.
    exceptions: dict[str, int | None]  # The same for this request only. None stands for the whole result.
    reader: str  # The name under which `read_result` is offered from now on.
    searcher: str  # The same for `search_tools`. It is empty once all the tools are offered again.
    made_room: bool  # The window was full, and no longer is.


@dataclass(frozen=True, slots=True)
class Occasion:
    """What is known of the next request, besides its messages."""

    can_read: bool  # The model may call tools, so it could call `read_result`.
    tool_count: int  # How many tools a search could find. It is 0 if a strategy has chosen the tools itself.
    was_refused: bool  # The provider has just found these messages too long.


def wants_search(scope: ChatScope, tool_count: int) -> bool:
    """Whether the agent has so many tools that its model should search for them."""
    most = scope.setup.context.search_tools_over
    return most is not None and tool_count > most


def decide(scope: ChatScope, occasion: Occasion) -> ContextDecision:
    """What changes with the request whose messages the scope's view has just taken in. It may be nothing."""
    view = scope.transcript.view
    decision = ContextDecision()
    searcher = free_name(SEARCH_TOOLS, scope.setup) if wants_search(scope, occasion.tool_count) else ""
    if occasion.tool_count and searcher != view.searcher:
        decision["searcher"] = searcher

    largest_result = scope.setup.context.largest_result
    if largest_result is None:
        return decision
    window = client_of(scope.setup.model).window()
    if not occasion.can_read:
        if exceptions := _without_a_reader(view, largest_result, window):
            decision["exceptions"] = exceptions
        return decision

    shortened = _large_and_old(scope, largest_result)
    if (window or occasion.was_refused) and _make_room(scope, shortened, window, occasion.was_refused):
        decision["made_room"] = True
    if shortened:
        decision["shortened"] = shortened
    needs_reader = view.reader or shortened or any(map(stands_for_results, view.whole[:2]))
    if needs_reader and view.reader != (reader := free_name(READ_RESULT, scope.setup)):
        decision["reader"] = reader
    return decision


def _large_and_old(scope: ChatScope, largest_result: int) -> dict[str, int]:
    view = scope.transcript.view
    if view.ageing is None or view.ageing.largest_result != largest_result:
        view.ageing = Ageing(_first_shown(view), largest_result, view.shortened)
    # A plan's report is what the answer is made from, and a page has been cut to size already.
    never_large = {*PLANNING_TOOLS, free_name(READ_RESULT, scope.setup), view.searcher}
    never_old = {*PLANNING_TOOLS, free_name(SEARCH_TOOLS, scope.setup)}
    last_answer = _last_answer(scope)
    for place in range(view.ageing.position, len(view.whole)):
        message = view.whole[place]
        if result := view.result_at[place]:
            view.ageing.take_result(result, never_large=never_large - {""}, never_old=never_old)
        else:
            view.ageing.take_other(message, is_answer=message["role"] == "assistant" and place <= last_answer)
    return view.ageing.changes()


def _last_answer(scope: ChatScope) -> int:
    """The place of the model's latest reply. Any later `assistant` message is one that a strategy has made up."""
    view = scope.transcript.view
    latest = view.answered_count
    if not latest:  # This is the run's first request, so its replies are those of the history.
        task = scope.transcript.sealed_form(scope.transcript.task)
        latest = next((place for place, message in enumerate(view.whole) if message is task), 0)
    places = range(min(latest, len(view.whole) - 1), -1, -1)
    return next((place for place in places if view.whole[place]["role"] == "assistant"), 0)


def _make_room(scope: ChatScope, shortened: dict[str, int], window: int | None, was_refused: bool) -> bool:
    """If the window is nearly full, add to `shortened`. Says whether that has made a summary needless."""
    view = scope.transcript.view

    def length_of(result: StoredResult) -> int:
        return result.length_when_shown(shortened.get(result.handle, view.shortened.get(result.handle)))

    shown = view.with_summary(view.whole, view.messages({}, scope.run.recorder.seal))
    length = tokens_in(shown, scope.transcript.last) * CHARACTERS_PER_TOKEN
    refused_length = length
    for handle in shortened:
        result = view.results[handle]
        length -= result.length_when_shown(view.shortened.get(handle)) - length_of(result)
    if not (was_refused or is_nearly_full(length // CHARACTERS_PER_TOKEN, window)):
        return False
    room = (window or refused_length) * CHARACTERS_PER_TOKEN
    if was_refused:
        room = min(room, refused_length)
    view.ageing = None  # It does not know of what is decided here.

    last_answer = _last_answer(scope)
    # What the model has yet to answer to always keeps its start. It is cut only if it cannot fit beside a summary.
    unanswered = [*_results_between(view, last_answer, len(view.whole))]
    if sum(map(length_of, unanswered)) > room * ROOM_AIMED_AT:
        start = max(100, min(START_SHOWN, room // 4 // len(unanswered)))
        for result in unanswered:
            saving = length_of(result) - result.length_when_shown(start)
            if saving > 0:
                shortened[result.handle] = start
                length -= saving

    hidden: dict[str, int] = {}
    for result in _results_between(view, 0, last_answer):
        if length > room * ROOM_AIMED_AT and length_of(result) > SMALLEST_RESULT:
            hidden[result.handle] = 0
            length -= length_of(result) - result.length_when_shown(0)
    if length > room * ROOM_ENOUGH:
        return False  # They stay as they are, so that the summary is made from their text.
    shortened.update(hidden)
    return True


def _without_a_reader(view: View, largest_result: int, window: int | None) -> dict[str, int | None]:
    """The exceptions for a request that offers no tools: as much as fits is shown again, the newest first."""
    largest = max(largest_result, LARGEST_UNREADABLE)
    allowance = MOST_RESTORED
    if window:
        allowance = min(allowance, int(window * CHARACTERS_PER_TOKEN * ROOM_AIMED_AT))
    exceptions: dict[str, int | None] = {}
    for result in reversed([*_results_between(view, 0, len(view.whole))]):
        characters = largest if len(result.text) > largest else None
        length = result.length_when_shown(characters)
        if result.handle in view.shortened and length > allowance:
            continue
        allowance -= length
        if result.handle in view.shortened or characters is not None:
            exceptions[result.handle] = characters
    return exceptions


def _results_between(view: View, start: int, end: int) -> Iterator[StoredResult]:
    """Those at these places that have not been summarised."""
    return filter(None, view.result_at[max(start, _first_shown(view)) : end])


def _first_shown(view: View) -> int:
    """The place of the first message that is neither the instructions nor summarised."""
    return instructions_count(view.whole) + view.summarised_count(view.whole)
