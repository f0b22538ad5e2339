"""`surefoot hold`, `holds`, `release` and `audit`."""

from collections.abc import Mapping
from datetime import datetime

import click

from surefoot import runs
from surefoot.bridge.threads import block_on
from surefoot.cli import options, terminal
from surefoot.cli.terminal import line, when
from surefoot.errors import UsageError
from surefoot.runs import AuditRecord
from surefoot.runs.auditing import audit_csv

_NO_HEAD = "now"  # What --verify holds when it is given no HEAD.


@click.command()
@click.option("--tool", metavar="NAME", help="Only calls of this tool or step.")
@click.option("--agent", metavar="NAME", help="Only those of this agent or skill.")
@options.label("Only those in runs with this label.")
@click.option("--reason", default="", metavar="TEXT", help="Shown with each call that is held.")
@options.by
@options.json
def hold(
    tool: str | None, agent: str | None, labels: dict[str, str], reason: str, by: str | None, as_json: bool
) -> None:
    """Keep side effects from starting, in every process. With no filter, it stops them all.

    It prints the hold's id, which `surefoot release` takes.
    """
    made = block_on(runs.hold(tool, agent, labels, reason, by))
    if tool is not None and not block_on(_is_known(tool)):
        terminal.complain(
            f"No call of a tool named {tool} is on record. If that is misspelt, nothing is held.", "Warning"
        )
    if as_json:
        terminal.print_json(made)
        return
    click.echo(made.id)
    terminal.say(f"Holding {line(made.scope)}. To end that: surefoot release {made.id}")


@click.command()
@options.json
def holds(as_json: bool) -> None:
    """List the holds that are on."""
    found = block_on(runs.holds())
    if as_json:
        terminal.print_json(found)
    elif not found:
        terminal.say("No hold is on.")
    else:
        rows = [(each.id, when(each.at), each.by or "", each.scope, each.reason) for each in found]
        terminal.print_table(("ID", "SINCE", "BY", "STOPS", "REASON"), rows)


@click.command()
@click.argument("hold_id", metavar="HOLD")
@options.by
def release(hold_id: str, by: str | None) -> None:
    """End a hold. Submitted runs that it stopped go on by themselves, and others when they are resumed."""
    block_on(runs.release(hold_id, by))
    click.echo(f"Released hold {line(hold_id)}.")


@click.command()
@options.since
@options.label("Only the records with this label.")
@click.option("--tool", metavar="NAME", help="Only those about this tool or step.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the newest N.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a CSV file, with every field.")
@options.json
@click.option(
    "--verify",
    "head",
    is_flag=False,
    flag_value=_NO_HEAD,
    metavar="[HEAD]",
    help="Check that no record was changed, and print the head. With an earlier HEAD, also that none was dropped.",
)
def audit(
    since: datetime | None,
    labels: dict[str, str],
    tool: str | None,
    limit: int | None,
    as_csv: bool,
    as_json: bool,
    head: str | None,
) -> None:
    """Show the audit record, the oldest first: each side effect's outcome, each decision and each hold."""
    if head is not None:
        if since or labels or tool or limit or as_csv or as_json:
            raise UsageError("--verify checks the whole record, and takes no other option.")
        click.echo(block_on(runs.verify_audit(None if head == _NO_HEAD else head.strip())))
        terminal.say("The audit record is whole. Keep this head elsewhere, and give it to the next check.")
    elif as_csv:
        if as_json or limit:
            raise UsageError("--csv prints all the records that match, and goes with neither --json nor --limit.")
        block_on(_print_csv(since, labels, tool))
    else:
        _print_records(block_on(runs.audit(since, labels, tool, limit=limit)), as_json)


async def _is_known(tool: str) -> bool:
    """Whether a call of this tool has been audited lately, or waits."""
    if any(record.hold_id is None for record in await runs.audit(tool=tool, limit=100)):
        return True
    return any(item.tool == tool for item in await runs.pending())


async def _print_csv(since: datetime | None, labels: Mapping[str, str], tool: str | None) -> None:
    async for text in audit_csv(since, labels, tool):
        click.echo(text.removeprefix("\ufeff").encode(), nl=False)  # A script would take that mark for text.


def _print_records(records: list[AuditRecord], as_json: bool) -> None:
    if as_json:
        terminal.print_json(records)
    elif not records:
        terminal.say("No audit records.")
    else:
        rows = [(each.id, when(each.at), each.kind, each.by or "", each.run_id or "", _what(each)) for each in records]
        terminal.print_table(("ID", "AT", "KIND", "BY", "RUN", "WHAT"), rows)


def _what(record: AuditRecord) -> str:
    if record.hold_id:
        subject = f"{record.hold_id} on {record.tool or 'all tools'}"
    elif record.arguments is None:
        subject = record.tool or ""
    else:
        subject = terminal.call(record.tool or "", record.arguments)
    notes = [
        record.outcome and record.outcome.replace("_", " "),
        record.approved_by and f"approved by {' and '.join(record.approved_by)}",
        record.reason,
        record.erased and "erased",
    ]
    told = "; ".join(str(note) for note in notes if note)
    return f"{subject}: {told}" if told else subject
