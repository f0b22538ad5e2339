"""What the viewer and `surefoot serve` share: keeping other sites' pages away from a server on this machine."""

import errno
import os
import re
import secrets
import socket

from surefoot.errors import UsageError

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # Any port, so that an SSH tunnel works.

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}  # By suffix.
NOT_JSON = "Send the body as JSON, with the header Content-Type: application/json."
PAGE_HEADERS = {
    # Trusted Types makes the browser refuse innerHTML and its kin, so run text cannot become markup by a slip.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    """Whether a Host header names this machine."""
    return bool(_LOOPBACK.fullmatch(host))


def objection(server: str, host: str, origin: str | None) -> str | None:
    """Why a request with these Host and Origin headers is refused, if it is. `server` starts the sentence."""
    if not is_loopback(host):
        return f"{server} answers only at 127.0.0.1 and localhost."
    if origin not in (None, f"http://{host}"):
        return f"{server} does not answer pages from other sites."
    return None


def is_json(content_type: str) -> bool:
    """Whether a Content-Type header says JSON. Another site's page can post a form or plain text, but not that."""
    return content_type.partition(";")[0].strip().lower() == "application/json"


def is_token(given: str, token: str) -> bool:
    """Whether `given` is the token, compared in constant time."""
    return given.isascii() and secrets.compare_digest(given, token)


def listen(port: int, host: str = "127.0.0.1") -> socket.socket:
    """Open a listening socket. Port 0 is any free one. Raises UsageError if the address or port cannot be had."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise UsageError(f"Cannot listen at {host}. Give one of this machine's addresses, with no port.") from None
        reason = os.strerror(error.errno or 0)
        raise UsageError(f"Cannot listen on port {port}: {reason}. Choose another, or 0 for any free one.") from None
    # Connections inherit this. Without it, a small write after another waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
