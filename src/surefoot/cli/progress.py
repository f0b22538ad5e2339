"""Showing a run's events as they come. The agent's own text goes to a terminal's stdout, all else to stderr."""

import shutil
import sys
from typing import TextIO

import click

from surefoot.cli.terminal import WIDTH, as_json, call, excerpt, line, paint, prose, say, squeezed
from surefoot.events import Event


class EventPrinter:
    """A reader of a run's events that prints them.

    `stream` is where text goes as it is written. A pipe gets none, since a retry could not take it back.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._text: list[str] = []  # Of the reply being written.
        self._last_reply = ""  # The last whole one that was shown.
        self._said: set[str] = set()  # What the guards do is worth a line only the first time.
        self._mid_line = False
        self._passing_note_length = 0  # Of a note that the next output writes over.

    def __call__(self, event: Event) -> None:
        if event.type == "text":
            if self._stream and not event.scope:  # Parallel steps and sub-agents would write over each other.
                self._write(event.text)
        elif event.type == "model_call":
            if not event.scope:
                self.end_reply()
        elif event.type == "retry":
            self._retry(event.scope, event.reason)
        elif event.type == "guardrail":
            if (note := f"Guard {line(event.guard)}: {line(event.action)}") not in self._said:
                self._said.add(note)
                self._note(event.scope, note, "dim")
        elif described := _describe(event):
            self._note(event.scope, *described)

    def end_reply(self) -> None:
        """Leave the cursor at the start of a clean line."""
        self._make_room()
        if self._text:
            self._last_reply = "".join(self._text)
            self._text = []

    def print_answer(self, output: object, file: TextIO) -> None:
        """Text as it is and data as JSON, unless it has just been streamed."""
        text = output if isinstance(output, str) else as_json(output, indent=2)
        if text.strip() != self._last_reply.strip():
            click.echo(prose(text).removesuffix("\n"), file)

    def _write(self, text: str) -> None:
        if self._passing_note_length:
            self._make_room()
        self._text.append(text)
        if shown := prose(text):
            click.echo(shown, self._stream, nl=False)
            self._mid_line = not shown.endswith("\n")

    def _retry(self, scope: str, reason: str) -> None:
        if self._text and not scope:
            self._text = []
            self._last_reply = ""
            self._note("", f"The text above is void. Asking again: {squeezed(reason, WIDTH)}", "yellow")
        elif sys.stderr.isatty():  # If every attempt fails, the error is the one line that remains.
            self._make_room()
            note = f"Asking again: {squeezed(reason)}".encode("ascii", "replace").decode()
            note = note[: shutil.get_terminal_size().columns - 1]
            click.echo(paint(note, "dim"), nl=False, err=True)
            self._passing_note_length = len(note)

    def _note(self, scope: str, text: str, colour: str) -> None:
        self._make_room()
        where = paint(f"[{line(scope, WIDTH)}] ", "dim") if scope else ""
        say(where + paint(text, colour))

    def _make_room(self) -> None:
        if self._passing_note_length:
            click.echo(f"\r{' ' * self._passing_note_length}\r", nl=False, err=True)
        if self._mid_line:
            click.echo(file=self._stream)
        self._passing_note_length = 0
        self._mid_line = False


def _describe(event: Event) -> tuple[str, str] | None:
    """The line for an event and its colour, or None if it is not shown."""
    match event.type:
        case "tool_call":
            return f"> {call(event.tool, event.arguments, WIDTH)}", "cyan"
        case "tool_return":
            return f"< {line(event.tool, WIDTH)}: {excerpt(event.result)}", "red" if event.failed else "dim"
        case "decompose" | "plan_update":
            steps = ", ".join(str(step["id"]) for step in event.dag)
            return f"{'Plan' if event.type == 'decompose' else 'New plan'}: {line(steps, WIDTH)}", "magenta"
        case "step_intro":
            return f"Started: {squeezed(event.description or event.step_id, WIDTH)}", "magenta"
        case "step_leave":
            return squeezed(f"Finished: {event.verb} {event.object}", WIDTH), "dim"
        case "stall":
            return f"Stalled: {line(event.tool, WIDTH)} keeps giving the same result.", "yellow"
    return None
