"""How an error that ends a run gets through another framework's code to the edge of its block.

Frameworks have retries, fallbacks and error handlers that catch every Exception, and turn it into a message. A spent
budget would then look like an answer. So such an error travels as a pause does, inside a signal that is no Exception.
"""

from surefoot.errors import SurefootError


class Stopping(BaseException):
    """The signal that carries an error out of a framework. The block raises the error itself."""

    def __init__(self, error: SurefootError) -> None:
        super().__init__(f"{type(error).__name__}: {error}")
        self.error = error


def carried_by(raised: BaseException | None) -> SurefootError | None:
    """The error that is on its way out in `raised`, which may be a group of exceptions."""
    if isinstance(raised, BaseExceptionGroup):
        return next(filter(None, map(carried_by, raised.exceptions)), None)
    return raised.error if isinstance(raised, Stopping) else None
