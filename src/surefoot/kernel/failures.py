"""Which errors stop a whole run, and how an error is stored and raised again."""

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


# Cancel a task with this message to let its side effects that are under way in threads finish, and be recorded.
GENTLY = "Stop after the side effects that are under way."
# The run itself is at fault, and not one of its effects. So these are never recorded as an effect's failure.
BROKEN = (errors.JournalError, errors.RunBusyError, errors.RunCancelledError, errors.ReplayMismatchError)
# These are never retried, and never turned into a tool's error or a failed step.
FATAL = (*BROKEN, errors.BudgetExceededError, errors.UnpricedModelError, errors.ModelRequestsBlockedError, RunStopped)

# The attributes of Surefoot's own errors that are stored with them.
_FIELDS = (
    *("message", "status", "outage", "text", "spent", "budget", "partial"),
    *("name", "resets_at", "guard_type", "refused"),
)
_LONGEST_MESSAGE = 10_000
_STEP_NOTE = "In the skill step "


def blame(error: BaseException, *addresses: str) -> None:
    """Note which effects have failed with this error. If it ends the run, a resume tries those again."""
    vars(error).setdefault("_culprits", []).extend(addresses)


def is_recorded(error: BaseException) -> bool:
    """Whether this very error is the recorded failure of an effect."""
    return bool(vars(error).get("_culprits"))


def culprits(error: BaseException | None) -> list[str]:
    """The addresses that were blamed for this error or for any of its causes, since users' code may wrap one."""
    found: list[str] = []
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        found += vars(error).get("_culprits", ())
        if isinstance(error, BaseExceptionGroup):
            for inner in error.exceptions:
                found += culprits(inner)
        error = error.__cause__ or error.__context__
    return found


def first_report(error: BaseException) -> bool:
    """True the first time that it is asked about a live failure, so that callbacks hear of each one once."""
    was_reported = vars(error).get("_was_reported", False)
    vars(error)["_was_reported"] = True
    return not was_reported


def note_step(error: BaseException, path: str) -> None:
    """Add to an error which step of a skill raised it. A traceback shows that."""
    with suppress(AttributeError):  # A frozen dataclass takes no notes.
        error.add_note(_STEP_NOTE + path)


def step_of(error: BaseException) -> str | None:
    """The path that `note_step` has added to an error, if any."""
    notes = (note for note in getattr(error, "__notes__", ()) if str(note).startswith(_STEP_NOTE))
    return next((note.removeprefix(_STEP_NOTE) for note in notes), None)


def describe(error: BaseException) -> Failure:
    """An error as the journal stores it. The caller still has to mask it."""
    kind = type(error)
    stored: Failure = {"type": kind.__name__, "module": kind.__module__, "message": cut(str(error), _LONGEST_MESSAGE)}
    if isinstance(error, errors.SurefootError | errors.ModelRetry):
        stored["fields"] = {name: vars(error)[name] for name in _FIELDS if name in vars(error)}
    if isinstance(error, errors.BudgetExceededError) and error.resets_at:
        stored["fields"]["resets_at"] = error.resets_at.isoformat()
    return stored


def revive(stored: Failure) -> Exception:
    """A stored error as an exception of its class, if that is already imported. Nothing is imported or run."""
    error = _instance_of_its_class(stored) or errors.SurefootError(f"{stored['type']}: {stored['message']}")
    vars(error).update({name: value for name, value in stored.get("fields", {}).items() if name in _FIELDS})
    if isinstance(error, errors.BudgetExceededError) and (moment := vars(error).get("resets_at")):
        error.resets_at = datetime.fromisoformat(moment)
    first_report(error)  # It was reported when it was live.
    return error


def _instance_of_its_class(stored: Failure) -> Exception | None:
    module = sys.modules.get(stored["module"])
    kind = vars(module).get(stored["type"]) if module else None
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return None
    try:
        # Its own methods may need attributes that were not stored, so a subclass puts the plain ones back.
        if kind.__str__ is not BaseException.__str__ or hasattr(kind, "__getattr__"):
            members = {
                "__str__": BaseException.__str__,
                "__repr__": BaseException.__repr__,
                "__getattr__": BaseException.__getattribute__,
                "__module__": kind.__module__,
            }
            kind = cast(type[Exception], type(kind.__name__, (kind,), members))
        error = kind.__new__(kind)
    except TypeError:
        return None
    error.args = (stored["message"],)
    return error


def worst(raised: Iterable[BaseException]) -> BaseException:
    """Of the ways in which parallel work has ended, the one to raise: an error comes before a pause."""
    first, *others = sorted(raised, key=lambda error: (not isinstance(error, Exception), not isinstance(error, BROKEN)))
    blame(first, *(address for other in others for address in culprits(other)))
    return first


def stopper(error: BaseException) -> BaseException | None:
    """The pause, cancellation or fatal error that `error` is, or holds as a group. None for an ordinary failure."""
    if isinstance(error, BaseExceptionGroup):
        inner = [found for each in error.exceptions if (found := stopper(each))]
        return worst(inner) if inner else None
    return error if isinstance(error, FATAL) or not isinstance(error, Exception) else None


async def together(work: Sequence[Awaitable[T]]) -> list[T]:
    """Await all of it at once. If one fails or pauses, the others still finish, so that none is left in doubt."""
    if len(work) == 1:
        return [await work[0]]
    results: list[Any] = await asyncio.gather(*work, return_exceptions=True)
    if raised := [result for result in results if isinstance(result, BaseException)]:
        raise worst(raised)
    return results


def is_verdict(error: errors.GuardrailBlockedError) -> bool:
    """Whether a guard has judged the text. One that crashed blocks too, but has said nothing about it."""
    return error.__cause__ is None
