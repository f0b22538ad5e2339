"""Queued runs a second on PostgreSQL, against five bare steps on a DBOS queue.

    python -m benchmarks.queues [RUNS]

Each contender submits its runs one by one and works on them in the same process, 100 at once, on a database of its own.
They take turns three times, and the medians are printed.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.servers import PostgresServer

HERE = Path(__file__).resolve().parent
TURNS = 3


def database_cpu(server):
    main = psutil.Process(server.process.pid)
    return sum(main.cpu_times()[:4]) + sum(sum(child.cpu_times()[:2]) for child in main.children())


def sample(python, script, server, count):
    """Runs a second, and the milliseconds of CPU that one takes in the process and in PostgreSQL."""
    command = [python, "-P", HERE / "contenders" / script, server.database(), str(count)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        assert process.stdout.readline() == "ready\n"
        before = database_cpu(server)
        process.stdin.write("\n")
        wall, cpu = json.loads(process.stdout.readline())
        in_database = database_cpu(server) - before
        process.stdin.write("\n")
    return count / wall, cpu / count * 1000, in_database / count * 1000


def main(count):
    sys.path.insert(0, str(HERE))
    from run import install

    contenders = {
        "Surefoot": (sys.executable, "_queue_surefoot.py"),
        "DBOS": (install("_queue_dbos", upgrade=False) / "bin/python", "_queue_dbos.py"),
    }
    print(f"{count} runs, load {psutil.getloadavg()[0]:.1f}")
    with PostgresServer() as server:
        turns = [{name: sample(*how, server, count) for name, how in contenders.items()} for _ in range(TURNS)]
    for name in contenders:
        rate, cpu, in_database = map(statistics.median, zip(*(turn[name] for turn in turns), strict=True))
        print(f"{name}: {rate:.0f} a second; CPU for each, {cpu:.1f} ms, and {in_database:.1f} ms in PostgreSQL")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 600)
