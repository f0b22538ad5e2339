"""Putting an agent in charge of a scope: at the start of a run, and when a fallback takes over."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from surefoot.engine import failures, transcript
from surefoot.engine.run import Run, current
from surefoot.engine.setup import Setup, add_tool, merged, with_guards
from surefoot.engine.threads import resolved
from surefoot.errors import GuardrailBlockedError, SurefootError
from surefoot.events import RetryEvent


async def equip(run: Run) -> None:
    """Find out the tools and the instructions of `run.setup`."""
    setup = run.setup
    if setup.sources:
        tools = dict(setup.tools)
        run.shared.held = held = run.shared.held or AsyncExitStack()
        for source in setup.sources:
            await held.enter_async_context(source.hold())
            for description in await run.record("tools", source.describe):
                add_tool(tools, source.tool(description))
        setup = run.setup = replace(setup, tools=tools)
    setup.check()
    run.offered = tuple(tool.spec for name, tool in setup.tools.items() if not setup.forbids(name))

    parts = [setup.instructions]  # Static instructions are sent as written.
    for add in setup.dynamic:
        parts.append(run.scrub(await run.record("instructions", partial(_instructions, run, add))))
    # A fallback may have instructions where this agent has none, so the transcript always has a place for them.
    sealed = run.tape.seal({"role": "system", "content": "\n\n".join(filter(None, parts))})
    run.opening = (run.opening[0] if run.opening else transcript.admit(run, sealed), sealed)


async def _instructions(run: Run, add: Callable[..., Any]) -> str:
    text = await resolved(add(run.context()))
    message: Any = {"role": "system", "content": str(text or "")}
    scope: Any = current.get()
    (masked,) = await transcript.guard(scope, scope.next_address(), "in", run.setup.guards.check_input, [message])
    return str(masked["content"])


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
    run.setup = replace(
        fallback,
        guards=with_guards(first.guards, fallback.guards.guards),
        settings=fallback.settings._under(run.shared.settings),
        earlier=first.binding(),
        max_turns=first.max_turns,
    )
    run.handlers = merged(run.handlers, fallback.handlers)
    if run.setup.guards is not first.guards:  # The new guards have seen nothing yet.
        run.guarded = {key: entry for key, entry in run.guarded.items() if run.opening and entry[0] is run.opening[0]}
        thread = transcript.thread_of(run)
        thread.seen, thread.sealed = [], []
