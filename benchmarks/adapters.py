"""What each adapter adds to a run of five tool rounds, beside what its framework's own durable set-up adds.

    python benchmarks/adapters.py [--turns 15]

All the frameworks share one virtual environment, in ~/.cache/surefoot-bench. The three forms of each take turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from run import HERE, LONGEST_TURN_S, Worker, install

DURABLE = {"pydantic_ai": "pydantic_ai_dbos", "langchain": "langgraph_sqlite", "openai_agents": "_openai_agents_dbos"}
FLOORS = {"langchain": ["_langchain_middleware"]}


def measure(venv: Path, url: str, framework: str, turns: int) -> list[float]:
    """The median milliseconds of CPU for one run: plain, with the adapter, with the durable set-up, and any floor."""
    os.environ["BENCH_FRAMEWORK"] = framework
    with ExitStack() as stack:
        samples: dict[Worker, list[float]] = {}
        for name in (framework, "_adapted", DURABLE[framework], *FLOORS.get(framework, ())):
            worker = Worker(venv, name, url, quick=False, slow_disk=False)
            stack.callback(worker.close)
            samples[worker] = []
        for _ in range(turns):
            for worker, values in samples.items():
                metrics, problem = worker.turn("loop", LONGEST_TURN_S)
                if problem:
                    sys.exit(f"{framework}: {problem}")
                values.append(metrics["loop_ms"])
        return [statistics.median(values) for values in samples.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("frameworks", nargs="*", default=list(DURABLE), help=", ".join(DURABLE))
    parser.add_argument("--turns", type=int, default=15, help="each is ten runs")
    args = parser.parse_args()
    venv = install("_adapted", upgrade=False)
    print("| Framework | Alone | The adapter adds | Its durable set-up adds | Share |\n|---|---|---|---|---|")
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, str(HERE / "server.py")], stdin=pipe, stdout=pipe, text=True) as server:
        assert server.stdout
        url = server.stdout.readline().strip()
        for framework in args.frameworks:
            plain, adapted, durable, *floors = measure(venv, url, framework, args.turns)
            ours = adapted - plain
            theirs = durable - plain
            print(
                f"| {framework} | {plain:.1f} ms | {ours:.1f} ms | {theirs:.1f} ms | {ours / theirs:.0%} |", flush=True
            )
            for floor in floors:
                print(f"| The same, with middleware that does nothing | | {floor - plain:.1f} ms | | |", flush=True)


if __name__ == "__main__":
    main()
