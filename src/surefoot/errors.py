"""Every error that Surefoot raises on purpose. A message says what happened and what to do about it."""

from datetime import datetime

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
    """The base class of Surefoot's errors. `run_id` is set once a run has begun."""

    run_id: str | None = None


class UsageError(SurefootError, ValueError):
    """An argument, a setting or a missing key or extra: something that the caller has to change."""


class ProviderError(SurefootError):
    """One attempt at a model call failed.

    Attributes:
        message: What went wrong.
        status: The HTTP status, if a reply came.
        retryable: Another attempt may work.
        retry_after: How many seconds the provider has asked us to wait.
        billed: The provider may charge for the attempt.
        usage: The tokens used, if the provider reported them despite the failure.
        feedback: What to tell the model, if the failure was its own mistake.
        outage: The provider is busy, failing or out of reach, so the same request may work later.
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
        self.billed = billed
        self.usage = usage
        self.feedback = feedback
        if outage is None:
            outage = retryable and status is not None and (status in (408, 429) or status >= 500)
        self.outage = outage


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
    """The next step of a run could cost more than is left of its budget.

    Attributes:
        spent: What has been spent, in dollars.
        budget: The ceiling, in dollars.
        partial: The text of an answer that the budget cut short.
        name: The name of the ceiling, if it is a `Budget`.
        resets_at: The end of that Budget's period, if it has one.
    """

    # An error that is rebuilt from the journal has only the fields that were stored.
    name: str | None = None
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
    """An error for a tool to raise when it cannot tell whether it had its effect. The call is then in doubt."""


class OutageError(SurefootError):
    """Something that the run needs, such as an MCP server, cannot be reached for now. Nothing was sent to it.

    A submitted run goes back to the queue, and is tried again.
    """


class ModelRetry(Exception):
    """An error for a tool or an output validator to raise. The model is sent `message` as a hint, and tries again."""

    def __init__(self, message: object) -> None:
        super().__init__(message)
        self.message = str(message)


class RemoteToolError(ModelRetry):
    """An MCP server's error, which goes to the model as it is. Unlike a hint, it may come after the tool has acted."""


class Pause(BaseException):
    """The exception that unwinds the part of a run that has to wait. Whoever started the run gets `RunPaused`.

    It is no `Exception`, so that an `except Exception` in users' code does not swallow it.
    """


def missing_extra(extra: str, needed_for: str) -> UsageError:
    """The error for an optional dependency that is not installed, with the command that installs it."""
    import importlib.metadata
    import importlib.util
    import subprocess
    import sys

    # Naming the packages works however Surefoot itself was installed: from a clone, a wheel or a git URL.
    packages = []
    for requirement in importlib.metadata.requires("surefoot") or ():
        package, _, marker = requirement.partition(";")
        if f"'{extra}'" in marker.replace('"', "'"):
            packages.append(f'"{package.strip()}"')
    python = subprocess.list2cmdline([sys.executable])
    install = f"{python} -m pip install" if importlib.util.find_spec("pip") else f"uv pip install --python {python}"
    return UsageError(f"{needed_for} needs the extra surefoot[{extra}]. Install it: {install} {' '.join(packages)}")
