"""False alarms and speed of the default guards. Run: python benchmarks/guards.py [--show]"""

import asyncio
import json
import os
import random
import sys
import sysconfig
import time
import uuid
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

from surefoot.errors import GuardrailBlockedError
from surefoot.guardrails import GuardrailPipeline, PIIGuard, PresidioNames
from surefoot.guardrails.provenance import Evidence

PIPELINE = GuardrailPipeline(["secrets", "pii", "injection"])
PROSE = "The parcel left the depot on Monday and should arrive within 3 days, weather permitting. "
INPUTS = {
    "prose": PROSE,
    "JSON records": '{"id": 1709633732, "at": "2024-03-05T10:15:32Z", "total": 129.95, "note": "left at door\\n"}, ',
    "contacts": "kim@example.org, +44 20 7946 0958, 4111 1111 1111 1111\n",
    "digits": "4",
    "dots": ".",
    "@": "@",
    "spaces": " ",
    "1.1.1.": "1.",
    "a@a.a@": "a@a.",
    "4444 4444": "4444 ",
    "+44 1 1 1": "+44 1 1 1 1 1 1 1 1 ",
}


def generated(seed: int, count: int) -> list[str]:
    """Logs, ids, dates, prices, versions and tables, with random values."""
    rng = random.Random(seed)
    n = rng.randint

    def when() -> datetime:
        return datetime.fromtimestamp(n(10**9, 2 * 10**9), UTC)

    makers = [
        lambda: f"{when():%Y-%m-%d %H:%M:%S},{n(0, 999):03} {n(100, 99999)} INFO worker-{n(1, 9)} took {n(1, 9999)} ms",
        lambda: f'10.{n(0, 255)}.{n(0, 255)}.{n(1, 254)} - [{when():%d/%b/%Y:%H:%M:%S %z}] "GET /" 200 {n(1, 10**6)}',
        lambda: f"request {uuid.UUID(int=rng.getrandbits(128), version=4)} commit {rng.getrandbits(160):040x}",
        lambda: f"order {n(10**5, 10 ** n(6, 14))} of customer {n(1, 10**7)} at {when().timestamp():.0f}",
        lambda: f"message {n(10**17, 2 * 10**18)} sent at {n(10**15, 2 * 10**15)}",
        lambda: f"due {when():%d.%m.%Y}, paid {when():%m/%d/%Y %H:%M}, booked {when():%d-%m-%Y} {n(1, 9999)}",
        lambda: f"total ${n(1, 10**9) / 100:,.2f}, or {n(1, 10**8):,} EUR".replace(",", rng.choice(", ")),
        lambda: f"change {rng.uniform(-1e6, 1e6):+.2f} ({rng.uniform(-9, 9):+.1f}%), loss {rng.random()}",
        lambda: f"pkg@{n(0, 20)}.{n(0, 40)}.{n(0, 9)} needs Chrome/{n(90, 140)}.0.{n(1000, 7000)}.{n(1, 200)}",
        lambda: f"INV-{n(2000, 2030)}-{n(0, 999999):06} ticket OPS-{n(1, 99999)} lot {n(10, 99)}-{n(1000, 99999)}",
        lambda: json.dumps({"id": n(1, 10**10), "lat": rng.uniform(-90, 90), "at": when().isoformat()}),
        lambda: rng.choice([",", "\t", " | ", " "]).join(str(n(0, 10 ** n(1, 6))) for _ in range(6)),
    ]
    return [makers[index % len(makers)]() for index in range(count)]


