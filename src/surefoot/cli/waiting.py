"""The commands of `surefoot runs` for what runs wait for, and for following one."""

import sys
from dataclasses import fields
from typing import get_args

import click

from surefoot import runs
from surefoot.bridge.threads import block_on
from surefoot.cli import approvals, options, terminal
from surefoot.cli.progress import EventPrinter
from surefoot.cli.terminal import line, when
from surefoot.events import Event, PausedEvent, ResultEvent
from surefoot.journal.codec import json_or_text
from surefoot.runs.following import output_of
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
        times = [[when(moment)[:-3] if moment else "" for moment in (i.asked_at, i.expires_at)] for i in items]
        rows = [(i.run_id, i.id, *at, approvals.summary(i)) for i, at in zip(items, times, strict=True)]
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


@click.command()
@options.run_id
@click.option("--after", metavar="EVENT", help="Start after the event with this id.")
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
def follow(run_id: str, after: str | None, as_json: bool) -> None:
    """Show a submitted run's events, until it ends or pauses. Leaving does not stop the run."""
    run_id = block_on(options.whole_id(run_id))
    progress = EventPrinter(sys.stdout if sys.stdout.isatty() else None)
    last = block_on(_show(run_id, after, None if as_json else progress))
    if isinstance(last, PausedEvent):
        if not as_json:
            terminal.say(approvals.next_steps(options.load_run(run_id), last.pending))
        sys.exit(terminal.PAUSED)
    if isinstance(last, ResultEvent) and not as_json:
        progress.print_answer(output_of(last.result), sys.stdout)


async def _show(run_id: str, after: str | None, progress: EventPrinter | None) -> Event | None:
    """Returns the last event."""
    event = None
    try:
        async for event in runs.follow(run_id, after):
            if progress:
                progress(event)
            else:
                data = {field.name: getattr(event, field.name) for field in fields(event)}
                click.echo(terminal.as_json({"type": event.type, **data}, exact=True))
    finally:
        if progress:
            progress.end_reply()
    return event
