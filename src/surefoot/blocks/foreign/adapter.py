"""The part of an adapter that is the same for every framework."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from surefoot.blocks.foreign.asking import Asker, has_chosen_budget
from surefoot.blocks.foreign.client import ForeignModel, Prices, Send, Tariff
from surefoot.blocks.foreign.request import ForeignRequest
from surefoot.blocks.foreign.stopping import stopping_the_run
from surefoot.blocks.foreign.tools import ForeignTool, Invoke, Rulebook, ToolOutput, ToolRules, with_invoke
from surefoot.blocks.handle import OpenRun, as_json, on_callers_loop
from surefoot.blocks.loops import staying_on_this_loop
from surefoot.blocks.opening import current_run
from surefoot.bridge.threads import in_thread
from surefoot.errors import ProviderError, UsageError
from surefoot.kernel import failures
from surefoot.models import Price
from surefoot.tools import Tool, has_side_effect
from surefoot.types import Json, Reply, ToolCall


@dataclass(slots=True)
class _BlockState:
    """What all the adapters in one block have in common."""

    asker: Asker
    uses: dict[str, int] = field(default_factory=dict)  # For `Adapter.count`.


class Adapter:
    """Turns a framework's calls into effects of the `open_run` block around them.

    What needs a run raises UsageError outside a block. `ask` and `call` work from any event loop, and their
    `_sync` twins from any thread that has none. An error that ends the run comes out of them as a signal, which no
    `except Exception` catches: see `stopping_the_run`.

    Args:
        tools: Options of `surefoot.tool` for the framework's own tools, by the name that the model sees.
        prices: For models that the price table lacks, by name.
    """

    def __init__(self, tools: Mapping[str, ToolRules] | None = None, prices: Prices | None = None) -> None:
        self._rulebook = Rulebook(tools)
        if not isinstance(prices, Mapping | None) or not all(isinstance(p, Price) for p in (prices or {}).values()):
            raise UsageError('prices must be a dict such as {"my-model": Price(input=1, output=5)}.')
        self._prices = dict(prices or {})
        self._tariffs: dict[ForeignModel, Tariff] = {}

    @property
    def run(self) -> OpenRun:
        """The run of the block around the caller."""
        if (run := current_run()) is None:
            raise UsageError(
                "This agent has a Surefoot adapter, so it has to run inside `async with surefoot.open_run(name, "
                "run_id=...)`, or inside `with` in sync code."
            )
        return run

    def check_that_a_block_is_open(self) -> None:
        """Raise UsageError outside a block, before the framework has done anything."""
        _ = self.run

    @property
    def may_stream(self) -> bool:
        """False if a guard has to see the whole reply before the user sees any of it."""
        guards = self.run._here().setup.guards
        return guards.streams and guards.stream_filter() is None

    def schema_of(self, tool: ForeignTool) -> Json:
        """The schema to show to the model. It is `tool.schema` itself, unless the framework has misread the tool."""
        return self._rulebook.schema_of(tool)

    def offer(self, prompt: ForeignRequest, tools: Sequence[ForeignTool]) -> None:
        """Tell a prompt what is known of its tools. It refuses rules that were given under a misspelt name."""
        with stopping_the_run():
            self._rulebook.check_names([tool.name for tool in tools])
        prompt.untrusted = self._rulebook.untrusted(tools)
        prompt.renamed = self.renamed(tools)

    def renamed(self, tools: Sequence[ForeignTool]) -> dict[str, str]:
        """From each former name of these tools to the present one."""
        return self._rulebook.renamed(tools)

    def count(self, name: str) -> int:
        """How often this name has been counted since the block was entered, this time included."""
        uses = _state_of(self.run).uses
        uses[name] = uses.get(name, 0) + 1
        return uses[name]

    async def ask(self, model: ForeignModel, prompt: ForeignRequest, send: Send, *, key: str | None = None) -> Json:
        """Make a model call through `send`, or serve it. Gives the `provider_data` of the Reply that `send` gave.

        If the provider still fails after its retries, this raises what `send` did. A failure that is served from the
        journal comes as a ProviderError.
        """
        run = self.run
        with stopping_the_run():
            return await run._on_its_loop(self._ask(run, model, prompt, staying_on_this_loop(send), key))

    def ask_sync(
        self, model: ForeignModel, prompt: ForeignRequest, send: Callable[[int], Reply], *, key: str | None = None
    ) -> Json:
        """`ask` for sync code."""

        async def send_in_a_thread(cap: int) -> Reply:
            return await in_thread(lambda: send(cap))

        run = self.run
        with stopping_the_run():
            return run._wait_for(self._ask(run, model, prompt, send_in_a_thread, key), "the framework's async call")

    async def call(
        self, tool: ForeignTool | None, call: ToolCall, invoke: Invoke, *, key: str | None = None
    ) -> ToolOutput:
        """Make a tool call through every check, or serve it. `invoke` is not used for a Surefoot tool.

        `tool` is None if the agent has none of that name. The call is then refused, unless it is recorded.
        A side effect goes on to its end even if the framework cancels this, and the run then goes no further.
        Raises ToolCallError for a call that was refused or has failed.
        If the tool has raised just now, that is its `__cause__`.
        """
        run = self.run
        with stopping_the_run():
            made = on_callers_loop(self._tool_for(tool, invoke), run) if tool else None
            if not (made and has_side_effect(made)):
                return await run._on_its_loop(_call(run, tool, made, call, key))
            with run._unanswered.waiting_for(run._here().address, call, key):
                work = run._on_its_loop(_call(run, tool, made, call, key))
                return await _shielded(work, must_see_it_end=asyncio.get_running_loop() is not run._scope.run.loop)

    def call_sync(
        self, tool: ForeignTool | None, call: ToolCall, invoke: Invoke, *, key: str | None = None
    ) -> ToolOutput:
        """`call` for sync code."""
        run = self.run
        with stopping_the_run():
            made = self._tool_for(tool, invoke) if tool else None
            acts = made and has_side_effect(made)
            with run._unanswered.waiting_for(run._here().address, call, key) if acts else nullcontext():
                return run._wait_for(_call(run, tool, made, call, key), "the framework's async call")

    def _tool_for(self, tool: ForeignTool, invoke: Invoke) -> Tool:
        made = self._rulebook.tool_for(tool)
        return made if tool.is_surefoots else with_invoke(made, invoke, tool)

    async def _ask(
        self, run: OpenRun, model: ForeignModel, prompt: ForeignRequest, send: Send, key: str | None
    ) -> Json:
        scope = run._here()
        run._unanswered.check_request(scope.address, prompt.messages)
        run._note_history(scope, prompt.messages)
        if model not in self._tariffs:
            self._tariffs[model] = Tariff(model, self._prices.get(model.name))
        try:
            with scope.run.busy():
                return await _state_of(run).asker.ask(scope, self._tariffs[model], prompt, send, key)
        except ProviderError as error:
            frameworks_error = error.__cause__
            if not isinstance(frameworks_error, Exception):
                raise
            failures.blame(frameworks_error, *failures.culprits(error))  # So that a resume asks again.
        raise frameworks_error


def is_under_a_budget() -> bool:
    """Whether the caller is in an open block, under a budget that the user has set."""
    run = current_run()
    return run is not None and not run._has_ended and has_chosen_budget(run._here())


def _state_of(run: OpenRun) -> _BlockState:
    # `setdefault`, since two of a framework's threads may both be the first to come here.
    state = run._kept.get(_BlockState) or run._kept.setdefault(_BlockState, _BlockState(Asker(run._scope)))
    assert isinstance(state, _BlockState)
    return state


async def _call(
    run: OpenRun, tool: ForeignTool | None, made: Tool | None, call: ToolCall, key: str | None
) -> ToolOutput:
    scope = run._here()
    name = made.name if tool and made and call.name == tool.name else call.name  # A former name is kept as it is.
    request = ToolCall(call.id, name, as_json(name, call.arguments))
    result = await run._result_of(made, request, key)
    _state_of(run).asker.messages.note_result(scope, result.message)
    return ToolOutput.of(scope, result, is_frameworks=not (tool and tool.is_surefoots))


async def _shielded(work: Coroutine[Any, Any, ToolOutput], *, must_see_it_end: bool) -> ToolOutput:
    """Await work that a cancellation of the caller does not reach. The run waits for it when the block is left.

    `must_see_it_end` is for a caller whose loop is not the run's, and so may stop before the block is left.
    """
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Nobody may be left to read it.
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while must_see_it_end and not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise
