"""`surefoot runs ...`: looking at stored runs, and deciding for them."""

import sys
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from surefoot import runs
from surefoot.cli import approvals, options, running, terminal, waiting
from surefoot.cli.terminal import dollars, line, paint, prose, squeezed, when
from surefoot.engine.threads import block_on
from surefoot.errors import UsageError
from surefoot.journal import open_journal
from surefoot.journal.codec import json_or_text
from surefoot.journal.export import export_text
from surefoot.journal.view import EffectView, RunView
from surefoot.runs.listing import STATUSES
from surefoot.runs.reading import detail_of, pending_of
from surefoot.types import Json, Pending

_run_id = click.argument("run_id", metavar="ID")
_pending_id = click.argument("pending_id", metavar="[PENDING]", required=False)


@click.group("runs")
def group() -> None:
    """Look at stored runs, and decide for paused ones. The start of an id is enough."""


for _command in (running.resume, waiting.pending, waiting.signal, waiting.follow):
    group.add_command(_command)


@group.command("list")
@click.option("--agent", metavar="NAME", help="Only this agent's or skill's.")
@click.option("--status", type=click.Choice(STATUSES), help="Only those with this status.")
@options.label("Only those with this label.")
@options.since
@click.option("--limit", type=click.IntRange(1), default=50, metavar="N", help="How many at most (50).")
@options.json
def list_(as_json: bool, **filters: Any) -> None:
    """List runs, the newest first."""
    found = block_on(runs.list(**filters))
    if as_json:
        return terminal.print_json(found)
    if not found:
        return terminal.say("No runs.")
    width = 8 if sys.stdout.isatty() else None
    rows = [
        (
            run.id[:width] if options.is_generated(run.id) else run.id,
            when(run.started_at)[:-3],
            run.status,
            dollars(run.cost),
            run.agent,
            squeezed(run.task, 80),
        )
        for run in found
    ]
    return terminal.print_table(("ID", "STARTED", "STATUS", "COST", "AGENT", "TASK"), rows, right=["COST"])


@group.command()
@_run_id
@options.json
def show(run_id: str, as_json: bool) -> None:
    """Show what a run did, and what it waits for."""
    run = detail_of(view := _load(run_id))
    if as_json:
        effects = [_facts(*numbered) for numbered in enumerate(view.effects)]
        return terminal.print_json({f.name: getattr(run, f.name) for f in fields(run)} | {"effects": effects})
    ceiling = "no ceiling" if run.budget is None else f"a budget of ${run.budget:g}"
    ceiling = "its agent's own budget" if view.awaits_budget else ceiling
    head = {
        "Run": line(run.id),
        "Agent": line(run.agent),
        "Status": paint(run.status, terminal.COLOURS.get(run.status)),
        "Started": when(run.started_at),
        "Cost": f"{dollars(run.cost, run.cost_is_exact)} with {ceiling}, {run.total_tokens:,} tokens",
        "Task": squeezed(run.task),
    }
    click.echo("\n".join(f"{paint(f'{name:8}', 'bold')}{value}" for name, value in head.items()))
    if view.effects:
        click.echo()
        terminal.print_table(
            ("#", "EFFECT", "COST", "SECONDS", "WHAT"),
            [_row(*numbered) for numbered in enumerate(view.effects)],
            ["#", "COST", "SECONDS"],
        )
    parts = [
        "\n".join(line(f"{d['tool']}: {d['verdict']} by {d['by'] or 'someone'} at {d['at']}") for d in run.decisions),
        "\n".join(
            line(f"New code took over at effect {c['address']}: {', '.join(c['what'])}") for c in view.log.changes
        ),
        run.problem and f"{paint('Problem', 'bold')}\n{prose(run.problem)}",
        (run.status == "paused" or run.pending) and _next_steps(view, run.pending),
        run.error and f"{paint('Error', 'bold')}\n{prose(run.error)}",
        run.answer and f"{paint('Answer', 'bold')}\n{prose(run.answer)}",
    ]
    return click.echo("".join(f"\n{part}\n" for part in parts if part), nl=False)


def _facts(index: int, view: EffectView) -> Json:
    effect = view.effect
    return {
        "index": index,
        **{name: getattr(effect, name) for name in ("address", "kind", "name", "scope", "agent", "attempts", "cost")},
        "status": view.status,
        "seconds": view.seconds and round(view.seconds, 3),
        "arguments": view.arguments,
        "result": view.result,
        "tool_calls": view.tools_called,
        "error": view.error,
    }


def _row(index: int, view: EffectView) -> list[str]:
    effect = view.effect
    name, result = effect.name, view.error or view.result
    if effect.kind == "call":
        name = terminal.call(name, view.arguments or {}, 100)
    if view.tools_called:
        result = f"calls {', '.join(view.tools_called)}"
    elif view.status == "started":
        result = "not finished"
    elif view.is_on_complete:
        name, result = "on_complete", view.error or "called"
    text = terminal.excerpt(result)
    what = f"[{effect.scope}] {name}: {text}" if effect.scope else f"{name}: {text}"
    cost = dollars(effect.cost) if effect.kind == "ask" else ""
    return [str(index), effect.kind, cost, "" if view.seconds is None else f"{view.seconds:.1f}", what]


