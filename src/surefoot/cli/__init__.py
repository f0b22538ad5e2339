"""The `surefoot` command."""

import io
import sys
import warnings

import click

from surefoot.cli.loading import LazyCommand

_RUNS = [
    LazyCommand("list", "stored:list_", "List runs, the newest first."),
    LazyCommand("show", "stored:show", "Show what a run did, and what it waits for."),
    LazyCommand("export", "stored:export", "Write a run to a file, masked."),
    LazyCommand("cancel", "stored:cancel", "Stop a run, in whichever process it is."),
    LazyCommand("delete", "stored:delete", "Delete a run and its personal data."),
    LazyCommand("erase", "stored:erase", "Stop and delete a customer's runs and conversations."),
    LazyCommand("prune", "stored:prune", "Delete old runs that have ended."),
    LazyCommand("pending", "waiting:pending", "List all that runs wait for."),
    LazyCommand("signal", "waiting:signal", "Give a value to the wait for a key."),
    LazyCommand("follow", "following:follow", "Show a submitted run's events as they come."),
    LazyCommand("approve", "deciding:approve", "Approve a call."),
    LazyCommand("deny", "deciding:deny", "Refuse a call."),
    LazyCommand("resolve", "deciding:resolve", "Settle a call that may or may not have run."),
    LazyCommand("answer", "deciding:answer", "Answer a tool's question."),
    LazyCommand("resume", "running:resume", "Go on with a run that has stopped."),
]
_COMMANDS = [
    LazyCommand("run", "running:run", "Run an agent or a skill."),
    click.Group("runs", _RUNS, help="Look at stored runs, and decide for paused ones. The start of an id is enough."),
    LazyCommand("cost", "cost:cost", "Show what model calls have cost."),
    LazyCommand("limits", "limits:limits", "Show what is used of each Budget and Limit."),
    LazyCommand("hold", "controls:hold", "Keep side effects from starting, in every process."),
    LazyCommand("holds", "controls:holds", "List the holds that are on."),
    LazyCommand("release", "controls:release", "End a hold."),
    LazyCommand("audit", "controls:audit", "Show or check the audit record."),
    LazyCommand("check", "check:check", "Look for problems, without making a request."),
    LazyCommand("eval", "evaluating:evaluate", "Try an agent or a skill on a file of cases."),
    LazyCommand("serve", "serving:serve", "Serve agents and skills over HTTP, with a chat page."),
    LazyCommand("ui", "serving:ui", "Read and approve runs in a browser."),
    LazyCommand("worker", "serving:worker", "Carry out the runs that are submitted."),
    LazyCommand("journal", "journal:group", "Upgrade, move or restore the journal."),
    LazyCommand("rekey", "rekey:rekey", "Encrypt the journal with a new key."),
]


class _Main(click.Group):
    """The top command group. It turns each error into a message and an exit code."""

    def invoke(self, ctx: click.Context) -> object:
        from surefoot.cli import terminal  # It is slow to import, and `surefoot --help` does not get here.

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


@click.group(cls=_Main, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="surefoot")
def main() -> None:
    """Run agents and skills, and look after their runs. SUREFOOT_DB names the journal.

    Exit codes: 0 done, 1 failed, 2 bad usage, 3 paused, 130 interrupted.
    """
