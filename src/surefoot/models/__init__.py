"""Models: one attempt at one reply, in each provider's own protocol. Retries and the budget are the engine's."""

from surefoot.models.client import Client, OnText
from surefoot.models.media import attachment
from surefoot.models.model import Model, ModelWithClient, client_of, resolve_model, schema_problems
from surefoot.models.prices import FREE, UNPRICED, Price, Pricing
from surefoot.models.request import DEFAULT_CAP, Messages, Request
from surefoot.models.routing import block_requests

__all__ = [
    "DEFAULT_CAP",
    "FREE",
    "UNPRICED",
    "Client",
    "Messages",
    "Model",
    "ModelWithClient",
    "OnText",
    "Price",
    "Pricing",
    "Request",
    "attachment",
    "block_requests",
    "client_of",
    "resolve_model",
    "schema_problems",
]
