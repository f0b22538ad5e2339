"""`local/...`: a model run by llama.cpp inside this process."""

from collections.abc import Sequence
from dataclasses import replace

from surefoot.errors import UsageError
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import broken
from surefoot.models.providers import exact
from surefoot.models.providers.chat import Chat
from surefoot.models.providers.content import arguments_of
from surefoot.models.providers.local import prompts
from surefoot.models.providers.local.server import TIMEOUT, Server, load, loaded
from surefoot.models.providers.protocol import with_instruction
from surefoot.models.providers.reader import new_call_id
from surefoot.models.providers.remote import Remote
from surefoot.models.request import Messages, OnText, Request
from surefoot.models.vendors import VENDORS
from surefoot.types import PLANNING_TOOLS, Json, ModelSettings, Reply, ToolCall


class Local:
    """The backend of a local model. It speaks Chat Completions to llama.cpp's server, on a loopback port.

    One attempt may ask the model twice: first whether to call a tool, and then for an answer that is held to a schema.
    llama.cpp cannot leave both open at once.
    """

    def __init__(self, at: Endpoint) -> None:
        self._name = at.name
        self._at = replace(at, vendor=replace(VENDORS["llamacpp"], id="local"), timeout=TIMEOUT, headers={})
        self._at.traits.tool_files = "never"
        self._chat = Chat(self._at)

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        request = self._chat.prepare(messages, tools, settings, output, stream)
        if request.media_tokens:
            raise UsageError(f"{self._chat.id} reads only text. Use a hosted model for images and PDFs.")
        return request

    def window(self) -> int | None:
        server = loaded(self._name)
        return server.window if server else None

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        server = await load(self._name)
        settings = replace(request.settings, max_tokens=max_tokens, temperature=request.settings.temperature or 0)
        request = replace(request, settings=settings)
        if server.knows_tools and not request.output:
            return await self._ask(server, request, on_text)

        choice = await self._choose_calls(server, request)
        if choice.finish != "stop":
            return choice
        answer = await self._answer(server, request, on_text)
        answer.usage.output_tokens += choice.usage.output_tokens
        return answer

    async def _ask(self, server: Server, question: Request, on_text: OnText | None = None) -> Reply:
        """Send the messages, tools and settings of `question`. Its output type is left to the caller."""
        remote = Remote(self._chat, replace(self._at, url=f"{server.url}/v1", key=server.key), direct=True)
        request = remote.prepare(question.messages, question.tools, question.settings, None, bool(on_text))
        request.used_ids = question.used_ids
        request.on_reasoning = question.on_reasoning
        return await remote.send(request, question.settings.max_tokens or server.window, on_text)

    async def _choose_calls(self, server: Server, request: Request) -> Reply:
        """Let the model call tools. If the reply finishes with "stop", it calls none, and its text is of no use."""
        if server.knows_tools:
            return await self._ask(server, request) if request.tools else Reply()
        tools = _tools_to_choose_from(request)
        if not tools:
            return Reply()

        is_forced = request.settings.tool_choice not in (None, "auto")
        may_decline = not is_forced and all(tool["name"] != prompts.NO_TOOL for tool in tools)
        messages = prompts.call_prompt(request.messages, tools, may_decline=may_decline)
        settings = _held_to(prompts.call_schema(tools, may_decline=may_decline), replace(request.settings, stop=None))
        reply = await self._ask(server, replace(request, messages=messages, tools=(), settings=settings))
        if reply.finish == "length":
            return Reply(finish="length", usage=reply.usage)
        try:
            chosen = exact.loads(reply.text.encode())
            call = ToolCall(new_call_id(), chosen["name"], chosen["arguments"])
        except (ValueError, LookupError):
            raise broken(self._chat.id, "its tool call is not readable JSON") from None
        has_declined = may_decline and call.name == prompts.NO_TOOL
        if has_declined or (not is_forced and _is_latest_call(call, request.messages)):
            return Reply(usage=reply.usage)
        return Reply("", [call], "tool_calls", reply.usage)

    async def _answer(self, server: Server, request: Request, on_text: OnText | None) -> Reply:
        """Ask for the answer, with no tools. A typed one is held to its schema."""
        messages = request.messages if server.knows_tools else prompts.without_tool_messages(request.messages)
        settings = request.settings
        if request.output:
            messages = with_instruction(messages, prompts.output_instruction(request.output["schema"]))
            settings = _held_to(request.output["schema"], settings)
        return await self._ask(server, replace(request, messages=messages, tools=(), settings=settings), on_text)


def _tools_to_choose_from(request: Request) -> list[Json]:
    """For a model with no tools in its template. It gets none after a result, as it would only repeat the call."""
    choice = request.settings.tool_choice
    has_result = request.messages[-1]["role"] == "tool"
    if choice == "none" or (choice in (None, "auto") and has_result):
        return []
    tools = [tool for tool in request.tools if tool["name"] not in PLANNING_TOOLS]
    return [tool for tool in tools if tool["name"] == choice] or tools


def _is_latest_call(call: ToolCall, messages: Messages) -> bool:
    """Feedback on an answer comes as a user message, and must not make the model call its tool again."""
    latest = next((message["tool_calls"][-1] for message in reversed(messages) if message.get("tool_calls")), None)
    return latest is not None and (latest["function"]["name"], arguments_of(latest)) == (call.name, call.arguments)


def _held_to(schema: Json, settings: ModelSettings) -> ModelSettings:
    """Settings under which llama.cpp lets the model write only JSON that fits the schema."""
    named = {"name": "reply", "schema": prompts.for_grammar(schema)}
    response_format = {"type": "json_schema", "json_schema": named}
    return replace(settings, extra={**(settings.extra or {}), "response_format": response_format})
