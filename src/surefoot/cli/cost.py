"""`surefoot cost`."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime

import click

from surefoot.cli import options, terminal
from surefoot.engine.threads import block_on
from surefoot.journal import open_journal, reports
from surefoot.journal.log import Spend
from surefoot.types import Json

GROUPS = ("agent", "model", "day")


@dataclass(slots=True)
class _Sum:
    calls: int = 0
    spend: Spend = field(default_factory=Spend)

    def add(self, calls: int, spend: Spend) -> None:
        self.calls += calls
        self.spend.add(spend)

    def facts(self) -> Json:
        return {"calls": self.calls, **self.spend.usage(), "cost_is_exact": not self.spend.estimates}


@click.command()
@options.since
@options.json
def cost(since: datetime | None, as_json: bool) -> None:
    """Show what model calls cost, by agent, model and day."""
    sums, total = block_on(_add_up(since.timestamp() if since else 0)), _Sum()
    tables: dict[str, defaultdict[str, _Sum]] = {group: defaultdict(_Sum) for group in GROUPS}
    for names, part in sums.items():
        for into in (total, *(tables[group][name] for group, name in zip(GROUPS, names, strict=True))):
            into.add(part.calls, part.spend)
    report = {group: _ranked(group, tables[group]) for group in GROUPS}
    if as_json:
        return terminal.print_json({"total": total.facts()} | {f"by_{group}": rows for group, rows in report.items()})
    for group, rows in report.items() if sums else ():
        heads = (group.upper(), "CALLS", "TOKENS IN", "TOKENS OUT", "COST")
        terminal.print_table(heads, [[row[group], *_cells(row)] for row in rows], right=heads[1:])
        click.echo()
    note = " (~ includes estimates)" if total.spend.estimates else ""
    amount = terminal.dollars(total.spend.dollars, not note)
    return click.echo(f"Total: {amount} for {total.calls:,} model call{'s' * (total.calls != 1)}{note}")


async def _add_up(since: float) -> dict[tuple[str, str, str], _Sum]:
    sums: defaultdict[tuple[str, str, str], _Sum] = defaultdict(_Sum)
    async for call in reports.model_calls(await open_journal(), since):
        sums[call.agent, call.name, date.fromtimestamp(call.started_at).isoformat()].add(1, call.spend)
    return sums


def _ranked(group: str, table: dict[str, _Sum]) -> list[Json]:
    names = sorted(table, key=lambda name: (0 if group == "day" else -table[name].spend.cost, name))
    return [{group: name, **table[name].facts()} for name in names]


def _cells(row: Json) -> list[str]:
    counts = (f"{row[name]:,}" for name in ("calls", "input_tokens", "output_tokens"))
    return [*counts, terminal.dollars(row["cost"], row["cost_is_exact"])]
