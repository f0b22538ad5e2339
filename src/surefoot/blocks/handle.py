"""What the code in an `open_run` block can do."""

import inspect
from collections.abc import Callable, Coroutine, Hashable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

from surefoot.blocks.keys import KeysInUse
from surefoot.blocks.loops import staying_on_this_loop, wait_on_loop
from surefoot.blocks.reading import note_read
from surefoot.blocks.same_task import check_same_task
from surefoot.blocks.servers import tools_of
from surefoot.blocks.unanswered import UnansweredCalls
from surefoot.bridge.loops import running_loop
from surefoot.bridge.threads import in_thread, on_loop
from surefoot.callbacks import resolved
from surefoot.config import check_flag, check_id
from surefoot.conversation import asking
from surefoot.conversation.earlier_turns import EarlierTurns
from surefoot.conversation.output import TEXT
from surefoot.conversation.placing import place_question
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import AgentSetup
from surefoot.conversation.transcript import Transcript
from surefoot.errors import RunCancelledError, SurefootError, ToolCallError, UsageError
from surefoot.events import ModelCallEvent
from surefoot.journal.codec import plain
from surefoot.kernel import (
    AFTER_A_PAUSE,
    FOR_TOOLS,
    CallIdentity,
    CallResult,
    Check,
    Scope,
    call_for_code,
    call_tool,
    current,
    has_met_a_pause,
    record,
    stay_paused,
)
from surefoot.models import Model, resolve_model
from surefoot.tools import Tool, Toolset, as_tool, has_side_effect, mechanics_of
from surefoot.tools.tool import with_function
from surefoot.types import Json, Message, ModelSettings, Reply, ToolCall, copied, text_of

T = TypeVar("T")
AnyTool = Tool | Callable[..., Any]
LONGEST_TEXT = 10_000_000  # Characters, for `read`.


@dataclass(frozen=True, slots=True)
class _KeyOfAsk:
    """What a key of `ask` was used for."""

    last_message: Message


@dataclass(frozen=True, slots=True)
class _KeyOfRecord:
    """What a key of `record` was used for."""

    name: str


