"""Count the machine instructions of a run with five tool rounds, with every default on. It needs valgrind.

    python benchmarks/instructions.py

Unlike a time, this count hardly depends on what else the machine is doing. It covers all threads, but not the
system's own work. A busy disk does raise it, by up to 4%, since slow syncs are handed to a thread. Set TMPDIR to
a quiet disk, or to /dev/shm.
"""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from worker import Bench

HERE = Path(__file__).resolve().parent
RUNS = 40


def count(state: str) -> None:
    subprocess.run(["callgrind_control", "--instr=" + state, str(os.getpid())], check=True, capture_output=True)


async def run_counted(url: str) -> None:
    bench = Bench("surefoot", url, quick=False)
    await bench.sample("loop")  # Imports, connections and caches are no part of the count.
    await asyncio.to_thread(count, "on")
    for _ in range(RUNS):
        await bench.ask(5)
    await asyncio.to_thread(count, "off")


def main() -> None:
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen([sys.executable, HERE / "server.py"], stdin=pipe, stdout=pipe, text=True) as server,
    ):
        assert server.stdout
        url = server.stdout.readline().strip()
        profile = Path(home, "profile")
        valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", f"--callgrind-out-file={profile}"]
        env = {"PATH": os.environ["PATH"], "HOME": home, "PYTHONHASHSEED": "0"}
        subprocess.run([*valgrind, sys.executable, __file__, url], check=True, env=env, cwd=home)
        (total,) = re.findall(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)
    print(f"{int(total) / RUNS / 1e6:.2f} million instructions a run")


if __name__ == "__main__":
    asyncio.run(run_counted(sys.argv[1])) if sys.argv[1:] else main()
