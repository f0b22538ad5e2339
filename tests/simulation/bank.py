"""The bank: a real HTTP server that shares no code with Surefoot. Its ledger is the truth about what was paid.

POST /pay takes the fields of `Request`. POST /look-up takes an `invoice`, and gives its receipt or a 404.
"""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LONGEST_TRANSIT = 1.0  # Seconds. The bank promises that a request takes effect within this time, or never.


@dataclass
class Request:
    invoice: str
    amount: int
    payee: str
    pid: int  # The process that sent it.
    sent_at: float  # By `time.monotonic`, which all processes of a machine share.
    key: str | None = None  # A repeat under the same key gets the first receipt, and pays nothing.

    @property
    def receipt(self):
        return receipt_for(self.invoice)


@dataclass
class Answer:
    status: int
    text: str = ""


HANG_UP = Answer(0, "The connection is closed with no reply.")
SILENCE = Answer(0, "Nothing is sent until the client gives up.")


def receipt_for(invoice):
    return f"receipt-{invoice}-ok"


class Bank:
    """Its books, and its server for the length of a `with` block.

    `receive` is given each request to pay, and `enquire` the invoice of each look-up. Both return an `Answer`. They are
    where faults strike, or else they call `take` and `tell`.
    """

    def __init__(self, receive, enquire, has_died, note, longest_transit=LONGEST_TRANSIT):
        self.longest_transit = longest_transit
        self.receive = receive
        self.enquire = enquire
        self.ledger = []  # The requests that moved money.
        self._has_died = has_died
        self.note = note
        self._keys = {}
        self._in_transit = []
        self._cut_offs = {}  # By invoice: a request that was sent before this moment no longer counts.
        self._stopped = set()  # The invoices whose next request no longer counts, whenever it says it was sent.
        self._is_closed = False
        self.lock = threading.RLock()  # No money moves while another thread holds it.

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.bank = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def take(self, request):
        """Pay, unless the key has been seen."""
        with self.lock:
            self.land(request.invoice)
            if self._is_cut_off(request):
                self.note(request.invoice, "the bank drops a request that came after the enquiry")
                return HANG_UP
            return self._pay(request)

    def delay(self, request):
        """Keep a request in transit, where a look-up does not see it yet."""
        with self.lock:
            if not self._is_cut_off(request):
                self._in_transit.append(request)

    def land(self, invoice=None, sent_before=float("inf")):
        """Let the delayed requests for an invoice, or for all, take effect."""
        with self.lock:
            for request in list(self._in_transit):
                if invoice in (None, request.invoice) and request.sent_at < sent_before:
                    self._in_transit.remove(request)
                    self._pay(request)

    def close_books(self):
        """Let all that is in transit land, and pay nothing after it."""
        with self.lock:
            self.land()
            self._is_closed = True

    def forget(self, key):
        with self.lock:
            self._keys.pop(key, None)

    def look_up(self, invoice, transit=None):
        """The receipt, or None. That is final for all that was sent over `transit` seconds ago, under any load."""
        with self.lock:
            cut_off = time.monotonic() - (self.longest_transit if transit is None else transit)
            self.land(invoice, cut_off)
            self._cut_offs[invoice] = max(cut_off, self._cut_offs.get(invoice, 0))
            return next((paid.receipt for paid in self.ledger if paid.invoice == invoice), None)

    def stop_next(self, invoice):
        """Drop the invoice's next request. It is for an MCP call that its living sender has given up."""
        with self.lock:
            self._stopped.add(invoice)

    def tell(self, invoice):
        """The answer to a look-up by the shop."""
        receipt = self.look_up(invoice)
        self.note(invoice, f"the shop looks it up, and finds {receipt or 'nothing'}")
        return Answer(200, receipt) if receipt else Answer(404)

    def is_in_transit(self, invoice):
        with self.lock:
            return any(request.invoice == invoice for request in self._in_transit)

    def _is_cut_off(self, request):
        if request.invoice in self._stopped:
            self._stopped.remove(request.invoice)
            return True
        cut_off = self._cut_offs.get(request.invoice)
        # An MCP call does not say when it was sent. One from a process that has died may have been on its way.
        return cut_off is not None and (request.sent_at < cut_off or self._has_died(request.pid))

    def _pay(self, request):
        if self._is_closed:
            return HANG_UP
        if first := self._keys.get(request.key):
            self.note(request.invoice, f"the bank knows the key, from {first.invoice}")
            return Answer(200, first.receipt)
        if request.key:
            self._keys[request.key] = request
        self.ledger.append(request)
        self.note(request.invoice, f"the bank pays {request.amount}, asked by process {request.pid}")
        return Answer(200, request.receipt)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if not body or len(body) < length:  # The client was killed as it wrote.
            return
        answer = self.answer(json.loads(body))
        if answer is SILENCE:
            self.rfile.read(1)
        elif answer is not HANG_UP:
            self.send_response(answer.status)
            self.send_header("Content-Length", str(len(answer.text)))
            self.end_headers()
            self.wfile.write(answer.text.encode())

    def answer(self, fields):
        bank = self.server.bank
        if self.path == "/pay":
            return bank.receive(Request(**fields))
        return bank.enquire(fields["invoice"])
