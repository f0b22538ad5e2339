"""The kernel: runs, effects, checks, outcomes and money. docs/architecture.md is the guide.

This module is its whole face. Agents, skills, `open_run`, workers and evaluations import from here, and from nowhere
else in the package.
"""

from surefoot.kernel import direct_calls as direct_calls  # It sets what `Tool.__call__` uses inside a run.
from surefoot.kernel import failures, tracing
from surefoot.kernel.caught_pauses import call_for_code, has_met_a_pause, stay_paused
from surefoot.kernel.ceiling import Ceiling
from surefoot.kernel.checks import AFTER_A_PAUSE, FOR_TOOLS, Check
from surefoot.kernel.checks.earlier_doubts import is_same_call, judge_later_turn
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.kernel.checks.provenance import cannot_be_vouched_for
from surefoot.kernel.closing import abandon, close
from surefoot.kernel.effects.model_call import ModelCall, ask_model
from surefoot.kernel.effects.partial import PartialOutput
from surefoot.kernel.effects.question import Question, SentRequest, as_recorded
from surefoot.kernel.effects.record import record, record_result
from surefoot.kernel.effects.step import RecordedStep, take_step
from surefoot.kernel.effects.tool_call import CallResult, call_tool
from surefoot.kernel.extensions import Executor, Extensions, IntendedCall, Observer, OutagePolicy, StandIn
from surefoot.kernel.failures import GENTLY, RunStopped, is_verdict, together
from surefoot.kernel.guarding import guard_input, guard_output
from surefoot.kernel.invocation import (
    Invocation,
    Runnable,
    Startable,
    is_runnable,
    mark_as_running,
    reachable_from,
    runnable_behind,
    runnable_of,
)
from surefoot.kernel.joining import run_sync, within
from surefoot.kernel.labels import check_labels, check_labels_beforehand, check_limits
from surefoot.kernel.mode import Mode
from surefoot.kernel.opening import (
    Fork,
    Opening,
    Resume,
    check_identity,
    claim,
    claim_new,
    close_unstarted,
    launch,
    new_run,
    readers,
    reopen,
    root_scope,
    run_to_end,
    sponsor,
    start,
)
from surefoot.kernel.outcomes import Ending, ending_of, is_refusal
from surefoot.kernel.provenance import EarlierMessages
from surefoot.kernel.replay.outstanding import TurnedBack
from surefoot.kernel.replay.replay import key_in_use
from surefoot.kernel.run import Run
from surefoot.kernel.same_call import CallIdentity, same_value
from surefoot.kernel.scope import CheckedCall, Consult, Scope, Shared, Surroundings, current
from surefoot.kernel.setup import Setup, merged, with_guards
from surefoot.kernel.slot import Slot
from surefoot.kernel.threads import surroundings, watch_threads

__all__ = [
    "AFTER_A_PAUSE",
    "FOR_TOOLS",
    "GENTLY",
    "CallIdentity",
    "CallResult",
    "Ceiling",
    "Check",
    "CheckedCall",
    "Consult",
    "EarlierMessages",
    "Ending",
    "Executor",
    "Extensions",
    "Fork",
    "IntendedCall",
    "Invocation",
    "Mode",
    "ModelCall",
    "Observer",
    "Opening",
    "OutagePolicy",
    "PartialOutput",
    "Proposal",
    "Question",
    "RecordedStep",
    "Refused",
    "Resume",
    "Run",
    "RunStopped",
    "Runnable",
    "Scope",
    "SentRequest",
    "Setup",
    "Shared",
    "Slot",
    "StandIn",
    "Startable",
    "Surroundings",
    "TurnedBack",
    "abandon",
    "as_recorded",
    "ask_model",
    "call_for_code",
    "call_tool",
    "cannot_be_vouched_for",
    "check_identity",
    "check_labels",
    "check_labels_beforehand",
    "check_limits",
    "claim",
    "claim_new",
    "close",
    "close_unstarted",
    "current",
    "ending_of",
    "failures",
    "guard_input",
    "guard_output",
    "has_met_a_pause",
    "is_refusal",
    "is_runnable",
    "is_same_call",
    "is_verdict",
    "judge_later_turn",
    "key_in_use",
    "launch",
    "mark_as_running",
    "merged",
    "new_run",
    "reachable_from",
    "readers",
    "record",
    "record_result",
    "reopen",
    "root_scope",
    "run_sync",
    "run_to_end",
    "runnable_behind",
    "runnable_of",
    "same_value",
    "sponsor",
    "start",
    "stay_paused",
    "surroundings",
    "take_step",
    "together",
    "tracing",
    "watch_threads",
    "with_guards",
    "within",
]
