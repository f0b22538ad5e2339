"""Which fields of an object are credentials, and so are kept from the model.

Somebody chose the keys of a dict that a tool returns. Nobody chose an object's fields for a model to read: a user's
record has a password because the application needs one.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

LEFT_OUT = "[left out: a credential]"

_CREDENTIAL = re.compile(
    r"passw(or)?d|pass_?(phrase|code)|secret(?!ar)|credential|authorization(?!_?(code|id|status|date|amount))"
    r"|(^|_)(pwd|pin|cv[vc]2?|cookies?|otp_seed)$|(db|smtp|user|admin)_pass$"
    r"|(api|private|access|signing|encryption|master|session)_?key|(^|_)(?<!page_)(?<!next_)(?<!continuation_)(?<!sync_)token$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|-")


@lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    """Whether a field of this name holds a credential, in any style: `api_key`, `apiKey` or `X-Api-Key`.

    A key with a space in it is data, such as the topic "password reset" in a count of tickets.
    """
    return " " not in name and bool(_CREDENTIAL.search(_WORD_BREAK.sub("_", name).lower()))


@lru_cache(maxsize=256)
def aliases_of_credentials(kind: type) -> frozenset[str]:
    """The other names under which a pydantic model, and the models in it, write their credentials."""
    return frozenset(_aliases(getattr(kind, "__pydantic_core_schema__", None)))


def _aliases(schema: object) -> Iterator[str]:
    if isinstance(schema, list):
        for part in schema:
            yield from _aliases(part)
    elif isinstance(schema, dict):
        for key, part in schema.items():
            if key == "default":
                continue
            if isinstance(part, dict) and "serialization_alias" in part and is_credential(str(key)):
                yield part["serialization_alias"]
            yield from _aliases(part)
