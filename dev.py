"""Set up .venv in this checkout, then run something in it. It needs nothing but Python 3.11 or later.

python dev.py example          an agent on a small local model
python dev.py test [ARGS]      the tests; ARGS go to pytest
python dev.py quick [ARGS]     a part of the tests: the one that CI also runs on the newest Python
python dev.py simulate [ARGS]  a shop under random faults, judged from outside; try --help
python dev.py lint             ruff, mypy and import-linter
python dev.py docs             the manual, as a site in site/
python dev.py bench [ARGS]     the comparison with other libraries
python dev.py old-docs [ARGS]  the examples in the last release's manual, on this code
python dev.py pin              have CI use today's newest version of every package
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / os.environ.get("VENV", ".venv")
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(BIN / "python")

# Four test processes suit even two cores, since many tests wait for a server or a child process.
PYTEST = [PYTHON, "-m", "pytest", "--numprocesses=4", "--dist=loadgroup", "--no-loadscope-reorder"]

# What a new Python is most likely to break.
QUICK = [
    # The kernel, and the journal with real kills, forks and signals.
    "tests/blocks",
    "tests/agent/test_resume.py",
    "tests/doubts/test_processes.py",
    "tests/journal/test_commits.py",
    "tests/journal/test_forks.py",
    "tests/journal/test_interruptions.py",
    "tests/worker/test_waits.py",
    # Threads and sync entry points.
    "tests/test_threads.py",
    "tests/agent/test_classic.py",
    "tests/agent/test_nesting.py",
    "tests/agent/test_threads.py",
    "tests/cli/test_run.py",
    # Models over HTTP, and the server.
    "tests/models/test_connections.py",
    "tests/models/test_replies.py",
    "tests/server/test_routes.py",
    # Annotations and bytecode.
    "tests/doubts/test_outcomes.py",
    "tests/test_annotations.py",
    "tests/agent/test_schemas.py",
    "tests/agent/test_tools.py",
    "tests/agent/test_typed.py",
    # Skills.
    "tests/skills/test_check.py",
    "tests/skills/test_runs.py",
    "tests/skills/test_walking.py",
]

RESOLVE = [PYTHON, "-m", "uv", "pip", "compile", "--quiet", "--upgrade", "--all-extras", "--no-annotate", "--no-header"]
PINS = [
    [*RESOLVE, f"--python-version={version}", f"--output-file=.ci/constraints-{minor}.txt", "pyproject.toml"]
    for minor, version in {"3.11": "3.11.7", "3.15": "3.15.1"}.items()
]

# name: (the extra that it needs, its commands)
JOBS = {
    "example": ("local", [[PYTHON, "examples/quickstart.py"]]),
    "test": ("dev", [PYTEST]),
    "quick": ("dev", [[*PYTEST, *QUICK]]),
    "simulate": ("dev", [[PYTHON, "-m", "tests.simulation"]]),
    "lint": (
        "dev",
        [
            [PYTHON, "-m", "ruff", "check"],
            [PYTHON, "-m", "ruff", "format", "--check"],
            [PYTHON, "-m", "mypy"],
            [str(BIN / "lint-imports")],
        ],
    ),
    "docs": ("docs", [[PYTHON, "-m", "mkdocs", "build", "--strict"]]),
    "bench": ("dev", [[PYTHON, "benchmarks/run.py"]]),
    "old-docs": ("dev", [[PYTHON, "-m", "tests.old_docs"]]),
    "pin": ("dev", PINS),
}


def run(*command):
    if code := subprocess.call(command, cwd=ROOT):
        sys.exit(code)


def set_up(extra):
    stamp, wanted = VENV / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Setting up {VENV.name} ...", flush=True)
    if not any(BIN.glob("pip*")):
        run(sys.executable, "-m", "venv", str(VENV))
    run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    run(PYTHON, "-m", "uv", "pip", "install", "--quiet", "--python", PYTHON, "--editable", f".[{extra}]")
    stamp.write_bytes(wanted)


def main():
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Surefoot needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The tests start many processes; each would compile anew.
    extra, commands = JOBS[sys.argv[1]]
    set_up(extra)
    for command in commands:
        run(*command, *sys.argv[2:])


if __name__ == "__main__":
    main()
