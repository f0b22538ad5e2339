"""What a plain step costs, here and in tk-llmbda.

    python benchmarks/skills.py

Both run the same skills, whose steps only add one, in alternating rounds. Each figure is the best round's CPU time.
"""

import time
from importlib import import_module

LIBRARIES = {"surefoot": "surefoot.skills", "tk-llmbda": "tk.llmbda"}
ROUNDS = 25
STEPS_PER_ROUND = 5_000


def shapes(library):
    """For each shape: the skill, and its number of steps."""
    skill, result = library.Skill, library.StepResult

    def add(ctx):
        return result((ctx.prev.value or 0) + 1)

    def hand_on(ctx, steps):
        return result(library.run_skill(skill("inner", steps=steps), ctx.entry).value)

    def row(count, prefix=""):
        return [skill(f"{prefix}{n}", fn=add) for n in range(count)]

    return {
        "1 step": (skill("s", steps=row(1)), 1),
        "10 steps": (skill("s", steps=row(10)), 10),
        "100 steps": (skill("s", steps=row(100)), 100),
        "10 groups of 10": (skill("s", steps=[skill(f"g{n}", steps=row(10, f"{n}.")) for n in range(10)]), 100),
        "10 in an orchestrator": (skill("s", fn=hand_on, steps=row(10)), 10),
    }


def measure() -> dict:
    """Microseconds per step, as {shape: {library: cost}}."""
    libraries = {name: import_module(module) for name, module in LIBRARIES.items()}
    best = {}
    for _ in range(ROUNDS):
        for name, library in libraries.items():
            for shape, (skill, count) in shapes(library).items():
                run, began = library.run_skill, time.process_time()
                for _ in range(STEPS_PER_ROUND // count):
                    outcome = run(skill, None)
                cost = (time.process_time() - began) * 1e6 / STEPS_PER_ROUND
                assert outcome.value == count
                row = best.setdefault(shape, {})
                row[name] = min(cost, row.get(name, cost))
    return best


if __name__ == "__main__":
    try:
        table = measure()
    except ModuleNotFoundError as error:
        raise SystemExit(f"{error}. The comparison needs: pip install tk-llmbda==0.2.0") from None
    print(f"{'Microseconds per step':24}{'surefoot':>10}{'tk-llmbda':>11}")
    for shape, row in table.items():
        print(f"{shape:24}{row['surefoot']:10.2f}{row['tk-llmbda']:11.2f}")
