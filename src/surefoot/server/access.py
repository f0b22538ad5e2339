"""All that one caller may do and see. Every route and protocol goes through here, so the rules stand in one place."""

import os
from functools import partial

from pydantic import JsonValue

from surefoot import runs
from surefoot.agent.runnable import AgentRunnable
from surefoot.callers import Caller
from surefoot.errors import RunBusyError, UsageError
from surefoot.journal import open_journal
from surefoot.journal.queue import tickets as queue
from surefoot.journal.store import RunRow
from surefoot.kernel import runnable_of
from surefoot.runs.following import error_of, result_of
from surefoot.runs.reading import pending_of
from surefoot.server import ids, outcomes
from surefoot.server.problems import Refusal, invalid, problem_of_run, refusal
from surefoot.server.service import Service
from surefoot.server.shapes import LONGEST_ID, ChatMessage, Decision, Item, Problem, RunState
from surefoot.skills import Skill
from surefoot.types import Json, Pending
from surefoot.worker.submission import IfBusy
from surefoot.worker.worker import served_by

UNDER_WAY = ("queued", "running", "crashed")
_KINDS = {"approve": "approval", "deny": "approval", "answer": "input", "resolve": "unknown_outcome"}
_GOES_WITH = {"arguments": ("approve",), "reason": ("deny",), "value": ("answer", "resolve"), "rerun": ("resolve",)}


