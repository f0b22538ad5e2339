"""Errors as JSON that names the cause, and says no more than the caller may know."""

import logging
import math
import time
from http import HTTPStatus

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from surefoot import errors
from surefoot.runs.following import SetAsideError
from surefoot.server.shapes import ErrorBody, Problem

log = logging.getLogger("surefoot.server")

# How a run can end badly: the status, the type, and the message for a caller who may not read the error's own.
_ENDINGS: dict[type[BaseException], tuple[int, str, str]] = {
    errors.BudgetExceededError: (429, "budget_exceeded", "The budget is spent."),
    errors.GuardrailBlockedError: (400, "blocked", "A guardrail stopped the run."),
    errors.ModelRefusalError: (400, "refused", "The model declined to answer."),
    errors.ContextWindowExceededError: (400, "too_long", "The conversation is too long for the model."),
    errors.RunCancelledError: (409, "cancelled", "The run was cancelled."),
    errors.ProviderError: (502, "provider_error", "The model's provider failed."),
    errors.ReplayMismatchError: (503, "set_aside", "The run waits for code that can resume it."),
    SetAsideError: (503, "set_aside", "The run cannot go on just now, and will be tried again."),
    BaseException: (500, "run_failed", "The run failed."),
}
STOPPING = Problem(type="unavailable", message="The server is restarting. The run goes on.", status=503)
UNAVAILABLE = Problem(type="unavailable", message="The journal cannot be reached. Try again shortly.", status=503)


class Refusal(Exception):
    """Ends a request with an error."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


def refusal(status: int, type: str, message: str) -> Refusal:
    """An error to raise, with this HTTP status and this `error.type`."""
    return Refusal(Problem(type=type, message=message, status=status))


def invalid(message: str) -> Refusal:
    """A 422 to raise."""
    return refusal(422, "invalid_request", message)


def problem_of_run(run_id: str, error: BaseException, *, with_text: bool) -> Problem:
    """What a caller is told of a run's error. The error's own text may quote a tool, so it needs `with_text`."""
    status, kind, message = next(_ENDINGS[base] for base in type(error).__mro__ if base in _ENDINGS)
    if with_text:
        message = str(error) if isinstance(error, errors.SurefootError) else f"{type(error).__name__}: {error}"
    resets_at = error.resets_at if isinstance(error, errors.BudgetExceededError) else None
    return Problem(type=kind, message=message, status=status, run_id=run_id, resets_at=resets_at)


async def respond(_: Request, error: Exception) -> JSONResponse:
    """The response for any exception that ends a request."""
    problem = _problem(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if problem.status == 401:
        headers.setdefault("WWW-Authenticate", "Bearer")
    if problem.resets_at:
        headers["Retry-After"] = str(max(1, math.ceil(problem.resets_at.timestamp() - time.time())))
    if problem.run_id:  # The run has ended. OpenAI's clients would otherwise post again by themselves.
        headers["x-should-retry"] = "false"
    return JSONResponse(ErrorBody(error=problem).model_dump(mode="json"), problem.status, headers)


def _problem(error: Exception) -> Problem:
    match error:
        case Refusal():
            return error.problem
        case RequestValidationError():
            found = [f"{'.'.join(map(str, each['loc'])):.100}: {each['msg']:.200}." for each in error.errors()[:5]]
            return invalid(" ".join(found)).problem
        case HTTPException():
            known = {status.value: status.name.lower() for status in HTTPStatus}
            return Problem(
                type=known.get(error.status_code, "error"), message=str(error.detail), status=error.status_code
            )
        case errors.JournalError():
            log.warning("A request was refused: %s", error)
            return UNAVAILABLE
        case _:  # The ASGI server logs it, with its traceback.
            return Problem(type="server_error", message="The server failed. Its log says why.", status=500)
