"""`surefoot ui`, `serve` and `worker`, which run until they are stopped."""

import logging
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from surefoot.bridge.threads import block_on
from surefoot.cli import options, terminal
from surefoot.cli.target import Target, load, load_factory, load_function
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
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Any other needs --auth.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="8000, or 0 for any free one.")
@options.deps
@click.option("--auth", metavar="MODULE:FUNCTION", help="A function from a request to a Caller, or to None.")
@click.option("--temporal", metavar="HOST:PORT", help="Hand the runs to the fleet of this Temporal server.")
def serve(
    targets: tuple[str, ...], host: str, port: int, deps: str | None, auth: str | None, temporal: str | None
) -> None:
    """Serve agents and skills over HTTP, with a chat page.

    Without --auth it listens only on this machine, and wants the bearer token that it prints, or SUREFOOT_TOKEN.
    """
    from surefoot.server import standalone

    loaded = [load(target) for target in targets]
    factory = load_factory(deps) if deps else None
    authenticate = load_function(auth, "--auth", "returns a request's Caller") if auth else None
    _show_worker_log()

    async def main() -> None:
        client = None
        if temporal:
            from surefoot.temporal.worker import connect

            client = await connect(temporal)
        await standalone.serve(Worker(loaded, deps=factory, temporal=client), host, port, authenticate)

    block_on(main())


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
    _show_worker_log()
    if embedded:
        block_on(Worker(loaded, **given).serve())
    else:
        block_on(_serve_task_queue(loaded, given))


async def _serve_task_queue(targets: list[Target], given: dict[str, Any]) -> None:
    server = {name: given.pop(name) for name in ("address", "namespace") if name in given}
    try:
        from surefoot.temporal.worker import connect, serve

        client = await connect(**server)
    except UsageError as error:
        raise UsageError(f"Without --embedded, a worker takes its runs from Temporal. {error}") from None
    await serve(targets, address=client, **given)


def _show_worker_log() -> None:
    for log in map(logging.getLogger, ("surefoot.worker", "surefoot.temporal")):
        log.setLevel(log.level or logging.INFO)
        if not log.hasHandlers():  # The user's code may have set up its own logging.
            log.addHandler(_Lines())


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A closed stderr must not fail a run.
            moment = terminal.when(datetime.fromtimestamp(record.created))
            terminal.say(f"{moment} {terminal.squeezed(record.getMessage())}")
