"""Which code speaks to which vendor."""

from dataclasses import dataclass

from surefoot.models.anthropic import Anthropic
from surefoot.models.anyllm import AnyLLM
from surefoot.models.chat import Chat
from surefoot.models.client import Backend
from surefoot.models.gemini import Gemini
from surefoot.models.local import Local
from surefoot.models.protocol import Protocol
from surefoot.models.remote import Remote, UnknownRemote
from surefoot.models.responses import Responses
from surefoot.models.vendors import Vendor

PROTOCOLS: dict[str, type[Protocol]] = {"chat": Chat, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """Where one model is asked, and with what."""

    vendor: Vendor
    name: str
    url: str
    key: str
    headers: dict[str, str]
    timeout: float
    own_price: bool = False


def open_backend(at: Endpoint) -> Backend:
    if at.vendor.protocol == "local":
        return Local(at.name)
    if at.vendor.protocol == "anyllm":
        return AnyLLM(at.name, at.url or None, at.key or None, at.headers or None, at.timeout)
    protocol = PROTOCOLS[at.vendor.protocol](at.vendor, at.name, own_price=at.own_price)
    return (UnknownRemote if at.vendor.both_caps else Remote)(protocol, at.url, at.key, at.headers, at.timeout)
