"""Merging `ModelSettings.extra` into a request, short of anything that would let the bill pass the budget."""

from typing import Any

from surefoot.errors import UsageError
from surefoot.types import Json

# Names are compared without case or underscores, as Gemini takes both spellings.
_REFUSED = {
    "Use ModelSettings(max_tokens=...)": (
        "maxtokens maxcompletiontokens maxoutputtokens maxnewtokens npredict numpredict"
    ),
    "Surefoot sets it": "model messages input contents stream streamoptions includeusage",
    "The budget could not bound what it costs": (
        "n ncmpl bestof candidatecount models fallbacks prediction tools functions mcpservers plugins "
        "websearchoptions contextmanagement background"
    ),
}
_SECTIONS = ("generationconfig", "options")  # Where else the fields above can stand.
_DEARER = {"servicetier": ("auto", "default", "flex", "standard", "standard_only", "on_demand"), "speed": ("standard",)}
_HELD_INPUT = {"previousresponseid", "conversation", "prompt", "cachedcontent"}


def merge_extra(fields: Json, extra: Json, own_price: bool) -> bool:
    """Merge in place; None removes a field. Returns whether `extra` names input that the provider holds."""
    if not isinstance(extra, dict):
        raise UsageError(f"ModelSettings.extra must be a dict, not {type(extra).__name__}.")
    _check(extra, own_price)
    _merge(fields, {"generationConfig" if k == "generation_config" else k: v for k, v in extra.items()})
    return any(_plain(name) in _HELD_INPUT for name in extra)


def _plain(name: Any) -> str:
    return str(name).replace("_", "").lower()


def _check(extra: Json, own_price: bool) -> None:
    for name, value in extra.items():
        plain, inner = _plain(name), value if isinstance(value, dict) else {}
        if plain in ("n", "candidatecount") and value == 1:
            continue
        for reason, names in _REFUSED.items():
            if plain in names.split():
                raise UsageError(f"ModelSettings.extra cannot set {name!r}. {reason}.")
        if plain in _SECTIONS:
            if value is not inner:
                raise UsageError(f"{name!r} in ModelSettings.extra must be a dict.")
            _check(inner, own_price)
        if plain == "reasoning" and inner.get("mode") == "pro":
            raise UsageError("ModelSettings.extra cannot set pro mode. The budget could not bound what it costs.")
        dearer = value not in (None, *_DEARER.get(plain, (value,))) or inner.get("ttl") == "1h"
        if dearer and not own_price:
            raise UsageError(f"{name}={value!r} costs more than the listed price. Give its rates: Model(price=...).")


def _merge(fields: Json, extra: Json) -> None:
    for name, value in extra.items():
        if value is None:
            fields.pop(name, None)
        elif isinstance(value, dict) and isinstance(fields.get(name), dict):
            fields[name] = dict(fields[name])  # It may belong to a cached schema.
            _merge(fields[name], value)
        else:
            fields[name] = value
