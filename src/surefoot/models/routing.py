"""The client of a real model. At each request its id is resolved to an address, a key and a price."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from surefoot.errors import ModelRequestsBlockedError, ProviderError, UsageError
from surefoot.models import lessons, vendors
from surefoot.models.endpoint import Endpoint, KeyFunction, fits_header
from surefoot.models.failures import provider_words, room_within_rate_limit, smaller_cap
from surefoot.models.families import traits_of
from surefoot.models.media import UNKNOWN_TOKENS
from surefoot.models.mending import sendable
from surefoot.models.price_table import LARGEST_WINDOW, Listing, listing_of, look_up, own_table
from surefoot.models.prices import FREE, Pricing
from surefoot.models.providers.backends import open_backend
from surefoot.models.request import DEFAULT_CAP, Messages, OnText, Request
from surefoot.models.retries import REFUSED, Retries, gate_for
from surefoot.models.terms import terms_of, usual_terms, with_price_limit
from surefoot.types import Json, ModelSettings, Reply

_MOST_MENDS = 6  # Of one request, within one attempt.
_HIGHEST_MARKUP = 1600  # Percent of the known price, up to which a gateway's host is looked for.
_LARGE_INPUT = 100_000  # Below this the window is not worth looking up.
_blocks: list[object] = []  # One for each `block_requests` that is open.


@contextmanager
def block_requests() -> Iterator[None]:
    """Refuse to ask real models, in every thread."""
    _blocks.append(None)
    try:
        yield
    finally:
        _blocks.pop()


def requests_are_blocked() -> bool:
    """Whether a `block_requests` is open."""
    return bool(_blocks)


@dataclass(frozen=True, slots=True, repr=False)
class Options:
    """What the user gave to a Model."""

    base_url: str
    key: str | KeyFunction
    price: Pricing | None
    headers: dict[str, str]
    timeout: float | None
    retry_for: float
    context_window: int | None


class _Route:
    """What a Model comes to under the present environment variables. It is made anew when they change."""

    def __init__(self, source: tuple[object, ...], at: Endpoint, missing_key: str | None) -> None:
        self.source = source  # All that it was made from.
        self.at = at
        self.backend = open_backend(at)
        self.terms = usual_terms(at)
        self.place = (at.url, at.name, hash(at.key) if isinstance(at.key, str) else 0)  # Rate limits go by these.
        self.missing_key = missing_key  # The error's message, if a key is needed and there is none.
        self._listing: Listing | None = None
        self._listed_by: object = None

    def listing(self) -> Listing:
        """The model's entry in the price table that is in force."""
        table = own_table()
        if self._listing is None or self._listed_by is not table:
            self._listing = self._look_up()
            self._listed_by = table
        return self._listing

    def _look_up(self) -> Listing:
        at = self.at
        if at.vendor.id == "local":
            return Listing(FREE, None)
        if at.vendor.id == "anyllm":
            return look_up(*vendors.split_anyllm_name(at.name))
        return listing_of(at.vendor, at.name, at.url)


