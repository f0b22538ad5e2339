"""Putting a paused run's questions to a person: at the terminal, or as commands to run later."""

import sys

import click

from surefoot import runs
from surefoot.cli.terminal import call, complain, line, say
from surefoot.engine.threads import block_on
from surefoot.errors import UsageError
from surefoot.runs.commands import command, resume_command
from surefoot.types import Json, Pending

_HEADINGS = {"approval": "Needs approval", "unknown_outcome": "May or may not have run"}
_QUESTIONS = {
    "approval": "Approve? [y]es, [n]o (add a reason if you like), [l]ater: ",
    "unknown_outcome": "Did it happen? [y]es (add its result), [r]un it again, [l]ater: ",
}


def describe(item: Pending) -> str:
    """The arguments are never shortened: what is hidden would be approved unseen."""
    reason = f"\n  {line(item.reason)}" if item.reason else ""
    return f"{_HEADINGS[item.kind]}: {call(item.tool, item.arguments)}{reason}"


def instructions(run_id: str, pending: list[Pending], launch: Json, *, submitted: bool = False) -> list[str]:
    lines = []
    for item in pending:
        lines.append(describe(item))
        if item.kind == "approval":
            lines += [f"  {line(command(verb, run_id, item.id))}" for verb in ("approve", "deny")]
        else:
            lines += [f"  {line(command('resolve', run_id, item.id))} {how}" for how in ("--result TEXT", "--rerun")]
    if submitted:
        return [*lines, "A worker goes on with it once all is decided."]
    return [*lines, f"{'Then' if pending else 'To go on'}: {line(resume_command(run_id, launch))}"]


def ask(run_id: str, pending: list[Pending]) -> bool:
    """Ask about each item, and store the answers. Says whether all are decided."""
    try:
        decided = [_ask_one(run_id, item) for item in pending]
    except (EOFError, KeyboardInterrupt):
        say("")
        return False
    return all(decided)


def _ask_one(run_id: str, item: Pending) -> bool:
    say(describe(item), "yellow")
    while True:
        click.echo(_QUESTIONS[item.kind], nl=False, err=True)
        if not (typed := sys.stdin.readline()):
            raise EOFError
        word, _, rest = typed.strip().partition(" ")
        word, rest = word.lower().rstrip(",:."), rest.strip()
        if word in ("l", "later"):
            return False
        if item.kind == "approval" and word in ("n", "no"):
            decision = runs.deny(run_id, item.id, rest)
        elif item.kind == "approval" and word in ("y", "yes") and not rest:  # "yes, but only half" is no approval.
            decision = runs.approve(run_id, item.id)
        elif item.kind == "unknown_outcome" and word in ("y", "yes"):
            decision = runs.resolve(run_id, item.id, rest or "Done.")
        elif item.kind == "unknown_outcome" and word in ("r", "run", "rerun"):
            decision = runs.resolve(run_id, item.id, rerun=True)
        else:
            continue
        try:
            block_on(decision)
        except UsageError as error:  # Someone else was quicker, and did not decide the same.
            complain(error, "Warning")
            return False
        return True
