"""`surefoot runs ...`: looking at stored runs, stopping and deleting them."""

import sys
from dataclasses import fields
from datetime import datetime
from pathlib import Path

import click

from surefoot import runs
from surefoot.bridge.threads import block_on
from surefoot.cli import approvals, options, terminal
from surefoot.cli.terminal import dollars, line, minute, paint, prose, squeezed, when
from surefoot.errors import UsageError
from surefoot.guardrails.outsiders import for_people
from surefoot.journal.reading.export import export_text
from surefoot.journal.reading.view import EffectView, RunView
from surefoot.runs.listing import STATUSES
from surefoot.runs.reading import detail_of
from surefoot.types import Json


@click.command("list")
@click.option("--agent", metavar="NAME", help="Only this agent's or skill's.")
@click.option("--status", type=click.Choice(STATUSES), help="Only those with this status.")
@options.label("Only those with this label.")
@options.since
@click.option("--needs-attention", is_flag=True, help="Only those that failed, wait for a person, or hide a failure.")
@click.option("--limit", type=click.IntRange(1), default=50, metavar="N", help="How many at most (50).")
@options.json
def list_(
    agent: str | None,
    status: str | None,
    labels: dict[str, str],
    since: datetime | None,
    needs_attention: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List runs, the newest first."""
    found = block_on(runs.list(agent, status, since, limit, labels=labels, needs_attention=needs_attention))
    if as_json:
        return terminal.print_json(found)
    if not found:
        return terminal.say("No runs.")
    width = 8 if sys.stdout.isatty() else None
    rows = [
        (
            run.id[:width] if options.is_generated(run.id) else run.id,
            minute(run.started_at),
            run.status,
            dollars(run.cost),
            run.agent,
            squeezed(for_people(run.task), 80),
        )
        for run in found
    ]
    return terminal.print_table(("ID", "STARTED", "STATUS", "COST", "AGENT", "TASK"), rows, right=["COST"])


@click.command()
@options.run_id
@options.json
def show(run_id: str, as_json: bool) -> None:
    """Show what a run did, and what it waits for."""
    view = options.load_run(run_id)
    run = detail_of(view)
    if as_json:
        effects = [_facts(*numbered) for numbered in enumerate(view.effects)]
        facts = {field.name: getattr(run, field.name) for field in fields(run)}
        return terminal.print_json(facts | {"cached_share": view.cached_share, "effects": effects})
    click.echo("\n".join(f"{paint(f'{name:8}', 'bold')}{value}" for name, value in _head(view, run).items()))
    if view.effects:
        click.echo()
        rows = [_row(*numbered) for numbered in enumerate(view.effects)]
        terminal.print_table(("#", "EFFECT", "COST", "SECONDS", "WHAT"), rows, right=["#", "COST", "SECONDS"])
    for paragraph in _paragraphs(view, run):
        click.echo(f"\n{paragraph}")
    return None


def _head(view: RunView, run: runs.RunDetail) -> dict[str, str]:
    """The facts that stand above a run's effects, by their labels."""
    if view.awaits_budget:
        ceiling = "its agent's own budget"
    else:
        ceiling = "no ceiling" if run.budget is None else f"a budget of ${run.budget:g}"
    head = {
        "Run": line(run.id),
        "Agent": line(run.agent),
        "Status": paint(run.status, terminal.COLOURS.get(run.status)),
        "Started": when(run.started_at),
        "Cost": f"{dollars(run.cost, run.cost_is_exact)} with {ceiling}, {run.total_tokens:,} tokens",
    }
    if view.spend.input_tokens:
        head["Cache"] = f"{view.cached_share:.0%} of the input"
    head["Task"] = squeezed(for_people(run.task))
    if run.requested_by:
        head["For"] = line(run.requested_by)
    return head


def _paragraphs(view: RunView, run: runs.RunDetail) -> list[str]:
    """What stands below a run's effects: its decisions, what it waits for and how it ended."""
    changes = [
        f"New code took over at effect {each['address']}: {', '.join(each['what'])}" for each in view.log.changes
    ]
    is_waiting = run.status == "paused" or run.pending
    paragraphs = [
        "\n".join(line(_decision(each)) for each in run.decisions),
        _headed("Needs attention", run.attention),
        "\n".join(map(line, changes)),
        _headed("Problem", run.problem),
        approvals.next_steps(view, run.pending) if is_waiting else "",
        _headed("Error", run.error),
        _headed("Answer", run.answer),
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _headed(heading: str, text: str | None) -> str:
    return f"{paint(heading, 'bold')}\n{prose(text)}" if text else ""


def _decision(decision: Json) -> str:
    names = " and ".join(decision.get("approved_by") or [decision["by"] or "someone"])
    if decision["verdict"] == "voided":
        return f"{decision['tool']}: the approval by {names} at {decision['at']} was voided"
    return f"{decision['tool']}: {decision['verdict']} by {names} at {decision['at']}"


def _facts(index: int, view: EffectView) -> Json:
    """An effect, as --json prints it."""
    effect = view.effect
    return {
        "index": index,
        **{name: getattr(effect, name) for name in ("address", "kind", "name", "scope", "agent", "attempts", "cost")},
        "status": view.status,
        "seconds": view.seconds and round(view.seconds, 3),
        "arguments": view.effect.arguments,
        "result": view.result,
        "tool_calls": view.tools_called,
        "error": view.error,
    }


def _row(index: int, view: EffectView) -> list[str]:
    """An effect, as the cells of the table."""
    effect = view.effect
    name = effect.name
    result = view.error or view.result
    if effect.kind == "call":
        name = terminal.call(name, view.effect.arguments or {}, 100)
    if view.tools_called:
        result = f"calls {', '.join(view.tools_called)}"
    elif view.status == "started":
        result = "not finished"
    elif view.is_on_complete:
        name = "on_complete"
        result = view.error or "called"
    text = terminal.excerpt(result)
    what = f"[{effect.scope}] {name}: {text}" if effect.scope else f"{name}: {text}"
    cost = dollars(effect.cost) if effect.kind == "ask" else ""
    return [str(index), effect.kind, cost, "" if view.seconds is None else f"{view.seconds:.1f}", what]


@click.command()
@options.run_id
@click.argument("path", default="-", type=click.Path(path_type=Path, allow_dash=True))
def export(run_id: str, path: Path) -> None:
    """Write a run, masked, for surefoot.testing.replay. With no PATH it goes to stdout."""
    stored = options.load_run(run_id).stored
    if path == Path("-"):
        click.echo(prose(export_text(stored)).encode(), nl=False)
    else:
        block_on(runs.export(stored.row.id, path))
        terminal.say(line(f"Wrote run {stored.row.id} to {path}."))


@click.command()
@options.run_id
def cancel(run_id: str) -> None:
    """Stop a run, in whichever process it is."""
    run_id = block_on(options.whole_id(run_id, changing=True))
    block_on(runs.cancel(run_id))
    click.echo(f"Cancelled run {line(run_id)}.")


@click.command()
@options.run_id
def delete(run_id: str) -> None:
    """Delete a run, with the personal data behind its placeholders."""
    run_id = block_on(options.whole_id(run_id, changing=True))
    block_on(runs.delete(run_id))
    click.echo(f"Deleted run {line(run_id)}.")


@click.command()
@options.label("Erase the runs that have this label.")
@click.option("--conversation", "conversation_id", metavar="ID", help="Erase this conversation.")
def erase(labels: dict[str, str], conversation_id: str | None) -> None:
    """Stop and delete a customer's runs, with their conversations, forks and personal data."""
    if not labels and conversation_id is None:
        raise UsageError("Say what to erase, with --label NAME=VALUE or --conversation ID.")
    count = block_on(runs.erase(labels, conversation_id))
    click.echo(f"Erased {terminal.counted(count, 'run')}.")


@click.command()
@click.option("--older-than", required=True, metavar="WHEN", callback=options.moment, help="Such as 30d, or a date.")
@click.option("--conversations", is_flag=True, help="Also delete the conversations that have been idle that long.")
def prune(older_than: datetime, conversations: bool) -> None:
    """Delete old runs that are done, failed or cancelled. One with a call in doubt stays."""
    count = block_on(runs.prune(older_than, conversations))
    click.echo(f"Deleted {terminal.counted(count, 'run')}.")
