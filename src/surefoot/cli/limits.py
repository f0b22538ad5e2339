"""`surefoot limits`."""

from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby

import click

from surefoot.bridge.threads import block_on
from surefoot.cli import options, terminal
from surefoot.journal import open_journal
from surefoot.journal.reading.counter_reports import CounterRow, current_counters
from surefoot.limits.values import shown
from surefoot.types import Json

HEADS = ("KIND", "NAME", "COUNTS", "USED", "OF", "RESETS", "FOR")


@click.command()
@options.label("Only the counts for this label, or this argument of a tool.")
@click.option(
    "--limit", "most", type=click.IntRange(1, 2**31), default=20, help="How many counts to show of each (20)."
)
@options.json
def limits(labels: dict[str, str], most: int, as_json: bool) -> None:
    """Show what is used of each Budget and Limit in its current period, the fullest first."""
    rows = block_on(_read(labels, most))
    if as_json:
        return terminal.print_json([_facts(row) for row in rows])
    if not rows:
        return terminal.say(
            f"No Budget or Limit has counted anything{' for that' * bool(labels)} in its current period."
        )
    terminal.print_table(HEADS, [_cells(row) for row in rows], right=("USED", "OF"))
    for (_, name, rule), group in groupby(rows, lambda row: (row.kind, row.name, row.rule)):
        if (more := next(group).siblings - most) > 0:
            terminal.say(terminal.line(f"{name} ({rule}) has {more:,} more. Choose with --label, or raise --limit."))
    return None


async def _read(labels: dict[str, str], most: int) -> list[CounterRow]:
    return await current_counters(await open_journal(), labels, most)


def _resets_at(row: CounterRow) -> datetime | None:
    return None if row.resets_at is None else datetime.fromtimestamp(row.resets_at, UTC)


def _facts(row: CounterRow) -> Json:
    figures = {"used": _number(row.used), "most": _number(row.most), "resets_at": _resets_at(row)}
    return {"kind": row.kind, "name": row.name, "counts": row.rule, "keys": row.keys, **figures}


def _number(amount: Decimal) -> float | None:
    if amount.is_infinite():
        return None
    return int(amount) if amount == int(amount) else float(amount)


def _cells(row: CounterRow) -> list[str]:
    dollars = row.kind == "budget"
    figures = (terminal.dollars(float(n)) if dollars and n.is_finite() else shown(n) for n in (row.used, row.most))
    resets = terminal.when(moment) if (moment := _resets_at(row)) else "never"
    return [row.kind, row.name, row.rule, *figures, resets, " ".join(f"{k}={v}" for k, v in row.keys.items())]
