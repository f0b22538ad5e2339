"""How the fake provider reads a request in each protocol, and what it refuses. See provider.py."""

import base64
import json
import re
from dataclasses import dataclass, field
from fractions import Fraction

SKIP_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
MEDIA = {"type": "media"}
EXPLICIT = {"mode": "explicit"}


class Refused(Exception):
    """An error reply. `code` is OpenAI's name for it; `extra` holds more fields of the error object."""

    def __init__(self, message, status=400, code=None, **extra):
        super().__init__(message)
        self.message, self.status, self.code, self.extra = message, status, code, extra


@dataclass
class Request:
    """One request, the same in every protocol. The fields from `fault` on are filled in as it is served."""

    protocol: str
    body: dict
    headers: dict  # With lower-case names.
    model: str = ""
    stream: bool = False
    messages: list = field(default_factory=list)  # OpenAI-shaped. `content` is always text; `media` counts files.
    specs: dict = field(default_factory=dict)  # Tool name: its parameters' schema.
    cap: int | None = None
    schema: dict | None = None
    fault: str | None = None
    refused: str | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    blocks: list = field(default_factory=list)  # The prompt as a cache sees it.
    cost: Fraction = Fraction(0)

    @property
    def tools(self):
        return list(self.specs)

    @property
    def system(self):
        return "\n".join(m["content"] for m in self.messages if m["role"] == "system")

    @property
    def task(self):
        """The text of the last user message."""
        return next((m["content"] for m in reversed(self.messages) if m["role"] == "user"), "")

    @property
    def results(self):
        """The text of every tool result."""
        return [m["content"] for m in self.messages if m["role"] == "tool"]

    def add(self, role, parts=(), **fields):
        message = {"role": role, "content": "".join(p for p in parts if p is not MEDIA)}
        fields["media"] = sum(p is MEDIA for p in parts)
        self.messages.append(message | {key: value for key, value in fields.items() if value})


def require(condition, message):
    if not condition:
        raise Refused(message)


def only(value, keys, where):
    require(isinstance(value, dict), f"{where}: expected an object.")
    unknown = sorted(value.keys() - set(keys.split()))
    require(not unknown, f"{where}: unknown parameter {unknown}.")


def a_call(id, name, arguments):
    require(id and isinstance(id, str), "A tool call's id must be a non-empty string.")
    require(name and isinstance(name, str), "A tool call's name must be a non-empty string.")
    try:
        require(isinstance(json.loads(arguments), dict), "A tool call's arguments must be an object.")
    except (TypeError, ValueError):
        raise Refused("A tool call's arguments must be a string of valid JSON.") from None
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def add_tool(request, name, schema, pattern=r"[A-Za-z0-9_-]{1,64}"):
    require(re.fullmatch(pattern, name), f"Tool name {name!r} does not match {pattern}.")
    require(name not in request.specs, "Tool names must be unique.")
    require(schema.get("type") == "object", f"The parameters of {name} must be of type 'object'.")
    require(not schema.keys() & {"anyOf", "oneOf", "allOf"}, f"The parameters of {name} have a union at the top level.")
    for node in subschemas(schema):
        require("array" not in node.get("type", ()) or "items" in node, f"In {name}: array schema missing items.")
    request.specs[name] = schema


def set_cap(request, cap, least=1):
    require(cap is None or (type(cap) is int and cap >= least), f"The output limit must be an integer >= {least}.")
    request.cap = cap


def subschemas(schema):
    if isinstance(schema, dict):
        yield schema
        children = [schema.get("items"), schema.get("additionalProperties")]
        children += [s for key in ("properties", "$defs") for s in schema.get(key, {}).values()]
        children += [s for key in ("anyOf", "oneOf", "allOf", "prefixItems") for s in schema.get(key, ())]
        for child in children:
            yield from subschemas(child)


def check_strict(schema, vendor):
    banned = {
        "openai": "oneOf allOf not if then else",
        "anthropic": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength maxItems",
        "gemini": "pattern const allOf",
    }[vendor]
    require(vendor != "openai" or schema.get("type") == "object", "Invalid schema: the root must be an object.")
    for node in subschemas(schema):
        found = sorted(node.keys() & set(banned.split()))
        require(not found, f"Invalid schema: {found} is not permitted.")
        if vendor == "gemini":
            require("$ref" not in node or all(k[0] == "$" for k in node), "Invalid schema: $ref takes no siblings.")
        elif node.get("type") == "object":
            require(node.get("additionalProperties") is False, "Invalid schema: additionalProperties must be false.")
            optional = node.get("properties", {}).keys() - set(node.get("required", ()))
            require(vendor != "openai" or not optional, f"Invalid schema: 'required' is missing {sorted(optional)}.")
        require(vendor != "anthropic" or node.get("minItems", 0) <= 1, "Invalid schema: minItems must be 0 or 1.")


