"""The one place that makes any transcript valid for a provider, on its way out. What is stored stays as it was."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from surefoot.models.history import accept_message
from surefoot.models.providers.content import CONTINUE, EMPTY, files_of, parts_of, text_part
from surefoot.models.tool_schemas import PORTABLE_NAME, with_portable_characters
from surefoot.types import Json, Message, Sealed, result_message

_NO_RESULT = "Error: This call has no recorded result. It may or may not have run."
_STRAY_RESULT = "[Not from the user: the result of an earlier tool call]"
_STRAY_FILES = "[Not from the user: the files of the message before]"
_GO_ON: Message = {"role": "user", "content": CONTINUE}
_is_portable = lru_cache(512)(PORTABLE_NAME.fullmatch)  # The same few tools are called again and again.


def sendable(messages: Sequence[Any]) -> tuple[Sequence[Any], set[str]]:
    """The messages as providers take them, and the ids of their calls. A mended copy says all that they say."""
    start, ids = _checked_before(messages)
    whole = list(messages)
    is_sealed = True
    for index in range(start, len(whole)):
        if type(whole[index]) is not Sealed:
            whole[index] = accept_message(whole[index])
            is_sealed = False
    if not _is_valid(whole, start, ids):
        ids = set()
        return _mended(whole, ids), ids
    if whole and is_sealed:  # Leave a note on the last message, so that the next request checks only what it adds.
        whole[-1].checked = (whole[:-1], ids)
        if whole[-1]["role"] == "user" and start < len(whole) - 1:  # The next turn shares only the history.
            whole[-2].checked = (whole[:-2], ids.copy())
    return whole, ids


def _checked_before(messages: Sequence[Any]) -> tuple[int, set[str]]:
    """How many of the first messages an earlier request found valid, and the ids of their calls.

    The note is taken off its message, so that notes do not pile up, and no two requests share its set.
    """
    index = len(messages)
    for message in reversed(messages):
        index -= 1
        if getattr(message, "checked", None):
            note = vars(message).pop("checked", None)  # Another thread may have taken it first.
            if note and note[0] == messages[:index]:
                return index + 1, note[1]
            break
    return 0, set()


def _is_valid(messages: list[Any], start: int, ids: set[str]) -> bool:
    """Whether providers take the messages from `start` on as they are. The ids of their calls are added to `ids`."""
    waiting: set[str] = set()
    for index in range(start, len(messages)):
        message = messages[index]
        if message["role"] == "tool":
            id = message["tool_call_id"]
            if id not in waiting:
                return False
            waiting.remove(id)
            continue
        content = message.get("content")
        calls = message.get("tool_calls")
        # Most messages are plain text or plain calls, and need no closer look.
        is_plain = content.strip() if type(content) is str else content is None and calls
        if waiting or (not is_plain and (_is_blank(message) or _stray_files(message))):
            return False
        if index and "provider_data" in message and _needs_own_turn(message, messages[index - 1]):
            return False
        for call in calls or ():
            id = call["id"]
            if not id or id in ids or not _is_portable(call["function"]["name"]):
                return False
            ids.add(id)
            waiting.add(id)
    return not waiting and (not messages or messages[-1]["role"] != "system" or _has_more_than_system(messages))


def _has_more_than_system(messages: list[Any]) -> bool:
    return any(message["role"] != "system" for message in messages)


def _mended(messages: list[Any], ids: set[str]) -> list[Any]:
    """A copy in which each call has an id of its own and a result right after it, and no message is blank.

    The ids of its calls are added to `ids`.
    """
    mended: list[Any] = []
    # For each message with calls that are still open: their ids as given, each with the place kept for its result.
    waiting: list[list[tuple[str, int]]] = []
    for message in messages:
        if message["role"] == "tool":
            if (place := _take_place(waiting, message["tool_call_id"])) is None:
                mended.append(_as_user(_STRAY_RESULT, _parts(message)))
            else:
                id = mended[place]["tool_call_id"]
                mended[place] = message if id == message["tool_call_id"] else {**message, "tool_call_id": id}
            continue
        if _is_blank(message):
            if message["role"] == "user":
                mended.append({**message, "content": EMPTY})
            continue
        if files := _stray_files(message):
            message = {**message, "content": [part for part in message["content"] if part["type"] == "text"]}
        given = message.get("tool_calls") or []
        calls = [_valid_call(call, ids) for call in given]
        if mended and _needs_own_turn(message, mended[-1]):
            mended.append(_GO_ON)
        if not _is_blank(message):
            mended.append(message if calls == given else {**message, "tool_calls": calls})
        if calls:
            waiting.append([(call["id"], place) for place, call in enumerate(given, len(mended))])
            mended += [result_message(call["id"], _NO_RESULT, failed=True) for call in calls]
        if files:
            mended.append(_as_user(_STRAY_FILES, files))
    return mended if _has_more_than_system(mended) else [*mended, _GO_ON]


def _take_place(waiting: list[list[tuple[str, int]]], id: str) -> int | None:
    """Where a result belongs: with the latest message that has an open call of this id."""
    for turn in reversed(range(len(waiting))):
        for index, (open_id, place) in enumerate(waiting[turn]):
            if id in (open_id, ""):
                del waiting[turn][index]
                if not waiting[turn]:
                    del waiting[turn]
                return place
    return None


def _valid_call(call: Json, ids: set[str]) -> Json:
    """The call with a name that providers take, and an id that is not yet in `ids`."""
    id = call["id"]
    while not id or id in ids:
        id = f"{id or 'call'}_{len(ids)}"
    ids.add(id)
    name = with_portable_characters(call["function"]["name"])[:64]
    return call | {"id": id, "function": call["function"] | {"name": name}}


def _parts(message: Any) -> list[Json]:
    content = message.get("content") or []
    return [text_part(content)] if isinstance(content, str) else content


def _is_blank(message: Any) -> bool:
    if message.get("tool_calls") or (message["role"] == "assistant" and message.get("provider_data")):
        return False
    return not parts_of(message.get("content"))


def _stray_files(message: Any) -> list[Json]:
    """Providers take images and files only from the user and from tools."""
    return [] if message["role"] == "user" else files_of(message.get("content"))


def _needs_own_turn(message: Any, before: Any) -> bool:
    """Providers join neighbouring replies into one turn, and signed reasoning has to open its turn."""
    return bool(message["role"] == before["role"] == "assistant" and message.get("provider_data"))


def _as_user(note: str, parts: list[Json]) -> Message:
    if all(part["type"] == "text" for part in parts):
        return {"role": "user", "content": "\n".join([note, *(part["text"] for part in parts)])}
    return {"role": "user", "content": [text_part(note), *parts]}
