"""Keeping a past run's personal data out of its trials' outcomes, and all personal data out of stored evaluations."""

import re
from copy import copy
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel

from surefoot.errors import GuardrailBlockedError
from surefoot.evals.cases import Case
from surefoot.evals.reports import Trial
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails.placeholders import ANY
from surefoot.guardrails.scrubbing import scrub, scrub_unread
from surefoot.guardrails.stand_ins import StandInVault
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal
from surefoot.journal.codec import as_text, comparable
from surefoot.types import Json

NOT_STARTED = "(not started)"
UNCHECKED = "(not stored, because a detector failed)"


@dataclass(frozen=True, slots=True)
class CaseValues:
    """What a case's placeholders stand for: the real values while its run is in the journal, or else stand-ins."""

    values: dict[str, str]
    made_up: frozenset[str] = frozenset()


async def values_of(journal: Journal, case: Case) -> CaseValues:
    """The values behind a case's placeholders. A written case has none."""
    if case.run_id is None:
        return CaseValues({})
    text = as_text(comparable(case))
    real = await journal.db.read(partial(journal.read_values, run_id=case.run_id))
    named = set(re.findall(ANY, text))
    stand_ins = StandInVault(text, {}).values
    # Only those that the case names: another journal may have another customer's run under that id.
    values = stand_ins | {name: real[name] for name in named & real.keys()}
    return CaseValues(values, frozenset(values.get(name, name) for name in named - real.keys()))


def without_texts(note: str = NOT_STARTED) -> Json:
    """What is stored of a trial that has no run. Erasing a customer finds their texts only by a run."""
    return {"case": {"task": note}}


async def stored_texts(trial: Trial, guards: GuardrailPipeline, vault: Vault) -> Json:
    """A trial's case and outcome, masked. `vault` has what its run masked, perhaps by a sub-agent's own guards."""
    case = trial.case
    outcome = trial.outcome
    users = [comparable(part) for part in (case.task, case.expected, case.data, outcome.output)]
    try:  # No guard has read `expected` or `data` yet.
        task, expected, data, output = await scrub_unread(guards, vault, hidden(users, vault.values))
    except GuardrailBlockedError:
        return without_texts(UNCHECKED)
    ours = hidden([outcome.calls, outcome.error, trial.reason], vault.values)
    calls, error, reason = scrub(guards, vault, comparable(ours))
    given = {"task": task, "expected": expected, "data": data, "run_id": case.run_id}
    return {"case": given, "output": output, "calls": calls, "error": error, "reason": reason}


def hidden(subject: Any, values: dict[str, str]) -> Any:
    """`subject` with the placeholders back in place of `values`. Models and dataclasses keep their types."""
    names = {value: name for name, value in reversed(values.items()) if value}
    if not names:
        return subject
    pattern = re.compile(
        "|".join(rf"(?<!\w){re.escape(value)}(?!\w)" for value in sorted(names, key=len, reverse=True))
    )

    def hide(item: Any) -> Any:
        if type(item) is str:
            return pattern.sub(lambda match: names[match[0]], item)
        if type(item) is int:
            return names.get(str(item), item)
        if type(item) is dict:
            return {hide(key): hide(value) for key, value in item.items()}
        if type(item) in (list, tuple, set):
            return type(item)(map(hide, item))
        if isinstance(item, BaseModel):  # Without validation, since a placeholder is no valid address or number.
            return item.model_copy(update={name: new for name, old in item if (new := hide(old)) != old})
        if is_dataclass(item) and not isinstance(item, type):
            item = copy(item)
            for field in fields(item):
                object.__setattr__(item, field.name, hide(getattr(item, field.name)))
        return item

    return hide(subject)
