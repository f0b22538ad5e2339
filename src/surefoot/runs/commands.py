"""The commands that take a stored run further, as text to show to a person."""

import shlex

from surefoot.types import Json


def command(verb: str, run_id: str, *rest: str) -> str:
    ids = ["--", run_id] if run_id.startswith("-") else [run_id]
    return shlex.join(["surefoot", "runs", verb, *ids, *rest])


def resume_command(run_id: str, launch: Json) -> str:
    """Only a run that the command line started knows where its code is."""
    return command("resume", run_id, *([] if "target" in launch else ["module:name"]))
