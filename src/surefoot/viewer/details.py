"""What a row of the timeline shows when it is opened: blocks of masked text, each with a label."""

import json
from typing import NotRequired, TypedDict

from pydantic import BaseModel

from surefoot.callers import Caller
from surefoot.journal.log.address import Address
from surefoot.journal.reading.tree import Node
from surefoot.journal.reading.view import EffectView, RunView
from surefoot.types import Json, text_of
from surefoot.viewer.access import load_run


class TextBlock(TypedDict):
    """A message, a call's arguments or its result, under its label."""

    label: str
    text: str


class Details(TypedDict):
    """What an opened row shows: a line of facts, and blocks of text."""

    facts: list[str]
    blocks: list[TextBlock]
    earlier: NotRequired[int]  # How many messages of a request are left out.


class DetailsQuery(BaseModel):
    """Which row has been opened."""

    run: str
    address: str = ""  # Of the row. The run's own is "".
    whole: bool = False  # All the messages of a request, and not only those that it added.


async def details(caller: Caller, given: DetailsQuery) -> Details:
    """The details of one row. Raises ViewerRefusal if the caller has no such run."""
    return _details(RunView(await load_run(caller, given.run)), given.address, whole=given.whole)


def _details(run: RunView, address: str, *, whole: bool) -> Details:
    node = run.tree.get(Address(address)) or Node(Address(address))
    if node.effect:
        view = EffectView(node.effect, run.log)
        return _ask(view, run.sent_back.get(node.address), whole) if node.role == "ask" else _call(view, node)
    if node.items:
        item = node.items[-1]
        changed = [] if item.void or item.edited is None else [_block("changed to", item.edited)]
        return {"facts": ["Has not run"], "blocks": [_block("arguments", item.arguments), *changed]}
    blocks = _messages(run.messages(node)) + _error(run.step_error(node.address))
    is_plain = node.address in run.log.steps and node.address not in run.tree
    return {"facts": ["Plain code, whose value is not stored"] if is_plain else [], "blocks": blocks}


def _ask(view: EffectView, feedback: str | None, whole: bool) -> Details:
    """A model call."""
    request = view.effect.request
    log = view.log
    facts = _facts(view)
    blocks = _messages(log.messages(request) if whole else [log.contents[name] for name in request["add"]])
    if view.message and (usage := view.usage):
        cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
        facts += [f"{usage.input_tokens:,} tokens in{cached}", f"{usage.output_tokens:,} out", f"finish: {view.finish}"]
        blocks += [_block("reply", block["text"]) for block in _messages([view.message])]
        if feedback:
            blocks.append(_block("discarded by a steering rule" if view.discarded else "sent back", feedback))
    if view.tools_offered:
        facts.append(f"tools: {', '.join(view.tools_offered)}")
    return {"facts": facts, "blocks": blocks + _error(view.error), "earlier": 0 if whole else request.get("keep", 0)}


def _call(view: EffectView, node: Node) -> Details:
    """A tool call or a record."""
    effect = view.effect
    facts = _facts(view)
    blocks = [_block("arguments", effect.request["arguments"])] if "arguments" in effect.request else []
    if effect.rewritten is not None:
        blocks.append(_block("changed to", effect.rewritten))
    if node.items and node.items[-1].prompt:
        blocks.append(_block("question", node.items[-1].prompt))
    if effect.result:
        blocks.append(_block("error" if view.status == "failed" else "result", view.result))
    elif effect.returned and "wait" not in effect.returned:
        blocks.append(_block("returned", effect.returned["text"]))
    elif effect.was_cut_off:
        facts.insert(0, "Has started, and no result is recorded")
    return {"facts": facts, "blocks": blocks + _error(view.error)}


def _facts(view: EffectView) -> list[str]:
    effect = view.effect
    facts = [f"address {effect.address}"]
    if effect.attempts > 1:
        facts.append(f"{effect.attempts} attempts")
    if effect.spend.estimates:
        facts.append("cost is an estimate")
    if view.guard:
        facts.append(f"blocked by the guard {view.guard}")
    return facts


def _error(error: str | None) -> list[TextBlock]:
    return [_block("error", error)] if error else []


def _messages(messages: list[Json]) -> list[TextBlock]:
    blocks = []
    for message in messages:
        parts = message["content"] if isinstance(message.get("content"), list) else []
        # Attachments are only named: showing one could mean fetching it.
        media = ["[image]" if "image_url" in part else "[file]" for part in parts if "text" not in part]
        calls = ["→ {name} {arguments}".format_map(call["function"]) for call in message.get("tool_calls") or ()]
        text = "\n".join(filter(None, [text_of(message), *media, *calls]))
        blocks.append(_block("error" if message.get("is_error") else message["role"], text))
    return blocks


def _block(label: str, value: object) -> TextBlock:
    return {
        "label": label,
        "text": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2),
    }
