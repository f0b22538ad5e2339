"""Merging `ModelSettings.extra` into a request, short of anything that would let the bill pass the budget."""

from surefoot.errors import UsageError
from surefoot.types import Json

# Fields are named here without case or underscores, as Gemini takes both spellings.
_REFUSED = {
    "Use ModelSettings(max_tokens=...)": (
        "maxtokens maxcompletiontokens maxoutputtokens maxnewtokens npredict numpredict"
    ),
    "Surefoot sets it": "model modelid messages input contents stream streamoptions includeusage",
    "The budget could not bound what it costs": (
        "n ncmpl bestof candidatecount models fallbacks prediction tools functions mcpservers plugins "
        "websearchoptions contextmanagement background"
    ),
}
# Where else the fields above can stand.
_SECTIONS = ("generationconfig", "options", "inferenceconfig", "additionalmodelrequestfields")
# Fields that can raise the price, with the values that do not.
_AT_LISTED_PRICE = {
    "servicetier": ("auto", "default", "flex", "standard", "standard_only", "on_demand"),
    "speed": ("standard",),
}
_HELD_INPUT = {"previousresponseid", "conversation", "prompt", "cachedcontent"}


def merge_extra(fields: Json, extra: Json, own_price: bool) -> bool:
    """Merge `extra` into `fields`, where None removes a field. Returns whether it names input held by the provider.

    Raises UsageError for a field that the budget cannot allow. A dearer price is allowed if the user gave `own_price`.
    """
    if not isinstance(extra, dict):
        raise UsageError(f"ModelSettings.extra must be a dict, not {type(extra).__name__}.")
    _check(extra, own_price)
    respelt = {"generationConfig" if name == "generation_config" else name: value for name, value in extra.items()}
    _merge(fields, respelt)
    return any(_plain(name) in _HELD_INPUT for name in extra)


def _plain(name: object) -> str:
    return str(name).replace("_", "").lower()


def _check(extra: Json, own_price: bool) -> None:
    for name, value in extra.items():
        field = _plain(name)
        inner = value if isinstance(value, dict) else {}
        if field in ("n", "candidatecount") and value == 1:
            continue
        for reason, refused in _REFUSED.items():
            if field in refused.split():
                raise UsageError(f"ModelSettings.extra cannot set {name!r}. {reason}.")
        if field in _SECTIONS:
            if not isinstance(value, dict):
                raise UsageError(f"{name!r} in ModelSettings.extra must be a dict.")
            _check(value, own_price)
        if field == "reasoning" and inner.get("mode") == "pro":
            raise UsageError("ModelSettings.extra cannot set pro mode. The budget could not bound what it costs.")
        is_dearer_service = field in _AT_LISTED_PRICE and value not in (None, *_AT_LISTED_PRICE[field])
        if (is_dearer_service or inner.get("ttl") == "1h") and not own_price:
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
