"""Tool use and typed output in plain words and schemas, for a model whose chat template has neither."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from surefoot.models.providers import exact
from surefoot.models.providers.content import CONTINUE, arguments_of, text_of
from surefoot.models.request import Messages
from surefoot.types import PLANNING_TOOLS, Json

NO_TOOL = "none"
APOLOGY = "Sorry, I could not do that."
APOLOGY_GRAMMAR = f'root ::= "{APOLOGY}" [^\\n]{{0,160}}'
TINY_BOUNDS = {"string": ("maxLength", "minLength", 120), "array": ("maxItems", "minItems", 5)}
_LARGEST_BOUND = 1000  # llama.cpp refuses a grammar with many more repetitions.
_LARGEST_NUMBER = 10**15
_FIXED_FORM = {"enum", "const", "format", "prefixItems"}
_EXAMPLE = (  # Without one, a tiny model often invents an id instead of copying it.
    {"role": "user", "content": "Is room K58 free?"},
    {"role": "assistant", "content": '{"name": "check_room", "arguments": {"room": "K58"}}'},
)


def _json(value: Any) -> str:
    return exact.dumps(value).decode()


def plain(messages: Messages, instruction: str = "") -> list[Json]:
    """The transcript as one system message and alternating turns. The model itself tells of its past calls."""
    system = [text_of(m["content"]) for m in messages if m["role"] in ("system", "developer")]
    turns = [{"role": "system", "content": text}] if (text := "\n\n".join([*system, instruction]).strip()) else []
    calls: dict[str, str] = {}

    def say(role: str, text: str) -> None:
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n{text}"
        else:
            turns.append({"role": role, "content": text})

    for message in messages:
        role, text = message["role"], text_of(message.get("content"))
        for call in message.get("tool_calls") or ():
            name = call["function"]["name"]
            arguments = ", ".join(f"{key}={_json(value)}" for key, value in arguments_of(call).items())
            calls[call["id"]] = "I worked on the plan" if name in PLANNING_TOOLS else f"I called {name}({arguments})"
        if role == "tool" and message.get("is_error"):
            say("assistant", f"{APOLOGY} {text.removeprefix('Error: ')}")
        elif role == "tool":
            say("assistant", f"{calls.get(message['tool_call_id'], 'I called a tool')}. The result is: {text}")
        elif role in ("user", "assistant") and text:
            say(role, text)
    if not turns or turns[-1]["role"] != "user":
        news = "that" if messages[-1].get("is_error") else "that result"
        say("user", f"Tell me {news} in one short sentence." if messages[-1]["role"] == "tool" else CONTINUE)
    return turns


def call_prompt(messages: Messages, tools: Sequence[Json], tiny: bool, optional: bool) -> list[Json]:
    lines = []
    for tool in tools:
        parameters = tool.get("parameters") or {}
        line = f"{tool['name']}({', '.join(parameters.get('properties', ()))}): {tool.get('description') or ''}"
        lines.append(line if tiny else f"{line} Arguments: {_json(parameters)}")
    if optional:
        lines.append(f"{NO_TOOL}(): No tool is needed.")
    system, *turns = plain(messages, "Tools:\n" + "\n".join(lines) + "\n\nReply with the tool call as JSON.")
    return [system, *(_EXAMPLE if tiny else ()), *turns]


def output_instruction(schema: Json, tiny: bool) -> str:
    # A tiny model copies from a schema in its prompt, and does better with the grammar alone.
    return "" if tiny else f"Reply with JSON that matches this schema: {_json(schema)}"


def call_schema(tools: Sequence[Json], optional: bool) -> Json:
    """Matches one call of any of the tools, as {"name": ..., "arguments": {...}}."""
    choices, definitions = [], {}
    for number, tool in enumerate([*tools, {"name": NO_TOOL}] if optional else tools):
        # Each tool's definitions move to the root, under names of their own.
        text = _json(tool.get("parameters") or {}).replace('"#/$defs/', f'"#/$defs/t{number}-')
        arguments = {"type": "object", "properties": {}, **orjson.loads(text)}
        definitions.update({f"t{number}-{name}": node for name, node in arguments.pop("$defs", {}).items()})
        properties = {"name": {"const": tool["name"]}, "arguments": arguments}
        choices.append({"type": "object", "properties": properties, "required": list(properties)})
    return {"anyOf": choices, "$defs": definitions}


def for_grammar(node: Any, tiny: bool) -> Any:
    """A schema without what llama.cpp may refuse, which validation still checks. A tiny model's values get an end."""
    if not isinstance(node, dict):
        return node
    node = dict(node)
    if not tiny or re.search(r"\(\?[=!<]|\\[bB1-9]", node.get("pattern", "")):  # Look-arounds and references.
        node.pop("pattern", None)
    for key, value in node.items():
        if key in ("properties", "$defs"):
            node[key] = {name: for_grammar(child, tiny) for name, child in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            node[key] = [for_grammar(child, tiny) for child in value]
        elif key in ("items", "additionalProperties"):
            node[key] = for_grammar(value, tiny)
    for kind, (most, least, bound) in TINY_BOUNDS.items():
        if node.get(most, 0) > _LARGEST_BOUND:
            del node[most]
        if tiny and node.get("type") == kind and not node.keys() & _FIXED_FORM:
            node.setdefault(most, max(bound, node.get(least, 0)))
    if tiny and node.get("type") in ("integer", "number") and not node.keys() & {"maximum", "exclusiveMaximum"}:
        node["maximum"] = _LARGEST_NUMBER
    if "properties" in node:
        node.setdefault("additionalProperties", False)
    return node


def words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text.casefold())


def values(value: Any) -> Iterator[list[str]]:
    """The words of each text and number in a JSON value."""
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from values(child)
    elif not isinstance(value, bool | None):
        yield words(str(value))


def as_written(arguments: Json, tool: Json, text: str) -> Json:
    """Free-text arguments respelt as in `text`: a tiny model often copies "A-1042" as "A1042"."""
    fixed = dict(arguments)
    for key, node in (tool.get("parameters") or {}).get("properties", {}).items():
        value = fixed.get(key)
        free = isinstance(node, dict) and node.get("type") == "string" and not node.keys() & {*_FIXED_FORM, "pattern"}
        if free and isinstance(value, str) and value not in text and (letters := "".join(words(value))):
            loosely = r"[-_ ]?".join(map(re.escape, letters))
            if match := re.search(rf"(?i)\b{loosely}\b", text):
                fixed[key] = match[0]
    return fixed
