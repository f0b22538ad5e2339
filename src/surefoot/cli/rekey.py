"""`surefoot rekey`."""

import click

from surefoot.bridge.threads import block_on
from surefoot.cli import terminal
from surefoot.journal import open_journal
from surefoot.journal.upkeep import rekeying


@click.command()
def rekey() -> None:
    """Encrypt what the journal holds with the first key in SUREFOOT_ENCRYPTION_KEY.

    Put the keys that it was written with after that one, between commas. They are not needed afterwards.
    """
    count = block_on(rekeying.rekey(block_on(open_journal())))
    click.echo(f"Rewrote {terminal.counted(count, 'value')}. The journal needs only the first key.")
