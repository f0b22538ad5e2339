"""Ports on loopback that tests cannot take from each other."""

import atexit
import socket
import sys
from http.server import ThreadingHTTPServer

_used = set()


def free_port():
    """A port on which nothing listens. Linux gives it to nobody else, even between two starts of a server on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(holder.close)
    else:  # There the server could not share it.
        holder.close()
    return port


def new_listener():
    """A listening socket on a port that this process has not had before.

    Surefoot remembers some things by a provider's address, such as that it is busy, and no later test may find those.
    """
    while True:
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        port = listener.getsockname()[1]
        if port not in _used:
            _used.add(port)
            return listener
        listener.close()


class NewHTTPServer(ThreadingHTTPServer):
    """An HTTP server on a `new_listener`."""

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler, bind_and_activate=False)
        self.socket.close()
        self.socket = new_listener()
        self.server_port = self.socket.getsockname()[1]