class OpenRun:
    """A run that is open for the length of an `open_run` block. Its methods work from any thread or event loop.

    Each of `ask`, `call` and `record` is done once, and served from the journal when the block is entered again.
    Without a `key` it is known by what it asks and by its order, so the block has to run again from the top. With a
    `key` it may come in any order, or be left out.
    """

    def __init__(self, scope: Scope, held: AsyncExitStack) -> None:
        self._scope = scope
        self._held = held  # The connections to MCP servers, which close with the block.
        self._keys = KeysInUse()
        self._transcript = Transcript(scope.run, scope.setup.guards)
        self._history = EarlierTurns("given")
        self._history.attach_to(scope)
        self._unanswered = UnansweredCalls()
        self._kept: dict[type, object] = {}  # What adapters remember for the length of the block.
        self._stopped_by: SurefootError | None = None  # An error of an adapter's that must end the run, even if caught.
        self._has_ended = False

    def __repr__(self) -> str:
        return f"OpenRun({self.run_id!r})"

    @property
    def run_id(self) -> str:
        """The id to enter the run again with, and to give to `surefoot.runs`."""
        return self._scope.run.id

    @property
    def cost(self) -> float:
        """The dollars that the block's model calls have cost so far, in all passes."""
        return self._scope.ceiling.spend.dollars

    def read(self, text: str, *, trusted: bool = False) -> None:
        """Say that the run has read a text. By default it is an outsider's; with `trusted` it is the user's own.

        After an outsider's text, a side effect needs approval unless each of its `targets` is in a trusted text, or in
        the result of a tool that is not `untrusted`. The messages that are given to `ask` vouch for nothing.
        """
        if not isinstance(text, str) or len(text) > LONGEST_TEXT:
            raise UsageError(f"read takes text of up to {LONGEST_TEXT:,} characters, not {text!r:.80}.")
        check_flag(trusted, "trusted")
        scope = self._here()

        async def note() -> None:
            note_read(scope, text, trusted=trusted)
            await scope.run.recorder.flush()

        if running_loop() is scope.run.loop:
            note_read(scope, text, trusted=trusted)
        else:
            wait_on_loop(scope.run.loop, note(), "run.read(...)")

    async def ask(
        self,
        model: str | Model,
        messages: Sequence[Message | Json],
        *,
        tools: Sequence[AnyTool] = (),
        settings: ModelSettings | None = None,
        key: str | None = None,
    ) -> Reply:
        """Make one model call: guarded, within the budget, and tried again if the provider fails.

        `messages` are OpenAI-shaped dicts with real values, and the Reply has real values too. The `tools` are only
        offered: make the reply's `tool_calls` with `call`.

        Raises:
            BudgetExceededError: If the call could pass a ceiling.
            GuardrailBlockedError: If a guard blocks a message or the reply.
            ProviderError: If the provider still fails after its retries.
            UsageError: If the run has finished, and had another task.
        """
        return await self._on_its_loop(self._ask(model, messages, tools, settings, key))

    async def call(
        self, tool: AnyTool, arguments: Mapping[str, object] | None = None, *, key: str | None = None, call_id: str = ""
    ) -> Any:
        """Call a tool or a function, through every check and at most once. Gives its value as JSON data.

        If the call has to wait, the block is left with RunPaused. `call_id` is the model's id for the call, which its
        events and its pending item then carry.

        Raises:
            ToolCallError: If a rule or a person refused the call, or the tool raised.
            UsageError: If the `key` has been used for another call.
        """
        return await self._on_its_loop(self._call(on_callers_loop(_tool_of(tool), self), arguments, key, call_id))

    async def record(self, name: str, fn: Callable[[], object], *, key: str | None = None) -> Any:
        """The value of `fn()`, sync or async, as JSON data. When the block is entered again, `fn` is not called.

        It is for values that could differ next time, such as the date. A side effect belongs in `call`.
        """
        if inspect.iscoroutinefunction(fn):
            fn = staying_on_this_loop(fn)
        return await self._on_its_loop(self._record(name, fn, key))

    async def tools(self, server: Toolset) -> dict[str, Tool]:
        """The tools of an `MCPServer` by name, with the rules that it was given. Pass them to `ask` and `call`.

        The list is recorded, so ask for it each time that the block is entered.

        Raises:
            OutageError: If the server is out of reach. A worker's run waits for it instead.
        """
        return await self._on_its_loop(self._tools(server))

    def ask_sync(
        self,
        model: str | Model,
        messages: Sequence[Message | Json],
        *,
        tools: Sequence[AnyTool] = (),
        settings: ModelSettings | None = None,
        key: str | None = None,
    ) -> Reply:
        """`ask` for sync code."""
        return self._wait_for(self._ask(model, messages, tools, settings, key), "await run.ask(...)")

    def call_sync(
        self, tool: AnyTool, arguments: Mapping[str, object] | None = None, *, key: str | None = None, call_id: str = ""
    ) -> Any:
        """`call` for sync code."""
        return self._wait_for(self._call(_tool_of(tool), arguments, key, call_id), "await run.call(...)")

    def record_sync(self, name: str, fn: Callable[[], object], *, key: str | None = None) -> Any:
        """`record` for sync code."""

        async def in_a_thread() -> object:  # A slow function must not hold up the loop that all sync runs share.
            return await resolved(await in_thread(fn))

        return self._wait_for(self._record(name, in_a_thread if callable(fn) else fn, key), "await run.record(...)")

    def tools_sync(self, server: Toolset) -> dict[str, Tool]:
        """`tools` for sync code."""
        return self._wait_for(self._tools(server), "await run.tools(...)")

    async def _ask(
        self,
        model: str | Model,
        messages: Sequence[Message | Json],
        tools: Sequence[AnyTool],
        settings: ModelSettings | None,
        key: str | None,
    ) -> Reply:
        scope = self._here()
        if not isinstance(messages, list | tuple) or not messages or not all(isinstance(m, dict) for m in messages):
            raise UsageError('messages must be a list, such as [{"role": "user", "content": "Hello"}].')
        if not isinstance(settings, ModelSettings | None):
            raise UsageError(f"settings must be a ModelSettings, not a {type(settings).__name__}.")
        sent: list[Any] = list(messages)
        specs = [_tool_of(tool).spec for tool in tools]
        rules = scope.setup
        setup = AgentSetup(name=rules.name, guards=rules.guards, budgets=rules.budgets, model=resolve_model(model))
        setup.settings = settings or setup.settings

        async def ask() -> Reply:
            address = scope.place("ask", key=key) if key else place_question(scope, sent, "ask")
            stay_paused(scope.run, address)
            await check_same_task(scope, address, sent)
            chat = ChatScope.of(scope, setup)
            if scope is self._scope:
                chat.transcript = self._transcript  # So that each message is guarded and stored once.
            await asking.catch_up(chat, sent, address)
            sealed = await asking.guard_and_seal(chat, sent, address)
            scope.run.provenance.note_marks(sealed)
            self._note_history(scope, sealed)
            asked = await asking.ask(chat, address, sealed, specs, TEXT, again=False)
            if not asked.recorded and scope.hears("model_call"):
                event = ModelCallEvent(scope.run.id, scope.path, setup.model.id, asked.reply.usage, asked.cost)
                await scope.emit(event, address)
            return asked.reply

        question = _KeyOfAsk(copied(sent[-1]))
        with scope.run.busy():
            reply: Reply = await self._keys.once(scope, key, question, question.__eq__, ask)
        return reply

    async def _call(self, tool: Tool, arguments: Mapping[str, object] | None, key: str | None, call_id: str) -> Any:
        scope = self._here()
        request = ToolCall(call_id, tool.name, as_json(tool.name, arguments))
        if has_side_effect(tool):
            self._unanswered.check_side_effect(scope.address)
        checks = AFTER_A_PAUSE if has_met_a_pause(scope.run, scope.address) else FOR_TOOLS
        result = await self._result_of(tool, request, key, checks)
        return self._scope.unmask(copied(result.stored.get("value", result.message["content"])))

    async def _result_of(
        self, tool: Tool | None, request: ToolCall, key: str | None, checks: Sequence[Check] = FOR_TOOLS
    ) -> CallResult:
        scope = self._here()
        identity = CallIdentity(request.name, request.arguments, request.arguments, tool, scope.run.vault)
        once = self._keys.once(
            scope,
            key,
            request,
            lambda first: identity.is_same(first.name, first.arguments),
            partial(call_tool, scope, request, tool, key=key, keeps_value=True, checks=checks),
        )
        result: CallResult = await call_for_code(scope.run, scope.address, once)
        if result.failed:
            message = scope.unmask(text_of(result.message)).removeprefix("Error: ")
            raise ToolCallError(message, refused=not result.has_run) from result.error
        return result

    async def _record(self, name: str, fn: Callable[[], object], key: str | None) -> Any:
        scope = self._here()
        if not callable(fn):
            raise UsageError(f"record takes a function that gives the value, such as date.today, not {fn!r:.80}.")
        what = _KeyOfRecord(check_id(name, "A record's name"))
        with scope.run.busy():
            make = partial(record, scope, name, fn, is_users=True, key=key)
            return copied(await self._keys.once(scope, key, what, what.__eq__, make))

    async def _tools(self, server: Toolset) -> dict[str, Tool]:
        return await tools_of(self._here(), server, self._held)

    def _note_history(self, scope: Scope, messages: Sequence[Mapping[str, Any]]) -> None:
        """Take a request of the block's own as the conversation that its next calls belong to."""
        if scope is self._scope:
            self._history.messages = messages

    def _here(self) -> Scope:
        """Where the caller's effects stand: in the block, or in a tool of the block that the caller is inside of."""
        if self._has_ended:
            raise RunCancelledError(f"The block of run {self.run_id} has been left. Enter it again with open_run.")
        own = self._scope
        inner = current.get()
        if isinstance(inner, Scope) and inner.run is own.run and inner.address.is_beneath(own.address):
            return inner
        return own

    async def _on_its_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return await (work if self._has_ended else on_loop(self._scope.run.loop, work))

    def _wait_for(self, work: Coroutine[Any, Any, T], instead: str) -> T:
        if self._has_ended:
            work.close()
            self._here()
        return wait_on_loop(self._scope.run.loop, work, instead)


def on_callers_loop(tool: Tool, run: OpenRun) -> Tool:
    """The tool, such that an async function runs on the caller's event loop even if the run lives on another."""
    if mechanics_of(tool).is_async and running_loop() is not run._scope.run.loop:
        return with_function(tool, staying_on_this_loop(tool.fn))
    return tool


def _tool_of(given: AnyTool) -> Tool:
    if isinstance(given, Tool) or not isinstance(given, Hashable):
        return as_tool(given)
    return _tool_of_function(given)


@lru_cache(maxsize=256)
def _tool_of_function(fn: Hashable) -> Tool:
    """Building a function's schema takes far longer than calling it."""
    return as_tool(fn)


def as_json(tool: str, arguments: Mapping[str, object] | None) -> Json:
    """The arguments of a call of the tool with this name, as JSON data. Raises UsageError if they have no such form."""
    if not isinstance(arguments, Mapping | None):
        raise UsageError(f"The arguments of {tool} must be a dict, not a {type(arguments).__name__}.")
    try:
        data: Json = plain(dict(arguments or {}))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The arguments of {tool} must be JSON data. Pass other things as deps: {error}") from None
    return data
