"""What the kernel needs of a model, and what a provider's code has to offer for it."""

from collections.abc import Sequence
from typing import Protocol

from surefoot.models.prices import Pricing
from surefoot.models.request import Messages, OnText, Request
from surefoot.models.retries import Retries
from surefoot.types import Json, ModelSettings, Reply


class Backend(Protocol):
    """One way of reaching one model: over HTTP, through any-llm, or inside this process."""

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        """Build a request and bound its input tokens. Nothing is sent."""

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        """Make one attempt. A streamed reply's text goes to `on_text` piece by piece."""

    def window(self) -> int | None:
        """The context window in tokens, if it is known."""


class Client(Backend, Protocol):
    """The working side of a `Model`, which `client_of` gives. It is no part of the public API."""

    default_cap: int  # The output cap to ask for when the settings name none.

    @property
    def id(self) -> str:
        """`provider/name`."""

    def pricing(self) -> Pricing | None:
        """The model's rates, if they are known. After `prepare`, they are those that hold for that request."""

    def retries(self, *, has_fallback: bool) -> Retries:
        """The rules for repeating the attempts at one call."""

    def check(self) -> None:
        """Raise UsageError if no request could be made, for instance for want of a key."""
