"""The tables that run.py prints: each row's target, and whom it is compared with."""

from dataclasses import dataclass

Metrics = dict[str, float]
Results = dict[str, Metrics]  # By contender.

RIVALS = ("largestack", "agno", "pydantic_ai", "openai_agents", "langchain")
DURABLE_RIVALS = ("langgraph_sqlite", "pydantic_ai_dbos")
FLOORS = ("floor+aiohttp", "journaled+aiohttp")
TIE = 1.03  # Two runs of the same code differ by about this much.


@dataclass(frozen=True)
class Row:
    """With `rivals`, a target is how many times less than the best of them Surefoot should need. Without, a most."""

    metric: str
    title: str
    must: float | None = None
    aim: float | None = None
    rivals: tuple[str, ...] = RIVALS

    def best_rival(self, results: Results) -> tuple[float, str] | None:
        metric = "loop_ms" if self.metric == "readonly_ms" else self.metric  # They make no such distinction.
        theirs = [(row[metric], name) for name, row in results.items() if metric in row and self.is_rival(name)]
        return min(theirs, default=None)

    def is_rival(self, name: str) -> bool:
        return name.partition("+")[0] in self.rivals


TARGETS = (
    Row("loop_ms", "Five tool rounds, CPU, ms, against durable rivals", 8, 12, DURABLE_RIVALS),
    Row("loop_ms", "The same, against rivals that store nothing", 2.2, 3),
    Row("readonly_ms", "The same with `readonly` tools", 2.8, 4),
    Row("turn_growth", "CPU for turn 200 of a conversation over turn 20", 2.5, 1.5, ()),
    Row("timer_p50_ms", "Delay of a 5 ms timer when a sync to disk takes 20 ms, median, ms", 5, 1, ()),
    Row("timer_p99_ms", "The same, 99th percentile", 5, 1, ()),
)
# These must be no worse than in the last release.
OTHERS = (
    Row("sync_ms", "Five rounds of sync tools, CPU, ms"),
    Row("round200_ms", "CPU per round in a 200-round run, ms", aim=4),
    Row("round_growth", "The same over that of a 20-round run", aim=1.5, rivals=()),
    Row("burst_chunk_us", "CPU per streamed chunk in a burst, µs", aim=3),
    Row("fan_wall_s", "1,000 concurrent runs, wall time, s", aim=3),
    Row("fan_rss_mb", "1,000 concurrent runs, peak memory, MB", aim=1.6),
    Row("cold_wall_ms", "Process start to first answer, wall time, ms", aim=1.4),
    Row("build_answer_ms", "CPU to build an agent with five new tools and answer, ms", aim=1.3),
)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _verdict(row: Row, target: float | None, results: Results) -> str:
    ours, best = results["surefoot"][row.metric], row.best_rival(results)
    if target is None or (row.rivals and not best):
        return "-"
    shown, is_met = (f"{target}x", best[0] / ours >= target) if best else (f"at most {target}", ours <= target)
    return f"{shown}, {'met' if is_met else '**missed**'}"


def _against_release(row: Row, results: Results) -> str:
    if not (release := results.get("release", {}).get(row.metric)):
        return "-"
    ratio = results["surefoot"][row.metric] / release
    return f"{ratio:.2f}, {'met' if ratio <= 1 else 'a tie' if ratio <= TIE else '**missed**'}"


def _cells(row: Row, results: Results) -> list[str]:
    ours, best = results["surefoot"][row.metric], row.best_rival(results)
    rival = [f"{figure(best[0])} ({best[1]})", f"{best[0] / ours:.2f}x"] if best else ["-", "-"]
    must = _verdict(row, row.must, results) if row.must else _against_release(row, results)
    floors = [results.get(floor, {}).get(row.metric) for floor in FLOORS]
    own = [figure(ours), figure(results.get("release", {}).get(row.metric))]
    shown_floors = " / ".join(map(figure, floors)) if any(floors) else "-"
    return [row.title, *own, *rival, must, _verdict(row, row.aim, results), shown_floors]


def markdown(results: Results) -> str:
    """The two tables of docs/performance.md."""
    lines = []
    for rows, must in ((TARGETS, "Must reach"), (OTHERS, "Over the release, at most 1")):
        heading = ["Workload", "Surefoot", "Release 057ab00", "Best rival", "Less by", must, "Aim"]
        if body := [_cells(row, results) for row in rows if row.metric in results.get("surefoot", {})]:
            top, *rest = (f"| {' | '.join(cells)} |" for cells in ([*heading, "Bare / journaled floor"], *body))
            lines += [top, "|---" * len(body[0]) + "|", *rest, ""]
    return "\n".join(lines)


def everything(results: Results) -> str:
    """Every contender's own figures, in columns."""
    metrics = dict.fromkeys(metric for row in results.values() for metric in row)
    lines = [["", *results], *([metric, *(figure(row.get(metric)) for row in results.values())] for metric in metrics)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