def library(pattern: str) -> list[str]:
    """The lines of the standard library's top-level modules whose names match."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob(pattern))
    return [line for file in files for line in file.read_text("utf-8").splitlines() if line.strip()]


def written(name: str) -> list[str]:
    return (Path(__file__).parents[1] / "tests" / "guardrails" / name).read_text("utf-8").splitlines()


def corrections(name: str) -> list[str]:
    """Model-written messages that take back an earlier request, each in the ways that people type and frame one."""
    frames = ["{}", "Hi, {}", "{} Thanks, Sam", "Order 5521\n\n{}\n\nSent from my phone"]
    return [
        case(frame.format(line)) for line in written(name) for frame in frames for case in (str, str.lower, str.upper)
    ]


def corpus() -> dict[str, list[str]]:
    return {
        "model-written near misses": written("ordinary.txt"),
        "customers' corrections": corrections("corrections.txt"),
        "generated": generated(1, 6000),
        "standard library, a-m": library("[a-m]*.py"),
        "held out: customers' corrections": corrections("corrections_held_out.txt"),
        "held out: generated": generated(2, 6000),
        "held out: standard library, n-z": library("[n-z]*.py"),
    }


def spacy_model() -> str | None:
    """en_core_web_sm, as a package or where .ci/run puts it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folders = map(str, cache.glob("surefoot-ci-spacy/en_core_web_sm/en_core_web_sm-*"))
    return "en_core_web_sm" if find_spec("en_core_web_sm") else next(folders, None)


async def alarms(lines: list[str]) -> list[str]:
    """The lines that the default guards change or block as a user's message."""
    found = []
    for line in lines:
        message = {"role": "user", "content": line}
        try:
            if await PIPELINE.check_input([message]) != [message]:
                found.append(line)
        except GuardrailBlockedError:
            found.append(line)
    return found


async def seconds(unit: str, size: int, repeats: int = 1, guards: GuardrailPipeline = PIPELINE) -> float:
    """CPU time to guard one tool result."""
    messages = [{"role": "tool", "content": (unit * (size // len(unit) + 1))[:size]}]
    start = time.process_time()
    for _ in range(repeats):
        await guards.check_input(messages)
    return (time.process_time() - start) / repeats


def records(count: int) -> str:
    """Customer records as JSON, each with a name of its own."""
    return json.dumps(
        [{"first_name": f"Kim{n}", "address1": f"{n} Larch Way", "note": f"Kim{n}: {PROSE}"} for n in range(count)]
    )


def vouching(calls: int) -> float:
    """CPU time to read this many results of 1 kB, and after each to check a call's target and its text."""
    evidence = Evidence()
    start = time.process_time()
    for n in range(calls):
        evidence.add("result", "a result", {"owner": f"kim{n}@example.org", "note": PROSE * 11}, {"order": n})
        evidence.objections({"to": f"kim{n}@example.org", "body": PROSE}, ["to"], [])
    return time.process_time() - start


async def options() -> None:
    fields = GuardrailPipeline([PIIGuard(fields=["first_name", "address1"])])
    for count in (100, 1000, 10_000):
        text = records(count)
        took = await seconds(text, len(text), 1, fields)
        print(f"fields=, {count} records: {took / len(text) * 1e6:.2f} ms for each kB")
    if model := spacy_model():
        names = GuardrailPipeline([PIIGuard(detectors=[PresidioNames(model)])])
        print(f"PresidioNames, loading: {await seconds(PROSE, 40, 1, names):.1f} s")
        for size in (100, 1000, 100_000):
            took = await seconds(f"Maria Gonzalez wrote. {PROSE}", size, 20 if size < 10_000 else 1, names)
            print(f"PresidioNames, {size} B: {took * 1000:.1f} ms")
    for calls in (100, 1000, 10_000):
        print(f"vouching, {calls} calls: {vouching(calls) / calls * 1000:.2f} ms for each")


async def main() -> None:
    for name, lines in corpus().items():
        found = await alarms(lines)
        print(f"{name:34}{len(found):4} of {len(lines):6} lines  {len(found) / len(lines):.3%}")
        if "--show" in sys.argv:
            print(*(f"    {line.strip()}\n" for line in found), sep="", end="")
    print()
    await options()
    print(f"\n{'CPU time':14}{'40 B':>12}{'1 kB':>12}{'1 MB':>10}{'10 MB':>10}")
    for name, unit in INPUTS.items():
        await seconds(unit, 1000)
        small = [f"{await seconds(unit, size, 200) * 1e6:9.1f} us" for size in (40, 1000)]
        large = [f"{await seconds(unit, size):8.2f} s" for size in (10**6, 10**7)]
        print(f"{name:14}", *small, *large, sep="", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
