"""The answer of one turn, made from its run's events: the replies, and the calls with their cards."""

import json
from collections.abc import Sequence

from surefoot.cards import card_of
from surefoot.guardrails.vault import Vault
from surefoot.journal.following.events import StoredEvent, closing_id
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import RecordedEffect
from surefoot.journal.reading.view import EffectView, RunView
from surefoot.journal.store import StoredRun
from surefoot.server.access import UNFINISHED, Access
from surefoot.server.conversations.shapes import CallPart, CallState, TextPart

TurnPart = TextPart | CallPart


def parts_of(access: Access, stored: StoredRun, events: Sequence[StoredEvent]) -> list[TurnPart]:
    """What a caller is shown of a run, in order, with real values."""
    answer = _PartCollector(access, stored)
    for event in events:
        answer.add(event)
    return answer.finished()


class _PartCollector:
    """Collects the parts of a run's answer, one event at a time."""

    def __init__(self, access: Access, stored: StoredRun) -> None:
        self._access = access
        self._stored = stored
        self._vault = Vault(b"", stored.values)
        self._parts: list[TurnPart] = []
        self._writing: TextPart | None = None  # The reply that has yet to be completed.
        self._calls: dict[Address, CallPart] = {}

    def add(self, event: StoredEvent) -> None:
        data = event.data
        if data["type"] in ("tool_call", "tool_return"):
            self._add_to_call(event)
        elif data["scope"]:
            return  # What a sub-agent or a plan's step writes is not for the user.
        elif data["type"] == "text":
            if self._writing is None:
                self._writing = TextPart(id=event.id, text="")
                self._parts.append(self._writing)
            self._writing.text += data["text"]
        elif data["type"] == "retry":
            self._take_back_reply()
        elif data["type"] == "model_call":
            self._writing = None

    def finished(self) -> list[TurnPart]:
        view = RunView(self._stored)
        if view.guard:  # It may have been this very text that was blocked.
            self._take_back_reply()
        if view.answer is not None:
            self._end_with(view.answer)
        for item in view.items.values():
            call = self._call_at(item.address, closing_id(self._stored.row.epoch), item.call_id or item.id, item.tool)
            caller = self._access.caller
            call.cards.append(card_of(self._stored, item, caller, sees_tools=self._access.sees_tools, is_own=True))
        for address, call in self._calls.items():
            call.state = self._state_of(call, self._stored.log.effects.get(address))
        for part in self._parts:
            if isinstance(part, TextPart) and not part.is_json:
                part.text = self._vault.unmask(part.text)
        return self._parts

    def _take_back_reply(self) -> None:
        if self._writing:
            self._parts.remove(self._writing)
        self._writing = None

    def _call_at(self, address: Address, event_id: int, call_id: str, tool: str) -> CallPart:
        if address not in self._calls:
            self._calls[address] = CallPart(id=event_id, call_id=call_id, tool=tool)
            self._parts.append(self._calls[address])
        return self._calls[address]

    def _add_to_call(self, event: StoredEvent) -> None:
        data = event.data
        # An event's key is its type and its effect's address. The model's ids for calls need not be unique.
        address = Address(str(data.get("key", data["call_id"])).removeprefix(f"{data['type']} "))
        call = self._call_at(address, event.id, data["call_id"], data["tool"])
        call.scope = data["scope"]
        if data["type"] == "tool_return":
            call.state = "failed" if data["failed"] else "done"
            call.result_id = event.id
        if self._access.sees_tools:
            call.arguments = self._vault.unmask(data.get("arguments", call.arguments))
            call.result = self._vault.unmask(data.get("result"))

    def _end_with(self, answer: str) -> None:
        """Put the run's answer in place of its last reply. Not every answer is streamed, or streamed as it is."""
        last = self._parts[-1] if self._parts else None
        if not isinstance(last, TextPart):
            if not answer:
                return
            last = TextPart(id=closing_id(self._stored.row.epoch), text="")
            self._parts.append(last)
        last.text = answer
        shape = self._stored.log.input.get("output")
        if shape in ("object", "wrapped"):
            last.text = _indented(self._vault.unmask(answer), is_wrapped=shape == "wrapped")
            last.is_json = True

    def _state_of(self, call: CallPart, effect: RecordedEffect | None) -> CallState:
        card = call.cards[-1] if call.cards else None
        if card and card.state == "open":
            return "in_doubt" if card.need == "unknown_outcome" else "waiting"
        if card and card.need == "approval" and card.state in ("denied", "expired"):
            return "declined"
        if card and card.state == "withdrawn":
            return "withdrawn"
        if call.state != "running":
            return call.state
        # No event tells of a result that came after the run was stopped.
        if effect and effect.status != "started":
            return "failed" if EffectView(effect, self._stored.log).status == "failed" else "done"
        if effect and effect.returned and "wait" not in effect.returned:
            return "failed" if effect.returned["failed"] else "done"
        if card and card.state == "resolved":
            return "done"
        return "running" if self._stored.row.status in UNFINISHED else "stopped"


def _indented(text: str, *, is_wrapped: bool) -> str:
    """A typed answer as indented JSON. If it `is_wrapped`, the value stands in the field `result` of an object."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    if is_wrapped and isinstance(value, dict):
        value = value.get("result", value)
    return json.dumps(value, ensure_ascii=False, indent=2)
