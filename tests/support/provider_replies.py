"""How the fake provider writes replies and errors in each protocol. See provider.py.

Each writer takes the request and an Answer, and gives `(body, events, ending)`: the plain reply, and the same as a
stream, split where the content stops and the closing events begin.
"""

import base64
import json
from dataclasses import dataclass, field

from tests.support.provider_rules import Refused


@dataclass
class Answer:
    """What the model produced, after the cap and any fault."""

    id: str
    text: str = ""
    calls: list = field(default_factory=list)  # (id or None, name, arguments as text)
    thinking: str = ""
    signature: str = ""
    finish: str = "stop"  # Or "tool_calls", "length", "refusal".
    input: int = 0  # All of it, with `cached` and `written`.
    cached: int = 0
    written: int = 0
    output: int = 0  # All of it, with `reasoning`.
    reasoning: int = 0
    reports_usage: bool = True
    empty: bool = False
    reason: str = ""  # The protocol's own word for the ending, in place of the one for `finish`.
    more_usage: dict = field(default_factory=dict)  # Further fields of the usage,
    more: dict = field(default_factory=dict)  # and of the reply itself.

    def usage(self, key, value):
        return {key: value | self.more_usage} if self.reports_usage else {}


def sign(protocol, thinking, serial):
    signature = f"{thinking}#{protocol}{serial}"
    return base64.b64encode(signature.encode()).decode() if protocol == "gemini" else signature


def pieces(text):
    size = max(4, len(text) // 40)
    return [text[start : start + size] for start in range(0, len(text), size)]


def as_object(arguments):
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return None


def named(key, id):
    return {} if id is None else {key: id}


def write_chat(request, a):
    head = {"id": a.id, "created": 1, "model": request.model, **a.more}
    details = {"cached_tokens": a.cached, "cache_write_tokens": a.written}
    usage = {"prompt_tokens": a.input, "completion_tokens": a.output, "total_tokens": a.input + a.output}
    usage |= {"prompt_tokens_details": details, "completion_tokens_details": {"reasoning_tokens": a.reasoning}}
    key, finish = ("refusal", "stop") if a.finish == "refusal" else ("content", a.reason or a.finish)
    message = {"role": "assistant", "content": None, key: a.text or None}
    deltas = [{"role": "assistant", "content": ""}]
    if a.thinking:
        message["reasoning_content"] = a.signature
        deltas += [{"reasoning_content": piece} for piece in pieces(a.signature)]
    deltas += [{key: piece} for piece in pieces(a.text)]
    for index, (id, name, arguments) in enumerate(a.calls):
        call = {**named("id", id), "type": "function"}
        message.setdefault("tool_calls", []).append(call | {"function": {"name": name, "arguments": arguments}})
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": name, "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in pieces(arguments)]

    def chunk(delta=None, finish=None):
        choices = [] if delta is None or a.empty else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return head | {"object": "chat.completion.chunk", "choices": choices}

    ending = [chunk({}, finish)]
    if a.reports_usage and request.body.get("stream_options", {}).get("include_usage"):
        ending.append(chunk() | a.usage("usage", usage))
    choices = [] if a.empty else [{"index": 0, "message": message, "finish_reason": finish}]
    body = head | {"object": "chat.completion", "choices": choices, **a.usage("usage", usage)}
    return body, [chunk(delta) for delta in deltas], [*ending, "[DONE]"]


