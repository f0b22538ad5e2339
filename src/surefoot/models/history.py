"""Taking in messages as OpenAI's SDK gives them and as applications keep them."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, cast

from pydantic_core import to_json

from surefoot.errors import UsageError
from surefoot.types import Json, Message

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {"developer": "system", "function": "tool"}
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def accept_history(messages: Any, what: str = "message_history") -> list[Message]:
    """A list of messages in our own shape. None is an empty one. Raises UsageError, naming `what` and the index."""
    if messages is None:
        return []
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise UsageError(f"{what} must be a list of messages, not a {type(messages).__name__}.")
    accepted = []
    unanswered = []  # The ids of the latest calls that have no result yet.
    for index, given in enumerate(messages):
        try:
            message = accept_message(given)
        except UsageError as error:
            raise UsageError(f"{what}[{index}]: {error}") from None
        if message["role"] != "tool":
            unanswered = [call["id"] for call in message.get("tool_calls", ())]
        elif unanswered and not message["tool_call_id"]:  # The older `function` messages have none.
            message = {**message, "tool_call_id": unanswered.pop(0)}
        elif message["tool_call_id"] in unanswered:
            unanswered.remove(message["tool_call_id"])
        accepted.append(message)
    return accepted


def accept_message(given: Any) -> Message:
    """A dict or an SDK's object, of Chat Completions or Responses, as a Message.

    The one given is never changed, and is itself returned if it has that shape already. Keys of the application's own
    are kept.
    """
    if type(given) is dict and len(given) == 2 and given.get("role") == "user" and type(given.get("content")) is str:
        return cast(Message, given)  # The usual task.
    message = _from_responses_item(_fields(given, "A message"))
    role = message.get("role")
    if not isinstance(role, str) or role not in _ROLES:
        raise UsageError(f"A message must be a dict whose role is one of {', '.join(_ROLES)}, not {role!r:.40}.")
    role = _ROLES[role]
    message["role"] = role
    content = _content(message.get("content"), role)
    spoken = _fields(message.pop("audio", {}), "A message's audio").get("transcript")
    for text in filter(None, (message.pop("refusal", None), spoken)):
        if isinstance(content, list):
            content = [*content, {"type": "text", "text": str(text)}]
        else:
            content = f"{content}\n{text}" if content else str(text)

    listed = message.pop("tool_calls", [])
    if not isinstance(listed, list | tuple):
        raise UsageError("A message must be given its tool_calls as a list.")
    older = [{"function": message.pop("function_call")}] if "function_call" in message else []
    if calls := [_call(call) for call in (*listed, *older)]:
        if role != "assistant":
            raise UsageError(f"A message must be the assistant's to have tool calls, but this one's role is {role}.")
        message["tool_calls"] = calls
    if role == "tool":
        if content is None and not message.keys() & {"tool_call_id", "name"}:
            raise UsageError("A message must be given content and a tool_call_id if its role is tool.")
        message["tool_call_id"] = str(message.get("tool_call_id", ""))
    message["content"] = "" if content is None and not calls else content
    is_unchanged = isinstance(given, dict) and message == given
    return cast(Message, given if is_unchanged else message)


def _fields(value: Any, what: str) -> Json:
    """A new dict, without the nulls that SDKs write for what a message does not have."""
    if not isinstance(value, Mapping):
        if not hasattr(value, "model_dump"):
            raise UsageError(f"{what} must be a dict or an object of OpenAI's SDK, not a {type(value).__name__}.")
        value = value.model_dump(mode="json", warnings=False)
    return {key: field for key, field in value.items() if field is not None}


def _from_responses_item(item: Json) -> Json:
    """In the Responses API, calls, results and reasoning are items of their own, with no role."""
    kind = None if "role" in item else item.get("type")
    if kind in ("function_call", "custom_tool_call"):
        key = "function" if kind == "function_call" else "custom"
        return {"role": "assistant", "tool_calls": [{"id": item.get("call_id"), key: item}]}
    if kind in ("function_call_output", "custom_tool_call_output"):
        return {"role": "tool", "tool_call_id": item.get("call_id", ""), "content": item.get("output")}
    if kind == "reasoning":  # Only the response that made it can use it.
        return {"role": "assistant"}
    return item


def _content(content: Any, role: str) -> str | list[Json] | None:
    if content is None or isinstance(content, str):
        return content
    if role == "tool" and not (isinstance(content, list | tuple) and content and all(map(_is_part, content))):
        return _json_text(content)  # The tool's data, as the application got it.
    if not isinstance(content, list | tuple):
        raise UsageError("A message must be a dict whose content is text or a list of parts.")
    return [_part(part) for part in content]


def _is_part(part: Any) -> bool:
    try:
        return not isinstance(part, str) and bool(_part(part))
    except UsageError:
        return False


def _part(given: Any) -> Json:
    if isinstance(given, str):
        return {"type": "text", "text": given}
    part = _fields(given, "A content part")
    kind = str(part.get("type"))
    if kind in _TEXT_PARTS and isinstance(text := part.get(_TEXT_PARTS[kind]), str):
        return part if kind == "text" else {"type": "text", "text": text}
    if kind in ("image_url", "input_image"):
        image = part.get("image_url", {})
        image = _fields({"url": image, "detail": part.get("detail")} if isinstance(image, str) else image, "An image")
        if isinstance(image.get("url"), str):
            return (part if kind == "image_url" else {}) | {"type": "image_url", "image_url": image}
    if kind == "input_file":
        file = {"filename": part.get("filename"), "file_data": part.get("file_data", part.get("file_url"))}
        part = {"type": "file", "file": file}
        kind = "file"
    if kind == "file" and isinstance((file := _fields(part.get("file", {}), "A file")).get("file_data"), str):
        return part | {"file": file}
    raise UsageError(
        f"A message must be made of text parts, image_url parts with a url and file parts with file_data. "
        f"A part of type {kind:.40} is none of these."
    )


def _call(given: Any) -> Json:
    call = _fields(given, "A tool call")
    function = _fields(call.get("function", call.get("custom", {})), "A tool call's function")
    if not isinstance(name := function.get("name"), str):
        raise UsageError(
            "A message must be given tool calls like {'id': ..., 'function': {'name': ..., 'arguments': ...}}."
        )
    arguments = {"input": function.get("input", "")} if call.pop("custom", None) else function.get("arguments", {})
    arguments = arguments if isinstance(arguments, str) else _json_text(arguments)
    # A call with no id gets one, and a result with none answers the first call that is still open.
    id = str(call.get("id", "")) or f"call_{hashlib.sha256(ascii((name, arguments)).encode()).hexdigest()[:12]}"
    return call | {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _json_text(value: Any) -> str:
    try:
        return to_json(value, inf_nan_mode="strings").decode()
    except ValueError as error:
        raise UsageError(f"A message must be JSON data: {error}.") from None
