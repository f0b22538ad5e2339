"""`Model`: an id, resolved at each request to a place, a key and a price."""

import importlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from surefoot.errors import ModelRequestsBlockedError, ProviderError, UsageError
from surefoot.models import vendors
from surefoot.models.failures import smaller_cap
from surefoot.models.media import MINI_SCALE, UNKNOWN_TOKENS
from surefoot.models.prices import FREE, Price, Pricing, look_up
from surefoot.models.protocol import Request
from surefoot.models.remote import OnText, Remote, UnknownRemote
from surefoot.models.vendors import Vendor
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
    vendor: Vendor
    name: str
    url: str
    backend: Any  # A Remote, Local or AnyLLM.

    @cached_property
    def listed(self) -> tuple[Pricing | None, int | None]:
        vendor = self.vendor
        if vendor.id == "local" or (
            vendor.id == "ollama" and vendors.is_loopback(self.url) and not self.name.endswith(("-cloud", ":cloud"))
        ):
            return FREE, None
        if vendor.id == "anyllm":
            provider, _, name = self.name.replace(":", "/", "/" not in self.name).partition("/")
            return look_up(provider, name)
        return look_up(vendor.prices, self.name.removeprefix("models/")) if vendor.prices else (None, None)


class Model:
    """A model, named `provider/name`. Building one needs no key and opens nothing."""

    _default_cap = 16_384
    _id = "model"
    _price: Pricing | None = None
    _last: _Route | None = None

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        price: Price | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 300,
    ) -> None:
        if id != "auto":
            vendor, name = vendors.split_id(id)
            id = f"{vendor.id}/{name}"
        elif base_url or api_key:
            raise UsageError("'auto' takes no base_url or api_key, since it may pick any provider. Name the model.")
        if not isinstance(price, Price | None):
            raise UsageError(f"price must be a Price(input, output), in dollars per million tokens, not {price!r}.")
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise UsageError(f"timeout must be a number of seconds above zero, not {timeout!r}.")
        if not isinstance(base_url, str | None) or not isinstance(api_key, str | None):
            raise UsageError("base_url and api_key must be strings.")
        self._headers = dict(headers or {})
        for header, value in self._headers.items():
            if not re.fullmatch(r"[\w.-]+", str(header), re.ASCII) or not _fits_header(value):
                raise UsageError(f"The header {header!r} must have a plain name, and one line of ASCII as its value.")
        self._id, self._base_url, self._api_key = id, base_url or "", (api_key or "").strip()
        self._price, self._timeout = Pricing.of(price) if price else None, timeout

    @property
    def id(self) -> str:
        """`provider/name`. For "auto", the model that it stands for now, if any."""
        try:
            return vendors.choose() if self._id == "auto" else self._id
        except UsageError:
            return self._id

    @id.setter
    def id(self, id: str) -> None:
        self._id = id

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    async def ask(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Any] = (),
        settings: ModelSettings | None = None,
        on_text: OnText | None = None,
    ) -> Reply:
        """Make one attempt, outside any budget. With `on_text` the reply is streamed to it piece by piece."""
        if isinstance(messages, str | Mapping):
            raise UsageError('messages must be a list, such as [{"role": "user", "content": "Hello"}].')
        settings = settings or ModelSettings()
        request = self._prepare(list(messages), [_spec(tool) for tool in tools or ()], settings, None, bool(on_text))
        return await self._send(request, settings.max_tokens or max(self._default_cap, request.min_cap), on_text)

    def _prepare(
        self, messages: Sequence[Any], tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        if _blocks:
            raise ModelRequestsBlockedError(
                f"A request to {self.id} was blocked by block_model_requests(). Use a TestModel or FunctionModel."
            )
        route = self._check_key()
        request: Request = route.backend.prepare(messages, tools, settings, output, stream)
        request.via = route.backend
        if request.input_bound > _LARGE_INPUT:
            request.input_bound = self._within_window(route, request)
        return request

    def _within_window(self, route: _Route, request: Request) -> int:
        # What gpt-4o-mini bills for pictures does not count against its window.
        scale = MINI_SCALE if request.media and "gpt-4o-mini" in route.name else 1
        window = (self._window() or _LARGEST_WINDOW) * scale
        if route.vendor.prices in ("openai", "anthropic") and route.url == route.vendor.url and route.listed[1]:
            return min(request.input_bound, window)
        # Elsewhere a listed window may be rounded or out of date, so it stands in only for what cannot be measured.
        unknown, measured = divmod(request.input_bound, UNKNOWN_TOKENS)
        return max(measured, window * 21 // 20) if unknown else measured

    async def _send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        try:
            reply: Reply = await request.via.send(request, max_tokens, on_text)
        except ProviderError as error:
            smaller = error.status in (400, 422) and not request.settings.max_tokens and smaller_cap(error, max_tokens)
            if not smaller or smaller < request.min_cap:
                raise
            self._default_cap = min(self._default_cap, smaller)
            raise ProviderError(error.message, error.status, retryable=True, retry_after=0) from None
        return reply

    def _pricing(self) -> Pricing | None:
        return self._price or self._route().listed[0]

    def _window(self) -> int | None:
        route = self._route()
        return route.backend.window() or route.listed[1]

    def _check_key(self) -> _Route:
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
        if self._last and self._last.source == (id, url, key):
            return self._last
        source = id, url, key
        if not _fits_header(key):
            raise UsageError(f"The API key for {id} holds a line break or a character outside ASCII. Copy it again.")
        backend: Any
        if vendor.id == "local":
            backend = _load("local", "Local")(name)
        elif vendor.id == "anyllm":
            backend = _load("anyllm", "AnyLLM")(name, url or None, key or None, self._headers or None, self._timeout)
        else:
            url = vendors.full_url(vendor, url)
            vendor = vendors.behind(vendor, name, url)
            protocol = _load(vendor.protocol, vendor.protocol.title())(vendor, name, own_price=bool(self._price))
            backend = (UnknownRemote if vendor.both_caps else Remote)(protocol, url, key, self._headers, self._timeout)
        self._last = route = _Route(source, vendor, name, url, backend)
        return route


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"surefoot.models.{module}"), name)


