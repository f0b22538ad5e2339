"""What a row of the timeline shows when it is opened: blocks of masked text, each with a label."""

import json
from typing import Any

from surefoot.journal.log import Effect, Log
from surefoot.journal.store import StoredRun
from surefoot.types import Json, Usage, text_of


def details(stored: StoredRun, address: str, *, whole: bool) -> Json:
    """`earlier` counts the messages of a request that are left out unless `whole` is set. The run's address is ""."""
    log = stored.log
    if effect := log.effects.get(address):
        return _ask(log, effect, whole) if effect.kind == "ask" else _call(log, effect)
    if items := [item for item in stored.pending.values() if item["address"] == address]:
        return {"facts": ["Has not run"], "blocks": [_block("arguments", items[-1]["arguments"])]}
    return {"facts": [], "blocks": _conversation(log, address)}


def _conversation(log: Log, scope: str) -> list[Json]:
    """A scope's last request, with its reply and the tool results that came after."""
    effects = [effect for address, effect in log.effects.items() if _parent(log, address) == scope]
    last = max((n for n, effect in enumerate(effects) if effect.kind == "ask"), default=None)
    if last is None:
        return _messages([log.contents[name] for name in (() if scope else log.input.get("add", ()))])
    after = [log.contents[e.result["message"]] for e in effects[last:] if e.result and "message" in e.result]
    return _messages([*log.messages(effects[last].request), *after])


def _parent(log: Log, address: str) -> str:
    """A number that is no effect only keeps work apart, such as each model call of a skill step, and is passed over."""
    parent = address.rpartition("/")[0]
    return _parent(log, parent) if parent.rpartition("/")[2].isdigit() and parent not in log.effects else parent


def _ask(log: Log, effect: Effect, whole: bool) -> Json:
    request, result, facts = effect.request, effect.result, _facts(effect)
    messages = log.messages(request) if whole else [log.contents[name] for name in request["add"]]
    blocks = _messages(messages)
    if result:
        usage = Usage(*result["usage"])
        cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
        facts += [f"{usage.input_tokens:,} tokens in{cached}", f"{usage.output_tokens:,} out"]
        facts += [f"finish: {result['finish']}"]
        blocks += [block | {"label": "reply"} for block in _messages([log.contents[result["message"]]])]
        blocks += [_block("discarded by a steering rule", result["discarded"])] if result.get("discarded") else []
    if tools := request.get("tools"):
        facts.append(f"tools: {', '.join(tool['name'] for tool in log.contents[tools])}")
    return {"facts": facts, "blocks": blocks + _error(effect), "earlier": 0 if whole else request.get("keep", 0)}


def _call(log: Log, effect: Effect) -> Json:
    """A tool call or a record."""
    result = effect.result or {}
    blocks = [_block("arguments", effect.request["arguments"])] if "arguments" in effect.request else []
    if effect.rewritten:
        blocks.append(_block("changed to", effect.rewritten))
    if "message" in result:
        message = log.contents[result["message"]]
        blocks.append(_block("error" if message.get("is_error") else "result", text_of(message)))
    elif "value" in result:
        blocks.append(_block("result", result["value"]))
    return {"facts": _facts(effect), "blocks": blocks + _error(effect)}


def _facts(effect: Effect) -> list[str]:
    facts = [f"address {effect.address}"]
    if effect.attempts > 1:
        facts.append(f"{effect.attempts} attempts")
    if effect.spend.estimates:
        facts.append("cost is an estimate")
    if decision := effect.decision:
        facts.append(f"{decision['verdict']} by {decision['by'] or 'someone'}")
    return facts


def _error(effect: Effect) -> list[Json]:
    return [_block("error", f"{effect.error['type']}: {effect.error['message']}")] if effect.error else []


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
