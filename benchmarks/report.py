"""The tables that run.py prints, and whom each row is compared with."""

from dataclasses import dataclass

Metrics = dict[str, float]
Results = dict[str, Metrics]  # By contender.

RIVALS = ("largestack", "agno", "pydantic_ai", "openai_agents", "langchain")
DURABLE_RIVALS = ("agno_sqlite", "langgraph_sqlite", "pydantic_ai_dbos")
FLOORS = ("floor+aiohttp", "journaled+aiohttp")


@dataclass(frozen=True)
class Row:
    """One line of the table: a metric, of which less is better, and the contenders that Surefoot is set against."""

    metric: str
    title: str
    rivals: tuple[str, ...] = RIVALS

    def best_rival(self, results: Results) -> tuple[float, str] | None:
        metric = "loop_ms" if self.metric == "readonly_ms" else self.metric  # They make no such distinction.
        theirs = [(row[metric], name) for name, row in results.items() if metric in row and self.is_rival(name)]
        return min(theirs, default=None)

    def is_rival(self, name: str) -> bool:
        return name.partition("+")[0] in self.rivals


ROWS = (
    Row("loop_ms", "Five tool rounds, CPU, ms, against durable rivals", DURABLE_RIVALS),
    Row("twenty_ms", "A round in a 20-round run, CPU, ms, against durable rivals", DURABLE_RIVALS),
    Row("crowd_ms", "One of 200 runs at once, CPU, ms, against durable rivals", DURABLE_RIVALS),
    Row("loop_ms", "Five tool rounds, CPU, ms, against rivals that store nothing, as are the rows below"),
    Row("readonly_ms", "The same with `readonly` tools"),
    Row("sync_ms", "The same with sync tools"),
    Row("round200_ms", "A round in a 200-round run, CPU, ms"),
    Row("burst_chunk_us", "A streamed chunk in a burst, CPU, µs"),
    Row("fan_wall_s", "1,000 runs at once, wall time, s"),
    Row("fan_rss_mb", "1,000 runs at once, peak memory, MB"),
    Row("cold_wall_ms", "Process start to first answer, wall time, ms"),
    Row("build_answer_ms", "Building an agent with five new tools and answering, CPU, ms"),
    Row("turn_growth", "CPU for turn 200 of a conversation over turn 20", ()),
    Row("timer_p50_ms", "Delay of a 5 ms timer when a sync to disk takes 20 ms, median, ms", ()),
    Row("timer_p99_ms", "The same, 99th percentile", ()),
)


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _cells(row: Row, results: Results) -> list[str]:
    ours = results["surefoot"][row.metric]
    best = row.best_rival(results)
    rival = [f"{figure(best[0])} ({best[1]})", f"{best[0] / ours:.2f}x"] if best else ["-", "-"]
    floors = [results.get(floor, {}).get(row.metric) for floor in FLOORS]
    return [row.title, figure(ours), *rival, " / ".join(map(figure, floors)) if any(floors) else "-"]


def markdown(results: Results) -> str:
    """The table of docs/performance.md."""
    heading = ["Workload", "Surefoot", "Best rival", "Less by", "Bare / journaled floor"]
    body = [_cells(row, results) for row in ROWS if row.metric in results.get("surefoot", {})]
    top, *rest = (f"| {' | '.join(cells)} |" for cells in (heading, *body))
    return "\n".join([top, "|---" * len(heading) + "|", *rest, ""])


def everything(results: Results) -> str:
    """Every contender's own figures, in columns."""
    metrics = dict.fromkeys(metric for row in results.values() for metric in row)
    lines = [["", *results], *([metric, *(figure(row.get(metric)) for row in results.values())] for metric in metrics)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