def _next_steps(view: RunView, pending: list[Pending]) -> str:
    return "\n".join(approvals.instructions(view.id, pending, view.launch, submitted=view.was_submitted))


@group.command()
@_run_id
@click.argument("path", default="-", type=click.Path(path_type=Path, allow_dash=True))
def export(run_id: str, path: Path) -> None:
    """Write a run, masked, for surefoot.testing.replay. With no PATH it goes to stdout."""
    stored = _load(run_id).stored
    if path == Path("-"):
        click.echo(prose(export_text(stored)).encode(), nl=False)
    else:
        block_on(runs.export(stored.row.id, path))
        terminal.say(line(f"Wrote run {stored.row.id} to {path}."))


@group.command()
@_run_id
@_pending_id
@click.option("--arguments", metavar="JSON", help="Run the call with these arguments in place of the model's.")
def approve(run_id: str, pending_id: str | None, arguments: str | None) -> None:
    """Let a call run. PENDING may be left out if the run waits for only one."""
    edited = None if arguments is None else json_or_text(arguments)
    if arguments is not None and not isinstance(edited, dict):
        raise UsageError("""--arguments must be a JSON object, such as '{"amount": 20}'.""")
    _decide("Approved", runs.approve, run_id, pending_id, arguments=edited)


@group.command()
@_run_id
@_pending_id
@click.option("--reason", default="", metavar="TEXT", help="What the model is told.")
def deny(run_id: str, pending_id: str | None, reason: str) -> None:
    """Refuse a call. PENDING may be left out if the run waits for only one."""
    _decide("Denied", runs.deny, run_id, pending_id, reason=reason)


@group.command()
@_run_id
@_pending_id
@click.option("--result", metavar="TEXT", help="The call did happen, and gave this text or JSON.")
@click.option("--rerun", is_flag=True, help="It did not happen: run it again.")
def resolve(run_id: str, pending_id: str | None, result: str | None, rerun: bool) -> None:
    """Settle a call that may or may not have run."""
    if (result is None) != rerun:
        raise UsageError("Give either --result TEXT (the call did happen) or --rerun (it did not).")
    outcome = {"rerun": True} if result is None else {"result": json_or_text(result)}
    _decide("Will run again" if rerun else "Resolved", runs.resolve, run_id, pending_id, **outcome)


@group.command(context_settings={"ignore_unknown_options": True})  # A value may be a negative number.
@_run_id
@click.argument("words", metavar="[PENDING] VALUE", nargs=-1, required=True)
def answer(run_id: str, words: tuple[str, ...]) -> None:
    """Answer a tool's question, with text or JSON. PENDING may be left out if the run waits for only one."""
    if len(words) > 2:
        raise UsageError("Give the answer as one argument, in quotes if it has spaces.")
    view, pending_id = _load(run_id, changing=True), words[0] if words[1:] else None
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


def _decide(verdict: str, decide: Any, run_id: str, pending_id: str | None, **details: Any) -> None:
    view = _load(run_id, changing=True)
    item_id, open_items = _item_id(view, pending_id), {item.id: item for item in pending_of(view.stored)}
    block_on(decide(view.id, item_id, **details))
    if item := open_items.pop(item_id, None):
        edited = details.get("arguments")
        click.echo(f"{verdict}: {terminal.call(item.tool, item.arguments if edited is None else edited)}")
    else:
        click.echo("That was already decided the same way.")
    if view.status != "done":
        terminal.say(_next_steps(view, [*open_items.values()]))


@group.command()
@_run_id
def cancel(run_id: str) -> None:
    """Stop a run, in whichever process it is."""
    run_id = block_on(options.whole_id(run_id, changing=True))
    block_on(runs.cancel(run_id))
    click.echo(f"Cancelled run {line(run_id)}.")


@group.command()
@_run_id
def delete(run_id: str) -> None:
    """Delete a run, with the personal data behind its placeholders."""
    run_id = block_on(options.whole_id(run_id, changing=True))
    block_on(runs.delete(run_id))
    click.echo(f"Deleted run {line(run_id)}.")


@group.command()
@options.label("Erase the runs that have this label.")
@click.option("--conversation", "conversation_id", metavar="ID", help="Erase this conversation.")
def erase(labels: dict[str, str], conversation_id: str | None) -> None:
    """Stop and delete a customer's runs, with their conversations, forks and personal data."""
    if not labels and conversation_id is None:
        raise UsageError("Say what to erase, with --label NAME=VALUE or --conversation ID.")
    count = block_on(runs.erase(labels, conversation_id))
    click.echo(f"Erased {count:,} run{'s' * (count != 1)}.")


@group.command()
@click.option("--older-than", required=True, metavar="WHEN", callback=options.moment, help="Such as 30d, or a date.")
def prune(older_than: datetime) -> None:
    """Delete old runs that are done, failed or cancelled."""
    count = block_on(runs.prune(older_than))
    click.echo(f"Deleted {count:,} run{'s' * (count != 1)}.")


def _load(prefix: str, *, changing: bool = False) -> RunView:
    run_id = block_on(options.whole_id(prefix, changing=changing))
    return RunView(block_on(block_on(open_journal()).load(run_id)))
