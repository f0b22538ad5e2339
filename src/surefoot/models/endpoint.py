"""Where one model is asked, with which key, and for how long."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from surefoot.callbacks import resolved
from surefoot.errors import ProviderError, UsageError
from surefoot.models.families import Traits
from surefoot.models.vendors import Vendor

KeyFunction = Callable[[], str | Awaitable[str]]

SHORTEST_TIMEOUT = 300.0
_SLOWEST = 27  # Output tokens a second. It gives a reply of the default cap ten minutes.


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """One model at one address. It has no repr, since it holds the key."""

    vendor: Vendor
    name: str
    url: str = ""
    key: str | KeyFunction = ""
    is_token: bool = False  # The key is a bearer token, which some vendors take in another header.
    headers: dict[str, str] = field(default_factory=dict)
    timeout: float | None = None
    own_price: bool = False
    traits: Traits = field(default_factory=Traits)

    @property
    def id(self) -> str:
        return f"{self.vendor.id}/{self.name}"

    def timeout_for(self, cap: int) -> float:
        """How long the provider may be silent. A model that reasons can be, until it has used its whole cap."""
        return self.timeout or max(SHORTEST_TIMEOUT, cap // _SLOWEST)

    async def current_key(self) -> str:
        """The key for the next request. Raises ProviderError if the user's function for it fails."""
        if isinstance(self.key, str):
            return self.key
        try:
            async with asyncio.timeout(self.timeout or SHORTEST_TIMEOUT):
                # A plain function may go to the network for its token, and must not hold up the other runs.
                key = self.key() if inspect.iscoroutinefunction(self.key) else await asyncio.to_thread(self.key)
                key = await resolved(key)
        except Exception as error:
            # Its message may hold a secret, and this one is stored.
            message = f"The api_key function of {self.id} failed with {type(error).__name__}."
            raise ProviderError(message, retryable=True) from error
        if not isinstance(key, str) or not key.strip() or not fits_header(key.strip()):
            got = "other text" if isinstance(key, str) else type(key).__name__
            raise UsageError(f"The api_key function of {self.id} must return one line of ASCII, not {got}.")
        return key.strip()


def connect_timeout(timeout: float) -> float:
    """How long connecting may take. It is less than `timeout`, or a request that never left would count as billed."""
    return min(0.8 * timeout, 30)


def fits_header(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isprintable()
