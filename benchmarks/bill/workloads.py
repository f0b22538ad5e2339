"""The work that each library's agent is given. This imports none of the libraries."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support import many_tools

LINE = 100  # Characters in each line of a report.


@dataclass
class Want:
    """A result that the model needs to see. With `again`, one that it has seen before, and now needs all of."""

    tool: str
    arguments: dict[str, object]
    again: bool = False


@dataclass
class Workload:
    title: str
    instructions: str
    tools: list[Callable[..., str]]
    tasks: list[list[list[Want]]]  # For each task, the rounds of calls that the model makes before it answers.
    is_conversation: bool = False
    models: list[str] = field(default_factory=lambda: ["claude-sonnet-4-5"])


def report(number: int, size: int) -> str:
    """Fetch the report with this number."""
    line = "report {} line {:05} all systems were checked and nothing out of the ordinary was found"
    return "".join(line.format(number, n).ljust(LINE - 1, ".") + "\n" for n in range(size // LINE))


def order_status(id: str) -> str:
    """Look up where an order is."""
    return f"Order {id} left the warehouse on Tuesday."


def _rules(tokens: int) -> str:
    return "".join(f"Rule {n:04}: be polite, and check the facts. "[:39] + "\n" for n in range(tokens // 10))


def _report(number: int, size: int, *, again: bool = False) -> Want:
    return Want("report", {"number": number, "size": size}, again)


def _calls_among(tools: list[Callable[..., str]], runs: int, calls: int) -> list[list[list[Want]]]:
    pick = random.Random(1)
    return [[[Want(tool.__name__, {"id": "A1"})] for tool in pick.sample(tools, calls)] for _ in range(runs)]


def _sixty_reports(*, reads_back: bool) -> list[list[Want]]:
    sizes = [4_000, 30_000, 90_000]
    rounds = []
    for number in range(60):
        rounds.append([_report(number, sizes[number % 3])])
        earlier = number - 12
        if reads_back and 0 <= earlier < 40 and earlier // 3 % 2 == 0 and earlier != 38:  # 20 of the 60.
            rounds.append([_report(earlier, sizes[earlier % 3], again=True)])
    return rounds


def _research() -> list[list[Want]]:
    pick = random.Random(2)
    sizes = [max(LINE, int(pick.lognormvariate(9, 1.2))) for _ in range(48)]
    return [[_report(number, sizes[number]) for number in range(first, first + 4)] for first in range(0, 48, 4)]


_ALL = many_tools.functions()
_OPENAI = ["gpt-5.6", "gpt-5.4"]
WORKLOADS = {
    "tickets": Workload(
        "20 tickets of one call, sharing 10,000 tokens of instructions",
        _rules(10_000),
        [order_status],
        [[[Want("order_status", {"id": f"A{n}"})]] for n in range(20)],
    ),
    "tools": Workload("10 runs of three calls, among 200 tools", _rules(100), _ALL, _calls_among(_ALL, 10, 3)),
    "long": Workload(
        "One run of 60 calls, with results of 4, 30 and 90 kB in turn",
        _rules(100),
        [report],
        [_sixty_reports(reads_back=False)],
    ),
    "read-back": Workload(
        "The same, but a third of the results are needed again in full, 12 calls later",
        _rules(100),
        [report],
        [_sixty_reports(reads_back=True)],
    ),
    # Nothing has been tuned to these three.
    "chat": Workload(
        "A conversation of 40 turns, each with a result of 5 kB",
        _rules(2_000),
        [report],
        [[[_report(number, 5_000)]] for number in range(40)],
        is_conversation=True,
        models=_OPENAI,
    ),
    "research": Workload(
        "One run of 12 rounds of four calls, with results of random sizes around 8 kB",
        _rules(500),
        [report],
        [_research()],
        models=_OPENAI,
    ),
    "forty-tools": Workload(
        "20 runs of two calls, among 40 tools", _rules(1_500), _ALL[:40], _calls_among(_ALL[:40], 20, 2), models=_OPENAI
    ),
}
