"""The client of a real model: its id is resolved at each request to a place, a key and a price."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from surefoot.errors import ModelRequestsBlockedError, ProviderError, UsageError
from surefoot.models import vendors
from surefoot.models.backends import Endpoint, open_backend
from surefoot.models.client import Backend, OnText
from surefoot.models.failures import smaller_cap
from surefoot.models.media import MINI_SCALE, UNKNOWN_TOKENS
from surefoot.models.mending import sendable
from surefoot.models.prices import FREE, Pricing, look_up
from surefoot.models.request import DEFAULT_CAP, Messages, Request
from surefoot.types import Json, ModelSettings, Reply

_LARGE_INPUT = 100_000  # Below this the window is not worth looking up.
_LARGEST_WINDOW = 2**21
_blocks: list[object] = []


@contextmanager
def block_requests() -> Iterator[None]:
    """Refuse to ask real models, in every thread."""
    _blocks.append(None)
    try:
        yield
    finally:
        _blocks.pop()


@dataclass(repr=False)
class _Route:
    """What a Model comes to under the present environment."""

    source: tuple[str, str, str]  # The id, base URL and key that it was made from.
    endpoint: Endpoint
    backend: Backend

    @cached_property
    def listed(self) -> tuple[Pricing | None, int | None]:
        vendor, name = self.endpoint.vendor, self.endpoint.name
        if vendor.id == "local" or (
            vendor.id == "ollama" and vendors.is_loopback(self.endpoint.url) and not name.endswith(("-cloud", ":cloud"))
        ):
            return FREE, None
        if vendor.id == "anyllm":
            provider, _, name = name.replace(":", "/", "/" not in name).partition("/")
            return look_up(provider, name)
        return look_up(vendor.prices, name.removeprefix("models/")) if vendor.prices else (None, None)


class RoutingClient:
    def __init__(
        self, id: str, base_url: str, api_key: str, price: Pricing | None, headers: dict[str, str], timeout: float
    ) -> None:
        self.default_cap = DEFAULT_CAP
        self._id, self._base_url, self._api_key = id, base_url, api_key
        self._price, self._headers, self._timeout = price, headers, timeout
        self._last: _Route | None = None

    @property
    def id(self) -> str:
        try:
            return vendors.choose() if self._id == "auto" else self._id
        except UsageError:
            return self._id

    @id.setter
    def id(self, id: str) -> None:
        self._id = id

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        if _blocks:
            raise ModelRequestsBlockedError(
                f"A request to {self.id} was blocked by block_model_requests(). Use a TestModel or FunctionModel."
            )
        route = self._route_with_key()
        request = route.backend.prepare(sendable(messages), tools, settings, output, stream)
        request.via = route.backend
        if request.input_bound > _LARGE_INPUT:
            request.input_bound = self._within_window(route, request)
        return request

    def _within_window(self, route: _Route, request: Request) -> int:
        vendor = route.endpoint.vendor
        # What gpt-4o-mini bills for pictures does not count against its window.
        scale = MINI_SCALE if request.media and "gpt-4o-mini" in route.endpoint.name else 1
        window = (self.window() or _LARGEST_WINDOW) * scale
        if vendor.prices in ("openai", "anthropic") and route.endpoint.url == vendor.url and route.listed[1]:
            return min(request.input_bound, window)
        # Elsewhere a listed window may be rounded or out of date, so it stands in only for what cannot be measured.
        unknown, measured = divmod(request.input_bound, UNKNOWN_TOKENS)
        return max(measured, window * 21 // 20) if unknown else measured

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        try:
            reply: Reply = await request.via.send(request, max_tokens, on_text)
        except ProviderError as error:
            smaller = error.status in (400, 422) and not request.settings.max_tokens and smaller_cap(error, max_tokens)
            if not smaller or smaller < request.min_cap:
                raise
            self.default_cap = min(self.default_cap, smaller)
            raise ProviderError(error.message, error.status, retryable=True, retry_after=0) from None
        return reply

    def pricing(self) -> Pricing | None:
        return self._price or self._route().listed[0]

    def window(self) -> int | None:
        route = self._route()
        return route.backend.window() or route.listed[1]

    def check(self) -> None:
        self._route_with_key()

    def _route_with_key(self) -> _Route:
        route = self._route()
        if not route.source[2] and not self._base_url and not self._headers:
            vendor = vendors.split_id(route.source[0])[0]
            if vendor.needs_key:
                variable = " or ".join(vendor.key_variables)
                raise UsageError(f"{self.id} needs an API key. Set {variable}, or pass Model(api_key=...).")
        return route

    def _route(self) -> _Route:
        id = vendors.choose() if self._id == "auto" else self._id
        provider, _, name = id.partition("/")
        vendor = vendors.VENDORS[provider]
        url = self._base_url or vendors.first_set(vendor.url_variables)
        key = self._api_key or vendors.first_set(vendor.key_variables)
        source = id, url, key
        if self._last and self._last.source == source:
            return self._last
        if not fits_header(key):
            raise UsageError(f"The API key for {id} holds a line break or a character outside ASCII. Copy it again.")
        if vendor.url_variables:
            url = vendors.full_url(vendor, url)
            vendor = vendors.behind(vendor, name, url)
        endpoint = Endpoint(vendor, name, url, key, self._headers, self._timeout, own_price=bool(self._price))
        self._last = route = _Route(source, endpoint, open_backend(endpoint))
        return route


def fits_header(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isprintable()
