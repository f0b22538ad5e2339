"""`surefoot runs follow`."""

import sys
from dataclasses import fields

import click

from surefoot import runs
from surefoot.bridge.threads import block_on
from surefoot.cli import approvals, options, terminal
from surefoot.cli.progress import EventPrinter
from surefoot.events import Event, PausedEvent, ResultEvent
from surefoot.runs.following import output_of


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
    """Print the events, as JSON if there is no `progress`. Returns the last one."""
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
