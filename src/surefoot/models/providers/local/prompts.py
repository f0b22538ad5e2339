"""Tool use in plain words, for a model whose chat template has no tools, and schemas that llama.cpp can enforce."""

from collections.abc import Sequence
from typing import Any

import orjson

from surefoot.models.providers import exact
from surefoot.models.providers.content import CONTINUE, arguments_of, content_text
from surefoot.models.request import Messages
from surefoot.types import PLANNING_TOOLS, Json

NO_TOOL = "none"  # The name that the model gives to call nothing.
_LARGEST_BOUND = 1000  # llama.cpp refuses a grammar with many more repetitions.


def _json(value: object) -> str:
    return exact.dumps(value).decode()


def without_tool_messages(messages: Messages, instruction: str = "") -> list[Json]:
    """The transcript as one system message and alternating turns, in which the model itself tells of its calls."""
    instructions = [
        content_text(message["content"]) for message in messages if message["role"] in ("system", "developer")
    ]
    system = "\n\n".join([*instructions, instruction]).strip()
    turns = [{"role": "system", "content": system}] if system else []
    calls_by_id: dict[str, str] = {}

    def say(role: str, text: str) -> None:
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n{text}"
        else:
            turns.append({"role": role, "content": text})

    for message in messages:
        role = message["role"]
        text = content_text(message.get("content"))
        for call in message.get("tool_calls") or ():
            calls_by_id[call["id"]] = _in_words(call)
        if role == "tool":
            outcome = "It failed" if message.get("is_error") else "The result is"
            say("assistant", f"{calls_by_id.get(message['tool_call_id'], 'I called a tool')}. {outcome}: {text}")
        elif role in ("user", "assistant") and text:
            say(role, text)
    if messages[-1]["role"] == "tool":
        say("user", "Tell me that result.")
    elif not turns or turns[-1]["role"] != "user":
        say("user", CONTINUE)
    return turns


def _in_words(call: Json) -> str:
    name = call["function"]["name"]
    if name in PLANNING_TOOLS:
        return "I worked on the plan"
    arguments = ", ".join(f"{key}={_json(value)}" for key, value in arguments_of(call).items())
    return f"I called {name}({arguments})"


def call_prompt(messages: Messages, tools: Sequence[Json], *, may_decline: bool) -> list[Json]:
    """The transcript with instructions to answer with one call, in the form of `call_schema`."""
    lines = ["Tools:"]
    for tool in tools:
        parameters = tool.get("parameters") or {}
        names = ", ".join(parameters.get("properties", ()))
        lines.append(f"{tool['name']}({names}): {tool.get('description') or ''} Arguments: {_json(parameters)}")
    if may_decline:
        lines.append(f"{NO_TOOL}(): No tool is needed.")
    return without_tool_messages(messages, "\n".join([*lines, "", "Reply with the tool call as JSON."]))


def call_schema(tools: Sequence[Json], *, may_decline: bool) -> Json:
    """Matches one call of any of the tools, as {"name": ..., "arguments": {...}}."""
    choices = []
    definitions = {}
    for number, tool in enumerate([*tools, {"name": NO_TOOL}] if may_decline else tools):
        # Each tool's definitions move to the root, under names of their own.
        text = _json(tool.get("parameters") or {}).replace('"#/$defs/', f'"#/$defs/t{number}-')
        arguments = {"type": "object", "properties": {}, **orjson.loads(text)}
        definitions.update({f"t{number}-{name}": node for name, node in arguments.pop("$defs", {}).items()})
        properties = {"name": {"const": tool["name"]}, "arguments": arguments}
        choices.append({"type": "object", "properties": properties, "required": list(properties)})
    return {"anyOf": choices, "$defs": definitions}


def output_instruction(schema: Json) -> str:
    return f"Reply with JSON that matches this schema: {_json(schema)}"


def for_grammar(node: Any) -> Any:
    """A schema without the patterns and large bounds that llama.cpp may refuse. Validation still checks those."""
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if key != "pattern"}
    for key, value in node.items():
        if key in ("properties", "$defs"):
            node[key] = {name: for_grammar(child) for name, child in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            node[key] = [for_grammar(child) for child in value]
        elif key in ("items", "additionalProperties"):
            node[key] = for_grammar(value)
    for bound in ("maxLength", "maxItems"):
        if node.get(bound, 0) > _LARGEST_BOUND:
            del node[bound]
    if "properties" in node:
        node.setdefault("additionalProperties", False)
    return node
