"""A framework's own model client, as a `Client` whose attempts the kernel can reserve, cap, repeat and settle."""

import re
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic_core import to_json

from surefoot.blocks.foreign.request import ForeignRequest
from surefoot.blocks.foreign.stopping import in_providers_hands
from surefoot.callbacks import resolved
from surefoot.errors import ModelRequestsBlockedError, ProviderError, SurefootError, UnpricedModelError, UsageError
from surefoot.journal.codec import encode
from surefoot.kernel import Ending, ending_of
from surefoot.models import DEFAULT_CAP, FREE, Messages, OnText, Price, Pricing, Request, Retries, vendors
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import failure, smaller_cap
from surefoot.models.families import traits_of
from surefoot.models.media import token_bound
from surefoot.models.price_table import LARGEST_WINDOW, Listing, listing_of
from surefoot.models.request import HIDDEN_TOKENS, Terms
from surefoot.models.retries import REFUSED
from surefoot.models.routing import requests_are_blocked
from surefoot.models.terms import usual_terms
from surefoot.types import Json, ModelSettings, Reply, Usage

Prices = Mapping[str, Price]  # By a model's name.
# Makes one request with this cap on its output, and with the SDK's own retries off. The Reply's `provider_data` is the
# framework's own form of it, as JSON data.
Send = Callable[[int], Coroutine[object, object, Reply]]

_AN_IMAGE = {"type": "image_url", "image_url": {"url": "", "detail": "auto"}}
_OTHER_NAMES = {"google": "gemini", "google-gla": "gemini", "google_genai": "gemini", "mistralai": "mistral"}
_WAS_CUT = re.compile("reason='max_output_tokens'|length limit was reached")  # Some clients raise for such a reply.
_RAISES_THE_CAP = re.compile(r'"(max_(completion_|output_)?tokens":(\d|null)|n":(?!1\b)\d)')  # A null lifts it.


class UnboundedModelError(UsageError, UnpricedModelError):
    """A budget was set that an adapter cannot keep for this model."""


@dataclass(frozen=True, slots=True)
class ForeignModel:
    """Which model a framework is about to ask."""

    provider: str
    name: str
    url: str = ""
    is_fake: bool = False  # It is one of the framework's test models, and costs nothing.
    can_be_capped: bool = True  # The adapter knows how to cap its output and to switch off its SDK's retries.


class Tariff:
    """What one model costs, and what has been learnt about that from its replies."""

    def __init__(self, model: ForeignModel, price: Price | None) -> None:
        provider = _OTHER_NAMES.get(model.provider, model.provider)
        vendor = vendors.VENDORS.get(provider) or vendors.Vendor(provider, prices=provider)
        if model.url:
            vendor = vendors.behind(vendor, model.name, model.url)
        self.model = model
        self.id = f"{model.provider}/{model.name}"
        self.default_cap = DEFAULT_CAP
        self.traits = traits_of(model.name)
        self.terms = usual_terms(Endpoint(vendor, model.name, model.url, own_price=bool(price), traits=self.traits))

        listing = Listing(FREE, None) if model.is_fake else listing_of(vendor, model.name, model.url)
        self.pricing = Pricing.of(price) if price else listing.pricing
        self.window = listing.window

        if not model.can_be_capped:
            problem = f"The adapter cannot cap the output of {self.id}, or cannot switch off its client's retries"
            self.terms = replace(self.terms, unbounded=(problem, "Use another client, or cost_budget=math.inf."))
        elif vendor.chooses_host and not price:
            problem = f"{self.id} may be served by a host at any price"
            self.terms = replace(self.terms, unbounded=(problem, self.how_to_price))
        self.terms = replace(self.terms, states_cost=False)

    @property
    def how_to_price(self) -> str:
        return f"Give the adapter prices={{{self.model.name!r}: Price(input, output)}}, in dollars per million tokens."

    def terms_for(self, prompt: ForeignRequest) -> Terms:
        """The terms of one request. Its settings may ask for a dearer tier or cache, or overrule the cap."""
        terms = self.terms
        settings = to_json(prompt.settings, fallback=str).decode() if prompt.settings else ""
        names_a_tier = re.search(r'(service_tier|speed)":"(?!default|flex|standard)', settings)
        if names_a_tier or (terms.has_tiers and self.traits.billed_tier != "usual"):
            terms = replace(terms, any_tier=True)
        if '"1h"' in settings:
            terms = replace(terms, long_cache=True)
        if _RAISES_THE_CAP.search(settings):
            problem = f"The settings for {self.id} ask for several replies, or overrule the cap on its output"
            terms = replace(terms, unbounded=(problem, "Leave out n, and set max_tokens in the usual way."))
        return terms


