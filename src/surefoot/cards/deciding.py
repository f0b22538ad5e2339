"""From what a person chose on a card to a stored decision."""

from pydantic import BaseModel, ConfigDict

from surefoot import runs
from surefoot.callers import Caller
from surefoot.cards.card import WITHDRAWN, Action, Card, argument_rows, card_of, form_for
from surefoot.cards.controls import Entered, EntryError, json_value
from surefoot.cards.forms import FormError, key_of
from surefoot.cards.showing import CardRow, rows_of
from surefoot.config import is_printable
from surefoot.errors import UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal
from surefoot.journal.pending import PendingItem
from surefoot.journal.store import StoredRun
from surefoot.tools.waits import Misfit, fitted
from surefoot.types import Json

_SETTLED = "This had already been settled."


class Choice(BaseModel):
    """What a person did on a card."""

    model_config = ConfigDict(extra="forbid")

    run: str
    pending: str  # The item's id.
    action: Action
    fields: dict[str, Entered] = {}  # Of an answer or an edit: those that were changed, by key.
    text: str = ""  # The reason for a denial, or the result of a call that did happen.
    is_json: bool = False  # Whether that result is written as JSON.
    version: str | None = None  # The card's, as it was shown.
    is_confirmed: bool = False  # An edit, a result and a rerun are stored only once they have been reviewed.


class ChoiceReply(BaseModel):
    """What came of a Choice. It has been stored, unless there is a `review`, a `problem` or `errors`."""

    card: Card  # As it is now.
    review: list[CardRow] | None = None  # What would be stored. Send the choice again, confirmed.
    errors: dict[str, str] = {}  # By the key of the field that does not fit.
    problem: str | None = None


async def submit(choice: Choice, caller: Caller, *, sees_tools: bool = True, is_own: bool = False) -> ChoiceReply:
    """Check a choice, and store it under the caller's name. The options are those of `card_of`.

    Raises:
        UsageError: If there is no such item in a run that the caller may see.
    """
    journal = await open_journal()
    stored = await journal.find(choice.run) if is_printable(choice.run) else None
    if stored is None or not caller.sees(stored.row.labels) or choice.pending not in stored.all_items():
        raise UsageError("The run no longer waits for this.")
    item = stored.all_items()[choice.pending]
    reply = ChoiceReply(card=card_of(stored, item, caller, sees_tools=sees_tools, is_own=is_own))
    if choice.action not in reply.card.actions:
        is_open = reply.card.state == "open"
        reply.problem = reply.card.objection or ("You may not do that." if is_open else _SETTLED)
        return reply
    try:
        reply.review = await _carry_out(choice, stored, item, caller)
    except FormError as error:
        keys = {field.key for field in reply.card.fields}
        reply.errors = {key: text for key, text in error.by_field.items() if key in keys}
        reply.problem = " ".join(text for key, text in error.by_field.items() if key not in keys) or None
        return reply
    except EntryError as error:
        reply.problem = str(error)
    except UsageError as error:  # It may name who decided first.
        reply.problem = str(error) if sees_tools else _SETTLED
    stored = await journal.load(choice.run)
    item = stored.all_items().get(item.id, item)
    reply.card = card_of(stored, item, caller, sees_tools=sees_tools, is_own=is_own)
    return reply


async def _carry_out(choice: Choice, stored: StoredRun, item: PendingItem, caller: Caller) -> list[CardRow] | None:
    """Store the decision, or else give what there is to review first."""
    run_id = stored.row.id
    roles = list(caller.roles)
    match choice.action:
        case "approve":
            await runs.approve(run_id, item.id, by=caller.name, roles=roles, version=choice.version)
        case "edit":
            arguments = form_for(stored, item).read(choice.fields)
            assert isinstance(arguments, dict)
            if not choice.is_confirmed:
                return argument_rows(item, Vault(b"", stored.values), arguments)
            await runs.approve(run_id, item.id, arguments, by=caller.name, roles=roles, version=choice.version)
        case "deny":
            await runs.deny(run_id, item.id, choice.text, by=caller.name, roles=roles)
        case "withdraw" if item.kind == "approval":
            await runs.deny(run_id, item.id, WITHDRAWN, by=caller.name)
        case "withdraw":
            await (await open_journal()).cancel(run_id, "cancel")
        case "answer":
            await runs.answer(run_id, item.id, _answer(choice, stored, item), by=caller.name)
        case "resolve":
            result = json_value(choice.text) if choice.is_json else choice.text
            if not choice.is_confirmed:
                return rows_of({"result": result})
            await runs.resolve(run_id, item.id, result, by=caller.name)
        case "rerun":
            if not choice.is_confirmed:
                return []
            await runs.resolve(run_id, item.id, rerun=True, by=caller.name)
    return None


def _answer(choice: Choice, stored: StoredRun, item: PendingItem) -> object:
    """The answer, judged as the run will judge it: by the wait's own type, if this process has that."""
    value = form_for(stored, item).read(choice.fields)
    effect = stored.log.effects.get(item.address)
    wait = effect.returned.get("wait") if effect and effect.returned else None
    if wait:
        schema: Json = Vault(b"", stored.values).unmask(wait["schema"])
        try:
            fitted(value, wait["type"], schema)
        except Misfit as misfit:
            raise FormError(_by_field(str(misfit), value)) from None
    return value


def _by_field(message: str, value: object) -> dict[str, str]:
    """Take a message of the form "size: too big; when: too late" apart."""
    errors = {}
    for problem in message.replace("Value error, ", "").split("; "):
        place, _, text = problem.partition(": ")
        path = tuple(place.split("."))
        if isinstance(value, dict) and path[0] in value:
            errors[key_of(path)] = text
        else:
            errors[key_of(())] = problem
    return errors
