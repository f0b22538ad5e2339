"""A request on its way to a model."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.models.families import Traits
from surefoot.types import Json, ModelSettings

DEFAULT_CAP = 16_384  # Output tokens, when the settings name no cap.
HIDDEN_TOKENS = 2048  # What a provider may add to a request, such as its own instructions on using tools.

Messages = Sequence[Mapping[str, Any]]
OnText = Callable[[str], Awaitable[object] | None]  # Gets a reply's text piece by piece. It may be sync or async.
Prepare = Callable[[Messages, Sequence[Json], ModelSettings, Json | None, bool], "Request"]


@dataclass(frozen=True, slots=True)
class Terms:
    """How the bill for a request can differ from its model's known price. Money is in picodollars."""

    own_price: bool = False  # The price is the user's, not the table's.
    percent: int = 100  # What is billed for certain, in percent of that price.
    unseen_percent: int = 100  # The most that may be billed, for a reason that no reply shows.
    maybe_regional: bool = False  # The account may keep requests in one region, at a surcharge. The reply says so.
    has_tiers: bool = False  # The provider has a dearer service tier, which an account can have as its default.
    any_tier: bool = False  # This request may get that tier. The reply says so.
    price_covers_tier: bool = False  # The user chose a tier, and gave its price.
    long_cache: bool = False  # Cache entries are kept for an hour or more, which makes writing them dearer.
    states_cost: bool = False  # Replies say what they cost.
    host_limit: tuple[int, int] = (0, 0)  # The input and output rates that the user lets a gateway's hosts charge.
    fee: int = 0  # The most that is charged beside the tokens.
    unbounded: tuple[str, str] | None = None  # Why the cost has no bound, and what the user can do about it.


@dataclass(slots=True)
class Request:
    """A prepared request. It lacks only its output cap, which depends on what the budget grants."""

    messages: Sequence[Any]
    tools: Sequence[Any]
    settings: ModelSettings
    output: Json | None  # The name and schema of the output type.
    stream: bool  # Whether the reply comes as a stream. It may, even if nobody listens.
    traits: Traits = field(default_factory=Traits)  # Shared with its model, which so keeps what is learnt.
    terms: Terms = Terms()
    markup: int = 100  # What to reserve, in percent of the known price.
    input_bound: int = 0  # No fewer than the input tokens that will be billed.
    media_tokens: int = 0  # The part of that which is for images and files.
    min_cap: int = 16  # The smallest output cap that the provider takes for it.
    used_ids: Collection[str] = ()  # Of the calls in its messages. A call in the reply must have another.
    on_reasoning: OnText | None = None  # The caller may set this before sending, to get the readable reasoning.

    # The rest is for the Protocol that prepared it.
    protocol: str = ""
    body: bytes = b""  # JSON text. Its first `head` bytes are replaced by those that hold the cap.
    head: int = 1
    cap: int = 0
    effort: str | None = None  # The reasoning effort, as sent.
    native_output: bool = False  # The provider is asked to enforce `output`.
    must_call: bool = False  # The settings force a call, and the provider cannot be asked to.
    caches: bool = False  # It has cache breakpoints.
    has_late_tools: bool = False  # Some of its tools are defined among the messages.
    lessons: int = 0  # How many refusals its Protocol had learnt from when it was prepared.

    @property
    def forces_call(self) -> bool:
        """Whether its settings say that the model has to call a tool."""
        return bool(self.tools) and self.settings.tool_choice not in (None, "auto", "none")

    def prepared_again(self, prepare: Prepare) -> "Request":
        """The same question, built anew after a refusal has taught the client something."""
        again = prepare(self.messages, self.tools, self.settings, self.output, self.stream)
        again.terms = self.terms
        again.markup = self.markup
        again.used_ids = self.used_ids
        again.on_reasoning = self.on_reasoning
        return again