class RoutingClient:
    """The `Client` of every model but the test models."""

    def __init__(self, id: str, options: Options) -> None:
        self.default_cap = DEFAULT_CAP
        self._id = id
        self._options = options
        self._last_route: _Route | None = None

    def __deepcopy__(self, memo: object) -> "RoutingClient":
        return RoutingClient(self._id, self._options)  # A key function may belong to a credential that holds a lock.

    @property
    def id(self) -> str:
        try:
            return vendors.choose() if self._id == "auto" else self._id
        except UsageError:
            return self._id

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        if _blocks:
            raise ModelRequestsBlockedError(
                f"A request to {self.id} was blocked by block_model_requests(). Use a TestModel or FunctionModel."
            )
        route = self._route_with_key()
        at = route.at
        sent = settings
        if at.vendor.chooses_host and (pricing := self.pricing()):
            sent = with_price_limit(settings, pricing, at.traits.markup)
        messages, used_ids = sendable(messages)
        request = route.backend.prepare(messages, tools, sent, output, stream or at.traits.always_stream)
        request.used_ids = used_ids
        request.markup = at.traits.markup
        request.terms = terms_of(request, settings, at, route.terms)
        if request.input_bound > _LARGE_INPUT:
            request.input_bound = self._bound_within_window(route, request)
        return request

    def _bound_within_window(self, route: _Route, request: Request) -> int:
        """No more input can be billed than fits the window. The user's `context_window` can only raise that bound."""
        vendor = route.at.vendor
        listed = route.listing().window
        window = max(route.backend.window() or listed or LARGEST_WINDOW, self._options.context_window or 0)
        if request.media_tokens:  # What a model bills extra for pictures does not count against its window.
            window *= request.traits.image_scale
        if listed and vendor.prices in ("openai", "anthropic") and route.at.url == vendor.url:
            return min(request.input_bound, window)
        # Elsewhere a listed window may be rounded or out of date, so it stands in only for what cannot be measured.
        unknown, measured = divmod(request.input_bound, UNKNOWN_TOKENS)
        return max(measured, window * 21 // 20) if unknown else measured

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        """Make one attempt. A refusal is free, so a request that it teaches us to mend is sent again at once."""
        route = self._last_route
        if route is None or route.at.traits is not request.traits:
            raise ProviderError(f"The key or address of {self.id} changed before the request left.", retryable=True)
        mends = 0
        while True:
            try:
                return await route.backend.send(request, max_tokens, on_text)
            except ProviderError as error:
                mends += 1
                if error.status not in (*REFUSED, 429) or error.retryable or mends > _MOST_MENDS:
                    raise
                if smaller := self._cap_within_rate_limit(error, request, max_tokens):
                    max_tokens = smaller
                elif self._learn_to_reserve_anew(route, error, request, max_tokens):
                    raise ProviderError(error.message, error.status, retryable=True, retry_after=0) from None
                elif not lessons.learn(error, request, route.at.vendor):
                    raise
            request.stream = on_text is not None or request.traits.always_stream
            request = request.prepared_again(route.backend.prepare)

    def _cap_within_rate_limit(self, error: ProviderError, request: Request, cap: int) -> int | None:
        """A lower cap, if the provider counts the cap against a limit of tokens a minute that it alone passes."""
        found = None if request.settings.max_tokens else room_within_rate_limit(provider_words(error), cap)
        if not found:
            return None
        limit, room = found
        self.default_cap = min(self.default_cap, limit // 2)  # One long prompt must not lower it further for good.
        return min(room, self.default_cap)

    def _learn_to_reserve_anew(self, route: _Route, error: ProviderError, request: Request, cap: int) -> bool:
        """Learn from a refusal whose remedy changes what has to be reserved. Returns whether this is one."""
        traits = request.traits
        refusal = provider_words(error)
        smaller = None if request.settings.max_tokens else smaller_cap(error, cap)
        if smaller and smaller >= request.min_cap:
            self.default_cap = min(self.default_cap, smaller)
            return True
        if re.search(r"(?i)service.?tier", refusal) and b'"service_tier":"default"' in request.body:
            traits.takes_tier = False
            return True
        if route.at.vendor.chooses_host and re.search(r"(?i)max.?price", refusal):
            if any(request.terms.host_limit) or request.markup >= _HIGHEST_MARKUP:
                return False
            traits.markup = max(traits.markup, 2 * request.markup)  # No host is as cheap as the table says.
            return True
        return False

    def pricing(self) -> Pricing | None:
        return self._options.price or (self._last_route or self._route()).listing().pricing

    def window(self) -> int | None:
        route = self._route()
        chosen = self._options.context_window
        if loaded := route.backend.window():  # A local model's, which nothing can pass.
            return min(loaded, chosen or loaded)
        return chosen or route.listing().window

    def retries(self, *, has_fallback: bool) -> Retries:
        try:
            gate = gate_for((self._last_route or self._route()).place)
        except UsageError:  # `prepare` reports it, unless it has something to say first.
            return Retries()
        patient = not has_fallback
        return Retries(gate, self._options.retry_for, patient)

    def check(self) -> None:
        self._route_with_key()

    def _route_with_key(self) -> _Route:
        route = self._route()
        if route.missing_key:
            raise UsageError(route.missing_key)
        return route

    def _route(self) -> _Route:
        options = self._options
        id = vendors.choose() if self._id == "auto" else self._id
        provider, _, name = id.partition("/")
        vendor = vendors.VENDORS[provider]
        url = options.base_url or vendors.first_set(vendor.url_variables)
        key = options.key or vendors.first_set(vendor.key_variables)
        token = "" if key else vendors.first_set(vendor.token_variables)
        headers = {}
        for header, variable in vendor.header_variables:
            if value := os.environ.get(variable, "").strip():
                headers[header] = value
        source = (id, url, key, token, headers)
        if self._last_route and self._last_route.source == source:
            return self._last_route

        missing_key = None
        if vendor.needs_key and not (key or token or options.base_url or options.headers):
            missing_key = f"{id} needs an API key. Set {' or '.join(vendor.key_variables)}, or pass Model(api_key=...)."
        if vendor.url_variables:
            url = vendors.full_url(vendor, url)
            vendor = vendors.behind(vendor, name, url)
        if not vendor.header_variables:  # Another vendor answers there, and is not told of the account.
            headers = {}
        if not all(map(fits_header, (key if isinstance(key, str) else "", token, *headers.values()))):
            raise UsageError(
                f"The API key or account id for {id} holds a line break or a character outside ASCII. Copy it again."
            )
        at = Endpoint(
            vendor,
            name,
            url,
            key or token,
            is_token=bool(token) or callable(key),
            headers=headers | options.headers,
            timeout=options.timeout,
            own_price=options.price is not None,
            traits=traits_of(name),
        )
        self._last_route = _Route(source, at, missing_key)
        return self._last_route