class ForeignClient:
    """The `Client` for one call of a framework's model."""

    def __init__(self, tariff: Tariff, prompt: ForeignRequest, send: Send, *, budget_is_chosen: bool) -> None:
        self.id = tariff.id
        self.default_cap = tariff.default_cap
        self._tariff = tariff
        self._prompt = prompt
        self._send = send
        self._budget_is_chosen = budget_is_chosen

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        tariff = self._tariff
        prompt = self._prompt
        if requests_are_blocked() and not tariff.model.is_fake:
            raise ModelRequestsBlockedError(f"A request to {self.id} was blocked by block_model_requests().")
        _refuse_tools_in(prompt.settings)
        request = Request(messages, tools, settings, output, stream, tariff.traits, tariff.terms_for(prompt))
        self._check_that_the_budget_can_be_kept(request.terms)
        request.markup = tariff.traits.markup
        request.media_tokens = prompt.images and prompt.images * token_bound(_AN_IMAGE, tariff.traits)
        text_bytes = len(encode([tools, output])) + prompt.message_bytes + prompt.reasoning_bytes
        request.input_bound = text_bytes + request.media_tokens + HIDDEN_TOKENS  # No token is shorter than a byte.
        if not prompt.is_measurable:
            request.input_bound = max(request.input_bound, tariff.window or LARGEST_WINDOW)
        return request

    def _check_that_the_budget_can_be_kept(self, terms: Terms) -> None:
        """Under the default budget the kernel only warns, as it does for Surefoot's own models."""
        pricing = self._tariff.pricing
        if not self._budget_is_chosen:
            return
        if pricing is None:
            problem, remedy = f"No price is known for {self.id}", self._tariff.how_to_price
        elif terms.unbounded and pricing.first_tier().output:
            problem, remedy = terms.unbounded
        else:
            return
        raise UnboundedModelError(f"{problem}, so cost_budget or a Budget cannot be kept. {remedy}")

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        if self._prompt.has_shown_text:
            raise ProviderError(f"The streamed reply of {self.id} was cut by its share of the budget. Resume the run.")
        try:
            reply = await self._send(max_tokens)
        except SurefootError:
            raise
        except Exception as error:
            is_our_cap = max_tokens < (request.settings.max_tokens or self.default_cap)
            if is_our_cap and _WAS_CUT.search(str(error)):  # The kernel then reports it as the budget's doing.
                return Reply(finish="length", usage=Usage(request.input_bound // 4, max_tokens, estimated=True))
            if (judged := self._judge(error, max_tokens)) is None:
                raise
            raise judged from error
        if not reply.usage.input_tokens:
            reply.usage = Usage(request.input_bound // 4, len(reply.text) // 4, estimated=True)
        elif reply.usage.output_tokens >= max_tokens:
            reply.finish = "length"
        if on_text and reply.text:
            await resolved(on_text(reply.text))
        return reply

    def _judge(self, error: Exception, cap: int) -> ProviderError | None:
        """Whether a failed attempt may be billed, and may be repeated. None if the provider was not the cause."""
        answered = next((cause for cause in _causes(error) if _status_of(cause)), None)
        ending = ending_of(error)
        if answered:
            headers = getattr(getattr(answered, "response", None), "headers", None)
            judged = failure(self.id, _status_of(answered), getattr(answered, "body", None) or str(error), headers)
        elif ending is Ending.FAILED:
            return None
        else:
            message = f"{self.id} did not answer: {type(error).__name__}: {error}"
            judged = ProviderError(message, retryable=True, billed=ending is Ending.IN_DOUBT, outage=True)

        is_about_our_cap = judged.status in REFUSED and not self._prompt.max_tokens
        if is_about_our_cap and (smaller := smaller_cap(judged, cap)):
            self.default_cap = self._tariff.default_cap = smaller
            return ProviderError(judged.message, judged.status, retryable=True, retry_after=0)
        if self._prompt.has_shown_text:
            judged.billed = True
        if self._prompt.has_shown_text or self._tariff.model.is_fake:
            judged.retryable = False
        return judged

    def window(self) -> int | None:
        return self._tariff.window

    def pricing(self) -> Pricing | None:
        return self._tariff.pricing

    def retries(self, *, has_fallback: bool) -> Retries:
        return Retries()  # No busy provider is waited out: the framework may have another model to turn to.

    def check(self) -> None:
        """The framework's client reports a missing key by itself."""


def _refuse_tools_in(settings: Mapping[str, object]) -> None:
    """Raise UsageError for settings that give the model tools, which its framework then knows nothing of."""
    for name, value in settings.items():
        if name in ("extra_body", "model_kwargs") and isinstance(value, Mapping):
            _refuse_tools_in(value)
        elif name in ("tools", "mcp_servers", "web_search_options") and value not in (None, []):
            raise UsageError(in_providers_hands(f"What the model's settings have under {name}"))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and what it was raised from, the innermost first. That is the SDK's, which knows most."""
    chain: list[BaseException] = []
    while error and error not in chain:
        chain.append(error)
        error = error.__cause__
    return reversed(chain)


def _status_of(error: BaseException) -> int:
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) and status >= 400 else 0
