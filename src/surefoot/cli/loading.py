"""Commands whose modules are imported only when they are run. Importing all of Surefoot takes half a second."""

from pkgutil import resolve_name
from typing import Any

import click


class LazyCommand(click.Command):
    """Stands for a command in its group's help.

    Args:
        name: What is typed.
        home: Where the real command is within surefoot.cli, as `module:name`.
        summary: Its line in the help.
    """

    def __init__(self, name: str, home: str, summary: str) -> None:
        super().__init__(name, short_help=summary)
        self._home = home

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        """The real command's context, which is all that click needs to run it."""
        command: click.Command = resolve_name(f"surefoot.cli.{self._home}")
        return command.make_context(info_name, args, parent, **extra)
