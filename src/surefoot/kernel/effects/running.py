"""Running a tool that has passed the checks: its attempts, its time-out and its thread."""

import asyncio
import logging
from functools import partial

from surefoot.bridge.threads import in_thread
from surefoot.errors import ModelRetry, OutcomeUnknown, RemoteToolError
from surefoot.guardrails import cut
from surefoot.guardrails.scrubbing import read_error
from surefoot.journal.log.address import Address
from surefoot.kernel import failures
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.kernel.effects import late, repeats
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.tools import Wait, mechanics_of, rules_of
from surefoot.tools.results import LONGEST_RESULT, ToolResult, call_tool

LONGEST_REASON = 2_000
_log = logging.getLogger("surefoot.tools")


async def run_tool(call: Proposal) -> ToolResult:
    """A failure is raised as Refused, whose cause is the tool's own exception, if it raised one."""
    slot, tool, run = call.slot, call.tool, call.slot.run
    first, address = _last_attempt(slot)
    last = max(first, tool.retries + 1)
    for attempt in range(first, last + 1):
        scope = slot.scope.at(address if attempt == first else slot.address.retried(attempt))
        positional, keywords = mechanics_of(tool).bind(
            call.values, partial(slot.scope.context, repeats.key_address(slot))
        )
        clock = asyncio.timeout(tool.timeout)
        keep = partial(_keep_late, slot, clock)
        thread = in_thread if tool.idempotent else partial(late.run_side_effect_in_thread, slot, keep)
        try:
            async with clock:
                limit = longest_result(scope, tool.name)
                return await scope.inside(
                    partial(call_tool, tool, positional, keywords, limit, thread, unconverted=(Wait,))
                )
        except BaseException as error:
            if stop := failures.stopper(error):
                raise stop from stop.__cause__
            if clock.expired():
                run.abandon(scope.address)
            slot.check_beneath()
            if isinstance(error, ModelRetry):
                call.may_have_acted |= isinstance(error, RemoteToolError) or bool(
                    run.side_effects.started_beneath(slot.address)
                )
                raise Refused(error.message) from error
            call.may_have_acted, call.was_lost = True, call.was_lost or clock.expired() or repeats.is_lost(error)
            is_lost = clock.expired() or isinstance(error, OutcomeUnknown)
            await read_error(scope.setup.guards, run.vault, error)
            if not is_lost:
                _log.warning("The tool %s raised in run %s.", tool.name, run.id, exc_info=_masked(scope, error))
            elif not (tool.idempotent or run.mode.is_replay):
                item = slot.unknown_outcome(call.arguments)
                if isinstance(error, OutcomeUnknown):
                    item.reason = scope.scrub(cut(str(error), LONGEST_REASON)) or None
                slot.decision(item, call.arguments)
            timed_out = f"{tool.name} timed out after {tool.timeout:g} seconds." if clock.expired() else None
            problem = timed_out or f"{type(error).__name__}: {error}"
            if acted := run.side_effects.started_beneath(slot.address):  # Another attempt would repeat them.
                raise Refused(f"It failed after these tools had run: {', '.join(acted)}. {problem}") from error
            if attempt == last:
                raise Refused(problem) from error
    raise AssertionError("There is always an attempt.")


def longest_result(scope: Scope, tool: str) -> int:
    longest = LONGEST_RESULT
    for policy in scope.setup.policies():
        longest = min(longest, rules_of(policy).caps.get(tool, longest))
    return longest


def _masked(scope: Scope, error: BaseException, causes: int = 10) -> BaseException:
    """A copy for the log, with the same class and traceback. Its message may quote what the guards keep at home."""
    copy = failures.revive(scope.scrub(failures.describe(error))).with_traceback(error.__traceback__)
    if causes and (cause := error.__cause__ or (not error.__suppress_context__ and error.__context__)):
        copy.__cause__ = _masked(scope, cause, causes - 1)
    return copy


def _last_attempt(slot: Slot) -> tuple[int, Address]:
    """A tool that is entered again goes on with the attempt that it had got to, whatever `retries` is now."""
    replay = slot.run.replay
    if slot.address not in replay.past:
        return 1, slot.address
    beneath = replay.past[slot.address].children
    last = max(beneath, key=lambda address: address.attempt or 0, default=None)
    if last is None or last.attempt is None:
        return 1, slot.address
    for failed in beneath.keys() - {last}:
        replay.serve(failed)
    return last.attempt, last


def _keep_late(slot: Slot, clock: asyncio.Timeout, result: object) -> None:
    if isinstance(result, ToolResult) and not clock.expired():  # After a time-out a person is asked, and that stands.
        late.record_late(slot, {"text": result.content, "failed": result.failed})