def _fits_header(value: Any) -> bool:
    return isinstance(value, str) and value.isascii() and value.isprintable()


def _spec(tool: Any) -> Json:
    spec = getattr(tool, "spec", tool)
    spec = spec.get("function", spec) if isinstance(spec, dict) else None
    if not isinstance(spec, dict) or not isinstance(spec.get("name"), str):
        raise UsageError(f"A tool must be made with @tool, or be a dict with name and parameters, not {tool!r}.")
    return spec


_by_id = lru_cache(256)(Model)


def resolve_model(model: str | Model) -> Model:
    """The Model for an id. The same id gives the same object, with what that has learnt."""
    if isinstance(model, Model):
        return model
    if not isinstance(model, str):
        raise UsageError(f"A model is an id such as 'openai/gpt-4o-mini', a Model or a test model, not {model!r}.")
    return _by_id(model)


def schema_problems(model: Model, tools: Sequence[Any]) -> list[str]:
    """What this model's provider would refuse in these tools, one line each."""
    vendor = vendors.VENDORS.get(model.id.partition("/")[0])
    spoken = vendor.protocol if vendor and vendor.key_variables else "chat"
    pattern = _load(spoken, spoken.title()).tool_name
    problems = []
    for spec in map(_spec, tools):
        name, schema = spec["name"], spec.get("parameters") or {"type": "object"}
        if not pattern.fullmatch(name):
            problems.append(f"Tool {name!r}: {model.id} takes only names that match {pattern.pattern}.")
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum"}:
            problems.append(f"Tool {name!r}: its parameters must be one plain object schema.")
        if spoken == "anthropic":
            odd = [key for key in schema.get("properties", ()) if not re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII)]
            problems += [f"Tool {name!r}: {model.id} refuses the parameter name {key!r}." for key in odd]
    if len(tools) > 128 and spoken == "chat":
        problems.append(f"{model.id} takes at most 128 tools, not {len(tools)}.")
    return problems
