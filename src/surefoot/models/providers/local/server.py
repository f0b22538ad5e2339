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
from surefoot.types import Json

MAX_WINDOW = 32_768  # Memory for the whole window is taken at the start.
TINY_BYTES = 450 * 2**20
TIMEOUT = 3600  # Requests take turns, and a CPU can be slow.


@dataclass(frozen=True)
class Server:
    url: str
    key: str = field(repr=False)
    window: int
    knows_tools: bool  # Its chat template can show tools and calls.
    tiny: bool  # Too small to know when to stop, or when not to call a tool.

    def fetch(self, path: str, body: Any = None) -> Any:
        """One of llama.cpp's own endpoints. This blocks."""
        return _fetch(self.url + path, self.key, body)


_servers: dict[str, Future[Server]] = {}
_running: list[Any] = []
_starting = threading.Lock()


def loaded(name: str) -> Server | None:
    future = _servers.get(name)
    return future.result() if future and future.done() else None


async def load(name: str) -> Server:
    """Every loop and thread shares one load, which goes on if a caller is cancelled. One that failed is forgotten."""
    new: Future[Server] = Future()
    new.set_running_or_notify_cancel()

    def work() -> None:
        try:
            new.set_result(_start(name))
        except Exception as error:
            del _servers[name]
            new.set_exception(error)

    if (future := _servers.setdefault(name, new)) is new:
        # Not in the loop's executor: Ctrl-C would have to wait for the download.
        threading.Thread(target=work, name="surefoot-local", daemon=True).start()
    return await asyncio.wrap_future(future)


def one_line_grammar(schema: Json) -> str:
    """A grammar for JSON without indentation, on which a tiny model would spend half of its time."""
    import xllamacpp  # type: ignore[import-untyped]

    options = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    options |= {"coerce_one_of": True, "lenient": True}  # What it cannot enforce is left to validation.
    return str(xllamacpp.json_schema_to_grammar(orjson.dumps({**schema, "x-guidance": options}).decode()))


def _start(name: str) -> Server:
    try:
        import xllamacpp

        from surefoot.models.providers.local.weights import locate
    except ImportError as error:
        raise missing_extra("local", f"local/{name}") from error

    path, key = locate(name), secrets.token_urlsafe()
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.hostnames, params.api_keys = ["127.0.0.1"], [key]
    params.n_ctx = min(_trained_window(path), MAX_WINDOW)
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    params.cache_ram_mib = 512
    params.verbosity = -1
    params.ui = params.warmup = params.prefill_assistant = False
    with _starting:
        try:
            _running.append(xllamacpp.Server(params))
        except RuntimeError:
            raise UsageError(
                f"llama.cpp could not load {path}. Check that it is a whole GGUF file of a chat model that fits in "
                "memory. A recent architecture may need a newer xllamacpp."
            ) from None
        url = _running[-1].listening_address
        atexit.register(_stop)

    props = _fetch(f"{url}/props", key)
    can = props["chat_template_caps"]
    tiny = path.stat().st_size < TINY_BYTES and "-of-" not in path.name
    window = props["default_generation_settings"]["n_ctx"]
    return Server(url, key, window, can["supports_tools"] and can["supports_tool_calls"], tiny)


def _fetch(url: str, key: str, body: Any = None) -> Any:
    from urllib import request as urllib  # Slow to import, and only a local model needs it.

    request = urllib.Request(url, body and orjson.dumps(body), {"Authorization": f"Bearer {key}"})
    request.add_header("Content-Type", "application/json")
    with urllib.build_opener(urllib.ProxyHandler({})).open(request, timeout=TIMEOUT) as response:
        return orjson.loads(response.read())


def _stop() -> None:
    with _starting:
        _running.clear()


def _trained_window(path: Path) -> int:
    # gguf's own reader takes seconds, as it parses the vocabulary. The key is followed by type 4 and a 32-bit value.
    with path.open("rb") as file:
        after = file.read(2**20).partition(b".context_length\x04\0\0\0")[2]
    return int.from_bytes(after[:4], "little") or MAX_WINDOW


def _threads() -> int:
    """Half of the processors: llama.cpp's threads wait for each other, and crawl if one of them is held up."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max((usable or 1) // 2, 1), 16)
