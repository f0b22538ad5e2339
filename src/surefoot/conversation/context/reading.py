"""What `read_result` gives: a page of a result, or the passages that match a search. All of it is masked text."""

from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.conversation.context.matching import PASSAGE, best_passages, places_of
from surefoot.conversation.view.results import StoredResult, clean_edge
from surefoot.guardrails.guards import UNTRUSTED
from surefoot.types import Json, with_text

MOST_EXCERPTS = 8
TELLING_LINE = 32  # A line of so many characters is shown alone. A small model answers from its neighbours otherwise.


@dataclass(frozen=True, slots=True)
class _Excerpt:
    """The part of a result that is shown for one match."""

    result: StoredResult
    start: int
    end: int


def page_of(result: StoredResult, offset: int, length: int) -> str | list[Json]:
    """At most `length` characters from `offset` on, with a note that says where to go on. The first has the files."""
    text = result.text
    end = clean_edge(text, offset + length)
    if end <= offset:  # It is shorter than the placeholder that it starts in.
        end = min(offset + length, len(text))
    onward = f"Go on with offset {end}." if end < len(text) else "That is the end."
    page = f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}. {onward}]"
    return _warning_for([result]) + page if offset else with_text(result.message, page)


def search_in(results: Sequence[StoredResult], query: str, offset: int, length: int) -> str:
    """The passages that hold the query, or else those that hold the most telling of its words.

    It looks from `offset` on, and gives about `length` characters at most.
    """
    most = max(1, min(MOST_EXCERPTS, length // (2 * PASSAGE + 100)))
    hits = [(result, place) for result in results for place in places_of(query, result.text) if place >= offset]
    heading = f"Matches: {len(hits)}."
    is_exact = bool(hits)
    if not is_exact:
        scored = [(score, result, place) for result in results for score, place in best_passages(query, result.text)]
        scored.sort(key=lambda hit: -hit[0])
        hits = [(result, place) for _, result, place in scored if place >= offset]
        heading = "These passages match the words best."
    if not hits:
        return "Nothing matches. Try other words, or read by offset."

    excerpts: list[_Excerpt] = []
    onward = ""
    for result, place in hits:
        if any(shown.result is result and shown.start <= place <= shown.end - len(query) for shown in excerpts):
            continue
        if len(excerpts) == most:
            onward = f"\n[There are more. Go on with handle {result.handle} and offset {place}.]" if is_exact else ""
            break
        excerpts.append(_excerpt_at(result, place, len(query)))
    return (
        _warning_for([excerpt.result for excerpt in excerpts]) + "\n".join([heading, *map(_shown, excerpts)]) + onward
    )


def _excerpt_at(result: StoredResult, place: int, length: int) -> _Excerpt:
    """The line of a match. If that is very short or very long, the text around the match."""
    text = result.text
    start = max(0, place - PASSAGE)
    end = min(len(text), place + length + PASSAGE)
    line_start = text.rfind("\n", 0, place) + 1
    line_stop = text.find("\n", place + length)
    line_stop = len(text) if line_stop < 0 else line_stop
    if start <= line_start and line_stop <= end and line_stop - line_start >= TELLING_LINE:
        return _Excerpt(result, line_start, line_stop)
    if start and (line_end := text.find("\n", start, place)) >= 0:
        start = line_end + 1
    if end < len(text) and (line_end := text.rfind("\n", place + length, end)) >= 0:
        end = line_end
    return _Excerpt(result, clean_edge(text, start), clean_edge(text, end))


def _shown(excerpt: _Excerpt) -> str:
    result = excerpt.result
    return f"[{result.tool} {result.handle}, from offset {excerpt.start}]\n{result.text[excerpt.start : excerpt.end]}"


def _warning_for(results: Sequence[StoredResult]) -> str:
    """The injection guard puts its warning at a result's start, and it holds for every part."""
    return UNTRUSTED if any(result.text.startswith(UNTRUSTED) for result in results) else ""
