"""A request on its way to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from surefoot.types import Json, ModelSettings

DEFAULT_CAP = 16_384  # Output tokens, when the settings name no cap.

Messages = Sequence[Mapping[str, Any]]


@dataclass(slots=True)
class Request:
    """A request that lacks only its output cap."""

    messages: Sequence[Any]
    tools: Sequence[Any]
    settings: ModelSettings
    output: Json | None
    stream: bool
    input_bound: int = 0  # No fewer than the input tokens that will be billed.
    media: bool = False
    min_cap: int = 16
    body: Any = b""  # For a Protocol: JSON text, whose first `head` bytes give way to those with the cap.
    head: int = 1
    native_output: bool = False  # The provider is asked to enforce `output`.
    lessons: int = 0  # How many refusals its Protocol had learnt from when it was prepared.
    via: Any = None  # What Model sends it with.
