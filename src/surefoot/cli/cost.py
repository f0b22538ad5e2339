"""`surefoot cost`."""

from datetime import datetime

import click

from surefoot.bridge.threads import block_on
from surefoot.cli import options, terminal
from surefoot.config import check_id
from surefoot.journal import open_journal
from surefoot.journal.reading import reports
from surefoot.journal.reading.reports import Sum, Table
from surefoot.types import Json

GROUPS = ("agent", "model", "day")


@click.command()
@options.since
@options.label("Only runs with this label.")
@click.option("--by", metavar="LABEL", help="Group by the values of this label, such as tenant.")
@options.json
def cost(since: datetime | None, labels: dict[str, str], by: str | None, as_json: bool) -> None:
    """Show what model calls cost, by agent, model and day, or by a label."""
    total, tables = block_on(_add_up(labels, since.timestamp() if since else 0, by))
    if as_json:
        listed = {f"by_{group}": _as_json(group, table) for group, table in tables.items()}
        return terminal.print_json({"total": total.facts()} | listed)
    if total.calls:
        for group, table in tables.items():
            _print_table(group, table, with_cache=total.cached_tokens > 0)
    note = " (~ includes estimates)" if total.spend.estimates else ""
    amount = terminal.dollars(total.spend.dollars, not note)
    click.echo(f"Total: {amount} for {terminal.counted(total.calls, 'model call')}{note}")
    if total.cached_tokens:
        click.echo(f"{total.cached_share:.0%} of the input came from the cache.")
    return None


def _print_table(group: str, table: Table, *, with_cache: bool) -> None:
    heads = ["CALLS", "TOKENS IN", *["CACHED"] * with_cache, "TOKENS OUT", "COST"]
    rows = []
    for name, amount in table.items():
        cells = _cells(amount)
        rows.append([name, *(cells[head] for head in heads)])
    terminal.print_table([terminal.line(group.upper()), *heads], rows, right=heads)
    click.echo()


async def _add_up(labels: dict[str, str], since: float, by: str | None) -> tuple[Sum, dict[str, Table]]:
    journal = await open_journal()
    if by is not None:
        table = await reports.spend_by_label(journal, check_id(by, "--by"), labels, since)
        if by not in GROUPS or table.keys() - {reports.UNLABELLED}:  # A label may itself be called "agent".
            total = Sum()
            for amount in table.values():
                total.add(amount)
            return total, {by: table}
    found = await reports.breakdown(journal, labels, since)
    tables = dict(zip(GROUPS, (found.by_agent, found.by_model, found.by_day), strict=True))
    return found.total, {by: tables[by]} if by else tables


def _as_json(group: str, table: Table) -> list[Json]:
    heading = "value" if group in Sum().facts() else group  # A label called "cost" must not hide the figure.
    return [{heading: name, **amount.facts()} for name, amount in table.items()]


def _cells(amount: Sum) -> dict[str, str]:
    spend = amount.spend
    return {
        "CALLS": f"{amount.calls:,}",
        "TOKENS IN": f"{spend.input_tokens:,}",
        "CACHED": f"{amount.cached_share:.0%}",
        "TOKENS OUT": f"{spend.output_tokens:,}",
        "COST": terminal.dollars(spend.dollars, not spend.estimates),
    }
