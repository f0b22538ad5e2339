"""What the model is told of turns that an edit has dropped: the side effects that they had, which still stand."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from surefoot.guardrails import cut
from surefoot.guardrails.outsiders import marked, outsider_in
from surefoot.guardrails.vault import Vault
from surefoot.journal import conversations
from surefoot.journal.codec import as_text
from surefoot.journal.reading.view import EffectView, RunView
from surefoot.journal.store import StoredRun
from surefoot.types import Json, text_of

_LONGEST_RESULT = 500  # Characters of a side effect's result that the model is reminded of.
_OPENING = (
    "[Not from the user] The user has edited an earlier message, so the turns after it are no longer shown. "
    "These calls were made in those turns, and have not been undone:"
)


@dataclass(frozen=True, slots=True)
class Reminder:
    """What has to outlive one dropped turn. Its text is masked."""

    run_id: str
    calls: list[str]  # A line for each side effect.
    outsider: str | None  # Where the turn had first read an outsider's text.
    values: dict[str, str]  # What its placeholders stand for.

    @classmethod
    def of_run(cls, stored: StoredRun, readonly: Collection[str]) -> "Reminder":
        """For a turn whose run is stored. `readonly` names the tools that have no side effect."""
        calls = [_line_for(view) for view in RunView(stored).effects if _is_side_effect(view, readonly)]
        return cls(stored.row.id, calls, outsider_in(stored.log.contents.values()), stored.values)

    @classmethod
    def of_pruned(cls, run_id: str, history: conversations.History, readonly: Collection[str]) -> "Reminder":
        """For a turn of which only the model's history is left."""
        messages = history.added_by(run_id)
        asked = {call["id"]: call["function"] for message in messages for call in message.get("tool_calls") or ()}
        calls = []
        for result in messages:
            function = asked.get(result.get("tool_call_id"))
            if function and function["name"] not in readonly:
                failed = bool(result.get("is_error"))
                calls.append(_line(function["name"], function["arguments"], text_of(result), failed=failed))
        return cls(run_id, calls, outsider_in(messages), history.values)

    def exchange(self, conversation: str) -> conversations.Exchange:
        """The message that takes the turn's place in the model's history."""
        message: Json = {"role": "user", "content": "\n".join([_OPENING, *self.calls])}
        if self.outsider:
            message = dict(marked(message, {"since": self.outsider}))
        messages = [conversations.sealed(message, "engine")]
        # With no known masking, the next run passes the history through its own privacy guards.
        return conversations.Exchange(conversation, f"reminder of {self.run_id}", messages, self.values, "unknown")


def values_to_mask(reminders: Iterable[Reminder]) -> dict[str, str]:
    """The values that these turns masked and no pattern would find. The user has seen them, and may quote them."""
    values = {name: value for reminder in reminders for name, value in reminder.values.items()}
    return Vault(b"", values).followed_in(" ".join(values))


def _is_side_effect(view: EffectView, readonly: Collection[str]) -> bool:
    """Whether it is a call that began, and may have acted. A sub-agent does not count, but its own calls do."""
    effect = view.effect
    if effect.kind != "call" or not effect.attempts or effect.delegates:
        return False
    if effect.key is None:  # Formats 1 and 2 recorded an idempotent call as having no side effect.
        return effect.name not in readonly
    return bool(effect.side_effect)


def _line_for(view: EffectView) -> str:
    effect = view.effect
    arguments = as_text(effect.arguments or {})
    if effect.status != "started":
        return _line(effect.name, arguments, as_text(view.cause or view.result), failed=view.status == "failed")
    if effect.returned:  # The run was stopped before the result had passed the guards, so it is not quoted.
        return f"- {effect.name}({arguments}) ran."
    return f"- {effect.name}({arguments}) was started, and may have taken effect."


def _line(tool: str, arguments: str, result: str, *, failed: bool) -> str:
    outcome = "reported an error" if failed else "ran, and gave"
    return f"- {tool}({arguments}) {outcome}: {cut(result, _LONGEST_RESULT)}"
