"""Models: one attempt at one reply, in each provider's own protocol. The kernel pays for and repeats attempts."""

from surefoot.models.billing import Quote, quote_for
from surefoot.models.caching import mark_static_instructions, occasional_tool
from surefoot.models.client import Client
from surefoot.models.media import attachment
from surefoot.models.model import Model, ModelWithClient, client_of, resolve_model, schema_problems
from surefoot.models.prices import FREE, Price, Pricing
from surefoot.models.request import DEFAULT_CAP, Messages, OnText, Request
from surefoot.models.retries import Retries
from surefoot.models.routing import block_requests

__all__ = [
    "DEFAULT_CAP",
    "FREE",
    "Client",
    "Messages",
    "Model",
    "ModelWithClient",
    "OnText",
    "Price",
    "Pricing",
    "Quote",
    "Request",
    "Retries",
    "attachment",
    "block_requests",
    "client_of",
    "mark_static_instructions",
    "occasional_tool",
    "quote_for",
    "resolve_model",
    "schema_problems",
]
