"""Answering a call of `read_result` or `search_tools`.

Neither is a call of the agent's own tools, so no check or handler sees it. Each answer is a record that names its
message. That is put together from masked text, and is never unmasked on the way.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from surefoot.bridge.threads import in_thread
from surefoot.conversation.context.builtin_tools import READ_RESULT, SEARCH_TOOLS
from surefoot.conversation.context.matching import matching_tools
from surefoot.conversation.context.reading import page_of, search_in
from surefoot.conversation.context.summary_note import stands_for_results
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.view.results import StoredResult, results_in
from surefoot.conversation.view.state import FOUND_TOOLS
from surefoot.guardrails.outsiders import marked
from surefoot.guardrails.placeholders import ANY
from surefoot.guardrails.text import regex
from surefoot.journal.log.entries import Result
from surefoot.kernel import record_result
from surefoot.models import client_of
from surefoot.tools.signature import explain
from surefoot.types import Message, ToolCall, result_message, text_of

TOOLS_FOUND = 5  # By one search.
SMALLEST_PAGE = 500
LONGEST_QUERY = 2_000
_LONG_TEXT = 200_000  # Searching more characters than this would hold up the event loop.


class _Arguments(BaseModel):
    """The arguments of a call. A small model may send a number as a query, so that is taken as text."""

    model_config = ConfigDict(defer_build=True, extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)


class _Search(_Arguments):
    """Those of `search_tools`."""

    query: str = Field(max_length=LONGEST_QUERY)


class _Read(_Arguments):
    """Those of `read_result`. A `length` of 0 stands for a whole page."""

    handle: str = ""
    query: str = Field("", max_length=LONGEST_QUERY)
    offset: int = Field(0, ge=0)
    length: int = Field(0, ge=0)


A = TypeVar("A", bound=_Arguments)


class _BadCall(Exception):
    """A call that cannot be answered. The message tells the model why."""


def is_builtin(scope: ChatScope, name: str) -> bool:
    """Whether a call of this name is one of `read_result` or `search_tools`, which the model has been offered."""
    view = scope.transcript.view
    return name in (view.reader, view.searcher) and bool(name) and not scope.setup.tool_named(name)


async def answer(scope: ChatScope, request: ToolCall) -> Message:
    """The result of such a call, for the transcript. A call that cannot be answered gets a failed result."""
    transcript = scope.transcript
    is_read = request.name == transcript.view.reader
    work = partial(_stored, scope, request, _read if is_read else _search)
    result = await record_result(scope, READ_RESULT if is_read else SEARCH_TOOLS, work)
    sealed = scope.run.recorder.stored_result(result["message"], request.id)
    transcript.view.note_found(sealed)
    return transcript.recorded(sealed)


async def _stored(
    scope: ChatScope, request: ToolCall, work: Callable[[ChatScope, ToolCall], Awaitable[Message]]
) -> Result:
    try:
        message = await work(scope, request)
    except _BadCall as problem:
        message = result_message(request.id, f"Error: {problem}", failed=True)
    # The original result vouches for its values, or does not. A piece of it must add nothing to that: cut at the right
    # place, an outsider's address would read as another one.
    sealed = scope.transcript.masked(marked(message, {"by": "model"}), "engine")
    return {"value": scope.scrub(request.arguments), "message": sealed.digest}


def _arguments_of(request: ToolCall, kind: type[A]) -> A:
    if request.error:
        raise _BadCall(request.error)
    try:
        return kind.model_validate({name: value for name, value in request.arguments.items() if value is not None})
    except ValidationError as error:
        raise _BadCall(f"Invalid arguments for {request.name}: {explain(error)}") from None


async def _search(scope: ChatScope, request: ToolCall) -> Message:
    transcript = scope.transcript
    query = _arguments_of(request, _Search).query
    matches = matching_tools(query, transcript.view.searchable, text_of(transcript.task or {}))
    if not matches:
        return result_message(request.id, "No tool matches. Search with other words, such as the topics listed.")
    asked_by_name = sum(spec["name"] in query for spec in matches)
    names = [spec["name"] for spec in matches[: max(TOOLS_FOUND, asked_by_name)]]
    text = f"You can now call these tools: {', '.join(names)}. Nothing has been done yet. Call the one that fits."
    if len(matches) > len(names):
        text += f" If none does, search with more words: {len(matches) - len(names)} others match too."
    message = result_message(request.id, text)
    message["provider_data"] = {FOUND_TOOLS: names}
    return message


async def _read(scope: ChatScope, request: ToolCall) -> Message:
    arguments = _arguments_of(request, _Read)
    earlier = _SummarisedTurns(scope)
    results = [_masked_as_of_now(scope, result) for result in await _results_meant(scope, arguments, earlier)]
    length = min(arguments.length or _longest_page(scope), _longest_page(scope))
    if arguments.query:
        search = partial(search_in, results, _masked(scope, arguments.query), arguments.offset, length)
        is_long = sum(len(result.text) for result in results) > _LONG_TEXT
        message = result_message(request.id, await in_thread(search) if is_long else search())
    elif arguments.offset > len(results[0].text):
        raise _BadCall(f"That result has only {len(results[0].text)} characters.")
    else:
        message = result_message(request.id, page_of(results[0], arguments.offset, length))
    earlier.lend_values(text_of(message))
    return message


async def _results_meant(scope: ChatScope, arguments: _Read, earlier: "_SummarisedTurns") -> list[StoredResult]:
    """The result that has the handle. If none does, a search takes them all: small models make handles up."""
    view = scope.transcript.view
    set_aside = [handle for handle in view.shortened if handle in view.results]
    handle = arguments.handle
    if not (handle or arguments.query) and set_aside:
        handle = set_aside[-1]
    if handle in view.results:
        return [view.results[handle]]
    every = {result.handle: result for result in [*await earlier.results(), *view.results.values()]}
    if handle in every:
        return [every[handle]]
    if arguments.query:
        return [result for result in reversed(every.values()) if result.tool not in (view.reader, view.searcher)]
    latest = f" The latest are: {', '.join(set_aside[-5:])}." if set_aside else ""
    raise _BadCall(f"No result has that handle.{latest} Leave it out, and give a query, to search all results.")


def _masked_as_of_now(scope: ChatScope, result: StoredResult) -> StoredResult:
    """A name may have become known since it was stored. Cut in two by a page's edge, that would pass the guards."""
    known = scope.run.vault.known()
    return replace(result, text=scope.scrub(result.text)) if known else result


