"""`surefoot runs ...`: looking at stored runs, and deciding for them."""

import sys
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from surefoot import runs
from surefoot.cli import approvals, options, running, terminal
from surefoot.cli.terminal import dollars, line, paint, prose, squeezed, when
from surefoot.engine.threads import block_on
from surefoot.errors import UsageError
from surefoot.journal import open_journal
from surefoot.journal.export import export_text
from surefoot.journal.log import Effect, Log
from surefoot.journal.store import SUBMITTED, StoredRun
from surefoot.types import Json, text_of

_run_id = click.argument("run_id", metavar="ID")
_pending_id = click.argument("pending_id", metavar="[PENDING]", required=False)


@click.group("runs")
def group() -> None:
    """Look at stored runs, and decide for paused ones. The start of an id is enough."""


group.add_command(running.resume)


@group.command("list")
@click.option("--agent", metavar="NAME", help="Only this agent's or skill's.")
@click.option("--status", type=click.Choice(runs.STATUSES), help="Only those with this status.")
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
    stored = _load(run_id)
    run = runs._detail(stored)
    effects = [_facts(index, effect, stored.log) for index, effect in enumerate(run.effects)]
    if as_json:
        return terminal.print_json({f.name: getattr(run, f.name) for f in fields(run)} | {"effects": effects})
    ceiling = "no ceiling" if run.budget is None else f"a budget of ${run.budget:g}"
    ceiling = "its agent's own budget" if awaits_budget(stored.log) else ceiling
    head = {
        "Run": line(run.id),
        "Agent": line(run.agent),
        "Status": paint(run.status, terminal.COLOURS.get(run.status)),
        "Started": when(run.started_at),
        "Cost": f"{dollars(run.cost, run.cost_is_exact)} with {ceiling}, {run.total_tokens:,} tokens",
        "Task": squeezed(run.task),
    }
    click.echo("\n".join(f"{paint(f'{name:8}', 'bold')}{value}" for name, value in head.items()))
    if effects:
        click.echo()
        terminal.print_table(
            ("#", "EFFECT", "COST", "SECONDS", "WHAT"), [*map(_row, effects)], ["#", "COST", "SECONDS"]
        )
    parts = [
        "\n".join(line(f"{d['tool']}: {d['verdict']} by {d['by'] or 'someone'} at {d['at']}") for d in run.decisions),
        run.status == "paused" and "\n".join(approvals.instructions(run.id, run.pending, stored.log.input)),
        run.error and f"{paint('Error', 'bold')}\n{prose(run.error)}",
        run.answer and f"{paint('Answer', 'bold')}\n{prose(run.answer)}",
    ]
    return click.echo("".join(f"\n{part}\n" for part in parts if part), nl=False)


def awaits_budget(log: Log) -> bool:
    """A run that was submitted with no budget has none on record until a worker starts it."""
    return log.input.get("kind") == SUBMITTED and log.budget is None


def is_on_complete(address: str) -> bool:
    """Whether it is that of the record which says that a sub-agent's callbacks were called."""
    return address.endswith("/end/1")


def _facts(index: int, effect: Effect, log: Log) -> Json:
    result = effect.result or {}
    message = log.contents.get(result.get("message", ""), {})
    finished = effect.finished_at
    return {
        "index": index,
        **{name: getattr(effect, name) for name in ("address", "kind", "name", "scope", "agent", "attempts", "cost")},
        "status": "failed" if message.get("is_error") else effect.status,
        "seconds": round(finished - effect.started_at, 3) if finished and effect.started_at else None,
        "arguments": effect.rewritten or effect.request.get("arguments"),
        "result": text_of(message) if message else result.get("value"),
        "tool_calls": [call["function"]["name"] for call in message.get("tool_calls") or ()],
        "error": effect.error and f"{effect.error['type']}: {effect.error['message']}",
    }


def _row(facts: Json) -> list[str]:
    name, result = facts["name"], facts["error"] or facts["result"]
    if facts["kind"] == "call":
        name = terminal.call(name, facts["arguments"] or {}, 100)
    if facts["tool_calls"]:
        result = f"calls {', '.join(facts['tool_calls'])}"
    elif facts["status"] == "started":
        result = "not finished"
    elif is_on_complete(facts["address"]):
        name, result = "on_complete", facts["error"] or "called"
    text = terminal.excerpt(result)
    what = f"[{facts['scope']}] {name}: {text}" if facts["scope"] else f"{name}: {text}"
    cost = dollars(facts["cost"]) if facts["kind"] == "ask" else ""
    return [
        str(facts["index"]),
        facts["kind"],
        cost,
        "" if facts["seconds"] is None else f"{facts['seconds']:.1f}",
        what,
    ]


@group.command()
@_run_id
@click.argument("path", default="-", type=click.Path(path_type=Path, allow_dash=True))
def export(run_id: str, path: Path) -> None:
    """Write a run, masked, for surefoot.testing.replay. With no PATH it goes to stdout."""
    stored = _load(run_id)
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
    edited = None if arguments is None else terminal.from_json(arguments)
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
    outcome = {"rerun": True} if result is None else {"result": terminal.from_json(result)}
    _decide("Will run again" if rerun else "Resolved", runs.resolve, run_id, pending_id, **outcome)


def _decide(verdict: str, decide: Any, run_id: str, pending_id: str | None, **details: Any) -> None:
    stored = _load(run_id, changing=True)
    run_id, waiting = stored.row.id, {item.id: item for item in runs._detail(stored).pending}
    matches = [name for name in (stored.pending if pending_id else waiting) if name.startswith(pending_id or "")]
    if len(matches) != 1 or pending_id == "":
        listed = ", ".join(f"{name} ({item.tool})" for name, item in waiting.items())
        advice = f"Name one of its pending items: {listed}." if waiting else "It waits for nothing."
        raise UsageError(f"Run {run_id} is {stored.row.state()}. {advice}")
    block_on(decide(run_id, matches[0], **details))
    if item := waiting.pop(matches[0], None):
        edited = details.get("arguments")
        click.echo(f"{verdict}: {terminal.call(item.tool, item.arguments if edited is None else edited)}")
    else:
        click.echo("That was already decided the same way.")
    if stored.row.status != "done":
        terminal.say("\n".join(approvals.instructions(run_id, [*waiting.values()], stored.log.input)))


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
@click.option("--older-than", required=True, metavar="WHEN", callback=options.moment, help="Such as 30d, or a date.")
def prune(older_than: datetime) -> None:
    """Delete old runs that are done, failed or cancelled."""
    count = block_on(runs.prune(older_than))
    click.echo(f"Deleted {count:,} run{'s' * (count != 1)}.")


def _load(prefix: str, *, changing: bool = False) -> StoredRun:
    run_id = block_on(options.whole_id(prefix, changing=changing))
    return block_on(block_on(open_journal()).load(run_id))
