"""Telling whether an MCP call that failed may have reached its tool.

Only two things show that it did not: the request never left, or the server refused it before running anything. Any
other error may come from a gateway, or from the SDK, while the tool goes on with its work.
"""

import re
from dataclasses import dataclass

from surefoot.errors import OutageError, OutcomeUnknown, RemoteToolError
from surefoot.kernel import is_refusal

# The JSON-RPC errors for a request that is turned away unread: no such method, wrong arguments or no such tool,
# mismatched headers, a missing capability, another protocol version, and a sign-in that has to come first.
_REFUSAL_CODES = frozenset({-32601, -32602, -32020, -32021, -32022, -32042})
# TypeScript servers use the code for wrong arguments also when the tool has run, and its result does not fit.
_BAD_RESULT = re.compile("structured content", re.IGNORECASE)
# How a gateway words a time-out or a lost connection, when it passes one on as the tool's own error.
_RELAYED_SILENCE = re.compile(r"MCP error -32001\b|MCP error -32000: Connection closed")
_TRY_LATER = (401, 429)


@dataclass(slots=True)
class Delivery:
    """What HTTP has shown of one call. `status` is that of the server's last response, if there was one."""

    status: int | None = None

    @property
    def was_refused(self) -> bool:
        return self.status is not None and is_refusal(self.status)


def failure_of_call(server: str, error: Exception, reason: str, delivery: Delivery) -> Exception:
    """The error to raise for a call that got no result. `reason` is the text of the SDK's `error`, without keys."""
    from mcp import MCPError
    from mcp.shared.exceptions import SessionNotFoundError

    was_not_sent = delivery.status is None and _stopped_before_sending(error)
    if was_not_sent or delivery.status in _TRY_LATER or isinstance(error, SessionNotFoundError):
        status = f" (HTTP {delivery.status})" if delivery.status else ""
        return OutageError(f"The MCP server {server} did not take this call: {reason.rstrip('.')}{status}.")
    if delivery.was_refused:
        return RemoteToolError(reason)
    is_success = delivery.status is None or delivery.status < 300
    if is_success and type(error) is MCPError and error.code in _REFUSAL_CODES and not _BAD_RESULT.search(reason):
        return RemoteToolError(reason)
    return no_answer(server, reason)


def failure_of_result(server: str, text: str) -> Exception:
    """The error to raise for a result that is marked as an error."""
    if _RELAYED_SILENCE.search(text):
        return no_answer(server, text)
    return RemoteToolError(text or "The tool failed, and did not say why.")


def no_answer(server: str, reason: str) -> OutcomeUnknown:
    """The error for a call that may have run."""
    return OutcomeUnknown(f"The MCP server {server} gave no answer from the tool to this call: {reason.rstrip('.')}.")


def _stopped_before_sending(error: Exception) -> bool:
    """Whether no connection was made, or no token could be got. The SDK gives that as the cause of its own error."""
    import httpx2
    from mcp.client.oauth import OAuthError

    kinds = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, OAuthError)
    return isinstance(error, kinds) or isinstance(error.__cause__, kinds)
