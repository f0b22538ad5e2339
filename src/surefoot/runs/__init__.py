"""Looking at stored runs, and deciding for those that are paused. Any process that shares the journal can."""

from surefoot.journal.controls.audit import AuditRecord
from surefoot.journal.controls.holds import Hold
from surefoot.journal.log.folding import RecordedEffect as Effect
from surefoot.runs.auditing import audit, verify_audit
from surefoot.runs.checking import RunCheck, check
from surefoot.runs.decisions import approve, deny, resolve
from surefoot.runs.following import follow
from surefoot.runs.holding import hold, holds, release
from surefoot.runs.inputs import answer, signal
from surefoot.runs.listing import cost, pending
from surefoot.runs.listing import list_runs as list
from surefoot.runs.reading import RunDetail, RunSummary, conversation, get
from surefoot.runs.upkeep import cancel, delete, delete_conversation, erase, export, prune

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
