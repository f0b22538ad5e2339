"""What one caller may see and do. Every page's data goes through here."""

from surefoot.callers import Caller
from surefoot.config import check_id
from surefoot.journal import open_journal
from surefoot.journal.store import StoredRun


class ViewerRefusal(Exception):
    """A request that is not answered, with its HTTP status and a sentence for the reader."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def no_such_run(run_id: str) -> ViewerRefusal:
    """The same for a run that does not exist, and for one that the caller may not see."""
    return ViewerRefusal(404, f"There is no run {run_id!r}. It may have been deleted or erased.")


async def load_run(caller: Caller, run_id: str) -> StoredRun:
    """The run, if it has all of the caller's labels. Raises ViewerRefusal otherwise."""
    journal = await open_journal()
    stored = await journal.find(check_id(run_id, "run"))
    if stored is None or not caller.sees(stored.row.labels):
        raise no_such_run(run_id)
    return stored


def require_approver(caller: Caller) -> None:
    """Raises ViewerRefusal unless the caller may change anything."""
    if not caller.can_approve:
        raise ViewerRefusal(403, "This needs a caller who may approve.")
