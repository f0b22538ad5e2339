"""What is known of families of models, by name. All that depends on a model's name is here.

A family only says where to start. What a provider's refusals teach (lessons.py) is added to the same `Traits`, so a
model that is missing here costs a refused request, and then works.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass(slots=True)
class Traits:
    """How one model at one address differs from what its protocol describes."""

    refused_efforts: frozenset[str] = frozenset()
    thinking_budget: bool = False  # It takes a number of thinking tokens in place of an effort.
    thinking_off: Literal["disabled", "between_tools"] = "disabled"  # How Anthropic spells the effort "none" for it.
    takes_forced_call: bool = True
    takes_tier: bool = True  # Whether `service_tier` may be sent, where the vendor has one.
    reasons: bool = True  # Whether Responses can be asked for its encrypted reasoning.
    # The efforts with which Chat Completions refuses its tools. None stands for an effort left unset.
    tools_need_responses: frozenset[str | None] = frozenset()
    only_responses: bool = False
    schema_with_tools: bool = True
    tool_files: Literal["inside", "after", "never"] = "inside"  # Where a tool result's images and PDFs can go.
    full_size_images: bool = False  # Left to itself, it bills an image at its full resolution.
    image_scale: int = 1  # It bills an image as up to this many times the tokens that it takes up.
    uncapped_reasoning: bool = False  # Its reasoning is billed, but not held to the output cap.
    starts_in_thought: bool = False  # Its template opens <think> for it, so that a reply only closes the tag.
    cache_rules: Literal["claude", "openai"] | None = None  # Whose kind of cache breakpoints it needs, if any.
    takes_breakpoints: bool = True  # False once the server in front of it has refused them.
    takes_late_tools: bool = False  # Whether a tool can be defined among the messages, behind the cached part.

    # These are only ever learnt.
    ends_with_stop: bool = False  # Its whole answers come with a finish reason.
    always_stream: bool = False  # A reply took too long to wait for whole.
    stale_thoughts: set[int] = field(default_factory=set)  # Hashes of thinking blocks that it would refuse.
    billed_tier: Literal["usual", "dearer"] | None = None  # The dearest service tier that a reply has shown.
    markup: int = 100  # What to reserve, in percent of the known price.

    # Marks the messages that were encoded with these traits. It is replaced when a lesson changes their encoding.
    encoding: object = field(default_factory=object, compare=False)

    def effort(self, asked: str | None) -> str | None:
        """The nearest effort that the model takes, or `asked` if there is none."""
        if asked is None or asked not in self.refused_efforts or asked not in EFFORTS:
            return asked
        level = EFFORTS.index(asked)
        above = EFFORTS[level + 1 :]
        below = EFFORTS[:level][::-1]
        nearest = (*below, *above) if level > EFFORTS.index("high") else (*above, *below)
        return next((effort for effort in nearest if effort not in self.refused_efforts), asked)


_REASONING = frozenset(EFFORTS[1:])
_CLAUDE = r"claude-(opus|sonnet|haiku|fable|mythos)"

# Every row whose pattern starts the name applies, and a later row wins.
_FAMILIES: list[tuple[str, dict[str, Any]]] = [
    (r"gpt-[34]|chatgpt", {"reasons": False}),
    (r".*gpt-4o-mini", {"image_scale": 34}),
    (r"gpt-5\.[45]", {"tools_need_responses": _REASONING}),
    (r"gpt-(5\.[6-9]|[6-9])", {"tools_need_responses": _REASONING | {None}}),
    (r"gpt-(5\.[6-9]|[6-9])", {"cache_rules": "openai", "takes_late_tools": True}),
    (r"gpt-(5\.[5-9]|[6-9])", {"full_size_images": True}),
    (r"gpt-6(-astra|\.1-sol|\.[23]-)", {"refused_efforts": frozenset({"none", "minimal"})}),
    (rf".*(claude-3|{_CLAUDE}-4(-[0-5])?(-\d{{8}}|-latest|$))", {"thinking_budget": True}),
    (r".*claude-", {"cache_rules": "claude"}),
    (rf".*{_CLAUDE}-(4-[5-9]\b|[5-9])", {"takes_late_tools": True}),
    (r".*claude-((opus|sonnet)-5-[5-9]|(fable|mythos)-5-[1-9])\b", {"takes_forced_call": False}),
    (r".*claude-(opus-5-[5-9]\b|sonnet-5-[6-9]\b|fable|mythos)", {"refused_efforts": frozenset({"none"})}),
    (r".*claude-sonnet-5-5", {"thinking_off": "between_tools"}),
    (r"gemini-[12]", {"thinking_budget": True, "schema_with_tools": False, "tool_files": "after"}),
    (r"gemini-[123]", {"refused_efforts": frozenset({"xhigh", "max"})}),
    (r"gemini-2\.5-pro", {"refused_efforts": frozenset({"none", "xhigh", "max"})}),
    (r"gemini-3(\.\d)?-pro", {"refused_efforts": frozenset({"none", "minimal", "xhigh", "max"})}),
    (r"gemini-[4-9]", {"refused_efforts": frozenset({"none", "minimal", "max"})}),
    (r"(.*[.:])?grok-(?!2|3(?!-mini)|.*non-reasoning)", {"uncapped_reasoning": True}),
    (r"deepseek-r1|qwq|qwen3.*thinking", {"starts_in_thought": True}),
]


def traits_of(name: str) -> Traits:
    """New traits for a model. Gateways put its maker before the name, and fine-tuning puts `ft:` there."""
    plain = name.lower().rpartition("/")[2].removeprefix("ft:")
    if "claude-" in plain:
        plain = re.sub(r"(?<=\d)\.(?=\d)", "-", plain)  # OpenRouter writes claude-sonnet-5.6.
    known: dict[str, Any] = {}
    for pattern, traits in _FAMILIES:
        if re.match(pattern, plain):
            known |= traits
    return Traits(**known)