def _longest_page(scope: ChatScope) -> int:
    """In characters: what a result may have and be shown whole, and at most a quarter of the window."""
    longest = scope.setup.context.largest_result or _LONG_TEXT
    return max(SMALLEST_PAGE, min(longest, client_of(scope.setup.model).window() or longest))


def _masked(scope: ChatScope, query: str) -> str:
    """A call's arguments hold real values, and the results that are searched hold placeholders."""
    placeholders = (name for name, value in scope.run.vault.values.items() if value == query)
    return next(placeholders, None) or scope.scrub(query)


class _SummarisedTurns:
    """The earlier turns of the scope's conversation, for which its history has only a summary."""

    def __init__(self, scope: ChatScope) -> None:
        self._scope = scope
        self._values: dict[str, str] = {}

    async def results(self) -> list[StoredResult]:
        """Their results, read from the journal. There are none if the conversation has been deleted since."""
        scope = self._scope
        conversation = scope.progress.conversation
        if not (conversation and any(map(stands_for_results, scope.transcript.view.whole[:2]))):
            return []
        history = await scope.run.recorder.journal.conversation(conversation)
        self._values = history.values
        return list(results_in(history.messages))

    def lend_values(self, text: str) -> None:
        """Let the run resolve those of their placeholders that are in a text which the model is about to read."""
        vault = self._scope.run.vault
        for name in regex(ANY).findall(text) if self._values else ():
            if name in self._values and name not in vault.values:
                vault.values[name] = self._values[name]
                vault.fresh.append((name, self._values[name]))
