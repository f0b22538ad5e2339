"""What the same work costs in tokens with Surefoot, deepagents and pydantic-ai. Prints the table of docs/long-runs.md.

    python -m benchmarks.bill                       every workload, from the repository's root
    python -m benchmarks.bill long -l surefoot

The server is the tests' own, which bills by the vendors' caching rules: see tests/support/provider_cache.py. All models
get one price and one window, so that only those rules differ. The figures are counts, and do not depend on the machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.bill.clients import LIBRARIES
from benchmarks.bill.model import ScriptedModel
from benchmarks.bill.workloads import WORKLOADS
from tests.support.provider import KEY, Provider

RIVALS = ["deepagents==0.7.32", "langchain-openai", "pydantic-ai-slim[anthropic,openai]==2.85.0", "pytest"]
PRICE = (3, 15, 0.3, 3.75)  # Dollars for a million tokens: input, output, cache read, cache write.
WINDOW = 200_000
ROOT = Path(__file__).resolve().parents[2]


def install_rivals(venv: Path) -> Path:
    """The interpreter of the rivals' own environment, which is made on first use."""
    if not (python := venv / "bin/python").exists():
        uv = [sys.executable, "-m", "uv"]
        subprocess.run([*uv, "venv", "-q", "-p", sys.executable, venv], check=True)
        subprocess.run([*uv, "pip", "install", "-q", "-p", venv, *RIVALS], check=True)
    return python


def bill(python: Path, library: str, workload: str, model: str) -> float | None:
    """Dollars for the whole workload, or None if the library overflows the window."""
    brain = ScriptedModel(WORKLOADS[workload])
    with Provider(brain, cache=True, price=PRICE, window=WINDOW) as provider, tempfile.TemporaryDirectory() as home:
        command = [python, "-m", "benchmarks.bill.clients", library, workload, model, provider.url, KEY]
        environment = {"HOME": home, "PATH": os.environ["PATH"], "PYDANTIC_AI_NO_VERSION_CHECK": "1"}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    if done.returncode and any("too long" in text or "context window" in text for text in provider.refused):
        return None
    if done.returncode or brain.steps:
        raise SystemExit(f"{library} did not finish {workload}: {provider.refused[-1:]}\n{done.stderr[-2000:]}")
    return float(provider.bill)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("-l", "--libraries", nargs="+", choices=list(LIBRARIES), default=list(LIBRARIES))
    parser.add_argument("--venv", type=Path, default=Path.home() / ".cache/surefoot-bench/bill", help="for the rivals")
    options = parser.parse_args()

    print("| Workload | Caching rules of |", " | ".join(options.libraries), "|")
    print("|---" * (2 + len(options.libraries)) + "|")
    for name in options.workloads:
        for model in WORKLOADS[name].models:
            cells = []
            for library in options.libraries:
                python = Path(sys.executable) if library == "surefoot" else install_rivals(options.venv)
                dollars = bill(python, library, name, model)
                cells.append("overflows" if dollars is None else f"${dollars:.3f}")
            print(f"| {WORKLOADS[name].title} | {model} |", " | ".join(cells), "|", flush=True)


main()
