"""The commands of `surefoot runs` that decide a pending item."""

from collections.abc import Callable, Coroutine
from typing import Any

import click

from surefoot import runs
from surefoot.bridge.threads import block_on
from surefoot.cli import approvals, options, terminal
from surefoot.errors import UsageError
from surefoot.journal.codec import json_or_text
from surefoot.journal.reading.view import RunView
from surefoot.runs.reading import pending_of

_pending_id = click.argument("pending_id", metavar="[PENDING]", required=False)


@click.command()
@options.run_id
@_pending_id
@click.option("--arguments", metavar="JSON", help="Run the call with these arguments in place of the model's.")
def approve(run_id: str, pending_id: str | None, arguments: str | None) -> None:
    """Let a call run. PENDING may be left out if the run waits for only one."""
    edited = None if arguments is None else json_or_text(arguments)
    if arguments is not None and not isinstance(edited, dict):
        raise UsageError("""--arguments must be a JSON object, such as '{"amount": 20}'.""")
    _decide("Approved", runs.approve, run_id, pending_id, arguments=edited)


@click.command()
@options.run_id
@_pending_id
@click.option("--reason", default="", metavar="TEXT", help="What the model is told.")
def deny(run_id: str, pending_id: str | None, reason: str) -> None:
    """Refuse a call. PENDING may be left out if the run waits for only one."""
    _decide("Denied", runs.deny, run_id, pending_id, reason=reason)


@click.command()
@options.run_id
@_pending_id
@click.option("--result", metavar="TEXT", help="The call did happen, and gave this text or JSON.")
@click.option("--rerun", is_flag=True, help="It did not happen: run it again.")
def resolve(run_id: str, pending_id: str | None, result: str | None, rerun: bool) -> None:
    """Settle a call that may or may not have run."""
    if (result is None) != rerun:
        raise UsageError("Give either --result TEXT (the call did happen) or --rerun (it did not).")
    outcome = {"rerun": True} if result is None else {"result": json_or_text(result)}
    _decide("Will run again" if rerun else "Resolved", runs.resolve, run_id, pending_id, **outcome)


@click.command(context_settings={"ignore_unknown_options": True})  # A value may be a negative number.
@options.run_id
@click.argument("words", metavar="[PENDING] VALUE", nargs=-1, required=True)
def answer(run_id: str, words: tuple[str, ...]) -> None:
    """Answer a tool's question, with text or JSON. PENDING may be left out if the run waits for only one."""
    if len(words) > 2:
        raise UsageError("Give the answer as one argument, in quotes if it has spaces.")
    view, pending_id = options.load_run(run_id, changing=True), words[0] if words[1:] else None
    if not pending_id and words[0] in view.items:
        raise UsageError(f"{words[0]} is the id of a pending item. Give the answer after it.")
    value = approvals.typed_value(words[-1], view.items[_item_id(view, pending_id)].schema)
    _decide("Answered", runs.answer, view.id, pending_id, value=value)


def _item_id(view: RunView, pending_id: str | None) -> str:
    open_items = {item.id: item for item in view.stored.open_items()}
    matches = [name for name in (view.items if pending_id else open_items) if name.startswith(pending_id or "")]
    if len(matches) != 1 or pending_id == "":
        listed = ", ".join(f"{name} ({item.tool})" for name, item in open_items.items())
        advice = f"Name one of its pending items: {listed}." if open_items else "It waits for nothing."
        raise UsageError(f"Run {view.id} is {view.status}. {advice}")
    return matches[0]


def _decide(
    verdict: str,
    decide: Callable[..., Coroutine[None, None, None]],
    run_id: str,
    pending_id: str | None,
    **details: Any,
) -> None:
    view = options.load_run(run_id, changing=True)
    item_id, open_items = _item_id(view, pending_id), {item.id: item for item in pending_of(view.stored)}
    block_on(decide(view.id, item_id, **details))
    if item := open_items.pop(item_id, None):
        edited = details.get("arguments")
        click.echo(f"{verdict}: {terminal.call(item.tool, item.arguments if edited is None else edited)}")
    else:
        click.echo("That was already decided the same way.")
    if view.status != "done":
        terminal.say(approvals.next_steps(view, [*open_items.values()]))


COMMANDS = (approve, deny, resolve, answer)
