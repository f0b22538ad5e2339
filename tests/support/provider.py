"""A strict fake provider: a real HTTP server on loopback that speaks all four protocols and keeps its own bill.

It shares no code with the client, and answers 400 to what the real APIs refuse (provider_rules.py).

    def brain(request):
        return f"It is {request.results[-1]}." if request.results else Call("weather", {"city": "Oslo"})

    with Provider(brain, faults=["429", "cut"]) as provider:
        agent = Agent("a", "Help.", llm=provider.model("anthropic"), tools=[weather])
        result = agent.run_sync("Weather in Oslo?")
    assert provider.bill <= 0.05 and not provider.refused and not provider.faults

The brain gets a Request (`.messages`, `.system`, `.task`, `.results`, `.tools`, `.specs`, `.cap`, `.schema`, `.model`,
`.protocol`, `.stream`, `.body`, `.headers`) and returns text, a Call, a list of Calls or a Say. It runs in the
connection's thread, so it may block. If it raises, the client gets a 400 and the `with` block raises the error.

Options of Provider, which are also attributes that a test may change:

    price     Dollars per million tokens: (input, output, cache read, cache write).
    cache     Bill and report cache reads and writes by the vendor's rules (provider_cache.py). True, or a
              PromptCache. Tokens are then counted on all that the model is shown, tools' descriptions included.
    thinking  Start each reply with signed reasoning, which must come back unchanged with its tool calls.
    window    Refuse a prompt of more tokens, in the vendor's words. `max_cap` does the same for the output cap.
    faults    Names from the lists below. Each strikes once, in order, on the next accepted request; None lets one
              request pass. One of CALL_FAULTS waits for a reply with tool calls. Or a function of the Request that
              gives a name or None.

What it saw: `requests` (each with `.fault`, `.refused`, `.input_tokens`, `.cached_tokens`, `.output_tokens` and
`.cost`), `refused` (the messages of its 400s), `connections`, `tokens`, and `bill`, a Fraction of dollars. A token is
four bytes, and an image or file is 1,000 tokens. A reply is billed as soon as it is made, whether or not it arrives.

`provider.model(protocol, name="fake", **options)` is a Model with the matching Price. A child process can build the
same from the JSON of `provider.model_arguments(protocol)`, with `Price(*arguments["price"])`.
"""

import contextlib
import json
import re
import socket
import struct
import threading
from dataclasses import dataclass
from fractions import Fraction
from http.server import BaseHTTPRequestHandler

from tests.support import provider_replies as replies
from tests.support.ports import NewHTTPServer
from tests.support.provider_cache import PromptCache, blocks_of
from tests.support.provider_rules import SKIP_SIGNATURE, Refused, Request, read, require

PROTOCOLS = ["chat", "responses", "anthropic", "gemini"]
KEY = "fake-provider-key"
MEDIA_TOKENS = 1000

# Not billed. "429" asks for a wait of `retry_after` seconds.
FREE_FAULTS = ["429", "500", "503", "html-502", "200-error", "reset"]
BILLED_FAULTS = [
    "empty-choices",  # No choices, candidates, items or blocks. Only the input is billed.
    "stall",  # Silence (in a stream, halfway) until the provider closes: give the model a short timeout.
    "cut",  # The body ends halfway, as well-formed HTTP.
    "cut-late",  # A stream has all its content but not its ending. Otherwise like "cut".
    "dropped",  # The connection closes halfway through the body.
    "error-event",  # A stream ends halfway in an error event. Otherwise a 200 with an error body.
    "no-usage",
    "lost",  # The whole reply is made, then the connection is reset.
    "504",  # The same, but a gateway reports a time-out.
]
CALL_FAULTS = [
    "invalid-arguments",  # Not JSON. Unstreamed Anthropic has `{}`; Gemini has MALFORMED_FUNCTION_CALL.
    "empty-arguments",
    "cut-arguments",  # Half of the last call's arguments, and the reply ends as cut off (Gemini: as malformed).
    "unknown-tool",
    "missing-ids",
    "duplicate-ids",  # All calls share one id: that of an earlier call, if there is one.
]
FAULTS = FREE_FAULTS + BILLED_FAULTS + CALL_FAULTS  # A client should get past each of these,
FATAL_FAULTS = ["quota", "bad-key"]  # and give up at once on these.


