"""The one reading of a conversation: each message, what was shown of its answer, and how the turn ended.

A turn is read from its run, whose events say what was shown. Only if the run has been pruned is it read from the
messages that are kept for the model.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import cast

from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, chats, conversations, open_journal
from surefoot.journal.chats import TurnRow
from surefoot.journal.db.connection import Connection
from surefoot.journal.following import events
from surefoot.runs.following import can_go_on, error_of
from surefoot.server.access import Access
from surefoot.server.conversations.parts import parts_of
from surefoot.server.conversations.shapes import CallPart, TextPart, Turn, TurnStatus
from surefoot.server.messages import file_info, files_in, message_of, typed_by_user
from surefoot.server.shapes import FileInfo
from surefoot.types import Sealed, text_of


@dataclass(frozen=True, slots=True)
class Outline:
    """Which turns a conversation has. It is quick to read."""

    conversation: str  # Its stored id.
    pruned: list[str]  # The ids of the runs that are gone. They are the oldest.
    rows: list[TurnRow]

    @property
    def order(self) -> list[str]:
        """The run ids of all the turns, oldest first."""
        return [*self.pruned, *(row.run.id for row in self.rows)]


async def outline_of(access: Access, given_id: str) -> Outline:
    """The outline of the conversation that the caller calls `given_id`. It is empty if there is none."""
    conversation = access.conversation_id(given_id)

    def read(db: Connection) -> Outline:
        rows = [row for row in chats.turns(db, conversation) if access.sees(row.run)]
        return Outline(conversation, chats.pruned_turns(db, conversation), rows)

    return await (await open_journal()).db.read(read)


async def read_turns(access: Access, outline: Outline, run_ids: Collection[str] | None = None) -> list[Turn]:
    """The turns of an outline, or only those with these run ids. Oldest first."""
    journal = await open_journal()
    wanted = set(outline.order if run_ids is None else run_ids)
    turns = []
    if pruned := [run_id for run_id in outline.pruned if run_id in wanted]:
        history = await journal.conversation(outline.conversation)
        turns = [_from_history(access, history, run_id) for run_id in pruned]
    for row in outline.rows:
        if row.run.id in wanted and (turn := await journal.db.read(partial(_from_run, access, journal, row))):
            turns.append(turn)
    return turns


def message_id_of(row: TurnRow) -> str:
    """What chat clients call a turn's message. One that came by another route is named after its run."""
    return row.message_id or _made_up_message_id(row.run.id)


def _made_up_message_id(run_id: str) -> str:
    return f"{run_id}.user"


def _from_run(access: Access, journal: Journal, row: TurnRow, db: Connection) -> Turn | None:
    run_id = row.run.id
    stored = chats.read_for_showing(journal, db, run_id)
    if stored is None:
        return None
    shown = events.after(db, run_id, 0)
    files, unsent_text = chats.kept_with(db, journal.values, run_id)
    message = message_of(stored) or {"role": "user", "content": unsent_text or stored.row.task}
    status = "queued" if stored.row.status == "crashed" else cast(TurnStatus, stored.row.status)
    if status == "paused" and can_go_on(stored):  # A worker is about to take it up.
        status = "queued"
    turn = Turn(
        run_id=run_id,
        agent=access.name_today(stored.row.agent),
        message_id=message_id_of(row),
        text=Vault(b"", stored.values).unmask(typed_by_user(message)),
        files=[FileInfo(**each) for each in files],
        parts=parts_of(access, stored, shown),
        status=status,
    )
    if error := error_of(stored):
        turn.error = access.problem(run_id, error)
    if status == "done":
        turn.stop_reason = (stored.log.end.get("result") or {}).get("stop_reason")
    if row.is_in_outage and status in ("queued", "running"):
        since_taken_up = [event for event in shown if event.id > stored.row.epoch * events.IDS_PER_EPOCH]
        turn.is_delayed = status == "queued" or all(event.data["type"] == "retry" for event in since_taken_up)
    return turn


def _from_history(access: Access, history: conversations.History, run_id: str) -> Turn:
    vault = Vault(b"", history.values)
    task, *rest = history.added_by(run_id) or [Sealed()]  # The conversation may have just been deleted.
    turn = Turn(run_id=run_id, message_id=_made_up_message_id(run_id), text="")
    if task:
        turn.text = vault.unmask(typed_by_user(task))
        turn.files = [file_info(part).model_copy(update={"is_kept": False}) for part in files_in(task)]
    results = {message["tool_call_id"]: message for message in rest if message["role"] == "tool"}
    for number, reply in enumerate(message for message in rest if message["role"] == "assistant"):
        if text := text_of(reply):
            turn.parts.append(TextPart(id=number, text=vault.unmask(text)))
        for call in reply.get("tool_calls") or ():
            part = CallPart(id=number, call_id=call["id"], tool=call["function"]["name"], state="stopped")
            if result := results.get(call["id"]):
                part.state = "failed" if result.get("is_error") else "done"
                part.result = vault.unmask(text_of(result)) if access.sees_tools else None
            turn.parts.append(part)
    return turn
