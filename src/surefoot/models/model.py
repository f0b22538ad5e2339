"""`Model`: the public face of a model. Its `Client` does the work."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any

from surefoot.errors import UsageError
from surefoot.models import vendors
from surefoot.models.client import Client
from surefoot.models.endpoint import KeyFunction, fits_header
from surefoot.models.prices import Price, Pricing
from surefoot.models.providers.backends import PROTOCOLS
from surefoot.models.request import OnText
from surefoot.models.retries import RETRY_FOR
from surefoot.models.routing import Options, RoutingClient
from surefoot.types import Json, ModelSettings, Reply


class Model:
    """A language model, and how to reach it. Building one needs no key and opens nothing.

    Args:
        id: `provider/name`, such as "anthropic/claude-haiku-4-5", or "auto" for the first provider whose key is set.
        base_url: The provider's address, in place of its environment variable or its usual one.
        api_key: A key in place of the environment's, or a function that gives one before each request.
        price: What its tokens cost, in place of the price table's entry.
        headers: More HTTP headers for each request.
        timeout: How long the provider may be silent. Unset, it grows with the output cap.
        retry_for: How long a busy provider is waited out.
        context_window: How many tokens it can take, in place of the table's figure. A long transcript is shortened to
            fit this.

    Raises:
        UsageError: For an unknown provider, or an argument of the wrong kind.
    """

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | KeyFunction | None = None,
        price: Price | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | timedelta | None = None,
        retry_for: float | timedelta = RETRY_FOR,
        context_window: int | None = None,
    ) -> None:
        if id != "auto":
            vendor, name = vendors.split_id(id)
            id = f"{vendor.id}/{name}"
        elif base_url or api_key:
            raise UsageError("'auto' takes no base_url or api_key, since it may pick any provider. Name the model.")
        if not isinstance(price, Price | None):
            raise UsageError(f"price must be a Price(input, output), in dollars per million tokens, not {price!r}.")
        timeout_seconds = None if timeout is None else _seconds(timeout, "timeout")
        if timeout_seconds in (0, math.inf):
            raise UsageError(f"timeout must be a number of seconds above zero, not {timeout!r}.")
        if not isinstance(base_url, str | None) or not (isinstance(api_key, str | None) or callable(api_key)):
            raise UsageError("base_url and api_key must be strings. api_key may also be a function that returns one.")
        if context_window is not None and (type(context_window) is not int or context_window < 1):
            raise UsageError(f"context_window must be a whole number of tokens above zero, not {context_window!r}.")
        options = Options(
            base_url=base_url or "",
            key=api_key if callable(api_key) else (api_key or "").strip(),
            price=Pricing.of(price) if price else None,
            headers=_checked_headers(headers or {}),
            timeout=timeout_seconds,
            retry_for=_seconds(retry_for, "retry_for"),
            context_window=context_window,
        )
        self._client: Client = RoutingClient(id, options)

    @property
    def id(self) -> str:
        """`provider/name`. For "auto", the model that it stands for now, if any."""
        return self._client.id

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    async def ask(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Any] = (),
        settings: ModelSettings | None = None,
        on_text: OnText | None = None,
    ) -> Reply:
        """Make one attempt at a reply, with no retries, budget, guards or journal.

        Args:
            messages: OpenAI-shaped chat messages.
            tools: Tools made with `@tool`, or dicts with a name and parameters. Their calls are returned, not run.
            settings: Options of the request.
            on_text: If given, the reply is streamed, and this gets its text piece by piece. It may be async.

        Returns:
            The whole reply, with its usage.

        Raises:
            ProviderError: If the provider refuses, cannot be reached, or sends no whole reply.
            UsageError: If the request cannot be made, as for want of a key.
        """
        if isinstance(messages, str | Mapping):
            raise UsageError('messages must be a list, such as [{"role": "user", "content": "Hello"}].')
        settings = settings or ModelSettings()
        client = self._client
        request = client.prepare(list(messages), [_spec(tool) for tool in tools or ()], settings, None, bool(on_text))
        return await client.send(request, settings.max_tokens or max(client.default_cap, request.min_cap), on_text)


class ModelWithClient(Model):
    """The base of models that bring a client of their own, as the test models do."""

    def __init__(self, client: Client) -> None:
        self._client = client


def client_of(model: Model) -> Client:
    """The working side of a model."""
    return model._client


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    checked = dict(headers)
    for name, value in checked.items():
        if not re.fullmatch(r"[\w.-]+", str(name), re.ASCII) or not fits_header(value):
            raise UsageError(f"The header {name!r} must have a plain name, and one line of ASCII as its value.")
    return checked


def _seconds(duration: object, name: str) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise UsageError(f"{name} must be a number of seconds or a timedelta, and not negative. It is {duration!r}.")
    return seconds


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
        raise UsageError(f"A model is an id such as 'openai/gpt-5.4-mini', a Model or a test model, not {model!r}.")
    return _by_id(model)


def schema_problems(model: Model, tools: Sequence[Any]) -> list[str]:
    """What this model's provider would refuse in these tools, one line each."""
    vendor = vendors.VENDORS.get(model.id.partition("/")[0])
    protocol = vendor.protocol if vendor and vendor.key_variables else "chat"
    pattern = PROTOCOLS[protocol].tool_name
    problems = []
    for spec in map(_spec, tools):
        name = spec["name"]
        schema = spec.get("parameters") or {"type": "object"}
        if not pattern.fullmatch(name):
            problems.append(f"Tool {name!r}: {model.id} takes only names that match {pattern.pattern}.")
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum"}:
            problems.append(f"Tool {name!r}: its parameters must be one plain object schema.")
        if protocol == "anthropic":
            odd = [key for key in schema.get("properties", ()) if not re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII)]
            problems += [f"Tool {name!r}: {model.id} refuses the parameter name {key!r}." for key in odd]
    if len(tools) > 128 and protocol == "chat":
        problems.append(f"{model.id} takes at most 128 tools, not {len(tools)}.")
    return problems