def write_responses(request, a):
    head = {"id": a.id, "object": "response", "created_at": 1, "model": request.model, "error": None, **a.more}
    items, events = [], [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]

    def add(item, blank, kind="", text="", part=None):
        at = {"output_index": len(items)}
        events.append({"type": "response.output_item.added", "item": item | blank, **at})
        inside = at | {"item_id": item["id"]} | ({"content_index": 0} if part else {})
        if part:
            events.append({"type": "response.content_part.added", "part": part, **inside})
        events.extend({"type": f"response.{kind}.delta", "delta": piece, **inside} for piece in pieces(text))
        events.append({"type": "response.output_item.done", "item": item, **at})
        items.append(item)

    status = "incomplete" if a.finish == "length" or a.reason else "completed"
    if a.thinking:
        summary = [{"type": "summary_text", "text": a.thinking}]
        item = {"type": "reasoning", "id": f"rs_{a.id}", "summary": summary, "encrypted_content": a.signature}
        add(item, {"encrypted_content": None, "summary": []}, "reasoning_summary_text", a.thinking)
    if a.text:
        kind, key = ("refusal", "refusal") if a.finish == "refusal" else ("output_text", "text")
        part = {"type": kind, key: a.text} | ({"annotations": []} if key == "text" else {})
        item = {"type": "message", "id": f"msg_{a.id}", "role": "assistant", "status": status, "content": [part]}
        add(item, {"content": []}, kind, a.text, part | {key: ""})
    for index, (id, name, arguments) in enumerate(a.calls):
        item = {"type": "function_call", "id": f"fc_{a.id}_{index}", **named("call_id", id), "name": name}
        add(item | {"arguments": arguments, "status": status}, {"arguments": ""}, "function_call_arguments", arguments)
    usage = {"input_tokens": a.input, "output_tokens": a.output, "total_tokens": a.input + a.output}
    usage["input_tokens_details"] = {"cached_tokens": a.cached, "cache_write_tokens": a.written}
    usage["output_tokens_details"] = {"reasoning_tokens": a.reasoning}
    body = head | {"status": status, "output": items, **a.usage("usage", usage)}
    body["incomplete_details"] = {"reason": a.reason or "max_output_tokens"} if status == "incomplete" else None
    return body, events, [{"type": f"response.{status}", "response": body}]


def write_anthropic(request, a):
    head = {"id": a.id, "type": "message", "role": "assistant", "model": request.model, "stop_sequence": None}
    usage = {"input_tokens": a.input - a.cached - a.written, "output_tokens": a.output}
    usage |= {"cache_read_input_tokens": a.cached, "cache_creation_input_tokens": a.written}
    start = head | {"content": [], "stop_reason": None, **a.usage("usage", usage | {"output_tokens": 1})}
    blocks, events = [], [{"type": "message_start", "message": start}, {"type": "ping"}]

    def add(block, blank, deltas):
        at = {"index": len(blocks)}
        events.append({"type": "content_block_start", "content_block": block | blank, **at})
        events.extend({"type": "content_block_delta", "delta": delta, **at} for delta in deltas)
        events.append({"type": "content_block_stop", **at})
        blocks.append(block)

    if a.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(a.thinking)]
        deltas.append({"type": "signature_delta", "signature": a.signature})
        block = {"type": "thinking", "thinking": a.thinking, "signature": a.signature}
        add(block, {"thinking": "", "signature": ""}, deltas)
    if a.text:
        add({"type": "text", "text": a.text}, {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(a.text)])
    for id, name, arguments in a.calls:
        block = {"type": "tool_use", **named("id", id), "name": name, "input": as_object(arguments) or {}}
        add(block, {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces(arguments)])
    reason = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "refusal": "refusal"}[a.finish]
    reason = a.reason or reason
    output = {"output_tokens": a.output, "output_tokens_details": {"thinking_tokens": a.reasoning}}
    last = {"type": "message_delta", "delta": {"stop_reason": reason}, **a.usage("usage", output)}
    body = head | {"content": blocks, "stop_reason": reason, **a.usage("usage", usage | output)}
    return body, events, [last, {"type": "message_stop"}]


