"""What one scope's model is being shown, as the decisions so far have left it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from surefoot.conversation.view.ageing import Ageing
from surefoot.conversation.view.results import ResultFinder, StoredResult
from surefoot.types import Json, Origin, Sealed

Seal = Callable[[Json, Origin | None], Sealed]  # Stores a masked message in the run.
FOUND_TOOLS = "found_tools"  # In the `provider_data` of a search's result: the names that it found.


@dataclass(frozen=True, slots=True)
class Compaction:
    """A summary, and the messages that it stands for."""

    replaced: list[Sealed]  # The first messages after the instructions, whole.
    replacement: list[Sealed]  # The summary, then the task if that was among them.


@dataclass(slots=True, eq=False)
class View:
    """A transcript and a list of tools as the model sees them.

    A result is known by its handle and not by its place, so a decision still holds if a strategy rearranges messages.
    """

    # What has been decided:
    shortened: dict[str, int] = field(default_factory=dict)  # By handle: how many of its characters are shown.
    compaction: Compaction | None = None
    reader: str = ""  # The name of `read_result`, once that is offered.
    searcher: str = ""  # The name of `search_tools`, while that is offered.

    answered_count: int = 0  # How many messages the latest request had that got a reply.

    # What the messages hold:
    results: dict[str, StoredResult] = field(default_factory=dict)  # By handle. A plan's steps share this.
    found: dict[str, str] = field(default_factory=dict)  # Tools found or called, each with the id of its search.

    # The latest request:
    whole: list[Sealed] = field(default_factory=list)
    result_at: list[StoredResult | None] = field(default_factory=list)  # For each of `whole`.
    searchable: Sequence[Json] = ()  # The specs of the tools that a search may find.
    marked_specs: dict[str, Json] = field(default_factory=dict)  # The found tools' specs, as they were offered.
    search_spec: Json | None = None  # That of `search_tools`, likewise.
    ageing: Ageing | None = None  # It is worked out again whenever it is dropped.
    _shown: list[Sealed] = field(default_factory=list)  # For each of `whole`.
    _places: dict[str, list[int]] = field(default_factory=dict)  # By handle: where it is in `whole`.
    _finder: ResultFinder | None = None

    def branch(self) -> "View":
        """A copy for a plan step, whose decisions are its own from here on."""
        copy = replace(self, shortened=dict(self.shortened), found=dict(self.found), marked_specs={}, search_spec=None)
        copy._forget_messages()
        return copy

    def take_in(self, sealed: list[Sealed], seal: Seal) -> None:
        """Make these the messages of the next request. Only those that were not in the last one are looked at."""
        if self._finder is None or sealed[: len(self.whole)] != self.whole:
            self._forget_messages()
            self._finder = ResultFinder()
        for message in sealed[len(self.whole) :]:
            result = self._finder.take(message)
            shown = message
            if result:
                self.results[result.handle] = result
                self._places.setdefault(result.handle, []).append(len(self.whole))
                shown = self._form(result, self.shortened.get(result.handle), seal)
                self.note_found(message)
                self.found.setdefault(result.tool, "")
            self.whole.append(message)
            self.result_at.append(result)
            self._shown.append(shown)

    def note_found(self, result: Sealed) -> None:
        """If this is the result of a search for tools, offer what it found from now on."""
        for name in (result.get("provider_data") or {}).get(FOUND_TOOLS, ()):
            self.found.setdefault(name, result["tool_call_id"])

    def shorten(self, lengths: Mapping[str, int], seal: Seal) -> None:
        """From now on, show only so many characters of the results with these handles."""
        self.shortened.update(lengths)
        self._replace_in(self._shown, lengths, seal)

    def messages(self, exceptions: Mapping[str, int | None], seal: Seal) -> list[Sealed]:
        """What is shown for each message, before any summary. `exceptions` hold for this once; None means whole."""
        messages = self._shown[:]
        self._replace_in(messages, exceptions, seal)
        return messages

    def summarised_count(self, sealed: list[Sealed]) -> int:
        """How many of these whole messages, after the instructions, the summary stands for."""
        if self.compaction is None:
            return 0
        replaced = self.compaction.replaced
        head = instructions_count(sealed)
        was_rewritten = sealed[head : head + len(replaced)] != replaced  # A strategy may do that.
        return 0 if was_rewritten else len(replaced)

    def with_summary(self, sealed: list[Sealed], shown: list[Sealed]) -> list[Sealed]:
        """`shown`, with the summary in place of what it stands for. `sealed` are the same messages, whole."""
        if not (self.compaction and (count := self.summarised_count(sealed))):
            return shown
        head = instructions_count(sealed)
        return [*shown[:head], *self.compaction.replacement, *shown[head + count :]]

    def _replace_in(self, messages: list[Sealed], lengths: Mapping[str, int | None], seal: Seal) -> None:
        for handle, characters in lengths.items():
            for place in self._places.get(handle, ()):
                result = self.result_at[place]
                assert result
                messages[place] = self._form(result, characters, seal)

    def _form(self, result: StoredResult, characters: int | None, seal: Seal) -> Sealed:
        if characters is None:
            return result.message
        return seal(result.short_form(characters, self.reader), result.message.origin)

    def _forget_messages(self) -> None:
        self.whole = []
        self.result_at = []
        self.ageing = None
        self._shown = []
        self._places = {}
        self._finder = None


def instructions_count(messages: list[Sealed]) -> int:
    """1 if the messages start with instructions, and otherwise 0."""
    return int(bool(messages) and messages[0]["role"] == "system")
