"""The `surefoot` command."""

import io
import sys
import warnings
from typing import Any

import click

from surefoot.cli import check, controls, cost, evaluating, journal, limits, rekey, running, serving, stored, terminal


class _Main(click.Group):
    """The top command group. It turns each error into a message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        warnings.showwarning = lambda message, *_, **__: terminal.complain(message, "Warning")
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            sys.exit(terminal.INTERRUPTED)
        except Exception as error:
            terminal.report(error)
            sys.exit(terminal.exit_code(error))


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="surefoot")
def main() -> None:
    """Run agents and skills, and look after their runs. SUREFOOT_DB names the journal.

    Exit codes: 0 done, 1 failed, 2 bad usage, 3 paused, 130 interrupted.
    """


for _command in (
    running.run,
    stored.group,
    cost.cost,
    limits.limits,
    *controls.COMMANDS,
    check.check,
    evaluating.evaluate,
    serving.serve,
    serving.ui,
    serving.worker,
    journal.group,
    rekey.rekey,
):
    main.add_command(_command)
