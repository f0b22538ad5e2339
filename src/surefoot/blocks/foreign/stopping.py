"""The errors with which an adapter ends a run. `blocks/stops.py` says how they get out of the framework."""

from collections.abc import Iterator
from contextlib import contextmanager

from surefoot.blocks.opening import current_run
from surefoot.blocks.stops import Stopping
from surefoot.errors import ProviderError, SurefootError, ToolCallError, UsageError
from surefoot.kernel import failures


@contextmanager
def stopping_the_run() -> Iterator[None]:
    """Surefoot's errors in this block end the run, whatever the framework catches.

    The failures of a provider and of a tool are left to the framework, for its fallbacks and its model.
    """
    try:
        yield
    except (ProviderError, ToolCallError):
        raise
    except SurefootError as error:
        if (signal := _signal_for(error)) is error:
            raise
        raise signal from error


def refusal(message: str) -> BaseException:
    """What to raise for a use that would go round a guarantee. It leaves the block as a UsageError."""
    return _signal_for(UsageError(message))


def stop_if_a_call_was_given_up() -> None:
    """End the run from inside a tool that has stopped waiting for a side effect. What it says now must not be kept."""
    run = current_run()
    if run is None or run._has_ended:
        return
    try:
        run._unanswered.check_side_effect(run._here().address)
    except UsageError as error:
        run._stopped_by = run._stopped_by or error
        raise Stopping(error) from None


def in_providers_hands(tool: str) -> str:
    """Why a tool that does not run in this process is refused."""
    return (
        f"{tool} runs where Surefoot can neither check it nor hold it to a budget. Give the agent a function or an "
        "MCP tool instead."
    )


def _signal_for(error: SurefootError) -> BaseException:
    run = current_run()
    if run is None or run._has_ended:
        return error
    if failures.stopper(error):
        run._stopped_by = run._stopped_by or error
        return Stopping(error)
    # Inside a tool, any other error is that tool's failure, as it is for a sub-agent of Surefoot's.
    return Stopping(error) if run._here() is run._scope else error