def openai_parts(content, text_types, media_types):
    if isinstance(content, str):
        return [content]
    require(isinstance(content, list) and content, "content must be a string or a non-empty array.")
    for part in content:
        require(part["type"] in text_types + media_types, f"Invalid content type {part['type']!r} here.")
        require(part.get("prompt_cache_breakpoint", EXPLICIT) == EXPLICIT, "Invalid prompt_cache_breakpoint.")
    return [part["text"] if part["type"] in text_types else MEDIA for part in content]


def openai_tool(request, tool):
    add_tool(request, tool["name"], tool.get("parameters") or {"type": "object"})
    if tool.get("strict", request.protocol == "responses"):
        check_strict(tool["parameters"], "openai")


def openai_format(request, format):
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", format["name"]), "Invalid name for the response format.")
    request.schema = format["schema"]
    if format.get("strict"):
        check_strict(request.schema, "openai")


def read_chat(request, body):
    keys = {"assistant": "tool_calls refusal reasoning_content", "tool": "tool_call_id"}
    for m in body["messages"]:
        role = {"developer": "system"}.get(m["role"], m["role"])
        require(role in ("system", "user", "assistant", "tool"), f"Invalid role {role!r}.")
        only(m, f"role content name {keys.get(role, '')}", "messages")
        require(m.get("tool_calls") != [], "tool_calls: empty array.")
        calls = [a_call(c["id"], c["function"]["name"], c["function"]["arguments"]) for c in m.get("tool_calls", ())]
        content = "" if calls and m.get("content") is None else m["content"]
        parts = openai_parts(content, ["text"], ["image_url", "file"] if role == "user" else [])
        signed = [m["reasoning_content"]] if m.get("reasoning_content") else []
        request.add(role, parts, tool_calls=calls, tool_call_id=m.get("tool_call_id"), signed=signed)
    require(body.get("tools") != [], "tools: empty array.")
    require("tools" in body or "tool_choice" not in body, "tool_choice is only allowed when tools are specified.")
    require(request.stream or "stream_options" not in body, "stream_options is only allowed when stream is true.")
    if str(body.get("model")).startswith("gpt-"):
        require(not {"max_tokens", "max_completion_tokens"} <= body.keys(), "Set only one output limit.")
    for tool in body.get("tools", ()):
        only(tool, "type function cache_control" if "claude" in request.model else "type function", "tools")
        openai_tool(request, tool["function"])
    if body.get("response_format", {}).get("type") == "json_schema":
        openai_format(request, body["response_format"]["json_schema"])
    set_cap(request, body.get("max_completion_tokens", body.get("max_tokens")))


def read_responses(request, body):
    if body.get("instructions"):
        request.add("system", [body["instructions"]])

    def turn():  # Neighbouring output items are one assistant message.
        if not request.messages or request.messages[-1]["role"] != "assistant":
            request.add("assistant")
        return request.messages[-1]

    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    late_tools = []
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        if kind == "reasoning":
            only(item, "type id summary content encrypted_content status", "input")
            require(isinstance(item["summary"], list), "A reasoning item needs its summary.")
            followed = following.get("type") == "function_call" or following.get("role") == "assistant"
            require(followed, "An item of type 'reasoning' was provided without its required following item.")
            turn().setdefault("signed", []).append(item["encrypted_content"])
        elif kind == "additional_tools":
            only(item, "type id role tools", "input")
            require(item["role"] == "developer", "Only a developer can add tools.")
            late_tools += item["tools"]
        elif kind == "function_call":
            only(item, "type id call_id name arguments status", "input")
            turn().setdefault("tool_calls", []).append(a_call(item["call_id"], item["name"], item["arguments"]))
        elif kind == "function_call_output":
            only(item, "type id call_id output status", "input")
            parts = openai_parts(item["output"], ["input_text"], ["input_image", "input_file"])
            request.add("tool", parts, tool_call_id=item["call_id"])
        else:
            require(kind == "message", f"Invalid item type {kind!r}.")
            only(item, "type id role content status phase", "input")
            role = {"developer": "system"}.get(item["role"], item["role"])
            if role == "assistant":
                turn()["content"] += "".join(openai_parts(item["content"], ["output_text"], []))
            else:
                require(role in ("system", "user"), f"Invalid role {role!r}.")
                request.add(role, openai_parts(item["content"], ["input_text"], ["input_image", "input_file"]))
    for tool in [*body.get("tools", ()), *late_tools]:
        only(tool, "type name description parameters strict", "tools")
        openai_tool(request, tool)
    if body.get("text", {}).get("format", {}).get("type") == "json_schema":
        openai_format(request, body["text"]["format"])
    require(not {"messages", "max_tokens", "stop", "seed"} & body.keys(), "Unknown parameter for this endpoint.")
    set_cap(request, body.get("max_output_tokens"), 16)


