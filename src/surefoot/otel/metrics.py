"""Metrics: counts of what this process's runs do, and gauges of what waits in the journal.

Their attributes are names from the code. Ids and labels are left out, since they are unbounded and may be personal.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from surefoot.bridge.loops import background_loop
from surefoot.errors import SurefootError
from surefoot.journal import open_journal
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import EffectEntry, End
from surefoot.journal.log.folding import Spend
from surefoot.journal.queue import census
from surefoot.kernel import Observer, Run
from surefoot.otel.spans import model_attributes

if TYPE_CHECKING:
    from opentelemetry.metrics import CallbackOptions, Meter, MeterProvider, Observation

Attributes = dict[str, str]

# The bounds that the conventions advise.
_TOKEN_BUCKETS = [float(4**power) for power in range(14)]
_SECOND_BUCKETS = [0.01 * 2**power for power in range(14)]
_LONGEST_READ = 5.0  # Seconds. A journal that is down must not hold up the other metrics.

_log = logging.getLogger("surefoot.otel")
# The provider in use, with None for the global one. A gauge cannot be taken back, so those of others report nothing.
_in_use: "list[MeterProvider | None]" = []


def start(provider: "MeterProvider | None") -> Callable[[Run], Observer]:
    """Make the instruments. Gives the function that makes each run's observer."""
    from opentelemetry.metrics import get_meter

    meter = get_meter("surefoot", meter_provider=provider)
    _in_use[:] = [provider]
    gauges = [
        ("surefoot.queue.depth", "{run}", "Submitted runs that have not ended.", _queue_depth),
        ("surefoot.pending.count", "{item}", "Items that wait for a decision or a value.", _pending_count),
        ("surefoot.pending.age", "s", "How long the oldest such item has waited.", _pending_age),
    ]
    for name, unit, description, read in gauges:
        meter.create_observable_gauge(name, [partial(_observe, provider, read)], unit, description)
    return partial(_RunMeter, _Instruments(meter))


def stop() -> None:
    """Have the gauges report nothing more."""
    _in_use.clear()


class _Instruments:
    """The histograms and counters, which all runs share."""

    def __init__(self, meter: "Meter") -> None:
        self.tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "The input or output tokens of one request.",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )
        self.duration = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "How long one request to a model took.",
            explicit_bucket_boundaries_advisory=_SECOND_BUCKETS,
        )
        self.cost = meter.create_counter("surefoot.cost", "{USD}", "What model calls have cost.")
        self.runs = meter.create_counter("surefoot.runs", "{run}", "Runs that have ended, paused or been queued again.")
        self.calls = meter.create_counter("surefoot.calls", "{call}", "Tool calls and recorded steps, by outcome.")


class _RunMeter(Observer):
    """Counts one pass over a run from its entries. What is served from the journal writes none, so it counts once."""

    def __init__(self, instruments: _Instruments, run: Run) -> None:
        self._instruments = instruments
        self._run = run
        self._starts: dict[str, EffectEntry] = {}  # The latest attempt of each effect, by address.
        self._in_flight: set[str] = set()  # The addresses of the model requests that have yet to end.

    def on_entry(self, entry: EffectEntry) -> None:
        address = entry["address"]
        if entry["type"] == "started":
            self._starts[address] = entry
            self._in_flight.add(address)
            return
        start = self._starts.get(address)
        if start and start["kind"] == "ask":
            self._count_request(start, entry)
        elif entry["type"] in ("lost", "finished"):
            self._count_call(start, entry)
        if entry["type"] == "finished":
            self._starts.pop(address, None)

    def on_end(self, end: End) -> None:
        agent = self._run.recorder.writer.row.agent
        self._instruments.runs.add(1, {"gen_ai.agent.name": agent, "surefoot.status": end["status"]})

    def _count_request(self, start: EffectEntry, entry: EffectEntry) -> None:
        if entry["type"] == "withdrawn" or entry["address"] not in self._in_flight:
            return
        self._in_flight.remove(entry["address"])
        attributes = {"gen_ai.operation.name": "chat", **model_attributes(start["name"])}
        failure = {"error.type": entry["error"]["type"]} if "error" in entry else {}
        self._instruments.duration.record(entry["at"] - start["at"], attributes | failure)
        spend = Spend(*entry.get("spend", ()))
        if spend.input_tokens or spend.output_tokens:
            self._instruments.tokens.record(spend.input_tokens, attributes | {"gen_ai.token.type": "input"})
            self._instruments.tokens.record(spend.output_tokens, attributes | {"gen_ai.token.type": "output"})
            self._instruments.cost.add(spend.dollars, attributes | {"gen_ai.agent.name": start["agent"]})

    def _count_call(self, start: EffectEntry | None, entry: EffectEntry) -> None:
        earlier = self._run.log.effects.get(Address(entry["address"]))
        head = start or entry
        if "kind" not in head and earlier:  # It ends an attempt whose process has died.
            head = {"kind": earlier.kind, "name": earlier.name, "agent": earlier.agent, "side_effect": True}
        if head.get("kind") != "call":
            return
        was_attempted = bool(start or (earlier and earlier.attempts))
        decision = entry.get("decision")
        if entry["type"] == "lost":
            outcome = "in_doubt" if head.get("side_effect") else "interrupted"
        elif decision and decision["verdict"] == "resolved":
            outcome = "resolved"
        elif not self._has_failed(entry):
            outcome = "ok"
        else:
            outcome = "failed" if was_attempted else "refused"
        attributes = {"gen_ai.agent.name": head["agent"], "surefoot.outcome": outcome}
        if was_attempted:  # Otherwise the model may have made the name up.
            attributes["gen_ai.tool.name"] = head["name"]
        self._instruments.calls.add(1, attributes)

    def _has_failed(self, entry: EffectEntry) -> bool:
        message = self._run.log.contents.get((entry.get("result") or {}).get("message", ""))
        return "error" in entry or (isinstance(message, dict) and "is_error" in message)


def _observe(
    provider: "MeterProvider | None", read: Callable[[Connection], list[tuple[float, Attributes]]], _: "CallbackOptions"
) -> "list[Observation]":
    """Read a gauge. It is called in the exporter's thread, or in any that collects the metrics."""
    from opentelemetry.metrics import Observation

    async def from_journal() -> list[tuple[float, Attributes]]:
        async with asyncio.timeout(_LONGEST_READ):
            return await (await open_journal()).db.read(read)

    if provider not in _in_use:
        return []
    try:
        values = asyncio.run_coroutine_threadsafe(from_journal(), background_loop()).result(2 * _LONGEST_READ)
    except (SurefootError, TimeoutError) as error:
        _log.warning("The gauges cannot be read from the journal: %s", error)
        return []
    return [Observation(value, attributes) for value, attributes in values]


def _queue_depth(db: Connection) -> list[tuple[float, Attributes]]:
    return [(count, {"surefoot.state": state}) for state, count in census.tickets_by_state(db).items()]


def _pending_count(db: Connection) -> list[tuple[float, Attributes]]:
    return [(items.total, {"surefoot.kind": kind}) for kind, items in census.items_by_kind(db).items()]


def _pending_age(db: Connection) -> list[tuple[float, Attributes]]:
    now = time.time()
    found = census.items_by_kind(db).items()
    return [(max(now - (items.first_asked or now), 0), {"surefoot.kind": kind}) for kind, items in found]
