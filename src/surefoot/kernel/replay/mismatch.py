"""Saying how what the code asks for differs from what was recorded."""

import json
from collections.abc import Iterator
from itertools import islice, takewhile

from surefoot.errors import ReplayMismatchError
from surefoot.guardrails.stand_ins import StandInVault
from surefoot.guardrails.vault import Vault
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import Log, RecordedEffect
from surefoot.types import Json

_ADVICE = "Restore the code that made the run, record it anew, or go on from an earlier point with `agent.fork`."
_SHOWN_LINES = 40
_SHOWN_WIDTH = 240
_SHOWN_BEFORE = 60  # A long line is shown from this many characters before its first difference.


def spell_out(log: Log, effect: RecordedEffect) -> Json:
    """An effect's request, with the contents that it names in place."""
    if effect.kind != "ask":
        return {effect.kind: effect.name, **effect.request}
    request: Json = {key: value for key, value in effect.request.items() if key not in ("after", "keep", "add")}
    if "tools" in request:
        request["tools"] = log.tools(effect.request)
    return {"ask": "the model", "messages": log.messages(effect.request), **request}


def not_recorded(now: RecordedEffect) -> ReplayMismatchError:
    """For a replay whose code asks for more than the recording has."""
    return ReplayMismatchError(f"The code goes on to {_title(now)}, which the recording does not have. {_ADVICE}")


def after_the_end(now: RecordedEffect) -> ReplayMismatchError:
    """For code that asks a finished run for something new."""
    return ReplayMismatchError(
        f"The run has finished, and its recording does not have {_title(now)}. Use a new run_id for new work."
    )


def different(log: Log, past: RecordedEffect, now: RecordedEffect) -> ReplayMismatchError:
    """For code that asks for something else than what is recorded at the same address."""
    return changed(f"{_title(past)} differs from the recording", spell_out(log, past), spell_out(log, now))


def changed(what: str, recorded: object, now: object, advice: str = _ADVICE) -> ReplayMismatchError:
    """An error that says `what`, and shows a diff of the two pieces of data."""
    import difflib  # It is slow to import, and seldom needed.

    old = list(_lines(recorded))
    new = list(_lines(now))
    first_to_differ = next((pair for pair in zip(old, new, strict=False) if pair[0] != pair[1]), ("", ""))
    same_start = len(list(takewhile(bool, map(str.__eq__, *first_to_differ))))  # How many characters they share.
    shown = [f"{what[0].upper()}{what[1:]}:"]
    for line in islice(difflib.unified_diff(old, new, "recorded", "now", n=2, lineterm=""), _SHOWN_LINES):
        if line[1:] in first_to_differ and same_start > _SHOWN_WIDTH - _SHOWN_BEFORE:
            line = f"{line[0]}...{line[same_start - _SHOWN_BEFORE :]}"
        shown.append(line[:_SHOWN_WIDTH])
    return ReplayMismatchError("\n".join([*shown, advice]))


def other_result(past: RecordedEffect, recorded: object, now: object, vault: Vault) -> ReplayMismatchError:
    """For a live tool that has returned something else. If it was given a made-up value, the code may well be right."""
    given = json.dumps(past.arguments)
    advice = _ADVICE
    made_up = filter(vault.is_made_up, vault.values) if isinstance(vault, StandInVault) else ()
    if stand_ins := {name: vault.values[name] for name in made_up if name in given}:
        listed = ", ".join(f"{value} for {name}" for name, value in stand_ins.items())
        advice = (
            f"An export holds no personal data, so the tool was given a stand-in: {listed}. "
            f"Give replay the real one: values={{{next(iter(stand_ins))!r}: ...}}."
        )
    return changed(f"the result of {_title(past)} differs", recorded, now, advice)


def unfinished(effect: RecordedEffect) -> ReplayMismatchError:
    """For a replay that comes to an effect which has no outcome."""
    return ReplayMismatchError(f"The recording stops during {_title(effect)}. Resume the run, then export it again.")


def undecided(address: Address, tool: str) -> ReplayMismatchError:
    """For a replay whose code asks a person something that was not asked then."""
    return ReplayMismatchError(
        f"Effect {address} (call {tool}) asks a person, and the recording has no answer. {_ADVICE}"
    )


def with_deploys(error: ReplayMismatchError, log: Log) -> None:
    """Add to the error where the run crossed a deploy, since no one version of the code can replay such a run."""
    for change in log.changes:
        note = f"The code changed during this run. New code took over at effect {change['address']}"
        error.args = (f"{error}\n{note}, with a change to: {', '.join(change['what'])}.",)


def unused(effects: list[RecordedEffect]) -> ReplayMismatchError:
    """For a replay that ends before its recording does."""
    first = _title(effects[0])
    return ReplayMismatchError(f"The run ended with {len(effects)} recorded effects unused, first {first}. {_ADVICE}")


def _title(effect: RecordedEffect) -> str:
    what = "a model call" if effect.kind == "ask" else f"{effect.kind} {effect.name}"
    return f"effect {effect.address} ({what})"


def _lines(value: object, path: str = "") -> Iterator[str]:
    """One line for each leaf, led by its path, so that any line of a diff says where it is."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _lines(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _lines(item, f"{path}[{index}]")
    else:
        yield f"{path}: {json.dumps(value, ensure_ascii=False)}"
