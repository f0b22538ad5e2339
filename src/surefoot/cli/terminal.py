"""All that the command writes passes through here, so that no text of a run can steer the terminal."""

import json
import os
import re
import sys
import traceback
from collections.abc import Sequence
from datetime import datetime
from typing import TextIO

import click
import pydantic_core
from rich.cells import cell_len, set_cell_size

from surefoot.errors import RunPaused, SurefootError, UnpricedModelError, UsageError
from surefoot.types import Json

# Exit codes.
DONE = 0
FAILED = 1
BAD_USAGE = 2
PAUSED = 3
INTERRUPTED = 130

WIDTH = 200  # Of an excerpt.
COLOURS = {"done": "green", "paused": "yellow", "running": "cyan", "failed": "red", "crashed": "red"}

# Control characters other than tab and newline, line separators, bidi overrides and isolates, lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _escape(character: str) -> str:
    return json.dumps(character)[1:-1]


def prose(text: str) -> str:
    """Text with its lines kept, and control characters escaped. It may be given a stream in any pieces."""
    return _UNSAFE.sub(lambda match: _escape(match[0]), text.replace("\r", ""))


def line(text: str, width: int | None = None) -> str:
    """Text as one line in which every character can be seen. JSON keeps its meaning."""
    cut = width is not None and len(text) > width
    text = text[:width]
    if not text.isprintable():
        text = "".join(character if character.isprintable() else _escape(character) for character in text)
    return f"{text}..." if cut else text


def squeezed(text: str, width: int | None = None) -> str:
    """Like `line`, with one space in place of each run of spaces and line breaks."""
    return line(" ".join(text.split()), width)


def as_json(value: object, *, indent: int | None = None, exact: bool = False) -> str:
    """Any value as JSON. With `exact` it is all ASCII, which is safe on any terminal and in any encoding."""
    try:
        value = pydantic_core.to_jsonable_python(
            value, fallback=str, by_alias=True, inf_nan_mode="null", bytes_mode="base64"
        )
    except ValueError:  # A lone surrogate in a key, or a cycle.
        value = repr(value)
    return json.dumps(value, indent=indent, ensure_ascii=exact)


def excerpt(value: object) -> str:
    """The start of any value, as one line."""
    return squeezed(value if isinstance(value, str) else as_json(value), WIDTH)


def call(tool: str, arguments: Json, width: int | None = None) -> str:
    """A tool call, written as Python would write it."""
    shown = ", ".join(f"{k if k.isidentifier() else as_json(k)}={as_json(v)}" for k, v in arguments.items())
    return f"{line(tool, 100)}({line(shown, width)})"


def dollars(amount: float, exact: bool = True) -> str:
    """An amount of money, with `~` before it unless it is exact."""
    decimals = 6 if 0 < amount < 0.0001 else 4
    return f"{'' if exact else '~'}${amount:,.{decimals}f}"


def counted(count: int, noun: str) -> str:
    """Such as "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def when(moment: datetime) -> str:
    """A moment in local time."""
    return moment.astimezone().replace(tzinfo=None).isoformat(" ", "seconds")


def minute(moment: datetime | None) -> str:
    """A moment in local time, without its seconds. Empty for None."""
    return when(moment).rpartition(":")[0] if moment else ""


def paint(text: str, colour: str | None) -> str:
    """Text in a colour, or "dim" or "bold". click takes the styling out again if the output is no terminal."""
    if colour is None or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return click.style(text, **{colour: True} if colour in ("dim", "bold") else {"fg": colour})


def say(text: str, colour: str | None = None) -> None:
    """Print a line on stderr, for the person and not for a script. The caller has made `text` safe."""
    click.echo(paint(text, colour), err=True)


def complain(message: object, kind: str = "Error") -> None:
    """Print an error or a warning, on one line."""
    say(f"{paint(f'{kind}:', 'red' if kind == 'Error' else 'yellow')} {squeezed(str(message))}")


def report(error: BaseException) -> None:
    """Print an error of Surefoot's own on one line. Any other is a bug in someone's code, and keeps its traceback."""
    if isinstance(error, SurefootError):
        complain(str(error).replace("take_over=True", "--take-over"))
        return
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").partition(".")[0] in ("surefoot", "asyncio"):
        frames = frames.tb_next  # It starts at the user's own code, if it gets there.
    say(prose("".join(traceback.format_exception(type(error), error, frames or error.__traceback__)).rstrip()))


def exit_code(error: BaseException) -> int:
    """The code that the command exits with after this error."""
    if isinstance(error, UsageError | UnpricedModelError):
        return BAD_USAGE
    if isinstance(error, RunPaused):
        return PAUSED
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else FAILED


def print_json(value: object, file: TextIO | None = None) -> None:
    """Print any value as indented JSON."""
    click.echo(as_json(value, indent=2, exact=True), file)


def print_table(heads: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[str] = ()) -> None:
    """Print a table. The columns named in `right` are aligned right. On a terminal the last one is cut to fit."""
    table = [list(heads), *([line(cell) for cell in row] for row in rows)]
    widths = [max(map(_width_of, column)) for column in zip(*table, strict=True)]
    if sys.stdout.isatty() and (columns := os.get_terminal_size(sys.stdout.fileno()).columns):
        widths[-1] = min(widths[-1], max(20, columns - sum(widths[:-1]) - 2 * len(widths)))
    lines = []
    for number, row in enumerate(table):
        cells = []
        for head, cell, width in zip(heads, row, widths, strict=True):
            colour = COLOURS.get(cell) if head == "STATUS" else None
            room = width - _width_of(cell)
            text = paint(cell if room >= 0 else _cut_to(cell, width), "bold" if number == 0 else colour)
            if head in right:
                cells.append(" " * room + text)
            else:
                cells.append(text if len(cells) == len(heads) - 1 else text + " " * room)
        lines.append("  ".join(cells).rstrip())
    click.echo("\n".join(lines))


def _width_of(text: str) -> int:
    """How many columns of a terminal a line takes. A Chinese character, for one, takes two."""
    return len(text) if text.isascii() else cell_len(text)


def _cut_to(text: str, width: int) -> str:
    return f"{set_cell_size(text, width - 3)}..."
