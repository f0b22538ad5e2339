"""Which errors stop a run, and how one is stored and raised again."""

import asyncio
import sys
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar, cast

from surefoot import errors
from surefoot.guardrails import cut
from surefoot.journal.log.entries import Failure

T = TypeVar("T")


class RunStopped(errors.SurefootError):
    """The base of the errors by which an extension ends a whole run. No tool or step can turn one into its failure."""


# The message of a cancellation that lets side effects under way in threads finish, and be recorded.
GENTLY = "Stop after the side effects that are under way."

# The run itself is at fault, not an effect, so these are never recorded.
BROKEN = (errors.JournalError, errors.RunBusyError, errors.RunCancelledError, errors.ReplayMismatchError)
# Never retried, and never turned into a tool error or a failed step.
FATAL = (*BROKEN, errors.BudgetExceededError, errors.UnpricedModelError, errors.ModelRequestsBlockedError, RunStopped)

_FIELDS = ("message", "status", "outage", "text", "spent", "budget", "partial", "name", "resets_at", "guard_type")
_LONGEST = 10_000
_STEP_NOTE = "In the skill step "


def blame(error: BaseException, *addresses: str) -> None:
    """Note the effects behind an error. If the error ends the run, a resume tries them again."""
    vars(error).setdefault("_culprits", []).extend(addresses)


def is_recorded(error: BaseException) -> bool:
    """Whether this very error is the recorded failure of an effect."""
    return bool(vars(error).get("_culprits"))


def culprits(error: BaseException | None) -> list[str]:
    found: list[str] = []
    seen: set[int] = set()
    while error is not None and id(error) not in seen:  # Users' code may have wrapped it.
        seen.add(id(error))
        found += vars(error).get("_culprits", ())
        for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            found += culprits(inner)
        error = error.__cause__ or error.__context__
    return found


def first_report(error: BaseException) -> bool:
    """True once for each failure that happened live, so that callbacks hear of it once."""
    told = vars(error).get("_told", False)
    vars(error)["_told"] = True
    return not told


def step_of(error: BaseException) -> str | None:
    """The path of the skill's step that raised an error."""
    notes = (note for note in getattr(error, "__notes__", ()) if str(note).startswith(_STEP_NOTE))
    return next((note.removeprefix(_STEP_NOTE) for note in notes), None)


def note_step(error: BaseException, path: str) -> None:
    with suppress(AttributeError):  # A frozen dataclass.
        error.add_note(_STEP_NOTE + path)


def describe(error: BaseException) -> Failure:
    kind = type(error)
    stored: Failure = {"type": kind.__name__, "module": kind.__module__, "message": cut(str(error), _LONGEST)}
    if isinstance(error, errors.SurefootError):
        stored["fields"] = {name: vars(error)[name] for name in _FIELDS if name in vars(error)}
    if isinstance(error, errors.BudgetExceededError) and error.resets_at:
        stored["fields"]["resets_at"] = error.resets_at.isoformat()
    return stored


def revive(stored: Failure) -> Exception:
    """The stored error as an exception of its class, if that is already imported. Nothing is imported or run."""
    kind: Any = vars(sys.modules[stored["module"]]).get(stored["type"]) if stored["module"] in sys.modules else None
    error: Exception = errors.SurefootError(f"{stored['type']}: {stored['message']}")
    if isinstance(kind, type) and issubclass(kind, Exception):
        with suppress(TypeError):
            if kind.__str__ is not BaseException.__str__:  # It may need attributes that were not stored.
                members = {"__str__": BaseException.__str__, "__module__": kind.__module__}
                kind = cast(type[Exception], type(kind.__name__, (kind,), members))
            error = kind.__new__(kind)
            error.args = (stored["message"],)
    vars(error).update({name: value for name, value in stored.get("fields", {}).items() if name in _FIELDS})
    if isinstance(error, errors.BudgetExceededError) and (moment := vars(error).get("resets_at")):
        error.resets_at = datetime.fromisoformat(moment)
    vars(error)["_told"] = True
    return error


def worst(raised: Iterable[BaseException]) -> BaseException:
    """Of the ways that parallel work ended, the one to raise: an error before a pause."""
    first, *others = sorted(raised, key=lambda e: (not isinstance(e, Exception), not isinstance(e, BROKEN)))
    blame(first, *(address for other in others for address in culprits(other)))
    return first


def stopper(error: BaseException) -> BaseException | None:
    """The pause, cancellation or fatal error that `error` is or holds, if any."""
    if isinstance(error, BaseExceptionGroup):
        inner = [found for each in error.exceptions if (found := stopper(each))]
        return worst(inner) if inner else None
    return error if isinstance(error, FATAL) or not isinstance(error, Exception) else None


async def together(work: Sequence[Awaitable[T]]) -> list[T]:
    """Run at once. If one fails or pauses the others still finish, so that none is left with an unknown outcome."""
    if len(work) == 1:
        return [await work[0]]
    results: list[Any] = await asyncio.gather(*work, return_exceptions=True)
    if raised := [result for result in results if isinstance(result, BaseException)]:
        raise worst(raised)
    return results


def is_verdict(error: errors.GuardrailBlockedError) -> bool:
    return error.__cause__ is None  # A guard that crashed has not judged anything.
