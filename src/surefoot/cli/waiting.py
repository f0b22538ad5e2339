"""`surefoot runs pending` and `surefoot runs signal`."""

import sys
from typing import get_args

import click

from surefoot import runs
from surefoot.bridge.threads import block_on
from surefoot.cli import approvals, options, terminal
from surefoot.cli.terminal import line, minute
from surefoot.journal.codec import json_or_text
from surefoot.types import PendingKind

_RECEIPTS = {
    "delivered": "Sent the signal {key}.",
    "kept": "Sent the signal {key}. Nothing waits for it yet, so it is kept for seven days.",
    "repeat": "The signal {key} has already been sent with that value.",
    "late": "The wait for {key} has timed out, so the signal was not sent.",
}


@click.command()
@click.option("--kind", type=click.Choice(get_args(PendingKind)), help="Only items of this kind.")
@options.label("Only those of runs with this label.")
@options.json
def pending(kind: PendingKind | None, labels: dict[str, str], as_json: bool) -> None:
    """List all that runs wait for, the oldest first."""
    items = block_on(runs.pending(labels, kind))
    if as_json:
        terminal.print_json(items)
    elif not items:
        terminal.say("Nothing is pending.")
    else:
        rows = [
            (item.run_id, item.id, minute(item.asked_at), minute(item.expires_at), approvals.summary(item))
            for item in items
        ]
        terminal.print_table(("RUN", "PENDING", "ASKED", "EXPIRES", "WHAT"), rows)


@click.command(context_settings={"ignore_unknown_options": True})  # A value may be a negative number.
@click.argument("key")
@click.argument("value", default="null")
@options.label("Reach only runs with this label.")
def signal(key: str, value: str, labels: dict[str, str]) -> None:
    """Give VALUE, as text or JSON, to the wait for KEY. If nothing waits yet, it is kept for seven days."""
    receipt = block_on(runs.signal(key, json_or_text(value), labels))
    click.echo(_RECEIPTS[receipt].format(key=line(key)))
    if receipt == "late":
        sys.exit(terminal.FAILED)