class Access:
    def __init__(self, service: Service, caller: Caller) -> None:
        self._service, self._worker, self.caller = service, service.worker, caller
        self.sees_tools = caller.can_approve or service.show_tools

    def agents(self) -> list[str]:
        """The targets that can hold a conversation."""
        return [name for name, target in self._worker.targets.items() if not isinstance(target, Skill)]

    def is_typed(self, name: str) -> bool:
        """Whether the agent's answer is data, not text."""
        runnable = runnable_of(self._worker.targets[name])
        return isinstance(runnable, AgentRunnable) and runnable.output.spec is not None

    def check_target(self, name: str, *, converses: bool) -> None:
        if name not in self._worker.targets:
            raise refusal(
                404, "not_found", f"There is no agent {name!r:.80}. There is: {', '.join(self._worker.targets)}."
            )
        if converses and name not in self.agents():
            raise invalid(f"{name} is a skill, so it holds no conversation. Post only a task to /agents/{name}/runs.")

    def run_id(self, *key: str) -> str:
        return ids.stored_run_id(self.caller, *key)

    async def start(
        self,
        name: str,
        task: JsonValue,
        run_id: str | None,
        *,
        conversation: str | None = None,
        history: list[Json] | None = None,
        if_busy: IfBusy = "queue",
    ) -> str:
        """Submit a run. `run_id` is one that `self.run_id` gave; `conversation` is the caller's own name for it."""
        self.check_target(name, converses=conversation is not None)
        if name in self.agents() and not (isinstance(task, str) and task.strip()):
            raise invalid("The task must be text, and not empty.")
        run_id, prefix = run_id or self.run_id(os.urandom(16).hex()), ids.run_id_prefix(self.caller)
        conversation_id = None if conversation is None else self._conversation_id(conversation)
        # Without the lock, all the requests of a burst would be counted before any of them is stored.
        async with self._service.submission_lock(self.caller):
            await self._check_room(run_id, prefix)
            try:
                await self._worker.submit(
                    name,
                    task,
                    run_id=run_id,
                    conversation_id=conversation_id,
                    labels=self.caller.labels,
                    if_busy=if_busy,
                    message_history=history,
                )
            except RunBusyError:
                raise refusal(409, "busy", "The conversation has a run under way. Wait for it, or stop it.") from None
            except UsageError as error:
                if await self.find(run_id):
                    raise refusal(
                        409, "conflict", "That id has been used for another request. Use a new one."
                    ) from None
                raise invalid(str(error)) from None
        if spent := await outcomes.refused_by_budget(self._worker.targets[name], run_id):
            raise Refusal(self.problem(run_id, spent))
        return run_id

    async def _check_room(self, run_id: str, prefix: str) -> None:
        most = self._service.max_open_runs
        count = await (await open_journal()).db.read(partial(queue.count_under_way, prefix=prefix))
        if count >= most and not ((again := await self.find(run_id)) and again.status != "failed"):
            message = f"A caller may have {most} runs queued or running. Wait for one to end, or cancel one."
            raise refusal(429, "too_many_runs", message)

    async def find(self, run_id: str) -> RunRow | None:
        """The run that the caller gave this id, or else the one that the server gave it, if the caller may see it."""
        wanted = [self.run_id("run", run_id), run_id] if run_id.isprintable() else ["", ""]
        rows = {row.id: row for row in await (await open_journal()).rows("id IN (?, ?)", wanted)}
        return next((rows[name] for name in wanted if name in rows and self._sees(rows[name])), None)

    async def run(self, run_id: str) -> RunRow:
        if (row := await self.find(run_id)) is None:
            raise refusal(404, "not_found", "There is no such run.")
        return row

    def _sees(self, row: RunRow) -> bool:
        return row.agent in served_by(self._worker) and self.caller.labels.items() <= row.labels.items()

    async def state(self, row: RunRow) -> RunState:
        journal = await open_journal()
        stored = await journal.load(row.id)
        status, error = stored.row.state(), error_of(stored)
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
        return problem_of_run(run_id, error, with_text=self.sees_tools)

    async def cancel(self, row: RunRow) -> None:
        """Stop may be pressed just as the run ends, so that is no error."""
        if row.status in (*UNDER_WAY, "paused"):
            try:
                await self._worker.handle(row.id).cancel()
            except UsageError:
                await self.run(row.id)

    async def pending(self) -> list[Item]:
        found = await runs.pending(labels=self.caller.labels)
        named = await (await open_journal()).rows_of({each.run_id for each in found})
        rows = {row.id: row for row in named if self._sees(row)}
        items = [self.item(each) for each in found if each.run_id in rows]
        for item in items if self.caller.can_approve else ():
            item.labels = rows[item.run_id].labels
        return items

    def item(self, pending: Pending) -> Item:
        # A wait for a webhook is no question: whoever could answer it could say that their own payment has come.
        is_question = pending.kind == "input" and pending.prompt is not None and pending.key is None
        item = Item(
            id=pending.id,
            run_id=pending.run_id,
            kind=pending.kind,
            tool=pending.tool,
            can_decide=is_question or self.caller.can_approve,
            call_id=pending.call_id,
            prompt=pending.prompt,
            answer_schema=pending.schema,
            asked_at=pending.asked_at,
            expires_at=pending.expires_at,
        )
        if self.sees_tools:
            item.arguments, item.key = pending.arguments, pending.key
        if self.sees_tools or is_question:
            item.reason = pending.reason
        return item

    async def open_item(self, row: RunRow, item_id: str) -> Item | None:
        return next((self.item(each) for each in (await runs.get(row.id)).pending if each.id == item_id), None)

    async def decide(self, row: RunRow, item_id: str, decision: Decision) -> None:
        """The same decision again is harmless. Another is refused, since the first stands."""
        verdict, detail = decision.verdict, await runs.get(row.id)
        item = next((self.item(each) for each in detail.pending if each.id == item_id), None)
        if not (self.caller.can_approve or (verdict == "answer" and (item is None or item.can_decide))):
            raise refusal(403, "forbidden", "This needs a caller who may approve.")
        if item is None and all(earlier["id"] != item_id for earlier in detail.decisions):
            raise refusal(404, "not_found", "The run waits for no such item.")
        _check_fit(decision, item)
        by = self.caller.name
        try:
            if verdict == "approve":
                await runs.approve(row.id, item_id, decision.arguments, by=by)
            elif verdict == "deny":
                await runs.deny(row.id, item_id, decision.reason or "", by=by)
            elif verdict == "answer":
                await runs.answer(row.id, item_id, decision.value, by=by)
            elif decision.rerun:
                await runs.resolve(row.id, item_id, rerun=True, by=by)
            else:
                await runs.resolve(row.id, item_id, decision.value, by=by)
        except UsageError as error:
            if await self.open_item(row, item_id):
                raise invalid(str(error)) from None
            said = str(error) if self.caller.can_approve else "That has already been decided."
            raise refusal(409, "already_decided", said) from None

    def _conversation_id(self, given: str) -> str:
        if not (0 < len(given) <= LONGEST_ID and given.isprintable()):
            raise invalid(f"A conversation's id must have 1 to {LONGEST_ID} printable characters.")
        return ids.stored_conversation_id(self.caller, given)

    async def runs_in(self, conversation: str, name: str | None = None) -> list[RunRow]:
        """The conversation's latest runs, newest first, of any agent or of the one named."""
        journal, limit = await open_journal(), self._service.max_open_runs + 50
        rows = await journal.rows("conversation_id = ?", [self._conversation_id(conversation)], limit)
        return [row for row in rows if self._sees(row) and name in (None, served_by(self._worker)[row.agent].name)]

    async def messages(self, conversation: str) -> list[ChatMessage]:
        said = await outcomes.messages_in(self._conversation_id(conversation))
        if not said and not await self.runs_in(conversation):
            raise refusal(404, "not_found", "There is no such conversation.")
        return said


def _check_fit(decision: Decision, item: Item | None) -> None:
    verdict = decision.verdict
    if item and item.kind != _KINDS[verdict]:
        fitting = " or ".join(name for name, kind in _KINDS.items() if kind == item.kind)
        raise invalid(f"The item's kind is {item.kind}, so the verdict must be {fitting}.")
    for name, verdicts in _GOES_WITH.items():
        given = getattr(decision, name)
        # A form may send the fields that it did not use as empty. 0 and false are values, though.
        if verdict not in verdicts and given is not None and given != "" and (name != "rerun" or given):
            raise invalid(f"{name} goes with the verdict {' or '.join(verdicts)}, not with {verdict}.")
    has_value = "value" in decision.model_fields_set
    if verdict == "answer" and not has_value:
        raise invalid("An answer needs a value.")
    if verdict == "resolve" and has_value == decision.rerun:
        raise invalid("Give either value (the call did happen) or rerun: true (it did not), and not both.")
