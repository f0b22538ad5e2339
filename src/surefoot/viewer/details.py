"""What a row of the timeline shows when it is opened: blocks of masked text, each with a label."""

import json
from typing import Any

from surefoot.journal.address import Address
from surefoot.journal.tree import Node
from surefoot.journal.view import EffectView, RunView
from surefoot.types import Json, text_of


def details(run: RunView, address: str, *, whole: bool) -> Json:
    """`earlier` counts the messages of a request that are left out unless `whole` is set. The run's address is ""."""
    node = run.tree.get(Address(address)) or Node(Address(address))
    if node.effect:
        view = EffectView(node.effect, run.log)
        return _ask(view, whole) if node.role == "ask" else _call(view)
    if node.items:
        return {"facts": ["Has not run"], "blocks": [_block("arguments", node.items[-1].arguments)]}
    return {"facts": [], "blocks": _messages(run.messages(node))}


def _ask(view: EffectView, whole: bool) -> Json:
    request, log, facts = view.effect.request, view.log, _facts(view)
    blocks = _messages(log.messages(request) if whole else [log.contents[name] for name in request["add"]])
    if view.message and (usage := view.usage):
        cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
        facts += [f"{usage.input_tokens:,} tokens in{cached}", f"{usage.output_tokens:,} out", f"finish: {view.finish}"]
        blocks += [block | {"label": "reply"} for block in _messages([view.message])]
        blocks += [_block("discarded by a steering rule", view.discarded)] if view.discarded else []
    if view.tools_offered:
        facts.append(f"tools: {', '.join(view.tools_offered)}")
    return {"facts": facts, "blocks": blocks + _error(view), "earlier": 0 if whole else request.get("keep", 0)}


def _call(view: EffectView) -> Json:
    """A tool call or a record."""
    effect = view.effect
    blocks = [_block("arguments", effect.request["arguments"])] if "arguments" in effect.request else []
    if effect.rewritten:
        blocks.append(_block("changed to", effect.rewritten))
    if effect.result:
        blocks.append(_block("error" if view.status == "failed" else "result", view.result))
    return {"facts": _facts(view), "blocks": blocks + _error(view)}


def _facts(view: EffectView) -> list[str]:
    effect = view.effect
    facts = [f"address {effect.address}"]
    if effect.attempts > 1:
        facts.append(f"{effect.attempts} attempts")
    if effect.spend.estimates:
        facts.append("cost is an estimate")
    if decision := effect.decision:
        facts.append(f"{decision['verdict']} by {decision['by'] or 'someone'}")
    return facts


def _error(view: EffectView) -> list[Json]:
    return [_block("error", view.error)] if view.error else []


def _messages(messages: list[Json]) -> list[Json]:
    blocks = []
    for message in messages:
        parts = message["content"] if isinstance(message.get("content"), list) else []
        # Attachments are only named: showing one could mean fetching it.
        media = ["[image]" if "image_url" in part else "[file]" for part in parts if "text" not in part]
        calls = ["→ {name} {arguments}".format_map(call["function"]) for call in message.get("tool_calls") or ()]
        text = "\n".join(filter(None, [text_of(message), *media, *calls]))
        blocks.append(_block("error" if message.get("is_error") else message["role"], text))
    return blocks


def _block(label: str, value: Any) -> Json:
    return {
        "label": label,
        "text": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2),
    }
