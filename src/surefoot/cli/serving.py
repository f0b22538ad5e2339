"""`surefoot ui` and `surefoot worker`, which run until they are stopped."""

import logging
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from surefoot.cli import options, terminal
from surefoot.cli.target import load, load_factory
from surefoot.engine.threads import block_on


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, any free one.")
@click.option("--no-open", is_flag=True, help="Do not open a browser.")
def ui(port: int, no_open: bool) -> None:
    """Read and approve runs in a browser."""
    from surefoot.viewer import serve

    block_on(serve(port, open_browser=not no_open))


@click.command()
@click.argument("targets", metavar="TARGET...", nargs=-1, required=True)
@click.option("--address", metavar="HOST:PORT", help="Where the Temporal server is.")
@click.option("--namespace", metavar="NAME", help="The Temporal namespace.")
@click.option("--task-queue", metavar="NAME", help="The queue to take runs from.")
@options.deps
@click.option("--concurrency", type=click.IntRange(1), metavar="N", help="How many runs at once.")
def worker(targets: tuple[str, ...], deps: str | None, **settings: Any) -> None:
    """Serve agents and skills from a Temporal task queue."""
    from surefoot.temporal import serve

    loaded = [load(target) for target in targets]
    settings["deps"] = load_factory(deps) if deps else None
    log = logging.getLogger("surefoot.temporal")
    log.setLevel(log.level or logging.INFO)
    if not log.hasHandlers():  # The user's code may have set up its own logging.
        log.addHandler(_Lines())
    block_on(serve(loaded, **{name: value for name, value in settings.items() if value is not None}))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A closed stderr must not fail a run.
            moment = terminal.when(datetime.fromtimestamp(record.created))
            terminal.say(f"{moment} {terminal.squeezed(record.getMessage())}")
