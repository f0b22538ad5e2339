"""Making a stored run's deps, which the journal does not hold. A worker, a check and the command line do it alike."""

import inspect
from collections.abc import Callable, Mapping

from surefoot.callbacks import resolved, signature_of
from surefoot.errors import UsageError

DepsFactory = Callable[..., object]


class DepsMaker:
    """Calls the user's factory with the run's id if it needs an argument, and with `labels` if it has that one."""

    def __init__(self, factory: DepsFactory) -> None:
        if not callable(factory):
            raise UsageError(f"deps must be a function that returns the deps, not a {type(factory).__name__}.")
        try:
            self._signature = signature_of(factory)
        except ValueError:  # Such as `dict`, which has no signature.
            self._signature = inspect.Signature()
        self._factory = factory
        single = (p for p in self._signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        self._required = [p.name for p in single if p.default is p.empty and p.name != "labels"]
        if self._required[1:]:
            raise UsageError(
                f"The function that makes the deps needs {' and '.join(self._required)}. "
                "It can be given only the run's id, and its labels in a parameter named labels."
            )

    async def make(self, run_id: str, labels: Mapping[str, str]) -> object:
        """The deps for one run. Raises whatever the factory raises."""
        call = self._signature.bind_partial()
        call.arguments.update(dict.fromkeys(self._required, run_id))
        if "labels" in self._signature.parameters:
            call.arguments["labels"] = dict(labels)
        return await resolved(self._factory(*call.args, **call.kwargs))
