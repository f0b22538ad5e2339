"""`surefoot ui`, `serve` and `worker`, which run until they are stopped."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from surefoot.bridge.threads import block_on
from surefoot.cli import options, terminal
from surefoot.cli.target import load, load_factory, load_function
from surefoot.errors import UsageError
from surefoot.worker import Worker

if TYPE_CHECKING:
    from temporalio.client import Client

_ENDS_IN_NAME = re.compile(r":[^\W\d][\w.]*$")  # A target has a name after its last colon, and an address a number.


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, any free one.")
@click.option("--no-open", is_flag=True, help="Do not open a browser.")
@options.by
@options.role
def ui(port: int, no_open: bool, by: str | None, roles: tuple[str, ...]) -> None:
    """Read and approve runs in a browser."""
    from surefoot.viewer import serve

    block_on(serve(port, open_browser=not no_open, by=by, roles=roles))


@dataclass(frozen=True, slots=True)
class _WorkerSettings:
    """The options that `serve` and `worker` share. None stands for one that was not given."""

    deps: str | None
    concurrency: int
    notify: str | None
    fair_by: str | None
    address: str | None  # Empty after a bare --temporal.
    namespace: str | None
    task_queue: str | None
    profile: str | None

    @property
    def names_temporal(self) -> bool:
        return any(each is not None for each in (self.address, self.namespace, self.task_queue, self.profile))

    async def connect(self) -> "Client":
        from surefoot.temporal import connect

        return await connect(self.address, self.namespace, self.profile)

    def worker_for(self, targets: tuple[str, ...]) -> Callable[..., Worker]:
        """Import the user's code, outside any event loop. What it returns makes the worker, given `temporal=`."""
        return partial(
            Worker,
            [load(target) for target in targets],
            deps=load_factory(self.deps) if self.deps else None,
            notify=load_function(self.notify, "--notify", "takes a Notice") if self.notify else None,
            fair_by=self.fair_by,
            task_queue=self.task_queue,
            concurrency=self.concurrency,
        )


class _WorkerCommand(click.Command):
    """A command that does not take the TARGET after a bare `--temporal` for that option's address."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = list(args)
        for index, following in enumerate(args[1:]):
            if args[index] == "--temporal" and _ENDS_IN_NAME.search(following):
                args[index] = "--temporal="
        return super().parse_args(ctx, args)


def _worker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the arguments behind `_WorkerSettings`."""
    decorators = [
        click.argument("targets", metavar="TARGET...", nargs=-1, required=True),
        options.deps,
        click.option("--concurrency", type=click.IntRange(1), default=100, metavar="N", help="How many runs at once."),
        click.option("--notify", metavar="MODULE:FUNCTION", help="A function to tell of what waits or has failed."),
        click.option("--fair-by", metavar="LABEL", help="Give this label's values free slots in turn."),
        click.option(
            "--temporal",
            "--address",
            "address",
            is_flag=False,
            flag_value="",
            metavar="[HOST:PORT]",
            help="Use a Temporal server. Its TEMPORAL_* variables and temporal.toml give the defaults, TLS and a key.",
        ),
        click.option("--namespace", metavar="NAME", help="The Temporal namespace."),
        click.option("--task-queue", metavar="NAME", help="The Temporal task queue."),
        click.option("--profile", metavar="NAME", help="The profile in temporal.toml."),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


@click.command(cls=_WorkerCommand)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Any other needs --auth.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="8000, or 0 for any free one.")
@click.option("--auth", metavar="MODULE:FUNCTION", help="A function from a request to a Caller, or to None.")
@_worker_options
def serve(targets: tuple[str, ...], host: str, port: int, auth: str | None, **given: Any) -> None:
    """Serve agents and skills over HTTP, with a chat page.

    Without --auth it listens only on this machine, and wants the bearer token that it prints, or SUREFOOT_TOKEN.
    With any of the options for Temporal, its runs go to that task queue, which it serves beside your other workers.
    """
    from surefoot.server import standalone

    settings = _WorkerSettings(**given)
    make_worker = settings.worker_for(targets)
    authenticate = load_function(auth, "--auth", "returns a request's Caller") if auth else None
    _show_worker_log()

    async def main() -> None:
        client = await settings.connect() if settings.names_temporal else None
        await standalone.serve(make_worker(temporal=client), host, port, authenticate)

    block_on(main())


@click.command(cls=_WorkerCommand)
@click.option("--embedded", is_flag=True, help="Use no Temporal server: take runs straight from the journal.")
@_worker_options
def worker(targets: tuple[str, ...], embedded: bool, **given: Any) -> None:
    """Serve agents and skills, from a Temporal task queue or from the journal."""
    settings = _WorkerSettings(**given)
    if embedded and settings.names_temporal:
        raise click.UsageError(
            "--temporal, --address, --namespace, --task-queue and --profile are for Temporal, so not for --embedded."
        )
    make_worker = settings.worker_for(targets)
    _show_worker_log()

    async def main() -> None:
        try:
            client = None if embedded else await settings.connect()
        except UsageError as error:
            raise UsageError(f"Without --embedded, a worker takes its runs from Temporal. {error}") from None
        await make_worker(temporal=client).serve()

    block_on(main())


def _show_worker_log() -> None:
    for log in map(logging.getLogger, ("surefoot.worker", "surefoot.temporal")):
        log.setLevel(log.level or logging.INFO)
        if not log.hasHandlers():  # The user's code may have set up its own logging.
            log.addHandler(_Lines())


class _Lines(logging.Handler):
    """Writes each record to stderr as one line, with its time."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A closed stderr must not fail a run.
            moment = terminal.when(datetime.fromtimestamp(record.created))
            terminal.say(f"{moment} {terminal.squeezed(record.getMessage())}")
