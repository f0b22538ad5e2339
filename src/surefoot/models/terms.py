"""Finding what can make a request dearer than its model's price, and asking the provider for no more than that."""

import math
from dataclasses import replace
from urllib.parse import urlsplit

from surefoot.models.billing import REGIONAL
from surefoot.models.endpoint import Endpoint
from surefoot.models.media import PAGE_TOKENS, UNKNOWN_TOKENS
from surefoot.models.prices import Pricing
from surefoot.models.request import Request, Terms
from surefoot.types import Json, ModelSettings

_AZURE = 120  # Percent of the global price, in the dearest data zone. A reply does not say where it was made.
_PAGE_FEE = 5 * 10**9  # Picodollars. OpenRouter has a PDF read by OCR for a model that cannot read it.
_ANOTHER_MODEL = "Use another model, or lift the budget with cost_budget=math.inf."


def with_price_limit(settings: ModelSettings, pricing: Pricing, markup: int) -> ModelSettings:
    """Settings that keep OpenRouter from choosing a host that costs more than is reserved."""
    extra = settings.extra or {}
    routing = extra.get("provider", {}) if isinstance(extra, dict) else None
    users_limit = routing.get("max_price", {}) if isinstance(routing, dict) else None
    tier = pricing.first_tier()
    if routing is None or not isinstance(users_limit, dict) or not tier.output:
        return settings
    # From picodollars a token and a percentage to dollars a million.
    limit = {"prompt": tier.input * markup / 10**8, "completion": tier.output * markup / 10**8}
    return replace(settings, extra=extra | {"provider": routing | {"max_price": limit | users_limit}})


def usual_terms(at: Endpoint) -> Terms:
    """The terms of a request with no files and no `extra`."""
    vendor = at.vendor
    is_regional_openai = (urlsplit(at.url).hostname or "").endswith(".api.openai.com")
    uncapped = (f"The reasoning of {at.id} is billed but not held to the output cap", _ANOTHER_MODEL)
    return Terms(
        own_price=at.own_price,
        percent=REGIONAL if is_regional_openai and not at.own_price else 100,
        unseen_percent=_AZURE if vendor.id == "azure" and not at.own_price else 100,
        maybe_regional=vendor.protocol == "anthropic",
        has_tiers=vendor.has_tiers,
        states_cost=vendor.chooses_host,
        unbounded=uncapped if at.traits.uncapped_reasoning else None,
    )


def terms_of(request: Request, asked: ModelSettings, at: Endpoint, terms: Terms) -> Terms:
    """The terms of this request, given the usual ones. `asked` are the settings as the user gave them."""
    # Asking for the usual tier is not proof of getting it, so the dearer one is reserved until a reply has shown it.
    if terms.has_tiers and (at.traits.billed_tier != "usual" or not at.traits.takes_tier):
        terms = replace(terms, any_tier=True)
    if terms.unbounded and request.effort == "none":
        terms = replace(terms, unbounded=None)
    if asked.extra:
        terms = _with_extra(terms, asked.extra, at)
    if request.media_tokens and at.vendor.chooses_host:
        if request.media_tokens >= UNKNOWN_TOKENS:
            problem = f"{at.id} may charge for each page of a PDF, and this one's pages cannot be counted"
            return replace(terms, unbounded=(problem, "Pass the PDF's bytes, or use the model's own provider."))
        terms = replace(terms, fee=math.ceil(request.media_tokens / PAGE_TOKENS) * _PAGE_FEE)
    return terms


def _with_extra(terms: Terms, extra: Json, at: Endpoint) -> Terms:
    if any(isinstance(value, dict) and value.get("ttl") in ("1h", "12h") for value in extra.values()):
        terms = replace(terms, long_cache=True)
    if extra.keys() & {"service_tier", "serviceTier"}:
        tier = extra.get("service_tier") or extra.get("serviceTier") or "auto"
        is_left_to_account = terms.has_tiers and tier == "auto"
        terms = replace(terms, any_tier=terms.any_tier or is_left_to_account, price_covers_tier=at.own_price)
    region = extra.get("inference_geo")
    if region and (region == "global" or at.own_price):
        terms = replace(terms, maybe_regional=False)
    if at.vendor.chooses_host and "provider" in extra:
        try:
            limit = extra["provider"].get("max_price", {})
            host_limit = (_picodollars(limit.get("prompt", 0)), _picodollars(limit.get("completion", 0)))
        except (AttributeError, TypeError, ValueError, OverflowError):
            problem = f"Without provider.max_price, {at.id} may choose a host at any price"
            return replace(terms, unbounded=(problem, "Leave it out of extra, or give it in dollars per million."))
        terms = replace(terms, host_limit=host_limit)
    return terms


def _picodollars(dollars_per_million: float | str) -> int:
    """The price of one token."""
    return round(float(dollars_per_million) * 10**6)
