"""Every error that Surefoot raises on purpose. A message says what happened and what to do about it."""

from datetime import datetime
from typing import Any

from surefoot.types import Pending, Usage

__all__ = [
    "BudgetExceededError",
    "ContextWindowExceededError",
    "GuardrailBlockedError",
    "JournalError",
    "ModelRefusalError",
    "ModelRequestsBlockedError",
    "OutageError",
    "OutcomeUnknown",
    "OutputValidationError",
    "ProviderError",
    "ReplayMismatchError",
    "RunBusyError",
    "RunCancelledError",
    "RunPaused",
    "SurefootError",
    "ToolCallError",
    "UnpricedModelError",
    "UsageError",
]


class SurefootError(Exception):
    """The base class. `run_id` is set once a run has begun."""

    run_id: str | None = None


class UsageError(SurefootError, ValueError):
    """An argument, a setting or a missing key or extra: something that the caller has to change."""


class ProviderError(SurefootError):
    """One attempt at a model call failed. `status` is the HTTP status, if a reply came.

    `outage` says that the provider is busy, failing or out of reach, so that the same request may work later.
    """

    outage = False

    def __init__(
        self,
        message: str,
        status: int | None = None,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        billed: bool = False,
        usage: Usage | None = None,
        feedback: str | None = None,
        outage: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.billed = billed  # The provider may charge for the attempt.
        self.usage = usage  # Final usage, when the provider reported it despite the failure.
        self.feedback = feedback  # The failure was the model's own mistake: what to tell it.
        unwell = status is not None and (status in (408, 429) or status >= 500)
        self.outage = retryable and unwell if outage is None else outage


class ContextWindowExceededError(ProviderError):
    """The request does not fit the model's window, and there is nothing left to summarise."""


class ModelRefusalError(SurefootError):
    """The model or its provider declined to answer."""


class OutputValidationError(SurefootError):
    """No reply matched the output type. `text` is the last one."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class BudgetExceededError(SurefootError):
    """The next step could pass the ceiling. `partial` is the text of an answer that the budget cut short.

    If the ceiling is a `Budget`, `name` is its name, and `resets_at` the end of its period, if it has one.
    """

    name: str | None = None  # For one that is read back from a format 1 journal.
    resets_at: datetime | None = None

    def __init__(
        self,
        message: str,
        spent: float = 0.0,
        budget: float = 0.0,
        partial: str = "",
        *,
        name: str | None = None,
        resets_at: datetime | None = None,
    ) -> None:
        super().__init__(message)
        self.spent = spent
        self.budget = budget
        self.partial = partial
        self.name = name
        self.resets_at = resets_at


class UnpricedModelError(SurefootError):
    """A budget was set, but the model's price is not known, or what a call costs has no bound."""


class GuardrailBlockedError(SurefootError):
    """A guard stopped the run. `guard_type` names it."""

    def __init__(self, message: str = "Blocked by a guardrail.", guard_type: str | None = None) -> None:
        super().__init__(message)
        self.guard_type = guard_type


class ModelRequestsBlockedError(SurefootError):
    """A real model was asked inside `block_model_requests()`."""


class RunPaused(SurefootError):
    """The run waits for a person, a signal or a time. Settle each item of `pending`, then resume."""

    def __init__(self, message: str, pending: list[Pending] | None = None) -> None:
        super().__init__(message)
        self.pending = pending or []


class ToolCallError(SurefootError):
    """A call that `open_run` was asked to make gave no result. The message is fit to show to a model.

    `refused` is true if the tool never ran, because a rule or a person stopped the call.
    """

    def __init__(self, message: str, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


class RunBusyError(SurefootError):
    """Another owner is working on the run."""


class RunCancelledError(SurefootError):
    """The run was cancelled, interrupted or erased, or this code belongs to a part of it that has ended."""


class ReplayMismatchError(SurefootError):
    """The code asked for something other than what was recorded."""


class JournalError(SurefootError):
    """The journal or an exported run could not be read or written."""


class OutcomeUnknown(SurefootError):
    """Raise in a tool that cannot tell whether it had its effect. The call is then in doubt, as after a time-out."""


class OutageError(SurefootError):
    """Something that the run needs, such as an MCP server, cannot be reached for now. Nothing was sent to it.

    A submitted run goes back to the queue, and is tried again.
    """


class ModelRetry(Exception):
    """Raise in a tool or an output validator to send a hint back to the model."""

    def __init__(self, message: Any) -> None:
        super().__init__(message)
        self.message = str(message)


class RemoteToolError(ModelRetry):
    """An MCP server's error, which goes to the model as it is. Unlike a hint, it may come after the tool has acted."""


class Pause(BaseException):
    """Unwinds the part of a run that has to wait. Whoever started the run gets `RunPaused` in its place.

    It is no `Exception`, so that an `except Exception` in users' code does not swallow it.
    """


def missing_extra(extra: str, needed_for: str) -> UsageError:
    """The error for an optional dependency that is not installed, with the command that installs it."""
    import importlib.metadata
    import importlib.util
    import subprocess
    import sys

    # Naming the packages works however Surefoot itself was installed: from a clone, a wheel or a git URL.
    listed = (line.partition(";") for line in importlib.metadata.requires("surefoot") or ())
    packages = " ".join(
        f'"{name.strip()}"' for name, _, marker in listed if extra in marker.replace('"', "'").split("'")
    )
    python = subprocess.list2cmdline([sys.executable])
    install = f"{python} -m pip install" if importlib.util.find_spec("pip") else f"uv pip install --python {python}"
    return UsageError(f"{needed_for} needs the extra surefoot[{extra}]. Install it: {install} {packages}")
