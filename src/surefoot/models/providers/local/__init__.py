"""`local/...`: a model run by llama.cpp inside this process."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from surefoot.errors import UsageError
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import broken
from surefoot.models.providers import exact
from surefoot.models.providers.chat import Chat
from surefoot.models.providers.content import arguments_of, text_of
from surefoot.models.providers.local import labels, prompts
from surefoot.models.providers.local.server import TIMEOUT, Server, load, loaded, one_line_grammar
from surefoot.models.providers.remote import Remote
from surefoot.models.request import Messages, OnText, Request
from surefoot.models.vendors import VENDORS
from surefoot.types import PLANNING_TOOLS, Json, ModelSettings, Reply, ToolCall

TINY_CAP = 512  # A tiny model that starts to repeat itself would go on to the end of its window.
_TRIES = 3


class Local:
    def __init__(self, at: Endpoint) -> None:
        self._name = at.name
        self._at = replace(at, vendor=replace(VENDORS["llamacpp"], id="local"), timeout=TIMEOUT, headers={})
        self._at.traits.tool_files = "never"
        self._chat = Chat(self._at)

    def prepare(
        self, messages: Sequence[Any], tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        request = self._chat.prepare(messages, tools, settings, output, stream)
        if request.media:
            raise UsageError(f"{self._chat.id} reads only text. Use a hosted model for images and PDFs.")
        return request

    def window(self) -> int | None:
        return server.window if (server := loaded(self._name)) else None

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        server = await load(self._name)
        settings, messages = request.settings, request.messages
        if server.tiny and settings.max_tokens is None:
            max_tokens = min(max_tokens, TINY_CAP)
        settings = replace(settings, max_tokens=max_tokens, temperature=settings.temperature or 0)
        if server.knows_tools and request.tools:
            return await self._ask(server, messages, settings, on_text, tools=request.tools, output=request.output)

        spent = 0
        if tools := _offered(request):
            reply = await self._choose(server, messages, tools, settings)
            if reply.finish != "stop":
                return reply
            spent = reply.usage.output_tokens
        schema = request.output and request.output["schema"]
        messages = prompts.plain(messages, prompts.output_instruction(schema, server.tiny) if schema else "")
        if schema and server.tiny and not settings.temperature:
            with suppress(OSError):  # The request below meets the same trouble, and reports it.
                schema = await asyncio.to_thread(labels.narrow, server, messages, schema)
        if server.tiny and not schema and request.messages[-1].get("is_error"):
            # Left to itself, it makes up the result that the call did not give, or repeats itself without end.
            settings = replace(settings, extra={"grammar": prompts.APOLOGY_GRAMMAR, **(settings.extra or {})})
        reply = await self._ask(server, messages, _held_to(schema, settings, server), on_text)
        reply.usage.output_tokens += spent
        return reply

    async def _ask(
        self,
        server: Server,
        messages: Sequence[Any],
        settings: ModelSettings,
        on_text: OnText | None = None,
        *,
        tools: Sequence[Json] = (),
        output: Json | None = None,
    ) -> Reply:
        remote = Remote(self._chat, replace(self._at, url=f"{server.url}/v1", key=server.key), direct=True)
        request = remote.prepare(messages, tools, settings, output, bool(on_text))
        return await remote.send(request, settings.max_tokens or server.window, on_text)

    async def _choose(self, server: Server, messages: Messages, tools: list[Json], settings: ModelSettings) -> Reply:
        """Ask for one call as JSON. A reply that finishes with "stop" means that no tool is to be called."""
        forced = settings.tool_choice not in (None, "auto")
        optional = not forced and not server.tiny and all(tool["name"] != prompts.NO_TOOL for tool in tools)
        prompt = prompts.call_prompt(messages, tools, server.tiny, optional)
        conversation = "\n".join(text_of(message.get("content")) for message in reversed(messages))
        said = set(prompts.words(conversation))
        spent = 0
        for attempt in range(min(len(tools), _TRIES)):
            held = _held_to(prompts.call_schema(tools, optional), replace(settings, stop=None), server)
            reply = await self._ask(server, prompt, held)
            spent = reply.usage.output_tokens = reply.usage.output_tokens + spent
            if reply.finish == "length":
                break
            try:
                chosen = exact.loads(reply.text.encode())
                call = ToolCall(os.urandom(5).hex()[:9], chosen["name"], chosen["arguments"])
            except (ValueError, LookupError):
                raise broken(self._chat.id, "its tool call is not readable JSON") from None
            if server.tiny:
                called = next((tool for tool in tools if tool["name"] == call.name), {})
                call.arguments = prompts.as_written(call.arguments, called, conversation)
            if not forced and ((optional and call.name == prompts.NO_TOOL) or _repeats(call, messages)):
                break
            # A tiny model cannot decline, but it gives itself away by making up all of the arguments.
            known = [2 * sum(word in said for word in value) > len(value) for value in prompts.values(call.arguments)]
            if forced or not server.tiny or any(known) or not (known or attempt):
                return Reply("", [call], "tool_calls", reply.usage)
            tools = [tool for tool in tools if tool["name"] != call.name]
        return Reply("", [], reply.finish, reply.usage)


def _offered(request: Request) -> list[Json]:
    """The tools to choose from: none after a result, since such a model would only make the same call again."""
    choice = request.settings.tool_choice
    if choice == "none" or (choice in (None, "auto") and request.messages[-1]["role"] == "tool"):
        return []
    tools = [tool for tool in request.tools if tool["name"] not in PLANNING_TOOLS]
    return [tool for tool in tools if tool["name"] == choice] or tools


def _repeats(call: ToolCall, messages: Messages) -> bool:
    """Whether this was the latest call too. Feedback on an answer comes as a user message, and must not redo it."""
    last = next((message["tool_calls"][-1] for message in reversed(messages) if message.get("tool_calls")), None)
    return last is not None and (last["function"]["name"], arguments_of(last)) == (call.name, call.arguments)


def _held_to(schema: Json | None, settings: ModelSettings, server: Server) -> ModelSettings:
    if not schema:
        return settings
    schema = prompts.for_grammar(schema, server.tiny)
    held: Json = {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}
    if server.tiny:
        held = {"grammar": one_line_grammar(schema)}
    return replace(settings, extra={**(settings.extra or {}), **held})
