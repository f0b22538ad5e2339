"""Models that answer from a script. They are free, and take the same path through the engine as real ones."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

from surefoot.callbacks import resolved
from surefoot.errors import UsageError
from surefoot.journal.codec import digest, plain
from surefoot.models import DEFAULT_CAP, FREE, Messages, ModelWithClient, OnText, Pricing, Request, Retries
from surefoot.testing.samples import sample
from surefoot.types import PLANNING_TOOLS, Json, ModelSettings, Reply, ToolCall, Usage, copied, rough_tokens


class _Scripted(ModelWithClient):
    def __init__(self, name: str) -> None:
        self.calls = 0
        super().__init__(_ScriptedClient(f"test/{name}", self._count_and_answer))

    async def _count_and_answer(self, request: Request) -> Any:
        self.calls += 1
        await asyncio.sleep(0)  # Like a real request, it lets other runs take a turn.
        return await self._answer(request)

    async def _answer(self, request: Request) -> Any:
        raise NotImplementedError


class _ScriptedClient:
    def __init__(self, id: str, answer: Callable[[Request], Awaitable[Any]]) -> None:
        self.id = id
        self.default_cap = DEFAULT_CAP
        self._answer = answer

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        return Request(messages, tools, settings, output, stream)

    def pricing(self) -> Pricing:
        return FREE

    def window(self) -> None:
        return None

    def retries(self, *, has_fallback: bool) -> Retries:
        return Retries()

    def check(self) -> None:
        pass

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        answer = await self._answer(request)
        if isinstance(answer, str):
            answer = {"content": answer}
        if not isinstance(answer, Mapping) or not answer.keys() & {"content", "tool_calls"}:
            raise UsageError(f"A FunctionModel returns text, or a dict with content or tool_calls, not {answer!r:.80}.")
        # Ids that depend only on the request keep exports of the same run alike.
        seed = f"{len(request.messages)} {request.messages[-1:]!r:.2000}".encode()
        calls = [_call(call, f"call_{digest(seed, 4)}{n}") for n, call in enumerate(answer.get("tool_calls") or ())]
        if len({call.id for call in calls}) < len(calls):
            raise UsageError("A FunctionModel's tool calls must have different ids, or none.")
        reply = Reply(answer.get("content") or "", calls, "tool_calls" if calls else "stop")
        reply.usage = Usage(sum(map(rough_tokens, request.messages)), rough_tokens(reply.message))
        for word in re.findall(r"\s*\S+|\s+", reply.text) if on_text else ():
            await resolved(on_text(word))  # type: ignore[misc]
        return reply


def _call(given: Json, default_id: str) -> ToolCall:
    function = given.get("function", given)
    call, arguments = ToolCall(given.get("id") or default_id, function["name"], {}), function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else plain(arguments)
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        call.arguments = arguments
    else:
        call.error = "The arguments are not a valid JSON object."
    return call


class FunctionModel(_Scripted):
    """Answers with `fn(messages, info)`: text, or `{"content": ..., "tool_calls": [{"name", "arguments"}]}`.

    `messages` are masked, as a provider would get them. `info` has `tools`, `output_schema` and `settings`.
    """

    def __init__(self, fn: Callable[[list[Any], Json], Any]) -> None:
        super().__init__("function")
        self._fn = fn

    async def _answer(self, request: Request) -> Any:
        schema = request.output and request.output["schema"]
        info = {"tools": copied(list(request.tools)), "output_schema": copied(schema), "settings": request.settings}
        return await resolved(self._fn(copied(list(request.messages)), info))


class TestModel(_Scripted):
    """Calls tools on the first turn of a run, with arguments made from their schemas, and then answers."""

    __test__ = False  # Not a test class, despite its name.

    def __init__(
        self,
        custom_output_text: str | None = None,
        custom_tool_args: Mapping[str, Json] | None = None,
        call_tools: Sequence[str] | Literal["all"] = "all",
    ) -> None:
        super().__init__("test")
        self._text, self._arguments = custom_output_text, custom_tool_args or {}
        self._wanted = None if call_tools == "all" else [call_tools] if isinstance(call_tools, str) else call_tools

    async def _answer(self, request: Request) -> Any:
        if request.output and request.output["name"] in PLANNING_TOOLS:
            return json.dumps({"needs_decomposition": False, "dag": [], "reason": "A test model never plans."})
        # It does not search for tools, but knows those that a search would find.
        specs = [spec for tool in request.tools for spec in getattr(tool, "hides", [tool])]
        offered = {spec["name"]: spec for spec in specs if spec["name"] not in PLANNING_TOOLS}
        names = list(offered) if self._wanted is None else self._wanted
        if offered and names and _first_turn(request.messages):
            made: Json = {name: sample(offered[name]["parameters"]) if name in offered else {} for name in names}
            return {"tool_calls": [{"name": n, "arguments": made[n] | self._arguments.get(n, {})} for n in names]}
        if self._text is not None:
            return self._text
        return json.dumps(sample(request.output["schema"])) if request.output else "Test response"


def _first_turn(messages: Sequence[Any]) -> bool:
    """Whether no tool has been called since the task. What the engine says after a bad answer is no new task."""
    for message in reversed(messages):
        if message["role"] == "tool":
            return False
        if message["role"] == "user" and not getattr(message, "correction", False):
            return True
    return True
