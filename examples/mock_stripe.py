"""A stand-in for Stripe's refunds API on this machine, for trying docs/paying-safely.md with the real `stripe` package.

It follows Stripe's documented rules for idempotency keys:

- The first answer for a key is stored and given again for every repeat, even if it was an error.
- A repeat while the first request is still being worked on gets a 409.
- A key that comes again with other parameters gets a 400.
- A key is forgotten after 24 hours.
"""

import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY_LIFE = 24 * 3600


@dataclass
class KeyUse:
    """What is remembered of one idempotency key."""

    parameters: dict
    first_seen: float
    answer: tuple[int, dict] | None = None  # None while the request is being worked on.


def error(status, kind, message, **more):
    return status, {"error": {"type": kind, "message": message, **more}}


class MockStripe(ThreadingHTTPServer):
    """It serves from the moment that it is made. `refunds` is its ledger.

    Each new refund meets the next of `faults`:

    - "lose the reply": the refund is made, and the connection is closed with no answer.
    - "fail after paying" and "fail before paying": the answer is a 500.
    - "stall": the connection is closed, and the refund is made only once `stalled` is set.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refunds = []
        self.faults = []
        self.keys = {}
        self.stalled = threading.Event()
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer_for_known_key(self, key, parameters):
        """The answer to a repeat. For a new key this gives None, and notes that the key is in use."""
        with self.lock:
            use = self.keys.get(key)
            if use is None or time.time() - use.first_seen > KEY_LIFE:
                self.keys[key] = KeyUse(parameters, time.time())
                return None
        if use.parameters != parameters:
            return error(400, "idempotency_error", "This key was first used with other parameters.")
        in_use = error(409, "invalid_request_error", "This key is in use.", code="idempotency_key_in_use")
        return use.answer or in_use

    def refund(self, parameters):
        metadata = {name[9:-1]: value for name, value in parameters.items() if name.startswith("metadata[")}
        with self.lock:
            refund = {
                "id": f"re_{len(self.refunds) + 1}",
                "object": "refund",
                "amount": int(parameters["amount"]),
                "payment_intent": parameters["payment_intent"],
                "metadata": metadata,
                "status": "succeeded",
            }
            self.refunds.append(refund)
        return 200, refund


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        wanted = dict(parse_qsl(urlsplit(self.path).query)).get("payment_intent")
        found = [refund for refund in self.server.refunds if wanted in (None, refund["payment_intent"])]
        self.reply(200, {"object": "list", "url": "/v1/refunds", "has_more": False, "data": found})

    def do_POST(self):
        stripe = self.server
        parameters = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        key = self.headers.get("Idempotency-Key") or object()
        if answer := stripe.answer_for_known_key(key, parameters):
            self.reply(*answer)
            return

        fault = stripe.faults.pop(0) if stripe.faults else None
        if fault == "stall":
            self.connection.shutdown(2)
            stripe.stalled.wait()
        answer = None if fault == "fail before paying" else stripe.refund(parameters)
        if fault in ("fail before paying", "fail after paying"):
            answer = error(500, "api_error", "Something went wrong on our side.")
        stripe.keys[key].answer = answer
        if fault not in ("lose the reply", "stall"):
            self.reply(*answer)

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
