"""Models that answer from a script. They are free, and take the same path through the kernel as real ones."""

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
    """The base of the test models. A subclass gives `_answer`, and `calls` counts the requests."""

    def __init__(self, name: str) -> None:
        self.calls = 0
        super().__init__(_ScriptedClient(f"test/{name}", self._count_and_answer))

    async def _count_and_answer(self, request: Request) -> object:
        self.calls += 1
        await asyncio.sleep(0)  # Like a real request, it lets other runs take a turn.
        return await self._answer(request)

    async def _answer(self, request: Request) -> object:
        raise NotImplementedError


class _ScriptedClient:
    """What stands in for a provider's client: it turns a scripted answer into a Reply."""

    def __init__(self, id: str, answer: Callable[[Request], Awaitable[object]]) -> None:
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
        calls = [
            _tool_call(call, f"call_{digest(seed, 4)}{n}") for n, call in enumerate(answer.get("tool_calls") or ())
        ]
        if len({call.id for call in calls}) < len(calls):
            raise UsageError("A FunctionModel's tool calls must have different ids, or none.")
        reply = Reply(answer.get("content") or "", calls, "tool_calls" if calls else "stop")
        reply.usage = Usage(sum(map(rough_tokens, request.messages)), rough_tokens(reply.message))
        if on_text:
            for word in re.findall(r"\s*\S+|\s+", reply.text):
                await resolved(on_text(word))
        return reply


def _tool_call(given: Json, default_id: str) -> ToolCall:
    """Read a scripted call, written as `{name, arguments}` or in OpenAI's shape."""
    function = given.get("function", given)
    call = ToolCall(given.get("id") or default_id, function["name"], {})
    arguments = function.get("arguments") or {}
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
    """A free model whose replies come from your function.

    Args:
        fn: `fn(messages, info)`, sync or async. It returns text, or `{"content": ..., "tool_calls": [...]}`, where each
            call has `name` and `arguments`. `messages` are masked, as a provider would get them. `info` is a dict with
            `tools`, `output_schema` and `settings`.

    Attributes:
        calls: How many requests it has had.
    """

    def __init__(self, fn: Callable[[list[Any], Json], Any]) -> None:
        super().__init__("function")
        self._fn = fn

    async def _answer(self, request: Request) -> object:
        schema = request.output and request.output["schema"]
        info = {"tools": copied(list(request.tools)), "output_schema": copied(schema), "settings": request.settings}
        return await resolved(self._fn(copied(list(request.messages)), info))


class TestModel(_Scripted):
    """A free model that calls tools on the first turn of a run, and then answers.

    It makes up arguments, and a typed answer, from their schemas.

    Args:
        custom_output_text: The answer. By default "Test response", or a value of the output type.
        custom_tool_args: Arguments by tool name, which replace the made-up ones.
        call_tools: The names of the tools to call, or "all".

    Attributes:
        calls: How many requests it has had.
    """

    __test__ = False  # Not a test class, despite its name.

    def __init__(
        self,
        custom_output_text: str | None = None,
        custom_tool_args: Mapping[str, Json] | None = None,
        call_tools: Sequence[str] | Literal["all"] = "all",
    ) -> None:
        super().__init__("test")
        self._text = custom_output_text
        self._arguments = custom_tool_args or {}
        self._wanted: Sequence[str] | None = None  # None stands for all that are offered.
        if call_tools != "all":
            self._wanted = [call_tools] if isinstance(call_tools, str) else call_tools

    async def _answer(self, request: Request) -> object:
        if request.output and request.output["name"] in PLANNING_TOOLS:
            return json.dumps({"needs_decomposition": False, "dag": [], "reason": "A test model never plans."})
        # It does not search for tools, but knows those that a search would find.
        specs = [spec for tool in request.tools for spec in getattr(tool, "hides", [tool])]
        offered = {spec["name"]: spec for spec in specs if spec["name"] not in PLANNING_TOOLS}
        names = list(offered) if self._wanted is None else self._wanted
        if offered and names and _is_first_turn(request.messages):
            return {"tool_calls": [self._call_of(name, offered.get(name)) for name in names]}
        if self._text is not None:
            return self._text
        return json.dumps(sample(request.output["schema"])) if request.output else "Test response"

    def _call_of(self, name: str, spec: Json | None) -> Json:
        arguments = sample(spec["parameters"]) if spec else {}
        return {"name": name, "arguments": arguments | self._arguments.get(name, {})}


def _is_first_turn(messages: Sequence[Any]) -> bool:
    """Whether no tool has been called since the task. What Surefoot says after a bad answer is no new task."""
    for message in reversed(messages):
        if message["role"] == "tool":
            return False
        if message["role"] == "user" and not getattr(message, "correction", False):
            return True
    return True
