"""How the fake provider caches prompts, by each vendor's published rules. See provider.py.

A prompt is a list of blocks: each tool, the output schema, and each part of each message. Only a prefix of it can be
cached, and none under `shortest` tokens.

    Claude (Anthropic, and Chat Completions for a name with "claude" in it, as on OpenRouter)
        An entry is written only at a breakpoint: `cache_control` on a block, or at the top for the last block. Each
        breakpoint looks for an entry at its own block and the 19 before it. Another `tool_choice` or `thinking` loses
        the messages. A deferred tool stands where a result refers to it.
    Older OpenAI models, DeepSeek and Gemini
        Any prefix that was seen before is read, in steps of 128 tokens. Writing is free.
    GPT-5.6 and later, and any other name
        An entry is written at the end of the prompt, unless the mode is "explicit", and at the last three
        `prompt_cache_breakpoint`s. Any entry that is a prefix is read.

What lies between the longest entry that was read and the last breakpoint is billed as a write.
"""

import json
import re
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate

MARKERS = ("cache_control", "prompt_cache_breakpoint")
MEDIA = ("image", "document", "image_url", "file", "input_image", "input_file")
LOOKBACK = 20


@dataclass
class Block:
    text: str
    tokens: int
    is_breakpoint: bool = False


def rules_for(request):
    if request.protocol == "anthropic" or "claude" in request.model:
        return "claude"
    if request.protocol == "gemini" or re.search(r"gpt-(4|5(?!\.[6-9]))|deepseek", request.model):
        return "automatic"
    return "openai"


def block(item, role="", media_tokens=1000):
    files = 0

    def plain(value):
        nonlocal files
        if isinstance(value, list):
            return [plain(each) for each in value]
        if not isinstance(value, dict):
            return value
        if value.get("type") in MEDIA or value.keys() & {"inlineData", "fileData"}:
            files += 1
            return hash(json.dumps({k: v for k, v in value.items() if k not in MARKERS})) % 10**6
        return {key: plain(each) for key, each in value.items() if key not in MARKERS}

    shown = plain(item)
    if isinstance(shown, dict) and shown.get("type") in ("text", "input_text"):
        shown = shown["text"]  # Text is the same to the model, whether or not it was sent as a part.
    text = role + (shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False, separators=(",", ":")))
    is_breakpoint = isinstance(item, dict) and any(marker in item for marker in MARKERS)
    return Block(text, -(-len(text.encode()) // 4) + files * media_tokens, is_breakpoint)


def listed(content):
    return [content] if isinstance(content, str) else content or []


def blocks_of(request):
    body = request.body
    tools = body.get("tools", [])
    deferred = {tool["name"]: tool for tool in tools if tool.get("defer_loading")}
    blocks = [block(tool) for tool in tools if not tool.get("defer_loading")]
    blocks += [block(request.schema)] if request.schema else []
    system = body.get("system") or body.get("instructions") or body.get("systemInstruction", {}).get("parts")
    blocks += [block(part, "system") for part in listed(system)]
    options = repr((body.get("tool_choice"), body.get("thinking"))) if rules_for(request) == "claude" else ""
    for message in listed(body.get("messages") or body.get("contents") or body.get("input")):
        if isinstance(message, str) or not message.keys() & {"content", "parts"}:
            blocks.append(block(message))
            continue
        start = len(blocks)
        role = message.get("role", "") + message.get("tool_call_id", "")
        for part in listed(message.get("content") or message.get("parts")) + message.get("tool_calls", []):
            if isinstance(part, dict) and isinstance(part.get("content"), list):
                part = part | {"content": [deferred.get(each.get("tool_name"), each) for each in part["content"]]}
            blocks.append(block(part, role))
        if options and role != "system" and blocks[start:]:
            blocks[start].text += options
            options = ""
    return blocks


def prefixes_of(request):
    """A name for each prefix of the request's prompt."""
    start = hash((request.protocol, request.model))
    return list(accumulate((each.text for each in request.blocks), lambda *both: hash(both), initial=start))[1:]


class PromptCache:
    def __init__(self, shortest=1024):
        self.shortest = shortest
        self._entries = set()

    def expire(self):
        """Forget every entry, as after some minutes without a request."""
        self._entries.clear()

    def serve(self, request):
        """How many tokens of this request are read, and how many written."""
        rules, blocks = rules_for(request), request.blocks
        names = prefixes_of(request)
        sizes = list(accumulate(each.tokens for each in blocks))
        marked = [index for index, each in enumerate(blocks) if each.is_breakpoint]
        reachable = range(len(blocks))
        if rules == "automatic":
            marked = list(reachable)
        elif rules == "openai":
            is_explicit = request.body.get("prompt_cache_options", {}).get("mode") == "explicit"
            marked = marked[-4:] if is_explicit else [*marked[-3:], len(blocks) - 1]
        else:
            marked += [len(blocks) - 1] if "cache_control" in request.body else []
            reachable = [index for end in marked for index in range(max(0, end - LOOKBACK + 1), end + 1)]
        marked = [index for index in marked if sizes[index] >= self.shortest]
        read = max((sizes[index] for index in reachable if marked and names[index] in self._entries), default=0)
        self._entries.update(names[index] for index in marked)
        if rules == "automatic":
            return read - read % 128 if self.shortest else read, 0
        return read, max(0, max((sizes[index] for index in marked), default=0) - read)


def least_possible(requests, price):
    """What these requests would cost with perfect foresight, where a block is written only if it is read later."""
    rates = [Fraction(str(rate)) for rate in price]
    uses, tokens = {}, {}
    for request in requests:
        for name, each in zip(prefixes_of(request), request.blocks, strict=True):
            uses[name] = uses.get(name, 0) + 1
            tokens[name] = each.tokens
    input = sum(tokens[name] * min(n * rates[0], rates[3] + (n - 1) * rates[2]) for name, n in uses.items())
    return (input + sum(request.output_tokens for request in requests) * rates[1]) / 1_000_000