def write_gemini(request, a):
    reason = a.reason or {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(a.finish, "STOP")
    calls = [{"functionCall": {**named("id", id), "name": name, "args": as_object(text)}} for id, name, text in a.calls]
    if any(call["functionCall"]["args"] is None for call in calls):  # Gemini never sends part of a call.
        capped = a.finish == "length" and request.fault != "cut-arguments"
        calls, reason = [], reason if capped else "MALFORMED_FUNCTION_CALL"
    thoughts = [{"text": a.thinking, "thought": True}] if a.thinking else []
    whole, split = [{"text": a.text}] if a.text else [], [{"text": piece} for piece in pieces(a.text)]
    if a.thinking:
        for part in calls[:1] or whole + split[-1:]:
            part["thoughtSignature"] = a.signature
    usage = {"promptTokenCount": a.input, "totalTokenCount": a.input + a.output}
    counts = {"candidatesTokenCount": a.output - a.reasoning, "thoughtsTokenCount": a.reasoning}
    usage |= {key: count for key, count in (counts | {"cachedContentTokenCount": a.cached}).items() if count}

    def response(parts, usage, **ending):
        candidate = ({"content": {"role": "model", "parts": parts}} if parts else {}) | ending
        head = {"responseId": a.id, "modelVersion": request.model, **a.usage("usageMetadata", usage)}
        return head | {"candidates": [] if a.empty else [candidate]}

    events = [response([part], {"promptTokenCount": a.input}) for part in thoughts + split + calls]
    body = response(thoughts + whole + calls, usage, finishReason=reason)
    return body, events, [response([], usage, finishReason=reason)]


WRITERS = {"chat": write_chat, "responses": write_responses, "anthropic": write_anthropic, "gemini": write_gemini}


def error_body(protocol, error):
    fields = {"message": error.message, **error.extra}
    if protocol == "anthropic":
        kinds = {400: "invalid_request", 401: "authentication", 402: "billing", 404: "not_found", 429: "rate_limit"}
        return {"type": "error", "error": {"type": kinds.get(error.status, "api") + "_error", **fields}}
    if protocol == "gemini":
        kinds = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        return {"error": {"code": error.status, "status": kinds.get(error.status, "UNAVAILABLE"), **fields}}
    kind = "server_error" if error.status >= 500 else "requests" if error.status == 429 else "invalid_request_error"
    return {"error": {"type": kind, "param": None, "code": error.code, **fields}}


def error_event(protocol, error):
    if protocol == "responses":
        return {"type": "error", "code": "server_error", "message": error.message, "param": None}
    return error_body(protocol, error)


def sse(protocol, event):
    data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
    name = f"event: {event['type']}\n" if protocol in ("responses", "anthropic") else ""
    return (f"{name}data: {data}" + ("\r\n\r\n" if protocol == "gemini" else "\n\n")).encode()


def quota_spent(protocol):
    message = "You exceeded your current quota, please check your plan and billing details."
    if protocol == "anthropic":
        return Refused(message, 402)
    if protocol == "gemini":
        violations = [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]
        failure = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": violations}
        retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1s"}
        return Refused(message, 429, details=[failure, retry])
    return Refused(message, 429, "insufficient_quota", type="insufficient_quota")


def prompt_too_long(protocol, tokens, window):
    messages = {
        "chat": f"This model's maximum context length is {window} tokens. However, your messages "
        f"resulted in {tokens} tokens. Please reduce the length of the messages.",
        "responses": "Your input exceeds the context window of this model. Please adjust your input and try again.",
        "anthropic": f"prompt is too long: {tokens} tokens > {window} maximum",
        "gemini": f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).",
    }
    return Refused(messages[protocol], code="context_length_exceeded")


def cap_too_large(protocol, cap, most):
    messages = {
        "chat": f"max_tokens is too large: {cap}. This model supports at most {most} completion tokens, "
        f"whereas you provided {cap}.",
        "responses": f"Invalid 'max_output_tokens': integer above maximum value. Expected a value <= {most}, "
        f"but got {cap} instead.",
        "anthropic": f"max_tokens: {cap} > {most}, which is the maximum allowed number of output tokens for this model",
        "gemini": f"Unable to submit request because it has a maxOutputTokens value of {cap} but the supported "
        f"range is from 1 (inclusive) to {most + 1} (exclusive).",
    }
    return Refused(messages[protocol], code="invalid_value")
