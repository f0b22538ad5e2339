"""`surefoot eval`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import click

from surefoot import evals
from surefoot.bridge.threads import block_on
from surefoot.callbacks import accepts, resolved
from surefoot.cli import junit, options, terminal
from surefoot.cli.target import load, load_factory, load_function
from surefoot.cli.terminal import dollars, line, paint, squeezed
from surefoot.errors import UsageError
from surefoot.evals import Comparison, Report, Trial, store
from surefoot.evals.reports import Pair, summary_of
from surefoot.evals.running import as_tried_by, case_keys, prepare
from surefoot.evals.scorers import Scorer, shown
from surefoot.journal import open_journal
from surefoot.types import Json

MOST_ROWS = 10
_BUILT_IN: dict[str, Scorer] = {"equals": evals.equals, "contains": evals.contains, "same_calls": evals.same_calls}
_SCORERS_HELP = f"{', '.join(_BUILT_IN)}, none or module:function."


@dataclass
class _Options:
    """The arguments and options of `surefoot eval`."""

    target: str
    cases: Path
    encoding: str | None
    sheet: str | None
    scorers: tuple[str, ...]
    repeats: int
    concurrency: int
    budget: float | None
    deps: str | None
    live_tools: bool
    name: str | None
    replace: bool
    baseline: str | None
    min_pass: float | None
    junit_path: Path | None
    as_json: bool


def _rate(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        rate = float(text[:-1] + "e-2" if text.endswith("%") else text)
    except ValueError:
        rate = -1
    if not 0 <= rate <= 1:
        raise UsageError(f"--min-pass must be a share such as 0.9 or 90%, not {text!r}.")
    return rate


@click.command("eval")
@click.argument("target")
@click.argument("cases", type=click.Path(path_type=Path))
@click.option("--encoding", metavar="NAME", help="Of a file of cases that is not UTF-8, such as cp1252.")
@click.option("--sheet", metavar="NAME", help="The workbook's sheet, if several hold cases.")
@click.option("--scorer", "scorers", multiple=True, metavar="NAME", help=_SCORERS_HELP)
@click.option("--repeats", type=click.IntRange(1), default=1, metavar="N", help="Trials of each case.")
@click.option("--concurrency", type=click.IntRange(1), default=8, metavar="N", help="Trials at once. The default is 8.")
@click.option(
    "--budget",
    type=float,
    metavar="DOLLARS",
    callback=options.dollars,
    help="One ceiling for all of it. The default is 5.",
)
@options.deps
@click.option("--live-tools", is_flag=True, help="Run every tool for real, side effects included.")
@click.option("--name", metavar="NAME", help="Store it under this name. If that exists, it goes on or is shown again.")
@click.option("--replace", is_flag=True, help="First delete the stored evaluation of that name.")
@click.option("--baseline", metavar="NAME", help="Compare with this stored evaluation.")
@click.option("--min-pass", metavar="RATE", callback=_rate, help="Exit 1 below this pass rate, such as 0.9 or 90%.")
@click.option("--junit", "junit_path", type=click.Path(dir_okay=False, path_type=Path), help="Write JUnit XML here.")
@options.json
def evaluate(**given: object) -> None:
    """Try an agent or a skill on a file of cases, with no side effects.

    CASES is a .csv, .xlsx or .jsonl file with task and expected. --scorer may be repeated. It exits 1 if the pass
    rate is below --min-pass, or clearly worse than --baseline. Without --min-pass it also does if a trial erred or
    was cut off.
    """
    chosen = _Options(**given)  # type: ignore[arg-type]
    if chosen.junit_path:
        junit.make_room(chosen.junit_path)
    with redirect_stdout(sys.stderr):  # What the user's code prints must not spoil --json.
        report, baseline = block_on(_evaluate(chosen, load(chosen.target)))
    change = report.compare(baseline) if baseline else None
    problems = _problems(report, change, chosen.min_pass)
    if chosen.as_json:
        terminal.print_json(_as_json(report, change) | {"problems": problems})
    else:
        _print_report(report, baseline, change)
    if chosen.junit_path:
        junit.write(report, chosen.junit_path)
    for problem in problems:
        terminal.say(problem, "red")
    sys.exit(terminal.FAILED if problems else terminal.DONE)


async def _evaluate(chosen: _Options, target: object) -> tuple[Report, Report | None]:
    """Give the report and its baseline. A wrong option is found before anything is spent or deleted."""
    cases = as_tried_by(target, evals.load(chosen.cases, encoding=chosen.encoding, sheet=chosen.sheet))
    scorers = [_scorer(name) for name in chosen.scorers if name != "none"] if chosen.scorers else None
    if chosen.replace and chosen.name is None:
        raise UsageError("--replace needs --name, to say which evaluation to replace.")
    if chosen.baseline is not None and chosen.baseline == chosen.name:
        raise UsageError("--baseline must name another evaluation than --name does.")
    baseline = None if chosen.baseline is None else await evals.report(chosen.baseline)
    journal = await open_journal()
    deps = await _deps(chosen.deps) if chosen.deps else None
    if baseline and {trial.key for trial in baseline.results}.isdisjoint(case_keys(journal, cases)):
        raise UsageError(f"The baseline {chosen.baseline!r} has none of the cases in {chosen.cases}.")
    stored = None if chosen.name is None else await store.find(journal, chosen.name)
    if stored and chosen.replace:
        await prepare(target, cases, scorers, chosen.repeats, chosen.budget, deps)
        await evals.delete(stored.name)
    with _progress_bar(len(cases) * chosen.repeats) as advance:
        report = await evals.evaluate(
            target,
            cases,
            scorers=scorers,
            repeats=chosen.repeats,
            concurrency=chosen.concurrency,
            cost_budget=chosen.budget,
            name=chosen.name,
            deps=deps,
            tools="live" if chosen.live_tools else "recorded",
            on_trial=advance,
        )
    if stored and not chosen.replace:  # A change inside a function cannot be seen, so old results need saying.
        terminal.say(
            f"The trials already stored as {line(stored.name)} were kept. --replace runs them again.", "yellow"
        )
    return report, baseline


async def _deps(target: str) -> object:
    if not accepts(factory := load_factory(target), 0):
        raise UsageError("All the trials share their deps, so --deps must name a function that needs no arguments.")
    return await resolved(factory())


def _scorer(name: str) -> Scorer:
    if ":" in name:
        return load_function(name, "--scorer", "takes (case, outcome)")
    if name not in _BUILT_IN:
        raise UsageError(
            f"There is no scorer {name!r}. Choose from {', '.join(_BUILT_IN)}, or name your own as module:function. "
            "For a judge, put `polite = evals.judge(rubric, llm)` in a module, and name module:polite."
        )
    return _BUILT_IN[name]


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[Trial], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), "{task.fields[passed]} passed, ${task.fields[cost]:.4f}")
    console = Console(stderr=True)
    with Progress(
        *columns, TimeRemainingColumn(), console=console, transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("", total=total, passed=0, cost=0.0)

        def advance(trial: Trial) -> None:
            so_far = bar.tasks[0].fields
            bar.update(task, advance=1, passed=so_far["passed"] + trial.passed, cost=so_far["cost"] + trial.cost)

        yield advance


def _problems(report: Report, change: Comparison | None, min_pass: float | None) -> list[str]:
    """The reasons to exit 1."""
    problems = []
    counts = report.counts
    if min_pass is not None and report.pass_rate < min_pass:
        problems.append(f"The pass rate of {report.pass_rate:.2%} is below --min-pass {min_pass:.2%}.")
    if min_pass is None and counts["error"]:
        problems.append(f"{counts['error']:,} of {len(report.results):,} trials ended in an error.")
    if min_pass is None and counts["over_budget"]:
        problems.append(f"{counts['over_budget']:,} of {len(report.results):,} trials were cut off by a budget.")
    if change and change.verdict == "worse":
        problems.append("It is clearly worse than the baseline.")
    return problems


def _as_json(report: Report, change: Comparison | None) -> Json:
    results = [
        {"task": trial.case.task, "expected": trial.case.expected}
        | {name: getattr(trial, name) for name in ("repeat", "status", "scores", "reason", "cost", "seconds")}
        | {name: getattr(trial.outcome, name) for name in ("output", "calls", "error", "run_id")}
        for trial in report.results
    ]
    comparison = change and {
        **{name: getattr(change, name) for name in ("verdict", "change", "p_value", "unpaired")},
        "better": [case.task for case in change.better],
        "worse": [case.task for case in change.worse],
    }
    return {**summary_of(report), "comparison": comparison, "results": results}


def _column(report: Report) -> dict[str, str]:
    summary = summary_of(report)
    low, high = summary["interval"]
    return {
        "Pass rate": f"{summary['pass_rate']:.1%}",
        "95% interval": f"{low:.1%} to {high:.1%}",
        **({f"pass^{report.repeats}": f"{summary['pass_k']:.1%}"} if report.repeats > 1 else {}),
        "Cases": f"{summary['cases']:,}" + (f" x {report.repeats}" if report.repeats > 1 else ""),
        **{status.replace("_", " ").capitalize(): f"{count:,}" for status, count in summary["counts"].items()},
        "Cost per trial": dollars(summary["cost_per_trial"]),
        "Time per trial": f"{summary['seconds_per_trial']:.2f} s",
        "Total cost": dollars(summary["cost"]),
    }


def _print_report(report: Report, baseline: Report | None, change: Comparison | None) -> None:
    reports = [report] if baseline is None else [report, baseline]
    columns = [_column(each) for each in reports]
    heads = [
        line(report.name or report.agent, 40),
        *([f"{line(baseline.name or '', 40)} (baseline)"] if baseline else []),
    ]
    rows = [[label, *(column.get(label, "-") for column in columns)] for label in columns[0]]
    rows = [row for row in rows if row[0] != "Unfinished" or set(row[1:]) != {"0"}]
    terminal.print_table(["", *heads], rows, right=heads)
    failing = [[trial for trial in trials if not trial.passed] for trials in report.by_case()]
    _print_cases("NOT PASSED", "WHY", [_failure(trials, report.repeats) for trials in failing if trials])
    if change:
        _print_cases("BETTER", "PASSED", [_moved(pair) for pair in change.pairs if pair.change > 0])
        _print_cases("WORSE", "PASSED", [_moved(pair) for pair in change.pairs if pair.change < 0])
        click.echo("\n" + paint(str(change), {"better": "green", "worse": "red", "unclear": "bold"}[change.verdict]))


def _failure(trials: list[Trial], repeats: int) -> list[str]:
    """The most common way in which a case's trials did not pass."""
    status, count = Counter(trial.status for trial in trials).most_common(1)[0]
    example = next(trial for trial in trials if trial.status == status)
    how = status.replace("_", " ") + (f" {count}/{repeats}" if repeats > 1 else "")
    return [_title(example), squeezed(f"{how}: {example.reason}", terminal.WIDTH)]


def _moved(pair: Pair) -> list[str]:
    before, after = (f"{sum(trial.passed for trial in side)}/{len(side)}" for side in (pair.before, pair.after))
    return [_title(pair.after[0]), f"{before} -> {after}"]


def _title(trial: Trial) -> str:
    return squeezed(shown(trial.case.task), 50)


def _print_cases(title: str, detail: str, rows: list[list[str]]) -> None:
    if rows:
        click.echo()
        terminal.print_table([title, detail], rows[:MOST_ROWS])
    if rows[MOST_ROWS:]:
        click.echo(f"and {len(rows) - MOST_ROWS:,} more, which --json lists")
