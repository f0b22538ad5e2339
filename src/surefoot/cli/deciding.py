"""The commands of `surefoot runs` that decide a pending item."""

from collections.abc import Callable, Coroutine

import click

from surefoot import runs
from surefoot.bridge.threads import block_on
from surefoot.cli import approvals, options, terminal
from surefoot.errors import UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import json_or_text
from surefoot.journal.reading.view import RunView
from surefoot.runs.reading import pending_of

_pending_id = click.argument("pending_id", metavar="[PENDING]", required=False)


@click.command()
@options.run_id
@_pending_id
@click.option("--arguments", metavar="JSON", help="Run the call with these arguments in place of the model's.")
@options.by
@options.role
@click.option("--version", metavar="TEXT", help="Approve only if the call is still as it was when this was printed.")
def approve(
    run_id: str,
    pending_id: str | None,
    arguments: str | None,
    by: str | None,
    roles: tuple[str, ...],
    version: str | None,
) -> None:
    """Approve a call. PENDING may be left out if the run waits for only one."""
    edited = None if arguments is None else json_or_text(arguments)
    if arguments is not None and not isinstance(edited, dict):
        raise UsageError("""--arguments must be a JSON object, such as '{"amount": 20}'.""")
    _decide("Approved", runs.approve, run_id, pending_id, arguments=edited, by=by, roles=roles, version=version)


@click.command()
@options.run_id
@_pending_id
@click.option("--reason", default="", metavar="TEXT", help="What the model is told.")
@options.by
@options.role
def deny(run_id: str, pending_id: str | None, reason: str, by: str | None, roles: tuple[str, ...]) -> None:
    """Refuse a call. PENDING may be left out if the run waits for only one."""
    _decide("Denied", runs.deny, run_id, pending_id, reason=reason, by=by, roles=roles)


@click.command()
@options.run_id
@_pending_id
@click.option("--result", metavar="TEXT", help="The call did happen, and gave this text or JSON.")
@click.option("--rerun", is_flag=True, help="It did not happen: run it again.")
@options.by
def resolve(run_id: str, pending_id: str | None, result: str | None, rerun: bool, by: str | None) -> None:
    """Settle a call that may or may not have run."""
    if (result is None) != rerun:
        raise UsageError("Give either --result TEXT (the call did happen) or --rerun (it did not).")
    outcome = {"rerun": True} if result is None else {"result": json_or_text(result)}
    _decide("Will run again" if rerun else "Resolved", runs.resolve, run_id, pending_id, by=by, **outcome)


@click.command(context_settings={"ignore_unknown_options": True})  # A value may be a negative number.
@options.run_id
@click.argument("words", metavar="[PENDING] VALUE", nargs=-1, required=True)
@options.by
def answer(run_id: str, words: tuple[str, ...], by: str | None) -> None:
    """Answer a tool's question, with text or JSON. PENDING may be left out if the run waits for only one."""
    if len(words) > 2:
        raise UsageError("Give the answer as one argument, in quotes if it has spaces.")
    view = options.load_run(run_id, changing=True)
    pending_id = words[0] if len(words) == 2 else None
    if not pending_id and words[0] in view.items:
        raise UsageError(f"{words[0]} is the id of a pending item. Give the answer after it.")
    value = approvals.typed_value(words[-1], view.items[_item_id(view, pending_id)].schema)
    _decide("Answered", runs.answer, view.id, pending_id, value=value, by=by)


def _item_id(view: RunView, pending_id: str | None) -> str:
    """The item whose id starts so or, with None, the only open one. Raises UsageError unless there is just one."""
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
    **details: object,
) -> None:
    """Call `decide` with the item's ids and `details`. Then print `verdict`, the call, and what comes next."""
    view = options.load_run(run_id, changing=True)
    item_id = _item_id(view, pending_id)
    was_open = view.items[item_id] in view.open_items
    block_on(decide(view.id, item_id, **details))
    after = options.load_run(view.id)
    if was_open:
        item = after.items.get(item_id, view.items[item_id])
        arguments = Vault(b"", after.stored.values).unmask(item.will_run)
        click.echo(f"{verdict}: {terminal.call(item.tool, arguments)}")
    else:
        click.echo("That was already decided the same way.")
    if view.status != "done":
        terminal.say(approvals.next_steps(view, pending_of(after.stored)))
