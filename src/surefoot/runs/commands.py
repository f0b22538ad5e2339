"""The commands that take a stored run further, as text to show to a person."""

import shlex

from surefoot.types import Json


def command(verb: str, run_id: str, *rest: str, flags: str = "") -> str:
    """The text of `surefoot runs VERB RUN_ID ...`, quoted for a shell.

    An id that starts with a dash needs `--` before it, so the flags then come first.
    """
    words = shlex.join([run_id, *rest])
    parts = (flags, "--", words) if run_id.startswith("-") else (words, flags)
    return " ".join(filter(None, ("surefoot runs", verb, *parts)))


def resume_command(run_id: str, launch: Json, flags: str = "") -> str:
    """The command that resumes a run. It asks for `module:name`, unless `launch` says where the code is."""
    return command("resume", run_id, *([] if "target" in launch else ["module:name"]), flags=flags)
