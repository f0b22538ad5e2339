"""Everything around the shop in one simulation, and all that is known of it there."""

import asyncio
import threading
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress

import aiohttp
import openai

from surefoot import configure, runs
from surefoot.errors import JournalError
from surefoot.worker import Worker
from tests.simulation import model
from tests.simulation.bank import Bank
from tests.simulation.faults import LOOK_UP_FAULTS, MODEL_FAULTS, PAYMENT_FAULTS
from tests.simulation.fleet import Fleet
from tests.simulation.gateway import Gateway
from tests.simulation.orders import order_named_in
from tests.simulation.shop.settings import Settings
from tests.simulation.shop.targets import TARGETS, Parts
from tests.support.provider import Provider


class World:
    """Entering it starts the bank, the provider, the MCP gateway and the shop's processes."""

    def __init__(self, plan, database, folder, without=None):
        self.plan = plan
        self.database = database
        self.folder = folder
        self.history = []  # Each line is (seconds, the order or invoice that it is about, what happened).
        self.progress = 0  # How many things have happened.
        self.faults = Counter()  # Those that have struck, by name.
        self.is_calm = False  # The last fault in the shop is over.

        self.placed_at = {}  # By order: when its client began.
        self.posted = set()  # The orders whose clients have finished.
        self.taken = set()  # The orders that the shop said it had taken.
        self.closed = set()  # The orders whose runs have been seen to end, or to wait for good.
        self.requests_under_way = Counter()  # By order: requests in which a caller is running it.
        self.shown = []  # Each is (an order, a text that its client got).
        self.asked = []  # Each is (an order, a request that the provider accepted for it).
        self.approvals = []
        self.holds = []
        self.first_asked_for = {}  # By invoice: when the model first called for it to be paid.
        self.audit = []  # The audit record, at the end.
        self.audit_head = None  # As of the last check.
        self.times_seen = Counter()  # By run id and item id: the rounds in which the staff have come upon a doubt.
        self.items_seen = defaultdict(set)  # By order: the ids of the items that the staff have come upon.
        self.excused = set()  # The invoices that the staff denied or the bank declined.
        self.may_be_pruned = set()  # Orders.
        self.erased = set()  # Customers.
        self.runs = {}  # By run id: its RunDetail, as last read.
        self.exports = {}  # By run id: its export, from the same moment.
        self.statuses = {}  # By run id: its status and its problem, when it was last listed.
        self.stored = set()  # The ids of the runs that the journal held when it was last listed.
        self.unlisted = []  # Each is (an order, an item of its run that `runs.pending` left out).
        self.untold = set()  # The orders that have had to wait for a notice.
        self.lost_times = []  # Each is (when a backup was made, when it was restored), by `time.monotonic`.
        self.tasks = []
        self.order_lock = asyncio.Lock()  # Held while an order is placed.
        self.staff_lock = asyncio.Lock()  # Held for each of the staff's rounds.
        self.restart_lock = asyncio.Lock()  # Held while dead processes are replaced.

        self._without = without
        self._began = time.monotonic()
        self._requests = Counter()  # By invoice to the bank, and by order to the provider.
        self._delays = {}  # By order: the seconds for which its next reply is kept back.
        self._lock = threading.Lock()
        self._is_over = False

    async def __aenter__(self):
        self._loop = asyncio.get_running_loop()
        async with AsyncExitStack() as stack:
            transit = self.plan.rules.longest_transit
            bank = Bank(self._at_bank, self._at_look_up, lambda pid: self.fleet.has_died(pid), self.note, transit)
            self.bank = stack.enter_context(bank)
            self.gateway = stack.enter_context(Gateway(self.bank))
            provider = Provider(self._think, faults=self._at_provider, price=model.PRICE)
            self.provider = stack.enter_context(provider)
            settings = self._settings()
            (self.folder / "notices").mkdir()
            configure(db=self.database.address)
            stack.callback(configure, db=None)
            await runs.list()  # It makes the journal.
            fleet = Fleet(settings, self.plan, self.database, self.folder / "shop.log")
            self.fleet = stack.enter_context(fleet)
            parts = Parts(settings, [])
            self.submitter = Worker([target.make(parts) for target in TARGETS.values()])
            connector = aiohttp.TCPConnector(force_close=True, limit=0)
            session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
            self.http = await stack.enter_async_context(session)
            client = openai.AsyncOpenAI(base_url=f"{fleet.url('server')}/v1", api_key="none", max_retries=3)
            self.openai = await stack.enter_async_context(client)
            stack.push_async_callback(self._end_tasks)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception):
        await self._stack.aclose()

    def note(self, about, what, is_progress=True):
        self.history.append((time.monotonic() - self._began, about, what))
        self.progress += is_progress

    def note_fault(self, about, name, where=""):
        with self._lock:
            self.faults[name] += 1
        self.note(about, f"FAULT {name} {where}".strip())

    def spawn(self, coroutine):
        """Start a task, whose exception will end the simulation."""
        self.tasks.append(task := asyncio.create_task(coroutine))
        return task

    def spawn_from_thread(self, coroutine):
        self._loop.call_soon_threadsafe(self.spawn, coroutine)

    def wait_from_thread(self, coroutine):
        """Spawn a task, and wait until it or the simulation has ended."""
        ended = threading.Event()
        self._loop.call_soon_threadsafe(lambda: self.spawn(coroutine).add_done_callback(lambda _: ended.set()))
        while not (ended.wait(0.05) or self._is_over):
            pass

    async def persist(self, function, *arguments, **options):
        """Call one of `runs`, again and again for as long as the journal is away."""
        while True:
            with suppress(JournalError):
                return await function(*arguments, **options)
            await asyncio.sleep(0.1)

    def was_forgotten(self, paid):
        """Whether a restore has taken a payment out of the journal. It must still not be made again."""
        return any(began <= paid.sent_at <= ended for began, ended in self.lost_times)

    def order_of(self, run):
        """The server gives its runs ids of its own, so those are known by their task."""
        return self.plan.orders.get(run.run_id.partition("-")[0]) or self._order_in(run.task)

    def _order_in(self, task):
        return self.plan.orders[order_named_in(task)]

    def _settings(self):
        invoices = self.plan.invoices.values()
        impatient = [each.id for each in invoices if each.fault and PAYMENT_FAULTS[each.fault].is_silent]
        arguments = self.provider.model_arguments(self.plan.protocol)
        return Settings(
            self.plan.rules,
            self.bank.url,
            self.gateway.url,
            arguments,
            impatient,
            str(self.folder),
            without=self._without,
        )

    def _count_request(self, name):
        with self._lock:
            self._requests[name] += 1
            return self._requests[name]

    def _at_bank(self, request):
        invoice = self.plan.invoices[request.invoice]
        if self._count_request(invoice.id) > 1 or not invoice.fault:
            return self.bank.take(request)
        self.note_fault(invoice.id, invoice.fault, f"strikes {invoice.tool} in process {request.pid}")
        return PAYMENT_FAULTS[invoice.fault].strike(self, request)

    def _at_look_up(self, name):
        fault = self.plan.invoices[name].look_up_fault
        if fault and self._count_request(f"look-up of {name}") == 1:
            self.note_fault(name, fault)
            return LOOK_UP_FAULTS[fault].strike()
        answer = self.bank.tell(name)
        if answer.status == 404 and self.bank.is_in_transit(name) and self._count_request(f"lie about {name}") == 1:
            self.note_fault(name, "look-up-is-early")
        return answer

    def _at_provider(self, request):
        order = self._order_in(model.task_of(request))
        self.asked.append((order, request))
        pid = int(request.headers["x-pid"])
        self.note(order.id, f"process {pid} asks the model")
        if name := order.model_faults.get(self._count_request(order.id)):
            self.note_fault(order.id, name, f"strikes process {pid}")
            self._delays[order.id] = MODEL_FAULTS[name].delay
            return MODEL_FAULTS[name].strike(self, order, pid)
        return None

    def _think(self, request):
        order = self._order_in(model.task_of(request))
        time.sleep(self._delays.pop(order.id, 0))
        reply = model.reply_to(request, order)
        for call in reply if isinstance(reply, list) else ():
            self.first_asked_for.setdefault(call.arguments.get("invoice"), time.monotonic())
        return reply

    async def _end_tasks(self):
        self._is_over = True
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