def anthropic_blocks(content):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    keys = {
        "text": "text citations",
        "image": "source",
        "document": "source title",
        "tool_use": "id name input",
        "tool_result": "tool_use_id content is_error",
        "thinking": "thinking signature",
        "redacted_thinking": "data",
        "tool_reference": "tool_name",
    }
    for block in blocks:
        only(block, f"type cache_control {keys[block['type']]}", "content")
        require("thinking" not in block["type"] or "cache_control" not in block, "thinking takes no cache_control.")
        require(block["type"] != "text" or block["text"].strip(), "text content blocks must be non-empty.")
    return blocks


def anthropic_parts(blocks):
    return [b["text"] if b["type"] == "text" else MEDIA for b in blocks if b["type"] in ("text", "image", "document")]


def read_anthropic(request, body):
    require("anthropic-version" in request.headers, "anthropic-version: header is required.")
    require(not {"stop", "seed", "response_format"} & body.keys(), "Extra inputs are not permitted.")
    if body.get("system"):
        request.add("system", anthropic_parts(anthropic_blocks(body["system"])))
    referred_to = set()
    for m in body["messages"]:
        only(m, "role content", "messages")
        require(m["role"] in ("user", "assistant"), f"Unexpected role {m['role']!r}.")
        require(m["content"], "All messages must have non-empty content.")
        blocks, calls, signed = anthropic_blocks(m["content"]), [], []
        for index, block in enumerate(blocks):
            if block["type"] == "tool_result":
                require(m["role"] == "user", "tool_result blocks belong in user messages.")
                require(all(b["type"] == "tool_result" for b in blocks[:index]), "tool_result blocks must come first.")
                content = anthropic_blocks(block.get("content") or [])
                names = [b["tool_name"] for b in content if b["type"] == "tool_reference"]
                require(len(names) in (0, len(content)), "Tool definitions cannot be mixed with other content.")
                referred_to.update(names)
                parts = anthropic_parts(content) or [", ".join(names)]
                request.add("tool", parts, tool_call_id=block["tool_use_id"], is_error=block.get("is_error"))
            elif block["type"] == "tool_use":
                require(re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), "tool_use.id does not match the pattern.")
                calls.append(a_call(block["id"], block["name"], json.dumps(block["input"])))
            elif block["type"] == "thinking":
                require(index == 0, "A thinking block must start its message.")
                require(block["signature"].startswith(block["thinking"] + "#"), "Invalid signature in thinking block.")
                signed.append(block["signature"])
        if (parts := anthropic_parts(blocks)) or m["role"] == "assistant":
            request.add(m["role"], parts, tool_calls=calls, signed=signed)
    for tool in body.get("tools", ()):
        only(tool, "type name description input_schema strict cache_control defer_loading", "tools")
        if tool.get("defer_loading"):
            require("cache_control" not in tool, "A deferred tool cannot have cache_control.")
            require(not all(t.get("defer_loading") for t in body["tools"]), "All tools cannot be deferred.")
            if tool["name"] not in referred_to:
                continue  # The model never sees it.
        add_tool(request, tool["name"], tool["input_schema"], r"[A-Za-z0-9_-]{1,128}")
        if tool.get("strict"):
            check_strict(tool["input_schema"], "anthropic")
    require(body.get("tools") or "tool_choice" not in body, "tool_choice may only be specified with tools.")
    require(referred_to <= request.specs.keys(), "Tool reference not found in available tools.")
    if format := body.get("output_config", {}).get("format"):
        only(format, "type schema", "output_config.format")
        request.schema = format["schema"]
        check_strict(request.schema, "anthropic")
    require(body.get("max_tokens") is not None, "max_tokens: Field required.")
    set_cap(request, body["max_tokens"])
    if (budget := body.get("thinking", {}).get("budget_tokens")) is not None:
        require(1024 <= budget < request.cap, "thinking.budget_tokens must be at least 1024 and below max_tokens.")


