"""Follows a page of the manual as its reader would, in the current folder: `python pages.py PAGE`.

- The Python blocks run in order, as one script.
- A block that follows "as `name.py`:" is saved under that name instead, and one that follows "to `name.py`:" is added
  to that file. A Python file is then run, though not as `__main__`.
- In a `console` block each `$` line is run, and must print the lines beneath it, where `...` stands for any text.
- An `sh` block needs something that the page does not have, such as a server. Its `surefoot` commands are only parsed.

`surefoot` runs in this process, so that a page pays once for the imports and for loading a model.
"""

import importlib
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r"(?:\b(as|to)\s`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
RUN_UNTIL_STOPPED = {"serve", "ui", "worker"}
PAUSED = 3


def blocks(text):
    """Those that are run or saved."""
    return [block for block in BLOCK.findall(text) if block[1] or block[2] in ("python", "console", "sh")]


def follow(text):
    script = {"__name__": "__main__"}
    for how, name, language, body in blocks(text):
        if name:
            save(Path(name), body, "a" if how == "to" else "w")
        elif language == "python":
            exec(compile(body, "the page", "exec"), script)
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
                type_in(command, shown)
        else:
            for command in re.findall(r"(?:^|\| )(surefoot .*)", body, re.MULTILINE):
                parse(shlex.split(command, comments=True)[1:])


def save(path, body, mode):
    with path.open(mode, encoding="utf-8") as file:
        file.write(body)
    if path.suffix == ".py":
        forget_saved_modules()
        runpy.run_path(str(path))


def forget_saved_modules():
    importlib.invalidate_caches()
    for path in Path().glob("*.py"):
        sys.modules.pop(path.stem, None)


def parse(words):
    from surefoot.cli import main

    command = main
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context(command.name, words)


def type_in(command, shown):
    program, *words = shlex.split(command)
    if program != "surefoot":
        done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        code, printed = done.returncode, done.stdout
    elif words[0] in RUN_UNTIL_STOPPED:
        parse(words)
        return
    else:
        from click.testing import CliRunner

        from surefoot.cli import main

        forget_saved_modules()  # As in a new process, nothing is left in an agent's memory.
        result = CliRunner().invoke(main, words)
        code, printed = result.exit_code, result.output
    assert code == (PAUSED if " paused: " in shown else 0), f"{command} exited with {code}:\n{printed}"
    assert re.search(pattern_of(shown), " ".join(printed.split())), f"{command} printed:\n{printed}"


def pattern_of(shown):
    """A real model's wording differs between builds, so a run's answer and what it cost may be any."""
    shown = re.sub(r".*\n(?=Run \S+ done: )|\$[\d.]+, [\d,]+ tokens", "...", shown)
    return ".*".join(re.escape(" ".join(piece.split())) for piece in shown.split("..."))


if __name__ == "__main__":
    sys.path[0] = os.getcwd()
    sys.dont_write_bytecode = True  # A file that is saved twice within a second could pass for unchanged.
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    follow(Path(sys.argv[1]).read_text(encoding="utf-8"))
