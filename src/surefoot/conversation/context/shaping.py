"""From a whole transcript and all of an agent's tools to what one request holds.

Each choice is recorded beside its request, before that is sent. A request that the journal has is shaped by what is
recorded for it and by nothing else, so a resume, a fork and a replay send what was sent, whatever today's policy is.
A run from before there were such records is shown everything, as it was then.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

from surefoot.conversation.context import builtin_tools, summaries
from surefoot.conversation.context.deciding import ContextDecision, Occasion, decide, wants_search
from surefoot.conversation.context.sizes import CHARACTERS_PER_TOKEN
from surefoot.conversation.context.summary_note import stands_for_results
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.view.ageing import SMALLEST_BATCH
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Result
from surefoot.kernel import record_result
from surefoot.models import client_of
from surefoot.types import Json, Sealed

# What a caller lets the context policy leave out. Each allows more than the one before it:
# - nothing: all is sent.
# - summarised: old messages may be replaced by a summary.
# - results: results may be set aside. A caller that runs the model's calls itself cannot allow this.
# - results and tools: tools may be hidden behind a search.
Leeway = Literal["nothing", "summarised", "results", "results and tools"]


@dataclass(slots=True)
class Draft:
    """The messages and tools of a request."""

    messages: list[Sealed]
    tools: Sequence[Json]


async def shape(
    scope: ChatScope,
    address: Address,
    whole: Draft,
    leeway: Leeway,
    too_long: Exception | None,
    summarise: summaries.Summarise,
) -> Draft:
    """What to send at `address`, in place of the `whole` request.

    `too_long` is the provider's refusal of the request before this one. It is raised again if nothing more can go.
    This also raises whatever `summarise`, which asks a model, does.
    """
    if leeway == "nothing":
        return whole
    view = scope.transcript.view
    tool_count = len(scope.setup.offered) if leeway == "results and tools" else 0
    is_recorded = False
    is_undecided = True  # The journal has nothing of this request, so what it holds is decided now.
    if scope.run.log.effects:
        is_recorded = address.aside("shown").numbered(1) in scope.run.log.effects
        is_undecided = not (is_recorded or summaries.was_sent(scope, address) or summaries.was_begun(scope, address))
    is_small = is_undecided and not (view.whole or too_long) and _is_small(scope, whole, tool_count)
    if is_small and not (view.compaction or view.reader or view.searcher):
        return whole

    scope.setup.window = None  # Look it up again next time: a 'too long' error tells the client the real one.
    can_read = leeway != "summarised" and bool(whole.tools) and scope.setup.settings.tool_choice != "none"
    occasion = Occasion(can_read, tool_count, was_refused=too_long is not None)
    shown = whole.messages
    decision = ContextDecision()
    if leeway != "summarised" and (is_recorded or view.whole or (is_undecided and not is_small)):
        seal = scope.run.recorder.seal
        view.take_in(whole.messages, seal)
        if is_undecided:
            decision = decide(scope, occasion)
        if decision or is_recorded:
            decision = await _recorded(scope, address, decision)
        view.reader = decision.get("reader", view.reader)
        view.searcher = decision.get("searcher", view.searcher)
        view.shorten(decision.get("shortened", {}), seal)
        shown = view.messages(decision.get("exceptions", {}), seal)

    if not (is_small or decision.get("made_room")):
        has_summarised = await summaries.summarise_if_full(scope, address, whole.messages, shown, occasion, summarise)
        if too_long and not (has_summarised or decision.get("shortened") or summaries.was_sent(scope, address)):
            raise too_long
    tools = builtin_tools.on_offer(scope, whole.tools, may_search=bool(tool_count), may_read=can_read)
    return Draft(view.with_summary(whole.messages, shown), tools)


def _is_small(scope: ChatScope, whole: Draft, tool_count: int) -> bool:
    """Whether it is plain at a glance that nothing needs to be left out. That is so for most requests."""
    if wants_search(scope, tool_count):
        return False
    for message in whole.messages[:2]:
        if stands_for_results(message):
            return False
    size = 0
    for message in whole.messages:
        size += message.size
    if size > SMALLEST_BATCH or size > (scope.setup.context.largest_result or size):
        return False
    window = scope.setup.window or client_of(scope.setup.model).window()
    scope.setup.window = window
    return window is None or size // CHARACTERS_PER_TOKEN + scope.transcript.last.tokens < window // 2


async def _recorded(scope: ChatScope, address: Address, decision: ContextDecision) -> ContextDecision:
    """The decision that the journal has for this request. If it has none, this one is recorded."""

    async def new_decision() -> Result:
        return {"value": decision}

    result = await record_result(scope.at(address.aside("shown")), "context", new_decision)
    return cast(ContextDecision, result["value"])
