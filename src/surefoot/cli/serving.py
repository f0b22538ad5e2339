"""`surefoot ui` and `surefoot worker`, which run until they are stopped."""

import logging
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from surefoot.cli import options, terminal
from surefoot.cli.target import load, load_factory
from surefoot.engine.threads import block_on
from surefoot.errors import UsageError
from surefoot.worker import Worker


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
@click.option("--embedded", is_flag=True, help="Use no Temporal server: take runs straight from the journal.")
@options.deps
@click.option("--concurrency", type=click.IntRange(1), metavar="N", help="How many runs at once.")
def worker(targets: tuple[str, ...], deps: str | None, embedded: bool, **settings: Any) -> None:
    """Serve agents and skills, from a Temporal task queue or from the journal."""
    given = {name: value for name, value in settings.items() if value is not None}
    if embedded and given.keys() - {"concurrency"}:
        raise click.UsageError("--address, --namespace and --task-queue are for Temporal, so not for --embedded.")
    loaded = [load(target) for target in targets]
    given["deps"] = load_factory(deps) if deps else None
    show_worker_log()
    if embedded:
        block_on(Worker(loaded, **given).serve())
    else:
        block_on(_serve_task_queue(loaded, given))


async def _serve_task_queue(targets: list[Any], given: dict[str, Any]) -> None:
    server = {name: given.pop(name) for name in ("address", "namespace") if name in given}
    try:
        from surefoot.temporal.worker import connect, serve

        client = await connect(**server)
    except UsageError as error:
        raise UsageError(f"Without --embedded, a worker takes its runs from Temporal. {error}") from None
    await serve(targets, address=client, **given)


def show_worker_log() -> None:
    for log in map(logging.getLogger, ("surefoot.worker", "surefoot.temporal")):
        log.setLevel(log.level or logging.INFO)
        if not log.hasHandlers():  # The user's code may have set up its own logging.
            log.addHandler(_Lines())


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A closed stderr must not fail a run.
            moment = terminal.when(datetime.fromtimestamp(record.created))
            terminal.say(f"{moment} {terminal.squeezed(record.getMessage())}")
