"""Saying how what the code asks for differs from what was recorded."""

import json
from collections.abc import Iterator
from typing import Any

from surefoot.errors import ReplayMismatchError
from surefoot.journal.log import Effect, Log
from surefoot.types import Json

_ADVICE = "Restore the code that made the run, record it anew, or go on from an earlier point with `agent.fork`."
_SHOWN_LINES = 40
_SHOWN_WIDTH = 240


def spell_out(log: Log, effect: Effect) -> Json:
    """An effect's request, with the contents that it names in place."""
    if effect.kind != "ask":
        return {effect.kind: effect.name, **effect.request}
    request = {key: value for key, value in effect.request.items() if key not in ("after", "keep", "add")}
    if "tools" in request:
        request["tools"] = log.contents[request["tools"]]
    return {"ask": "the model", "messages": log.messages(effect.request), **request}


def different(log: Log, past: Effect | None, now: Effect) -> ReplayMismatchError:
    if past is None:
        return ReplayMismatchError(f"The code goes on to {_title(now)}, which the recording does not have. {_ADVICE}")
    return changed(f"{_title(past)} differs from the recording", spell_out(log, past), spell_out(log, now))


def changed(what: str, recorded: Any, now: Any) -> ReplayMismatchError:
    import difflib

    old, new = list(_lines(recorded)), list(_lines(now))
    # Long lines are shown from just before the first difference.
    pair = next(((a, b) for a, b in zip(old, new, strict=False) if a != b), ("", ""))
    same = next((n for n, (a, b) in enumerate(zip(*pair, strict=False)) if a != b), min(map(len, pair)))
    skip = same - 60 if same > _SHOWN_WIDTH - 60 else 0
    diff = list(difflib.unified_diff(old, new, "recorded", "now", n=2, lineterm=""))[:_SHOWN_LINES]
    shown = [f"{line[0]}...{line[skip:]}" if skip and line[1:] in pair else line for line in diff]
    return ReplayMismatchError(
        "\n".join([f"{what[0].upper()}{what[1:]}:", *(s[:_SHOWN_WIDTH] for s in shown), _ADVICE])
    )


def unfinished(effect: Effect) -> ReplayMismatchError:
    return ReplayMismatchError(f"The recording stops during {_title(effect)}. Resume the run, then export it again.")


def unused(effects: list[Effect]) -> ReplayMismatchError:
    first = _title(effects[0])
    return ReplayMismatchError(f"The run ended with {len(effects)} recorded effects unused, first {first}. {_ADVICE}")


def _title(effect: Effect) -> str:
    what = "a model call" if effect.kind == "ask" else f"{effect.kind} {effect.name}"
    return f"effect {effect.address} ({what})"


def _lines(value: Any, path: str = "") -> Iterator[str]:
    """One line for each leaf, led by its path, so that any line of a diff says where it is."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _lines(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _lines(item, f"{path}[{index}]")
    else:
        yield f"{path}: {json.dumps(value, ensure_ascii=False)}"
