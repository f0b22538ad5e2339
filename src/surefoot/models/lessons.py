"""Learning from a refusal that names its remedy. A refusal is free, so the mended request is sent at once.

No lesson here may make a request dearer, since its cost is reserved by then.
"""

import re
from collections.abc import Callable

from surefoot.errors import ContextWindowExceededError, ProviderError
from surefoot.models.failures import provider_words
from surefoot.models.families import EFFORTS
from surefoot.models.providers.content import thought_hash
from surefoot.models.request import Request
from surefoot.models.vendors import Vendor

_MOST_STALE = 100_000
_STALE = r"bound to a different conversation|invalid `signature` in `thinking`|encrypted content.*could not be verified"
_THOUGHT_IN_BODY = {"responses": b'"encrypted_content":', "converse": b'"reasoningContent":'}
_NOT_TAKEN = r"n.t support|unsupported|invalid|not allowed|not available|cannot|may not|only works|must be|should be"


def learn(error: ProviderError, request: Request, vendor: Vendor) -> bool:
    """Change the model's traits so that this refusal does not come again. Returns whether there was a way."""
    if isinstance(error, ContextWindowExceededError):
        return False
    refusal = provider_words(error).lower()
    if vendor.has_responses and _change_protocol(refusal, error.status, request):
        return True
    return any(lesson(refusal, request) for lesson in _LESSONS)


def _change_protocol(refusal: str, status: int | None, request: Request) -> bool:
    """Move between Chat Completions and Responses, at a server that may speak both."""
    if request.protocol == "responses":
        if status not in (404, 405):
            return False
        # A gateway may lack Responses, and make such requests work on Chat by itself.
        request.traits.tools_need_responses = frozenset()
        request.traits.only_responses = False
        return True
    if not re.search(r"v1/responses|responses api", refusal):
        return False
    if request.tools and "tool" in refusal:
        request.traits.tools_need_responses |= {request.effort}
    else:
        request.traits.only_responses = True
    return True


def _drop_stale_thoughts(refusal: str, request: Request) -> bool:
    """Claude binds a thinking block to all that came before it, which a plan or a summary changes.

    A provider may also be unable to read reasoning that was made for another account, before a deploy.
    """
    if not re.search(_STALE, refusal):
        return False
    stale = request.traits.stale_thoughts
    if len(stale) > _MOST_STALE:
        stale.clear()
    for message in request.messages:
        parts = (message.get("provider_data") or {}).get("parts", ())
        stale.update(thought_hash(native) for kind, _, native in parts if kind == "keep")
    request.traits.encoding = object()
    return _THOUGHT_IN_BODY.get(request.protocol, b'thinking"') in request.body


def _ask_for_the_call_in_words(refusal: str, request: Request) -> bool:
    forced = request.forces_call and not request.must_call
    if not forced or not re.search(r"tool.?choice", refusal) or not re.search(_NOT_TAKEN, refusal):
        return False
    request.traits.takes_forced_call = False
    return True


def _use_another_effort(refusal: str, request: Request) -> bool:
    traits = request.traits
    effort = request.effort
    if effort is None or effort not in EFFORTS or not re.search(r"effort|thinking", refusal):
        return False
    if effort == "none" and "between_tools" in refusal and b'{"type":"disabled"}' in request.body:
        traits.thinking_off = "between_tools"
        return True
    named = r"none|disabled|between_tools|budget (of )?0" if effort == "none" else effort
    if not re.search(rf"(?<![a-z])({named})(?![a-z_])", refusal) or not re.search(_NOT_TAKEN, refusal):
        return False
    traits.refused_efforts |= {effort}
    return traits.effort(effort) != effort


def _leave_out_tool_files(refusal: str, request: Request) -> bool:
    """A model that reads only text must not be stopped for good by a tool that returned a picture."""
    results = (message["content"] for message in request.messages if message["role"] == "tool")
    if not request.media_tokens or not any(isinstance(content, list) for content in results):
        return False
    about_files = r"image|vision|multi.?modal|\bfile\b|pdf|document"
    no_files = r"not support|unsupported|only supported|unknown variant|no endpoints|not a multi.?modal|not enabled"
    if "must be a string" not in refusal and not (re.search(about_files, refusal) and re.search(no_files, refusal)):
        return False
    if re.search(r"format|mime|media.?type|corrupt|size", refusal):  # It objects to one file, and takes others.
        return False
    request.traits.tool_files = "never"
    request.traits.encoding = object()
    return True


def _stop_streaming(refusal: str, request: Request) -> bool:
    """After a time-out we ask for streams, which some servers refuse."""
    if not (request.traits.always_stream and request.stream and "stream" in refusal):
        return False
    request.traits.always_stream = False
    return True


def _leave_out_breakpoints(refusal: str, request: Request) -> bool:
    """A gateway may not know cache breakpoints. The request was reserved for as if none of it were cached."""
    if not request.caches or not re.search(r"cache.?control|prompt.?cach|cache.?point", refusal):
        return False
    request.traits.takes_breakpoints = False
    return True


def _list_all_tools_first(refusal: str, request: Request) -> bool:
    if not request.has_late_tools or not re.search(r"additional_tools|defer_loading|tool_reference", refusal):
        return False
    request.traits.takes_late_tools = False
    return True


_LESSONS: tuple[Callable[[str, Request], bool], ...] = (
    _drop_stale_thoughts,
    _leave_out_breakpoints,
    _list_all_tools_first,
    _ask_for_the_call_in_words,
    _use_another_effort,
    _leave_out_tool_files,
    _stop_streaming,
)
