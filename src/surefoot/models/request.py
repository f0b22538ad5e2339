"""A request on its way to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.models.families import Traits
from surefoot.types import Json, ModelSettings

DEFAULT_CAP = 16_384  # Output tokens, when the settings name no cap.

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Terms:
    """How the bill for a request can differ from its model's known price. Money is in picodollars."""

    own_price: bool = False  # The price is the user's, not the table's.
    percent: int = 100  # Of that price, for certain.
    unseen_percent: int = 100  # At most, for a reason that no reply shows.
    maybe_regional: bool = False  # The account's settings decide, and the reply says.
    any_tier: bool = False  # The same for the service tier.
    price_covers_tier: bool = False  # The user chose a tier, and gave its price.
    long_cache: bool = False
    states_cost: bool = False  # Replies say what they cost.
    host_limit: tuple[int, int] = (0, 0)  # The input and output rates that the user lets a gateway's hosts charge.
    fee: int = 0  # At most, beside the tokens.
    unbounded: tuple[str, str] | None = None  # Why the cost has no bound, and what to do about it.


@dataclass(slots=True)
class Request:
    """A request that lacks only its output cap."""

    messages: Sequence[Any]
    tools: Sequence[Any]
    settings: ModelSettings
    output: Json | None
    stream: bool  # Whether the reply comes as a stream. It may, even if nobody listens.
    traits: Traits = field(default_factory=Traits)  # Its model's own, so what is learnt goes here.
    terms: Terms = Terms()
    markup: int = 100  # That of its traits, when it was prepared.
    input_bound: int = 0  # No fewer than the input tokens that will be billed.
    media_tokens: int = 0  # The part of that which is for images and files.
    min_cap: int = 16

    # The rest is for the Protocol that prepared it.
    protocol: str = ""
    body: bytes = b""  # JSON text, whose first `head` bytes give way to those with the cap.
    head: int = 1
    cap: int = 0
    effort: str | None = None  # As sent.
    native_output: bool = False  # The provider is asked to enforce `output`.
    must_call: bool = False  # The settings force a call, and the provider cannot be asked to.
    lessons: int = 0  # How many refusals its Protocol had learnt from when it was prepared.

    @property
    def media(self) -> bool:
        return self.media_tokens > 0
