"""Putting an agent in charge of a scope: at the start of a run, and when a fallback takes over."""

from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from surefoot.engine import failures, transcript
from surefoot.engine.run import Run
from surefoot.engine.setup import Setup, add_tool, merged
from surefoot.errors import GuardrailBlockedError, SurefootError
from surefoot.events import RetryEvent
from surefoot.guardrails import GuardrailPipeline


async def equip(run: Run) -> None:
    """Find out the tools and the instructions of `run.setup`."""
    setup = run.setup
    if setup.sources:
        tools = dict(setup.tools)
        run.shared.held = held = run.shared.held or AsyncExitStack()
        for source in setup.sources:
            await held.enter_async_context(source._hold())
            for description in await run.record("tools", source._describe):
                add_tool(tools, source._tool(description))
        setup = run.setup = replace(setup, tools=tools)
    setup.check()
    run.offered = tuple(tool.spec for name, tool in setup.tools.items() if not setup.forbids(name))

    parts = [setup.instructions]  # Static instructions are sent as written.
    for add in setup.dynamic:
        if text := await run.record("instructions", partial(add, run.context())):
            message: Any = {"role": "system", "content": str(text)}
            (masked,) = await transcript.guard(run, run.next_address(), "in", setup.guards.check_input, [message])
            parts.append(masked["content"])
    # A fallback may have instructions where this agent has none, so the transcript always has a place for them.
    sealed = run.tape.seal({"role": "system", "content": "\n\n".join(filter(None, parts))})
    run.opening = (run.opening[0] if run.opening else transcript.admit(run, sealed), sealed)


async def recover(run: Run, error: Exception) -> bool:
    """After a failed model call: whether the agent's `retries` or its `fallback` allow another from this point."""
    if isinstance(error, (*failures.FATAL, GuardrailBlockedError)):
        return False
    live = await report(run, error)
    setup = run.setup
    if run.failures < setup.retries:
        run.failures += 1
    elif setup.fallback:
        run.failures = 0
        _hand_over(run, setup.fallback())
        await equip(run)
    else:
        return False
    if live:
        await run.emit(RetryEvent(run.tape.run_id, run.scope, str(error)))
    return True


async def report(run: Run, error: Exception) -> bool:
    """Tell `on_error`, unless it has heard of this failure before. Says whether the failure was new."""
    if isinstance(error, SurefootError):
        error.run_id = run.tape.run_id
    if new := failures.first_report(error) and not run.tape.replay:
        for callback in dict.fromkeys(setup.on_error for setup in run.setup.binding() if setup.on_error):
            await run.hook(callback, error)
    return new


def _hand_over(run: Run, fallback: Setup) -> None:
    first = run.setup
    more = [guard for guard in fallback.guards.guards if guard not in first.guards.guards]
    run.setup = replace(
        fallback,
        guards=GuardrailPipeline([*first.guards.guards, *more]) if more else first.guards,
        earlier=first.binding(),
        max_turns=first.max_turns,
    )
    run.handlers = merged(run.handlers, fallback.handlers)
    if more:  # The new guards have seen nothing yet.
        run.guarded = {key: entry for key, entry in run.guarded.items() if run.opening and entry[0] is run.opening[0]}
        transcript.thread_of(run).seen = []
