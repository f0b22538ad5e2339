"""Who can be asked, where, and how each differs from the protocol that it speaks."""

import ipaddress
import os
import re
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import urlsplit

from surefoot.errors import UsageError


@dataclass(frozen=True, slots=True)
class Vendor:
    """A provider of models. Its `id` is the part of a model's id before the slash."""

    id: str
    url: str = ""
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    protocol: str = "chat"
    prices: str | None = None  # Its name in genai-prices.
    needs_key: bool = True
    cap_field: str = "max_completion_tokens"
    both_caps: bool = False  # Whether to send Chat's two cap fields together, not knowing which one counts.
    # "alone": held to a schema, its models either refuse tools or can no longer call them.
    native_output: Literal["always", "alone", "never"] = "alone"
    takes_reasoning: bool = True  # Whether a reply's reasoning may be sent back.
    has_tiers: bool = False  # Whether an account can make a dearer `service_tier` its default.
    has_responses: bool = False  # Whether its Chat Completions server may speak Responses too.
    chooses_host: bool = False  # Whether it passes a request on to one of several hosts, each with its own price.
    token_variables: tuple[str, ...] = ()  # For a bearer token, in place of a key.
    header_variables: tuple[tuple[str, str], ...] = ()  # Headers, each with the variable that fills it.


def _vendor(id: str, url: str) -> Vendor:
    return Vendor(id, url, (f"{id.upper()}_API_KEY",), (f"{id.upper()}_BASE_URL",), prices=id)


def _self_hosted(id: str, url: str) -> Vendor:
    return replace(_vendor(id, url), prices=None, needs_key=False, cap_field="max_tokens")


_OPENAI = replace(
    _vendor("openai", "https://api.openai.com/v1"),
    native_output="always",
    has_tiers=True,
    has_responses=True,
    header_variables=(("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")),
)
VENDORS = {
    vendor.id: vendor
    for vendor in (
        _OPENAI,
        replace(
            _OPENAI, id="openai-responses", protocol="responses", cap_field="max_output_tokens", has_responses=False
        ),
        replace(
            _vendor("anthropic", "https://api.anthropic.com"),
            protocol="anthropic",
            token_variables=("ANTHROPIC_AUTH_TOKEN",),
            cap_field="max_tokens",
            native_output="always",
        ),
        Vendor(
            "gemini",
            "https://generativelanguage.googleapis.com",
            ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
            ("GOOGLE_GEMINI_BASE_URL",),
            protocol="gemini",
            prices="google",
            native_output="always",
        ),
        Vendor(
            "azure",
            "",
            ("AZURE_OPENAI_API_KEY",),
            ("AZURE_OPENAI_ENDPOINT",),
            prices="azure",
            native_output="always",
            has_tiers=True,
            has_responses=True,
        ),
        replace(_vendor("groq", "https://api.groq.com/openai/v1"), takes_reasoning=False),
        replace(_vendor("mistral", "https://api.mistral.ai/v1"), cap_field="max_tokens", takes_reasoning=False),
        replace(_vendor("deepseek", "https://api.deepseek.com"), cap_field="max_tokens", native_output="never"),
        replace(_vendor("openrouter", "https://openrouter.ai/api/v1"), chooses_host=True),
        _vendor("cerebras", "https://api.cerebras.ai/v1"),
        replace(_self_hosted("ollama", "http://localhost:11434/v1"), url_variables=("OLLAMA_BASE_URL", "OLLAMA_HOST")),
        _self_hosted("vllm", "http://localhost:8000/v1"),
        _self_hosted("llamacpp", "http://localhost:8080/v1"),
        Vendor("local", protocol="local", needs_key=False),
        Vendor("anyllm", protocol="anyllm", needs_key=False),
    )
}
_COMPATIBLE = replace(_OPENAI, cap_field="max_tokens", both_caps=True, native_output="alone", has_tiers=False)
_OPENAI_NAME = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt|o\d)")

