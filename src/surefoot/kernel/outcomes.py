"""What an exception says about a side effect: that it did not happen, that it is in doubt, or nothing at all.

This is the one place that decides, for functions, steps and MCP tools alike. HTTP clients and vendors' SDKs each have
their own errors, so those are known here by their class names and attributes, and none of those libraries is imported.
"""

import re
import traceback
from collections.abc import Iterator
from enum import Enum

from pydantic_core import ValidationError

from surefoot.errors import ModelRetry, OutageError, OutcomeUnknown
from surefoot.kernel import failures
from surefoot.kernel.replies_read import replies_read


class Ending(Enum):
    """How an attempt ended, if it gave no result."""

    NOT_HAPPENED = "not happened"  # The request never left, or the other side refused it.
    IN_DOUBT = "in doubt"  # The request may have arrived, and no answer says what became of it.
    FAILED = "failed"  # Any other exception. That is the tool's own verdict.


# It follows the text of an error that `is_accident`, for the model.
MAY_HAVE_ACTED = ". The tool broke down part of the way, and may have had its effect. Do not repeat the call unchecked."

# No request was sent.
_NEVER_SENT = re.compile(
    r"ConnectError|ConnectTimeout(Error)?|ConnectionTimeoutError|ConnectionRefusedError|NewConnectionError|PoolTimeout"
    r"|ClientConnectorError|EndpointConnectionError|gaierror|SSLCertVerificationError|UnsupportedProtocol"
    r"|LocalProtocolError"
)
# The request was on its way, or had arrived, when the exchange broke off or the answer proved unreadable.
_BROKEN_OFF = re.compile(
    r"(Read|Write|Socket|Server)(Timeout|Error$)|Disconnect|Connection(Reset|Aborted|Closed|Lost)|BrokenPipe"
    r"|ProtocolError|BadStatusLine|BadHttpMessage|HttpProcessingError|Incomplete(Read|Message)|ChunkedEncoding|ClientPayloadError"
    r"|SSLEOFError|BrokenResource|EndOfStream|^(Content)?DecodingError$|APIResponseValidationError"
)
# Something went wrong with time or with a connection, at a point that the name does not give. SDKs wrap both of the
# kinds above in errors like these.
_UNSPECIFIC = re.compile(r"Timed?[oO]ut|Deadline|Connection(Error|Failure)|^(Transport|Network|ClientOS|SSL)Error$")
# Database drivers have one class for all that goes wrong on the server's side, and tell the rest in words.
_LOST_DATABASE = re.compile(r"server closed the connection|connection is lost|lost connection|has gone away", re.I)
_UNANSWERED_GRPC = ("DEADLINE_EXCEEDED", "UNAVAILABLE", "INTERNAL", "UNKNOWN", "CANCELLED")
_SEE_OTHER = (302, 303)  # The redirects with which a server answers a request that it has carried out.
_RETRIES_SPENT = re.compile(r"too many (\d{3}) error responses")  # All that urllib3 keeps of the last reply.
_MOST_CAUSES = 200


def ending_of(error: BaseException, *, outside: BaseException | None = None) -> Ending:
    """Judge an exception that a tool or a step raised, together with all that caused it.

    `outside` is the exception that was already being handled when the attempt began, and so says nothing about it.
    """
    endings = set(_judged(error, None, {id(outside)}))
    if Ending.IN_DOUBT in endings:
        return Ending.IN_DOUBT
    return Ending.NOT_HAPPENED if Ending.NOT_HAPPENED in endings else Ending.FAILED


def is_refusal(status: int) -> bool:
    """Whether an HTTP status says that the request was not acted on."""
    return 400 <= status < 500 and status != 408


def is_accident(error: BaseException) -> bool:
    """Whether it is of a kind that code raises when data is not as it expected, as `reply["id"]` does."""
    return isinstance(error, LookupError | TypeError | AttributeError | AssertionError | ValidationError)


def unanswered_status(value: object) -> int | None:
    """The status of an HTTP response that a tool returns as it is, if that status leaves its request in doubt."""
    if type(value) in (str, dict) or not _is_reply(value):
        return None
    status = _status_of_reply(value)
    return status if status and status >= 400 and not is_refusal(status) else None


def _judged(error: BaseException, wrapper: BaseException | None, seen: set[int]) -> Iterator[Ending]:
    """What this exception and each of its causes says. `wrapper` is the one that it caused."""
    # A model call or a step inside the tool has its own record, and its failure leaves no doubt about the tool.
    if id(error) in seen or len(seen) > _MOST_CAUSES or failures.is_recorded(error):
        return
    seen.add(id(error))
    beneath = [ending for cause in _causes(error) for ending in _judged(cause, error, seen)]
    yield from beneath
    if own := _own_ending(error, wrapper, was_never_sent=bool(beneath) and Ending.IN_DOUBT not in beneath):
        yield own


def _causes(error: BaseException) -> list[BaseException]:
    """Even one that `raise ... from None` hides: libraries do that to shorten tracebacks, not to deny a time-out."""
    held = error.exceptions if isinstance(error, BaseExceptionGroup) else error.args
    return [cause for cause in (error.__cause__, error.__context__, *held) if isinstance(cause, BaseException)]


