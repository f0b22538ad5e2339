"""Putting a paused run's questions to a person: at the terminal, or as commands to run later."""

import shlex
import sys

import click

from surefoot import runs
from surefoot.bridge.threads import block_on
from surefoot.cli.terminal import as_json, call, complain, line, say, when
from surefoot.errors import UsageError
from surefoot.journal.codec import json_or_text
from surefoot.journal.reading.view import RunView
from surefoot.runs.commands import command, resume_command
from surefoot.types import Json, Pending

BLOCK_GOES_ON = "It goes on when your code enters its open_run block again, with the same run_id."
_HEADINGS = {"approval": "Needs approval", "unknown_outcome": "May or may not have run", "held": "Held"}
_QUESTIONS = {
    "approval": "Approve? [y]es, [n]o (add a reason if you like), [l]ater: ",
    "unknown_outcome": "Did it happen? [y]es (add its result), [r]un it again, [l]ater: ",
    "input": "Answer (or nothing, to leave it for later): ",
}


def describe(item: Pending) -> str:
    """All that a person needs to decide an item. Its arguments are whole, so that nothing is approved unseen."""
    reason = f"\n  {line(item.reason)}" if item.reason else ""
    expected = f"\n  Expects: {line(_expected(item.schema))}" if item.schema else ""
    until = f"\n  Until {when(item.expires_at)}" if item.expires_at else ""
    return f"{summary(item)}{reason}{_progress(item)}{_doubt(item)}{expected}{until}"


def _progress(item: Pending) -> str:
    """A line on who has approved and who is still needed, if one approval by anybody is not enough."""
    if item.kind != "approval" or not (item.needs > 1 or item.roles):
        return ""
    missing = item.needs - len(item.approvals)
    so_far = f"Approved by {' and '.join(item.approvals)}. " if item.approvals else ""
    people = f"{missing}{' more' if item.approvals else ''} {'person' if missing == 1 else 'people'}"
    role = f" with the role {' and '.join(item.roles)}" if item.roles else ""
    return f"\n  {line(f'{so_far}It needs {people}{role}.')}"


def _doubt(item: Pending) -> str:
    """Lines on what a call in doubt can be looked up by, and on what has been tried to settle it."""
    if item.kind != "unknown_outcome":
        return ""
    lines = [f"Idempotency key: {item.idempotency_key}"] if item.idempotency_key else []
    lines += [f"{when(moment)}: {note}" for moment, note in item.tried]
    if item.next_try_at:
        lines.append(f"A worker tries to settle it again at {when(item.next_try_at)}, and so does a resume.")
    else:
        lines.append("Only a person can settle it.")
    return "".join(f"\n  {line(each)}" for each in lines)


def _approval_flags(item: Pending) -> str:
    """What an approver has to add to the command."""
    if not item.has_policy:
        return ""
    flags = ["--by NAME", *(f"--role {shlex.quote(role)}" for role in item.roles)]
    if item.editable:
        flags.append(f"--version {item.version}")
    return " ".join(flags)


def summary(item: Pending) -> str:
    """One line on what an item waits for."""
    if item.kind != "input":
        return f"{_HEADINGS[item.kind]}: {call(item.tool, item.arguments)}"
    tool = line(item.tool, 100)
    if item.prompt:
        return f"{tool} asks: {line(item.prompt)}"
    return f"{tool} waits for the signal {line(item.key)}" if item.key else f"{tool} waits for time to pass"


def typed_value(text: str, schema: Json | None) -> object:
    """What a person means by an answer. Where text will do, 007 and 1.50 stay as they were typed."""
    kind = (schema or {}).get("type")
    if kind == "boolean" and text.lower() in ("y", "yes", "n", "no"):
        return text.lower().startswith("y")
    if kind == "string":
        return text
    value = json_or_text(text)
    return value if schema or isinstance(value, dict | list) else text


def _expected(schema: Json) -> str:
    if "enum" in schema:
        return " or ".join(map(str, schema["enum"]))
    return str(schema["type"]) if schema.keys() == {"type"} else f"JSON that fits {as_json(schema)}"


def instructions(
    run_id: str, pending: list[Pending], launch: Json, *, submitted: bool = False, resume_flags: str = ""
) -> list[str]:
    """Lines that describe each pending item, with the commands that settle it and then resume the run."""
    lines = []
    for item in pending:
        lines.append(describe(item))
        if item.kind == "approval":
            lines.append(f"  {line(command('approve', run_id, item.id, flags=_approval_flags(item)))}")
            lines.append(f"  {line(command('deny', run_id, item.id))}")
        elif item.hold_id:
            lines.append(f"  surefoot release {item.hold_id}")
        elif item.prompt:
            lines.append(f"  {line(command('answer', run_id, item.id))} VALUE")
        elif item.key:
            lines.append(f"  {line(command('signal', item.key))} VALUE")
        elif item.kind == "unknown_outcome":
            lines += [
                f"  {line(command('resolve', run_id, item.id, flags=how))}" for how in ("--result TEXT", "--rerun")
            ]
    if submitted:
        return [*lines, "A worker goes on with it once all is decided."]
    return [*lines, f"{'Then' if pending else 'To go on'}: {line(resume_command(run_id, launch, resume_flags))}"]


def next_steps(view: RunView, pending: list[Pending]) -> str:
    """What a person can do about a stored run that has stopped, as lines of text."""
    lines = instructions(view.id, pending, view.launch, submitted=view.log.was_submitted)
    if view.log.input.get("kind") == "block":
        lines[-1] = BLOCK_GOES_ON
    return "\n".join(lines)


def ask(run_id: str, pending: list[Pending]) -> bool:
    """Ask about each item, and store the answers. Says whether all that a person can decide now are."""
    try:
        decided = [_ask_one(run_id, item) for item in pending if item.kind != "input" or item.prompt]
    except (EOFError, KeyboardInterrupt):
        say("")
        return False
    return bool(decided) and all(decided)


def _ask_one(run_id: str, item: Pending) -> bool:
    if item.kind == "held" or item.has_policy:  # Whoever started the run cannot settle these alone.
        return False
    say(describe(item), "yellow")
    while True:
        click.echo(_QUESTIONS[item.kind], nl=False, err=True)
        if not (typed := sys.stdin.readline()):
            raise EOFError
        word, _, rest = typed.strip().partition(" ")
        word = word.lower().rstrip(",:.")
        rest = rest.strip()
        is_for_later = not typed.strip() if item.kind == "input" else word in ("l", "later")
        if is_for_later:
            return False
        if item.kind == "input":
            decision = runs.answer(run_id, item.id, typed_value(typed.strip(), item.schema))
        elif item.kind == "approval" and word in ("n", "no"):
            decision = runs.deny(run_id, item.id, rest)
        elif item.kind == "approval" and word in ("y", "yes") and not rest:  # "yes, but only half" is no approval.
            decision = runs.approve(run_id, item.id, version=item.version)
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