# What "auto" stands for: the first of these whose key is set.
AUTO = (
    "openai/gpt-5.4-mini",
    "anthropic/claude-haiku-4-5",
    "gemini/gemini-3.5-flash",
    "groq/openai/gpt-oss-120b",
    "mistral/mistral-small-latest",
    "deepseek/deepseek-flash",
    "openrouter/openai/gpt-5.4-mini",
    "cerebras/gpt-oss-120b",
)


def split_id(id: str) -> tuple[Vendor, str]:
    """The vendor and the model's name in `provider/name`. Raises UsageError for anything else."""
    match = re.fullmatch(r"([\w-]+)[/:](\S.*)", id) if isinstance(id, str) else None
    if not match or match[1] not in VENDORS:
        problem = f"Unknown provider {match[1]!r} in {id!r}" if match else f"{id!r} is not a model id"
        raise UsageError(f"{problem}. Write 'auto' or provider/name, with one of: {', '.join(VENDORS)}.")
    return VENDORS[match[1]], match[2]


def split_anyllm_name(name: str) -> tuple[str, str]:
    """The provider and the model in what follows `anyllm/`."""
    match = re.fullmatch(r"([\w-]+)[/:](.+)", name)
    if not match:
        raise UsageError(f"Write anyllm/PROVIDER/NAME, not anyllm/{name}.")
    return match[1].lower(), match[2]


def first_set(variables: tuple[str, ...]) -> str:
    """The value of the first of these environment variables that is not blank, or an empty string."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return value
    return ""


def choose() -> str:
    """The id that "auto" stands for now."""
    variables: list[str] = []
    for id in AUTO:
        vendor = VENDORS[id.partition("/")[0]]
        if first_set(vendor.key_variables + vendor.token_variables):
            return id
        variables += vendor.key_variables
    raise UsageError(
        f"No model was chosen and no API key is set. Set one of {', '.join(variables)}, "
        "or name a model that needs none, such as ollama/NAME or local/REPO."
    )


def full_url(vendor: Vendor, given: str) -> str:
    """The URL to which the protocol's path is added, from one in the form of the vendor's own variable."""
    url = (given or vendor.url).rstrip("/")
    if not url:
        raise UsageError(f"{vendor.id} needs an endpoint. Set {vendor.url_variables[0]} or pass Model(base_url=...).")
    if vendor.id == "ollama" and "://" not in url:
        url = f"http://{url}" if ":" in url else f"http://{url}:11434"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            f"The base URL of {vendor.id} must be an http:// or https:// address with no user name in it. "
            f"Check base_url and {vendor.url_variables[0]}."
        )
    path = parts.path.rstrip("/")
    if vendor.id == "azure" and not path.endswith("/v1") and "/deployments/" not in path:
        path = path.removesuffix("/openai") + "/openai/v1"
    elif vendor.id == "ollama" and not path:
        path = "/v1"
    return parts._replace(path=path).geturl()


def behind(vendor: Vendor, name: str, url: str) -> Vendor:
    """Who really answers when `openai/` or `openai-responses/` is pointed at another server."""
    if vendor.prices != "openai":
        return vendor
    host = urlsplit(url).hostname or ""
    if host == "api.openai.com" or host.endswith(".api.openai.com"):
        return vendor
    if vendor.protocol == "responses":
        return vendor if _OPENAI_NAME.match(name) else replace(vendor, has_tiers=False)
    for known in VENDORS.values():
        if known.needs_key and known.protocol == "chat" and urlsplit(known.url).hostname == host:
            return known
    return vendor if _OPENAI_NAME.match(name) else _COMPATIBLE


def responses_url(chat_url: str) -> str:
    """The base URL for Responses. Azure has none under a deployment's own path."""
    parts = urlsplit(chat_url)
    root, deployment, _ = parts.path.partition("/openai/deployments/")
    return parts._replace(path=f"{root}/openai/v1", query="").geturl() if deployment else chat_url


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
