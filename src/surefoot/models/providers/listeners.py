"""Passing a reply's text and reasoning to the caller while it arrives."""

from collections.abc import Awaitable

from surefoot.callbacks import resolved
from surefoot.models.providers.reader import Reader
from surefoot.models.request import OnText
from surefoot.types import Reply


class Listeners:
    """The caller's `on_text` and the request's `on_reasoning`, with how much each has been given."""

    __slots__ = ("_characters_passed", "_on_text", "_reader", "_thoughts_passed")

    def __init__(self, reader: Reader, on_text: OnText | None) -> None:
        self._reader = reader
        self._on_text = on_text
        self._characters_passed = 0
        self._thoughts_passed = 0

    def pass_on(self, text: str | None) -> Awaitable[object] | None:
        """Pass on any reasoning that the reader has collected since the last time, and then this text.

        This runs for every few characters, so it is no coroutine: await its result, if it has one.
        """
        if len(self._reader.reasoning) > self._thoughts_passed:
            return self._pass_reasoning_then(text)
        if not text or not self._on_text:
            return None
        self._characters_passed += len(text)
        return self._on_text(text)

    async def _pass_reasoning_then(self, text: str | None) -> None:
        new = self._reader.reasoning[self._thoughts_passed :]
        self._thoughts_passed += len(new)
        if on_reasoning := self._reader.request.on_reasoning:
            await resolved(on_reasoning("".join(new)))
        await resolved(self.pass_on(text))

    async def finish(self, reply: Reply) -> None:
        """Pass on whatever the finished reply holds that was not streamed."""
        await resolved(self.pass_on(reply.text[self._characters_passed :]))
