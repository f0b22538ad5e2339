"""From what a person typed to a decision. A stored one cannot be taken back, so a typed value is shown first."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Literal, NoReturn

from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError, best_match
from pydantic import BaseModel
from referencing import Registry
from referencing.exceptions import Unresolvable

from surefoot import runs
from surefoot.errors import UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal
from surefoot.journal.reading.view import RunView
from surefoot.runs.decisions import open_item
from surefoot.types import Json
from surefoot.viewer.cards import Argument, arguments_of, is_editable, literal, unsaid_defaults


class Typed(BaseModel):
    text: str = ""
    is_json: bool = False


class Choice(Typed):
    """`text` is the reason for a denial, the result of a call that did happen, or an answer."""

    run: str
    pending: str
    action: Literal["approve", "deny", "resolve", "rerun", "answer"]
    edits: dict[str, Typed] = {}  # The arguments that were changed, or the parts of an answer.


async def preview(choice: Choice) -> list[Argument]:
    """What `decide` would store."""
    if choice.action == "approve":
        _, shown = await _edited(choice)
        return shown
    if choice.action == "resolve":
        return arguments_of({"result": _value(choice)})
    return arguments_of(answer if isinstance(answer := await _answer(choice), dict) else {"answer": answer})


async def decide(choice: Choice) -> None:
    item = (choice.run, choice.pending)
    match choice.action:
        case "approve":
            await runs.approve(*item, (await _edited(choice))[0] if choice.edits else None)
        case "deny":
            await runs.deny(*item, choice.text)
        case "rerun":
            await runs.resolve(*item, rerun=True)
        case "resolve":
            await runs.resolve(*item, _value(choice))
        case "answer":
            await runs.answer(*item, await _answer(choice))


async def _edited(choice: Choice) -> tuple[Json, list[Argument]]:
    """The call's arguments with the edits, and as they are shown. Untouched ones never pass through the browser."""
    stored, item = await open_item(await open_journal(), choice.run, choice.pending, "approval")
    if not is_editable(item):
        raise UsageError(f"{item.tool} is a skill's step, whose input cannot be edited. Approve or deny it as it is.")
    vault, schema = Vault(b"", stored.values), RunView(stored).schema_of(item) or {}
    for name, typed in choice.edits.items():  # A model may have written a number in quotes.
        parameter = schema.get("properties", {}).get(name)
        typed.is_json |= isinstance(parameter, dict) and parameter.get("type") in ("number", "integer", "boolean")
    asked, unsaid, edits = vault.unmask(item.arguments), unsaid_defaults(item, vault), _values(choice)
    # The tool has accepted the model's own values, even where its schema is stricter.
    _refuse(each for each in _faults(asked | edits, schema) if each.path and each.path[0] in edits)
    before = asked | unsaid
    changes = {key: f"instead of {literal(before.get(key))}" for key in edits}
    return asked | edits, arguments_of(before | edits, dict.fromkeys(unsaid, "the default") | changes)


async def _answer(choice: Choice) -> object:
    """Checked now, while the person is here. The run would only find a misfit when it is resumed."""
    stored, item = await open_item(await open_journal(), choice.run, choice.pending, "input")
    schema: Json = Vault(b"", stored.values).unmask(item.schema or {})
    answer = _values(choice) if schema.get("properties") and not choice.text else _value(choice)
    _refuse(_faults(answer, schema))
    return answer


def _faults(value: object, schema: Json) -> Iterator[ValidationError]:
    # An MCP server's schema may refer to a URL. The empty registry fetches nothing, and leaves the check to the tool.
    with suppress(Unresolvable):
        yield from Draft202012Validator(schema, registry=Registry()).iter_errors(value)


def _refuse(faults: Iterable[ValidationError]) -> None:
    if fault := best_match(faults):
        raise UsageError(f"{fault.absolute_path[0] if fault.absolute_path else 'That'} does not fit: {fault.message}.")


def _values(choice: Choice) -> Json:
    return {name: _value(typed, f"{name}: ") for name, typed in choice.edits.items()}


def _value(typed: Typed, prefix: str = "") -> object:
    if not typed.is_json:
        return typed.text
    try:
        return json.loads(typed.text, parse_float=_exact_number, parse_constant=_no_number)
    except (ValueError, RecursionError) as error:
        why = "it is not JSON" if isinstance(error, json.JSONDecodeError | RecursionError) else error
        advice = 'Write text in double quotes, a list as ["a", "b"], and a number as 1234.5, with no unit or comma.'
        raise UsageError(f"{prefix}{typed.text!r:.60} cannot be stored: {why}. {advice}") from None


def _exact_number(text: str) -> float:
    if not math.isfinite(number := float(text)) or (number and Decimal(repr(number)) != Decimal(text)):
        _no_number(text)
    return number


def _no_number(text: str) -> NoReturn:
    raise ValueError(f"no number holds {text:.40} exactly")
