"""llama.cpp's server inside this process: one for each model, started by the first request."""

import asyncio
import atexit
import os
import secrets
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from surefoot.errors import UsageError, missing_extra

MAX_WINDOW = 32_768  # Memory for the whole window is taken at the start.
TIMEOUT = 3600  # Requests take turns, and a CPU can be slow.


@dataclass(frozen=True)
class Server:
    """A loaded model, and how to reach it."""

    url: str
    key: str = field(repr=False)
    window: int
    knows_tools: bool  # Its chat template can show tools and calls.


_servers: dict[str, Future[Server]] = {}
_running: list[object] = []  # A llama.cpp server stops when nothing refers to it.
_starting = threading.Lock()


def loaded(name: str) -> Server | None:
    """The model's server, if it has started."""
    future = _servers.get(name)
    return future.result() if future and future.done() else None


async def load(name: str) -> Server:
    """The model's server, started if need be.

    Every loop and thread shares one load, which goes on if a caller is cancelled. One that failed is tried anew.
    """
    new: Future[Server] = Future()
    new.set_running_or_notify_cancel()

    def work() -> None:
        try:
            new.set_result(_start(name))
        except Exception as error:
            del _servers[name]
            new.set_exception(error)

    future = _servers.setdefault(name, new)
    if future is new:
        # Not in the loop's executor: Ctrl-C would have to wait for the download.
        threading.Thread(target=work, name="surefoot-local", daemon=True).start()
    return await asyncio.wrap_future(future)


def _start(name: str) -> Server:
    try:
        import xllamacpp  # type: ignore[import-untyped]

        from surefoot.models.providers.local.weights import locate
    except ImportError as error:
        raise missing_extra("local", f"local/{name}") from error

    path = locate(name)
    key = secrets.token_urlsafe()
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [key]
    params.n_ctx = min(_trained_window(path), MAX_WINDOW)
    params.cpuparams.n_threads = _threads()
    params.cpuparams_batch.n_threads = _threads()
    params.cache_ram_mib = 512
    params.verbosity = -1
    params.ui = False
    params.warmup = False
    params.prefill_assistant = False
    with _starting:
        try:
            server = xllamacpp.Server(params)
        except RuntimeError:
            raise UsageError(
                f"llama.cpp could not load {path}. Check that it is a whole GGUF file of a chat model that fits in "
                "memory. A recent architecture may need a newer xllamacpp."
            ) from None
        _running.append(server)
        atexit.register(_stop)

    url = server.listening_address
    properties = fetch(f"{url}/props", key)
    template = properties["chat_template_caps"]
    window = properties["default_generation_settings"]["n_ctx"]
    return Server(url, key, window, knows_tools=template["supports_tools"] and template["supports_tool_calls"])


def fetch(url: str, key: str) -> Any:
    """Get one of llama.cpp's own endpoints, never through a proxy. This blocks."""
    from urllib import request as urllib  # Slow to import, and only a local model needs it.

    request = urllib.Request(url, headers={"Authorization": f"Bearer {key}"})
    with urllib.build_opener(urllib.ProxyHandler({})).open(request, timeout=TIMEOUT) as response:
        return orjson.loads(response.read())


def _stop() -> None:
    with _starting:
        _running.clear()


def _trained_window(path: Path) -> int:
    # gguf's own reader takes seconds, as it parses the vocabulary. The key is followed by type 4 and a 32-bit value.
    with path.open("rb") as file:
        after_key = file.read(2**20).partition(b".context_length\x04\0\0\0")[2]
    return int.from_bytes(after_key[:4], "little") or MAX_WINDOW


def _threads() -> int:
    """Half of the processors: llama.cpp's threads wait for each other, and crawl if one of them is held up."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max((usable or 1) // 2, 1), 16)
