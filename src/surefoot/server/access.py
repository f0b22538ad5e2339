"""What one caller may see. Every route and protocol finds its runs and conversations here."""

from contextlib import suppress

from surefoot.agent.runnable import AgentRunnable
from surefoot.callers import Caller
from surefoot.config import is_printable
from surefoot.errors import UsageError
from surefoot.journal import open_journal
from surefoot.journal.store import RunRow, StoredRun
from surefoot.kernel import Setup, reachable_from, runnable_of
from surefoot.runs.following import error_of, result_of
from surefoot.runs.reading import pending_of
from surefoot.server import ids, outcomes
from surefoot.server.problems import invalid, problem_of_run, refusal
from surefoot.server.service import Service
from surefoot.server.shapes import LONGEST_ID, Item, Problem, RunState
from surefoot.skills import Skill
from surefoot.types import Pending
from surefoot.worker.worker import served_by

UNDER_WAY = ("queued", "running", "crashed")
UNFINISHED = (*UNDER_WAY, "paused")


class Access:
    """One caller's view of the server. A method that finds nothing that the caller may see raises a 404."""

    def __init__(self, service: Service, caller: Caller) -> None:
        self.service = service
        self.worker = service.worker
        self.caller = caller
        self.sees_tools = caller.can_approve or service.show_tools  # Their arguments and results, and errors' text.

    def agents(self) -> list[str]:
        """The names of the targets that can hold a conversation."""
        return [name for name, target in self.worker.targets.items() if not isinstance(target, Skill)]

    def setups(self) -> list[Setup]:
        """The settings of the agents that are served, and of all the agents that those may hand work to."""
        found: list[Setup] = []
        for name in self.agents():
            with suppress(UsageError):  # It has no model, and so has never run.
                found += reachable_from(runnable_of(self.worker.targets[name]).setup())
        return found

    def is_typed(self, name: str) -> bool:
        """Whether the agent's answer is data, not text."""
        runnable = runnable_of(self.worker.targets[name])
        return isinstance(runnable, AgentRunnable) and runnable.output.spec is not None

    def check_target(self, name: str, *, converses: bool) -> None:
        """Refuse a name that is not served, or a skill's if it is to hold a conversation."""
        if name not in self.worker.targets:
            served = ", ".join(self.worker.targets)
            raise refusal(404, "not_found", f"There is no agent {name!r:.80}. There is: {served}.")
        if converses and name not in self.agents():
            raise invalid(f"{name} is a skill, so it holds no conversation. Post only a task to /agents/{name}/runs.")

    def name_today(self, agent: str) -> str:
        """What an agent is called now, given the name that a stored run has for it."""
        target = served_by(self.worker).get(agent)
        return target.name if target else agent

    def run_id(self, *key: str) -> str:
        """The stored id of the run that this caller knows by `key`."""
        return ids.stored_run_id(self.caller, *key)

    def conversation_id(self, given: str) -> str:
        """The stored id of the conversation that this caller calls `given`."""
        check_client_id(given, "A conversation's id")
        return ids.stored_conversation_id(self.caller, given)

    def sees(self, row: RunRow) -> bool:
        """Whether the run is of an agent that is served, and has all of the caller's labels."""
        return row.agent in served_by(self.worker) and self.caller.sees(row.labels)

    def has_started(self, row: RunRow) -> bool:
        """Whether it was this caller who asked for the run."""
        return row.id.startswith(ids.run_id_prefix(self.caller))

    async def find(self, run_id: str) -> RunRow | None:
        """The run that the caller gave this id, or else the one that the server gave it, if the caller may see it."""
        if not is_printable(run_id):
            return None
        candidates = [self.run_id("run", run_id), run_id]
        journal = await open_journal()
        visible = {row.id: row for row in await journal.rows_of(candidates) if self.sees(row)}
        return visible.get(candidates[0]) or visible.get(candidates[1])

    async def run(self, run_id: str) -> RunRow:
        """Like `find`, but raises a 404 in place of None."""
        row = await self.find(run_id)
        if row is None:
            raise refusal(404, "not_found", "There is no such run.")
        return row

    async def state(self, row: RunRow) -> RunState:
        """How a run stands now."""
        journal = await open_journal()
        stored = await journal.load(row.id)
        status = stored.row.state()
        error = error_of(stored)
        return RunState(
            run_id=row.id,
            agent=row.agent,
            status=status,
            output=outcomes.served_result(result_of(journal, stored, None)).output if status == "done" else None,
            pending=[self.item(each) for each in pending_of(stored)],
            cost=stored.log.spend().dollars,
            error=self.problem(row.id, error) if error else None,
        )

    def problem(self, run_id: str, error: BaseException) -> Problem:
        """A run's error, with no more detail than the caller may have."""
        return problem_of_run(run_id, error, with_text=self.sees_tools)

    def item(self, pending: Pending) -> Item:
        """A pending item, with no more detail than the caller may have."""
        # A wait for a webhook is no question: whoever could answer it could say that their own payment has come.
        is_question = pending.kind == "input" and pending.prompt is not None and pending.key is None
        item = Item(
            id=pending.id,
            run_id=pending.run_id,
            kind=pending.kind,
            tool=pending.tool,
            can_decide=is_question or (self.caller.can_approve and pending.kind != "held"),
            call_id=pending.call_id,
            prompt=pending.prompt,
            answer_schema=pending.schema,
            asked_at=pending.asked_at,
            expires_at=pending.expires_at,
        )
        if self.sees_tools:
            item.arguments = pending.arguments
            item.key = pending.key
        if self.sees_tools or is_question:
            item.reason = pending.reason
        if self.caller.can_approve:
            item.hold_id = pending.hold_id
            item.version = pending.version if pending.kind == "approval" else None
        if self.caller.can_approve and pending.has_policy:
            item.approvals = pending.approvals
            item.needs = pending.needs
            item.roles = pending.roles
            item.editable = pending.editable
        return item

    def open_item(self, stored: StoredRun, item_id: str) -> Item | None:
        """The item of a run with this id, unless it has been settled."""
        return next((self.item(each) for each in pending_of(stored) if each.id == item_id), None)


def check_client_id(given: str, what: str) -> None:
    """Refuse an id that is empty or too long, or holds a control character. `what` starts the sentence."""
    if not (0 < len(given) <= LONGEST_ID and is_printable(given)):
        raise invalid(f"{what} must have 1 to {LONGEST_ID} printable characters.")
