"""Models: one attempt at one reply, in each provider's own protocol. Retries and the budget are the engine's."""

from surefoot.models.media import attachment
from surefoot.models.model import Model, block_requests, resolve_model, schema_problems
from surefoot.models.prices import FREE, UNPRICED, Price, Pricing
from surefoot.models.protocol import Request

__all__ = [
    "FREE",
    "UNPRICED",
    "Model",
    "Price",
    "Pricing",
    "Request",
    "attachment",
    "block_requests",
    "resolve_model",
    "schema_problems",
]
