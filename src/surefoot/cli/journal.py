"""`surefoot journal`: work on the journal as a whole."""

from functools import partial

import click

from surefoot.bridge.threads import block_on
from surefoot.cli import terminal
from surefoot.journal import open_journal, opening
from surefoot.journal.migrations.schema import VERSION
from surefoot.journal.upkeep.copying import copy_journal
from surefoot.journal.upkeep.restoring import note_checked, note_restore


@click.group("journal")
def group() -> None:
    """Upgrade, move or restore the journal."""


@group.command()
def upgrade() -> None:
    """Bring the journal up to this release's format, or create it.

    Processes of an older release that still have it open stop at their next commit. Make a backup first: there is no
    way back.
    """
    version, stopped = block_on(opening.upgrade())
    if version == VERSION:
        click.echo(f"The journal already has format {VERSION}.")
    elif version == 0:
        click.echo(f"Created a journal of format {VERSION}.")
    else:
        click.echo(f"Upgraded the journal from format {version} to {VERSION}.")
    if stopped:
        names = ", ".join(stopped)
        click.echo(terminal.line(f"An older release was working on these runs. Stop it, then resume them: {names}"))


@group.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
def copy(source: str, target: str) -> None:
    """Move the whole journal FROM one database TO an empty one. Each is a path or a postgresql:// URL.

    The copy is read back and compared. After that the old journal can be read, but starts nothing. If the command is
    cut off, nothing is lost: run it again.
    """
    if {source.strip(), target.strip()} & {"", ":memory:"}:
        raise click.UsageError("FROM and TO must each be a path or a postgresql:// URL.")
    old = block_on(opening.existing_database(source))
    count = block_on(copy_journal(old, opening.database_at(target)))
    click.echo(f"Copied {terminal.counted(count, 'run')}, and checked the copy.")
    click.echo("Set SUREFOOT_DB to the copy: the old journal starts nothing more.")


@group.command()
@click.option("--by", metavar="NAME", help="Who restored it, for the audit record.")
@click.option("--checked", metavar="ID", multiple=True, help="Later on: this run did nothing after the backup.")
def restored(by: str | None, checked: tuple[str, ...]) -> None:
    """Say that the journal has been restored from a backup. Run this before you start any process.

    It puts all side effects on hold. Once that is released, each run that was unfinished asks before every side effect
    whether it has already happened. With --checked, it only stops that asking for the runs named.
    """
    block_on(opening.existing_database(opening.chosen_target()))
    journal = block_on(open_journal())
    if checked:
        for run_id in checked:
            block_on(journal.load(run_id))
        for run_id in checked:
            block_on(journal.db.write(partial(note_checked, run_id=run_id)))
            click.echo(terminal.line(f"Run {run_id} will no longer ask about its side effects."))
        return
    hold, count = block_on(journal.db.write(lambda db: note_restore(journal, db, by)))
    click.echo(f"All side effects are on hold. Unfinished runs, which will ask before they act again: {count:,}.")
    click.echo(f"Once you know what happened since the backup: surefoot release {hold.id}")