@dataclass
class Call:
    """A tool call. Arguments given as text are sent as they are."""

    name: str
    arguments: dict | str | None = None


@dataclass
class Say:
    """A reply. `delay` is in seconds; `fill` goes on until the cap cuts it; `refusal` makes `text` a refusal."""

    text: str = ""
    calls: list | tuple = ()
    delay: float = 0
    fill: bool = False
    refusal: bool = False


def count(text):
    return -(-len(text.encode()) // 4)


class Provider:
    def __init__(
        self,
        brain=lambda request: "Hello.",
        *,
        faults=(),
        price=(3, 15, 0.3, 3.75),
        cache=False,
        thinking=False,
        window=1_000_000,
        max_cap=128_000,
        retry_after=0.05,
    ):
        self.brain, self.faults = brain, faults if callable(faults) else list(faults)
        self.price, self.thinking = price, thinking
        self.cache = PromptCache() if cache is True else cache
        self.window, self.max_cap, self.retry_after = window, max_cap, retry_after
        self.requests, self.connections = [], 0
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._sockets, self._crashes = set(), []
        self._serial, self._signatures, self._signed_calls = 0, set(), {}

    def __enter__(self):
        self._server = NewHTTPServer(Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._crashes:
            raise self._crashes[0]

    @property
    def bill(self):
        return sum((request.cost for request in self.requests), Fraction(0))

    @property
    def tokens(self):
        return sum(request.input_tokens + request.output_tokens for request in self.requests)

    @property
    def refused(self):
        return [request.refused for request in self.requests if request.refused]

    def model_arguments(self, protocol="chat", name="fake"):
        vendor = {"chat": "openai", "responses": "openai-responses"}.get(protocol, protocol)
        base_url = self.url + ("/v1" if vendor.startswith("openai") else "")
        return {"id": f"{vendor}/{name}", "base_url": base_url, "api_key": KEY, "price": list(self.price)}

    def model(self, protocol="chat", name="fake", **options):
        from surefoot.models import Model, Price

        arguments = self.model_arguments(protocol, name) | {"price": Price(*self.price)} | options
        return Model(arguments.pop("id"), **arguments)

    def _admit(self, request):
        """Refuse a bad request. Returns the pieces of its prompt, each with its number of tokens."""
        sent = [request.headers.get(name) for name in ("authorization", "x-api-key", "x-goog-api-key")]
        accepted = {"anthropic": sent[1] == KEY or sent[0] == f"Bearer {KEY}", "gemini": sent[2] == KEY}
        if not accepted.get(request.protocol, sent[0] == f"Bearer {KEY}" or request.headers.get("api-key") == KEY):
            raise Refused("Incorrect API key provided.", 401, "invalid_api_key")
        read(request)
        for message in request.messages:
            signed, calls = message.get("signed", []), message.get("tool_calls", [])
            for signature in signed:
                known = (request.protocol, signature) in self._signatures
                require(known or signature == SKIP_SIGNATURE, "Invalid signature: reasoning was changed or is foreign.")
            for call in calls:
                issued = self._signed_calls.get((request.protocol, request.model, call["id"]))
                require(not issued or issued in signed, f"The reasoning that led to {call['id']} is missing.")
            if calls and self.thinking and request.protocol == "gemini":
                require(signed, "Function call is missing a thought_signature.")
        texts = [
            json.dumps(piece, ensure_ascii=False) for piece in ([request.specs, request.schema], *request.messages)
        ]
        media = [0, *(message.get("media", 0) for message in request.messages)]
        prompt = [(text, count(text) + MEDIA_TOKENS * n) for text, n in zip(texts, media, strict=True)]
        if self.cache:
            request.blocks = blocks_of(request)
            prompt = [(block.text, block.tokens) for block in request.blocks]
        if (tokens := sum(n for _, n in prompt)) > self.window:
            raise replies.prompt_too_long(request.protocol, tokens, self.window)
        if (request.cap or 0) > self.max_cap:
            raise replies.cap_too_large(request.protocol, request.cap, self.max_cap)
        return prompt

    def _next_fault(self, request):
        with self._lock:
            fault = self.faults(request) if callable(self.faults) else self.faults.pop(0) if self.faults else None
        assert fault in (None, *FAULTS, *FATAL_FAULTS), f"Unknown fault {fault!r}"
        return fault

    def _think(self, request):
        """Ask the brain, and apply the cap and any fault in the tool calls."""
        say = self.brain(request)
        if not isinstance(say, Say):
            say = Say(say) if isinstance(say, str) else Say(calls=[say] if isinstance(say, Call) else say)
        with self._lock:
            if request.fault in CALL_FAULTS and not say.calls:
                if not callable(self.faults):
                    self.faults.insert(0, request.fault)
                request.fault = None
            self._serial += 1
            answer = replies.Answer(str(self._serial), reports_usage=request.fault != "no-usage")
        if request.fault == "empty-choices":
            answer.empty = True
            return answer, say.delay
        cap = request.cap or self.max_cap

        def spend(text):
            kept = text.encode()[: 4 * (cap - answer.output)].decode(errors="ignore")
            answer.output += count(kept)
            if kept != text:
                answer.finish = "length"
            return kept

        answer.finish = "refusal" if say.refusal else "tool_calls" if say.calls else "stop"
        answer.thinking = spend("Let me think." if self.thinking else "")
        answer.reasoning = answer.output
        answer.text = spend(say.text + ("and " * (cap + 1) if say.fill else ""))
        for id, name, arguments in spoil(request, say.calls, answer.id):
            if spend(name) == name:
                answer.calls.append((id, name, spend(arguments)))
        if request.fault == "cut-arguments":
            answer.finish = "length"
        if answer.thinking:
            answer.signature = replies.sign(request.protocol, answer.thinking, answer.id)
            self._signatures.add((request.protocol, answer.signature))
            for id, _, _ in answer.calls:
                if request.fault != "duplicate-ids":
                    self._signed_calls[request.protocol, request.model, id] = answer.signature
        return answer, say.delay

    def _charge(self, request, prompt, answer):
        answer.input = sum(tokens for _, tokens in prompt)
        if self.cache:
            with self._lock:
                answer.cached, answer.written = self.cache.serve(request)
            request.cached_tokens = answer.cached
        counts = (answer.input - answer.cached - answer.written, answer.output, answer.cached, answer.written)
        rates = [Fraction(str(rate)) for rate in (*self.price, self.price[0], self.price[0])[:4]]
        request.input_tokens, request.output_tokens = answer.input, answer.output
        request.cost = sum(n * rate for n, rate in zip(counts, rates, strict=True)) / 1_000_000


def spoil(request, calls, serial):
    """Each call as (id, name, arguments), with the request's fault applied."""
    earlier = [call["id"] for message in request.messages for call in message.get("tool_calls", ())]
    for index, call in enumerate(calls):
        id, name = f"call_{serial}_{index}", call.name
        arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments or {})
        match request.fault:
            case "invalid-arguments":
                arguments = arguments.replace('"', "'") if '"' in arguments else "{,}"
            case "empty-arguments":
                arguments = ""
            case "cut-arguments" if index == len(calls) - 1:
                arguments = arguments[: len(arguments) // 2]
            case "unknown-tool":
                name = "no_such_tool"
            case "missing-ids":
                id = None
            case "duplicate-ids":
                id = earlier[0] if earlier else f"call_{serial}"
        yield id, name, arguments


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        self.provider = self.server.provider
        with self.provider._lock:
            self.provider.connections += 1
            self.provider._sockets.add(self.connection)
        with contextlib.suppress(OSError):  # The client went away.
            super().handle()
        self.provider._sockets.discard(self.connection)

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        gemini = re.fullmatch(r"/v1(?:beta)?/models/(.+):(generateContent|streamGenerateContent\?alt=sse)", self.path)
        paths = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}
        protocol = "gemini" if gemini else paths.get(self.path.removeprefix("/openai"))  # As on Azure.
        try:
            body = json.loads(raw)
        except ValueError:
            return self.send(400, replies.error_body(protocol, Refused("The body is not valid JSON.")))
        if not protocol:
            return self.send(404, replies.error_body(protocol, Refused(f"Unknown path {self.path}.", 404)))
        request = Request(protocol, body, {name.lower(): value for name, value in self.headers.items()})
        if gemini:
            request.model, request.stream = gemini[1], gemini[2] != "generateContent"
        self.provider.requests.append(request)
        try:
            return self.serve(request)
        except Refused as error:
            request.refused = error.message if error.status == 400 else None
            return self.send(error.status, replies.error_body(protocol, error))
        except ConnectionError:
            raise
        except Exception as error:
            self.provider._crashes.append(error)
            return self.send(400, replies.error_body(protocol, Refused(f"The fake provider crashed: {error!r}")))

    def serve(self, request):
        provider, protocol = self.provider, request.protocol
        prompt = provider._admit(request)
        request.fault = provider._next_fault(request)
        trouble = Refused("The server had an error while processing your request.", 500)
        match request.fault:
            case "429":
                raise Refused("Rate limit reached. Please try again shortly.", 429, "rate_limit_exceeded")
            case "500" | "503":
                raise Refused(trouble.message, int(request.fault))
            case "quota":
                raise replies.quota_spent(protocol)
            case "bad-key":
                raise Refused("Incorrect API key provided.", 401, "invalid_api_key")
            case "html-502":
                return self.send(502, b"<html><body><h1>502 Bad Gateway</h1></body></html>", "text/html")
            case "200-error":
                return self.send(200, replies.error_body(protocol, trouble))
            case "reset":
                return self.reset()
        answer, delay = provider._think(request)
        provider._charge(request, prompt, answer)
        provider._closing.wait(delay)
        body, events, ending = replies.WRITERS[protocol](request, answer)
        match request.fault:
            case "lost":
                return self.reset()
            case "504":
                return self.send(504, b"<html><body><h1>504 Gateway Time-out</h1></body></html>", "text/html")
            case "stall" if not request.stream:
                provider._closing.wait()
                return self.reset()
            case "error-event" if not request.stream:
                return self.send(200, replies.error_body(protocol, trouble))
            case "cut" | "cut-late" | "dropped" if not request.stream:
                data = json.dumps(body).encode()
                self.close_connection = request.fault == "dropped"
                return self.send(200, data[: len(data) // 2], length=len(data) if self.close_connection else None)
            case "cut" | "dropped" | "stall" | "error-event":
                events = events[: (len(events) + 1) // 2]
                ending = [replies.error_event(protocol, trouble)] if request.fault == "error-event" else []
            case "cut-late":
                ending = []
        return self.stream(request, events + ending) if request.stream else self.send(200, body)

    def send(self, status, body, content_type="application/json", length=None):
        data = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(length or len(data)))
        if status == 429:
            self.send_header("Retry-After", str(self.provider.retry_after))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, request, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            data = replies.sse(request.protocol, event)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if request.fault == "stall":
            self.provider._closing.wait()
        if request.fault in ("stall", "dropped"):
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.rfile.close()  # It holds the socket open, and the server would then end it politely.
        self.connection.close()