def read_gemini(request, body):
    only(body, "contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent", "request")
    if "systemInstruction" in body:
        request.add("system", [part["text"] for part in body["systemInstruction"]["parts"]])
    waiting = []
    for turn, content in enumerate(body["contents"]):
        only(content, "role parts", "contents")
        require(content["role"] in ("user", "model"), "Please use a valid role: user, model.")
        require(content["parts"], "contents.parts must not be empty.")
        parts, calls, signed = [], [], []
        for part in content["parts"]:
            only(part, "text thought thoughtSignature inlineData fileData functionCall functionResponse", "parts")
            if "thoughtSignature" in part:
                require(not calls, "A thought signature must stay on the part that carried it.")
                signed.append(part["thoughtSignature"])
            if call := part.get("functionCall"):
                only(call, "id name args", "functionCall")
                id = call.get("id", f"unnamed_{turn}_{len(calls)}")
                calls.append(a_call(id, call["name"], json.dumps(call.get("args", {}))))
            elif result := part.get("functionResponse"):
                only(result, "id name response parts", "functionResponse")
                require(isinstance(response := result["response"], dict), "response must be an object.")
                matches = [c for c in waiting if c["function"]["name"] == result["name"]]
                matches = [c for c in matches if result.get("id", c["id"]) == c["id"]]
                require(matches, "A function response must match a function call of the turn before.")
                waiting.remove(matches[0])
                value = next(iter(response.values())) if len(response) == 1 else response
                text = value if isinstance(value, str) else json.dumps(value)
                files = result.get("parts", [])
                require(all("inlineData" in file for file in files), "A function response takes only inline data.")
                require(not files or not request.model.startswith("gemini-2"), "This model takes no parts there.")
                request.add(
                    "tool", [text, *[MEDIA] * len(files)], tool_call_id=matches[0]["id"], is_error="error" in response
                )
            elif "text" not in part:
                require(part.keys() & {"inlineData", "fileData"}, "A part must hold data.")
                parts.append(MEDIA)
            elif not part.get("thought"):
                require(part["text"] or "thoughtSignature" in part, "A text part must not be empty.")
                parts.append(part["text"])
        require(not waiting, "The number of function responses must equal the number of function calls.")
        waiting = list(calls)
        if parts or content["role"] == "model":
            request.add("user" if content["role"] == "user" else "assistant", parts, tool_calls=calls, signed=signed)
    for tool in (d for group in body.get("tools", ()) for d in group["functionDeclarations"]):
        only(tool, "name description parameters parametersJsonSchema", "functionDeclarations")
        older = tool.get("parameters", {})  # An OpenAPI subset, with type names in either case.
        require("$ref" not in json.dumps(older), "parameters: unknown name $ref.")
        schema = tool.get("parametersJsonSchema", older | {"type": older.get("type", "object").lower()})
        add_tool(request, tool["name"], schema, r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
    config = body.get("generationConfig", {})
    if schema := config.get("responseJsonSchema"):
        require(config.get("responseMimeType") == "application/json", "A response schema needs a JSON mime type.")
        request.schema = schema
        check_strict(schema, "gemini")
    set_cap(request, config.get("maxOutputTokens"))


def check_pairs(messages):
    """Every call has its own id, and is answered once before anything else is said."""
    seen, waiting = set(), set()
    for m in messages:
        if m["role"] == "tool":
            require(m.get("tool_call_id") in waiting, "A tool result must answer a preceding tool call.")
            waiting.remove(m["tool_call_id"])
            continue
        require(not waiting, f"Tool calls {sorted(waiting)} have no result.")
        for call in m.get("tool_calls", ()):
            require(call["id"] not in seen, f"Duplicate tool call id {call['id']!r}.")
            seen.add(call["id"])
            waiting.add(call["id"])
    require(not waiting, f"Tool calls {sorted(waiting)} have no result.")


def check_breakpoints(request):
    body = json.dumps(request.body)
    lifetimes = ["1h" in marker for marker in re.findall(r'"cache_control": {(.*?)}', body)]
    require(len(lifetimes) <= 4, "At most 4 blocks with cache_control may be provided.")
    require(len(set(lifetimes)) <= 1, "A ttl='1h' cache_control block must not come after a ttl='5m' one.")
    if request.protocol != "anthropic" and "/" not in request.model:  # OpenRouter's names have their maker first.
        require(not lifetimes, "Unknown parameter: cache_control.")
    if '"prompt_cache_breakpoint":' in body:
        require(re.match(r"gpt-(5\.[6-9]|[6-9])", request.model), "This model takes no prompt_cache_breakpoint.")


def read(request):
    """Fill in `request` from its body, or raise Refused."""
    reader = {"chat": read_chat, "responses": read_responses, "anthropic": read_anthropic, "gemini": read_gemini}
    try:
        if request.protocol != "gemini":
            request.model, request.stream = request.body["model"], request.body.get("stream", False)
        reader[request.protocol](request, request.body)
    except (KeyError, TypeError, AttributeError) as error:
        raise Refused(f"A field is missing or has the wrong type: {error!r}.") from error
    require(any(m["role"] != "system" for m in request.messages), "At least one message is required.")
    check_pairs(request.messages)
    check_breakpoints(request)
