"""Choosing the results to set aside: large ones at once, and old ones in batches.

A provider caches the start of a prompt, and bills what is cached at about a tenth. Changing an old message throws that
away for all that follows. So old results go only when many can go together, and when what goes outweighs what has to
be cached again. The saving then pays for the change within about a dozen requests.
"""

from collections import deque
from collections.abc import Collection, Mapping

from surefoot.conversation.view.results import START_SHOWN, StoredResult
from surefoot.types import Sealed

ROUNDS_KEPT = 3  # The results of the model's latest so many replies are never old.
SMALLEST_BATCH = 80_000  # Characters.
SMALLEST_RESULT = 600  # A handle would save next to nothing on a result of fewer characters.


class Ageing:
    """Goes through a transcript once, and decides at each point at which a request was made.

    Its choices depend only on the messages. So the next turn of a conversation, which is another run, makes the same
    ones for the history, and finds that history in the provider's cache.
    """

    def __init__(self, start: int, largest_result: int, shortened: Mapping[str, int]) -> None:
        """`start` is the place of the first message to go through. `shortened` is what has been decided before."""
        self.position = start
        self.largest_result = largest_result
        self._shortened = shortened
        self._changes: dict[str, int] = {}
        self._recent: deque[list[StoredResult]] = deque([[]])  # For each of the latest replies, its results.
        self._old: list[StoredResult] = []
        self._old_length = 0  # What setting `_old` aside would save.
        self._length = 0  # Of all the messages, as they are shown.

    def take_result(self, result: StoredResult, *, never_large: Collection[str], never_old: Collection[str]) -> None:
        """Go past a result. The two collections name the tools whose results are exempt."""
        self.position += 1
        is_large = len(result.text) > self.largest_result and result.tool not in never_large
        if is_large and result.handle not in self._shortened:
            self._changes[result.handle] = min(START_SHOWN, self.largest_result)
        self._length += self._length_of(result)
        if result.tool not in never_old and self._length_of(result) > SMALLEST_RESULT:
            self._recent[-1].append(result)

    def take_other(self, message: Sealed, *, is_answer: bool) -> None:
        """Go past any other message. `is_answer` is set on a reply by which the model answered to all before it."""
        self.position += 1
        if is_answer:
            self._set_aside_a_batch_if_due()
            self._recent.append([])
        if len(self._recent) > ROUNDS_KEPT:
            for result in self._recent.popleft():
                self._old.append(result)
                self._old_length += self._saving_on(result)
        self._length += message.size

    def changes(self) -> dict[str, int]:
        """For a request at this point: how many characters to show of each result that is newly set aside."""
        self._set_aside_a_batch_if_due()
        changes = self._changes
        self._changes = {}
        return changes

    def _set_aside_a_batch_if_due(self) -> None:
        what_stays = self._length - self._old_length
        if self._old_length < max(SMALLEST_BATCH, what_stays):
            return
        for result in self._old:
            self._changes[result.handle] = 0
        self._length = what_stays
        self._old = []
        self._old_length = 0

    def _saving_on(self, result: StoredResult) -> int:
        return self._length_of(result) - result.length_when_shown(0)

    def _length_of(self, result: StoredResult) -> int:
        return result.length_when_shown(self._changes.get(result.handle, self._shortened.get(result.handle)))
