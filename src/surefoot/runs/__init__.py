"""Looking at stored runs, and deciding for those that are paused. Any process that shares the journal can."""

from importlib import import_module
from typing import TYPE_CHECKING

from surefoot.journal.controls.audit import AuditRecord
from surefoot.journal.controls.holds import Hold
from surefoot.journal.log.folding import RecordedEffect as Effect
from surefoot.runs.auditing import audit, verify_audit
from surefoot.runs.decisions import approve, deny, resolve
from surefoot.runs.holding import hold, holds, release
from surefoot.runs.inputs import answer, signal
from surefoot.runs.listing import cost, pending
from surefoot.runs.listing import list_runs as list
from surefoot.runs.reading import RunDetail, RunSummary, conversation, get
from surefoot.runs.upkeep import cancel, delete, delete_conversation, erase, export, prune

# These need agents and the kernel, which are slow to import, so they are imported when they are first used.
_MODULE_OF = {"RunCheck": "checking", "check": "checking", "follow": "following"}

if TYPE_CHECKING:
    from surefoot.runs.checking import RunCheck, check
    from surefoot.runs.following import follow
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'surefoot.runs' has no attribute {name!r}")
        return getattr(import_module(f"surefoot.runs.{_MODULE_OF[name]}"), name)


__all__ = [
    "AuditRecord",
    "Effect",
    "Hold",
    "RunCheck",
    "RunDetail",
    "RunSummary",
    "answer",
    "approve",
    "audit",
    "cancel",
    "check",
    "conversation",
    "cost",
    "delete",
    "delete_conversation",
    "deny",
    "erase",
    "export",
    "follow",
    "get",
    "hold",
    "holds",
    "list",
    "pending",
    "prune",
    "release",
    "resolve",
    "signal",
    "verify_audit",
]
