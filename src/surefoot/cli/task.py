"""Reading a run's task from the arguments and stdin."""

import json
import re
import sys
from contextlib import suppress

from surefoot.cli.terminal import complain
from surefoot.errors import UsageError
from surefoot.journal.codec import json_or_text

LONGEST_INPUT = 16 * 2**20
_JSON_MISTAKES = {  # By the character before the place where reading stopped, and the text from there.
    r".?,\s*[\]}]": "it has a trailing comma",
    r".?['‘’“”]": 'it has other quotes than "',
    r".?(//|/\*|#)": "it has a comment",
    r".(True|False|None)": "it has Python's True, False or None",
    r"[\]}][\[{]": "a second value starts",
}


def read_task(words: tuple[str, ...]) -> str:
    """The task: these words, with stdin in place of a `-` or of no words. Raises UsageError if it is empty."""
    if words and "-" not in words:
        if _stdin_has_data():
            complain("What is on stdin was not read. To add it to the task, put - after the task.", "Warning")
        text = " ".join(words)
    elif sys.stdin is None or (not words and sys.stdin.isatty()):
        text = ""
    else:
        if len(data := sys.stdin.buffer.read(LONGEST_INPUT + 1)) > LONGEST_INPUT:
            raise UsageError(f"There is more than the limit of {LONGEST_INPUT >> 20} MB on stdin.")
        try:
            piped = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError:
            raise UsageError(
                "What is on stdin is not UTF-8 text. Convert it, or attach an image or PDF with --file."
            ) from None
        at = words.index("-") if words else 0
        piped = piped.replace("\r\n", "\n").strip()
        text = "\n\n".join(filter(None, (" ".join(words[:at]), piped, " ".join(words[at + 1 :]))))
    if not text.strip():
        raise UsageError('There is no task. Give it as an argument, surefoot run TARGET "task", or on stdin.')
    return text


def _stdin_has_data() -> bool:
    """Whether stdin has data, found without reading it: it may be meant for a later command, or stay open for ever."""
    with suppress(ImportError, OSError, AttributeError, ValueError):
        import fcntl
        import termios

        return not sys.stdin.isatty() and any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4)))
    return False


def as_entry(text: str) -> object:
    """What a skill gets: the value of a JSON object or array, or else the text."""
    if isinstance(entry := json_or_text(text), dict | list):
        return entry
    if cause := _why_not_json(text.strip()):
        complain(f"The task is not valid JSON, so the skill gets it as text: {cause}.", "Warning")
    return text


def _why_not_json(text: str) -> str | None:
    """What is wrong with a text that was probably meant as a JSON object or array. None for any other text."""
    if re.match(r"(```|~~~)(?i:json\w*)?\s*[\[{]", text):
        return "it is inside a Markdown code fence"
    if re.match(r"""(["'])[\[{].*[\]}]\1$""", text, re.DOTALL):
        return "it has quotes around it"
    if not re.match(r"""((//|#).*\n\s*)*(\{|\[\s*([\[{"'“]|[-\d.]+\s*,|(True|False|None|true|false|null)\b))""", text):
        return None
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        around = text[: error.pos].rstrip()[-1:] + text[error.pos :].lstrip()[:200]
        causes = (cause for pattern, cause in _JSON_MISTAKES.items() if re.match(pattern, around, re.DOTALL))
        return f"{next(causes, error.msg.removesuffix(' at'))} at line {error.lineno}, column {error.colno}"
    except (RecursionError, ValueError):
        pass
    return "it holds NaN, Infinity, half of a surrogate pair, or a number or nesting that is too large"
