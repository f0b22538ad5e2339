"""Making cases of the runs in the journal."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from surefoot.config import check_count, check_id
from surefoot.evals.cases import Call, Case, files_of
from surefoot.journal import Journal, open_journal
from surefoot.journal.codec import decode, plain
from surefoot.journal.db.connection import Connection
from surefoot.journal.reading.selection import Where
from surefoot.journal.reading.tree import Node
from surefoot.journal.reading.view import EffectView, RunView
from surefoot.kernel import runnable_of
from surefoot.runs.listing import BATCH, Moment, moment
from surefoot.types import PLANNING_TOOLS, text_of


async def from_runs(
    agent: object = None, labels: Mapping[str, str] | None = None, since: Moment | None = None, limit: int = 100
) -> list[Case]:
    """A masked case for each of the newest runs that are done, with the run's answer as `expected`, and its calls.

    Args:
        agent: Only the runs of this agent or skill, or of the one with this name.
        labels: Only those that have all of these.
        since: Only those that started since this moment, or this long ago.
        limit: How many at most.
    """
    journal = await open_journal()
    where = Where().labelled(labels).with_status("done")
    if isinstance(agent, str):
        where.of_agent(check_id(agent, "agent"))
    elif agent is not None:
        runnable = runnable_of(agent)
        where.of_agent(runnable.name, *runnable.formerly)
    if since is not None:
        where.started_since(moment(since, "since"))
    ids = [row.id for row in await where.rows(journal, check_count(limit, "limit"))]
    cases = []
    for start in range(0, len(ids), BATCH):
        cases += await journal.db.read(partial(_cases_of, journal, ids[start : start + BATCH]))
    return cases


def _cases_of(journal: Journal, run_ids: list[str], db: Connection) -> list[Case]:
    found = (journal.read_run(db, run_id) for run_id in run_ids)
    return [_case_of(RunView(stored)) for stored in found if stored]


def _case_of(run: RunView) -> Case:
    given = run.log.input
    case = Case(given.get("entry"), run.answer, calls=calls_of(run), labels=run.row.labels, run_id=run.id)
    if given["kind"] == "agent":
        *case.history, task = plain([run.log.contents[name] for name in given["add"]])
        case.task = text_of(task)
        case.files = files_of(task)
        if "output" in (answer := run.log.end.get("result") or {}):
            case.expected = answer["output"]
    elif run.answer and run.answer[0] in "{[":  # A skill's value is stored as text, which is JSON unless it was text.
        with suppress(ValueError):
            case.expected = decode(run.answer)
    return case


def calls_of(run: RunView) -> list[Call]:
    """A run's calls that have a result, masked. Those of a sub-agent stand in place of the call that started it."""
    return [_call_of(run, node) for node in _call_nodes(run.tree.root)]


def _call_nodes(parent: Node) -> Iterator[Node]:
    for node in sorted(parent.children.values(), key=lambda node: node.address.number or 0):
        effect = node.effect
        if node.role == "aside":  # What a guard or a handler does is no part of the agent's work.
            continue
        if effect and effect.kind == "call" and effect.name not in PLANNING_TOOLS and not effect.delegates:
            if effect.status != "started":
                yield node
        else:
            yield from _call_nodes(node)


def _call_of(run: RunView, node: Node) -> Call:
    assert node.effect
    view = EffectView(node.effect, run.log)
    decision = node.effect.decision
    # A model can only repeat what it asked for, and not what a person made of that.
    edited = [item.arguments for item in node.items if item.decision and item.decision.get("arguments") is not None]
    result = view.message["content"] if view.message else view.error or view.result
    arguments = edited[-1] if edited else view.effect.arguments or {}
    return Call(node.effect.name, arguments, result, view.status == "failed", decision["verdict"] if decision else None)
