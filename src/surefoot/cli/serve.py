"""`surefoot serve`: agents over HTTP."""

import click

from surefoot.cli import options
from surefoot.cli.serving import show_worker_log
from surefoot.cli.target import load, load_factory, load_function
from surefoot.engine.threads import block_on
from surefoot.worker import Worker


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
    show_worker_log()

    async def main() -> None:
        client = None
        if temporal:
            from surefoot.temporal.worker import connect

            client = await connect(temporal)
        await standalone.serve(Worker(loaded, deps=factory, temporal=client), host, port, authenticate)

    block_on(main())