def _own_ending(error: BaseException, wrapper: BaseException | None, *, was_never_sent: bool) -> Ending | None:
    """What one exception says by itself. `was_never_sent` is what its causes say."""
    if isinstance(error, OutcomeUnknown):
        return Ending.IN_DOUBT
    if isinstance(error, ModelRetry | OutageError):
        return Ending.NOT_HAPPENED
    names = [kind.__name__ for kind in type(error).__mro__]
    if any(map(_NEVER_SENT.fullmatch, names)):
        return Ending.NOT_HAPPENED
    if any(map(_BROKEN_OFF.search, names)) or _is_unanswered_rpc(error, names) or _was_killed(error, names):
        return Ending.IN_DOUBT  # Before the status: aiohttp gives 400 to a reply that it cannot read.
    if status := _status_before_redirect(error) or _status_of(error) or _status_of_unreadable_reply(error):
        was_refused = is_refusal(status) and not _refuses_a_repeat(error, status)
        return Ending.NOT_HAPPENED if was_refused else Ending.IN_DOUBT
    if type(error) is TimeoutError:  # Python's own wraps nothing, but a time-out in connecting is made from one.
        is_in_connecting = wrapper is not None and _NEVER_SENT.fullmatch(type(wrapper).__name__)
        return None if is_in_connecting and "Timeout" in type(wrapper).__name__ else Ending.IN_DOUBT
    if any(map(_UNSPECIFIC.search, names)):
        return None if was_never_sent or _NEVER_SENT.fullmatch(type(wrapper).__name__) else Ending.IN_DOUBT
    return Ending.IN_DOUBT if is_accident(error) and _tripped_over_a_reply(error) else None


def _tripped_over_a_reply(error: BaseException) -> bool:
    """Whether the code that raised it may have got a 5xx or 408, as when `response.json()["id"]` finds no id.

    If a variable holds a reply, that has the status. After `post(url).json()` the reply is gone, and may have had any.
    """
    step = error.__traceback__
    while step:
        variables = dict(step.tb_frame.f_locals)
        if any(map(unanswered_status, variables.values())):
            return True
        for name in replies_read(step):
            if not _is_reply(variables.get(name)):
                return True
        step = step.tb_next
    return False


def _is_reply(value: object) -> bool:
    return hasattr(type(value), "raise_for_status")


def _status_of(error: BaseException) -> int | None:
    """The HTTP status that an error carries, if that is an error status or a redirect to a result."""
    response = _attribute(error, "response")
    found = [_attribute(error, name) for name in ("status_code", "http_status", "status")]
    if not any(isinstance(status, int) for status in found):  # aiohttp has `code` too, and warns of its use.
        found.append(_attribute(error, "code"))
    found += [_attribute(response, name) for name in ("status_code", "status")]
    if isinstance(response, dict) and isinstance(metadata := response.get("ResponseMetadata"), dict):  # botocore
        found.append(metadata.get("HTTPStatusCode"))
    if type(error).__name__ == "ResponseError" and (spent := _RETRIES_SPENT.fullmatch(str(error))):
        found.append(int(spent[1]))
    statuses = (status for status in found if isinstance(status, int))
    return next((status for status in statuses if 400 <= status <= 599 or status in _SEE_OTHER), None)


def _status_before_redirect(error: BaseException) -> int | None:
    """The status of a redirect to a result, if the client followed one. Then the error is only that of the result."""
    history = _attribute(_attribute(error, "response"), "history") or _attribute(error, "history")
    statuses = map(_status_of_reply, history) if isinstance(history, list | tuple) else ()
    return next((status for status in statuses if status in _SEE_OTHER), None)


def _status_of_reply(reply: object) -> int | None:
    status = _attribute(reply, "status_code") or _attribute(reply, "status")
    return status if isinstance(status, int) else None


def _status_of_unreadable_reply(error: BaseException) -> int | None:
    """The status of the reply whose `json()` raised this error, as it does for a proxy's page that says 504.

    The error does not carry the reply, so that is taken from the method's frame.
    """
    if type(error).__name__ == "APIError" and isinstance(status := _attribute(error, "http_status"), int):
        return status  # Stripe's SDK reads the reply itself.
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "json" and (status := _status_of_reply(frame.f_locals.get("self"))):
            return status
    return None


def _refuses_a_repeat(error: BaseException, status: int) -> bool:
    """Whether an SDK had sent the request before by itself, so that this refusal says nothing of that attempt."""
    if vars(error).get("code") == "idempotency_key_in_use":
        return True
    get_header = _attribute(_attribute(_attribute(error, "request"), "headers"), "get")
    return status != 429 and callable(get_header) and get_header("x-stainless-retry-count", "0") != "0"


def _is_unanswered_rpc(error: BaseException, names: list[str]) -> bool:
    """For gRPC and for databases, whose classes do not tell a refusal from a lost answer."""
    if "RpcError" in names and callable(get_code := _attribute(error, "code")):
        return _attribute(get_code(), "name") in _UNANSWERED_GRPC
    return "OperationalError" in names and _LOST_DATABASE.search(str(error)) is not None


def _was_killed(error: BaseException, names: list[str]) -> bool:
    """Whether the work was left to another process, which died before it could say how that ended."""
    code = _attribute(error, "returncode")
    return "BrokenProcessPool" in names or ("CalledProcessError" in names and isinstance(code, int) and code < 0)


def _attribute(holder: object, name: str) -> object:
    try:
        return getattr(holder, name, None)
    except Exception:  # It may be a property that raises when there is no response.
        return None
