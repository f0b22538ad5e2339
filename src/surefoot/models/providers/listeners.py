"""Passing a reply's text and reasoning to the caller while it arrives."""

from collections.abc import Awaitable

from surefoot.callbacks import resolved
from surefoot.models.providers.reader import Reader
from surefoot.models.request import OnText
from surefoot.types import Reply


class Listeners:
    """The caller's `on_text` and the request's `on_reasoning`, with how much each has been given."""

    def __init__(self, reader: Reader, on_text: OnText | None) -> None:
        self._reader = reader
        self._on_text = on_text
        self._characters_passed = 0
        self._thoughts_passed = 0

    def pass_text(self, text: str) -> Awaitable[object] | None:
        """Pass on one piece. This runs for every few characters, so it is no coroutine: await its result, if any."""
        self._characters_passed += len(text)
        return self._on_text(text) if self._on_text else None

    async def pass_reasoning(self) -> None:
        """Pass on the reasoning that the reader has collected since the last time."""
        on_reasoning = self._reader.request.on_reasoning
        new = self._reader.reasoning[self._thoughts_passed :]
        self._thoughts_passed += len(new)
        if new and on_reasoning:
            await resolved(on_reasoning("".join(new)))

    async def finish(self, reply: Reply) -> None:
        """Pass on whatever the finished reply holds that was not streamed."""
        if reply.reasoning:
            await self.pass_reasoning()
        if self._on_text and (rest := reply.text[self._characters_passed :]):
            await resolved(self._on_text(rest))
