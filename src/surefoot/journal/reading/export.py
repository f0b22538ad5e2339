"""A run as a JSON Lines file: a header, each effect after the messages that it adds, and the end.

Effects are in address order and carry no times, so that two runs of the same code differ as little as they can.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surefoot.config import check_labels
from surefoot.errors import JournalError
from surefoot.journal.codec import digest, encode
from surefoot.journal.log import format_1, format_2
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Input, Result, StoredRequest
from surefoot.journal.log.folding import Log, content_ids, whole_entry
from surefoot.journal.store import StoredRun
from surefoot.types import Json, well_formed

VERSION = 3
LARGEST_FILE = 1 << 30
# What an input has to hold, by the kind of run.
_GIVEN = {
    "agent": {"add", "history", "conversation_id", "memory", "settings", "deps"},
    "skill": {"entry"},
    "block": {"deps"},
}


def export_text(stored: StoredRun) -> str:
    """The text of the file for a run. It is masked."""
    return well_formed("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in _lines(stored)))


def _lines(stored: StoredRun) -> Iterator[Json]:
    log = stored.log
    written: set[str] = set()

    def contents(*parts: StoredRequest | Result | Input | None) -> Iterator[Json]:
        for name in (name for part in parts for name in content_ids(part)):
            if name not in written:
                written.add(name)
                body = log.contents[name]
                origin = getattr(body, "origin", None) or log.origins.get(name)
                yield {"type": "content", "id": name, "origin": origin, "body": body, "check": _checksum(body)}

    row = stored.row
    yield {"format": "surefoot-run", "version": VERSION, "run_id": row.id, "agent": row.agent, "labels": row.labels}
    yield from contents(log.input)
    private = ("task_key", "submission", "submitted_to", "launch")
    # A conversation's id may be personal, and a replay has no use for it.
    yield {k: v for k, v in log.input.items() if k not in private} | {"conversation_id": None}
    for address in sorted(log.effects, key=lambda address: address.order):
        effect = log.effects[address]
        yield from contents(effect.request, effect.result)
        spent = {"spend": effect.spend.row()} if any(effect.spend.row()) else {}
        yield {**whole_entry(effect), **spent}
    for change in log.changes:
        yield {**change, "at": 0}
    answer = (log.end.get("result") or {}).get("text")
    yield {"type": "end", "status": stored.row.state(), "effects": len(log.effects), "answer": answer}


def _checksum(body: object) -> str:
    """Unlike a content's id, it stays the same if a formatter sorts the keys."""
    return digest(encode(body, sort_keys=True), 4)


def _is_intact(content: Json) -> bool:
    body = content["body"]
    if "check" in content:
        return bool(content["check"] == _checksum(body))
    # Format 1 has only the id. Surefoot never wrote sorted keys, so a formatter has, and the id says nothing.
    return digest(encode(body)) == content["id"] or encode(body) == encode(body, sort_keys=True)


def read_export(path: str | Path) -> tuple[Json, Log, str]:
    """An exported run's header, its log and the file's text. Raises `JournalError` if it is damaged."""
    text = _read_text(path)
    header: Json | None = None
    log = Log()
    requests: list[tuple[int, StoredRequest]] = []  # Those of model calls, each with the number of its line.
    last_line = 1
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not line.strip():
            continue
        last_line = number
        try:
            entry = json.loads(line)
            if header is None:
                header = _header(path, number, entry)
                continue
            _check(log, entry)
            log.add(entry)
            if entry.get("kind") == "ask":
                requests.append((number, entry["request"]))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise _damaged(path, number, _reason(error)) from None
    if header is None or not log.end or not log.input:
        raise _damaged(path, last_line, "the file stops before the run's end")
    counted = log.end.get("effects")
    if counted != len(log.effects):
        raise _damaged(path, last_line, f"it counts {counted} effects, but the file has {len(log.effects)}")
    _check_links(path, log, requests)
    format_1.fill_in(log)
    format_2.fill_in(log, header["run_id"])
    return header, log, text


def _read_text(path: str | Path) -> str:
    try:
        if Path(path).stat().st_size > LARGEST_FILE:
            raise JournalError(f"{path} is larger than the {LARGEST_FILE >> 30} GiB that an exported run may be.")
        data = Path(path).read_bytes()
    except OSError as error:
        raise JournalError(f"Cannot read the exported run {path}: {error.strerror}.") from None
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _damaged(path, data.count(b"\n", 0, error.start) + 1, "it is not UTF-8") from None


def _header(path: str | Path, number: int, entry: Any) -> Json:
    if not isinstance(entry, dict) or entry.get("format") != "surefoot-run" or type(entry.get("version")) is not int:
        raise _damaged(path, number, "it is not the header of an exported run")
    if entry["version"] > VERSION:
        raise JournalError(
            f"{path} has format version {entry['version']}, and this Surefoot reads up to {VERSION}. Upgrade Surefoot."
        )
    labels = check_labels(entry.get("labels", {}))
    return {"run_id": str(entry["run_id"]), "agent": str(entry["agent"]), "labels": labels}


def _check(log: Log, entry: Json) -> None:
    """Raise `ValueError`, with the reason, if an entry cannot follow those that the log has."""
    kind = entry["type"]
    if log.end or kind not in ("content", "input", "finished", "changed", "end"):
        raise ValueError("it does not belong there")
    if kind == "content" and not _is_intact(entry):
        raise ValueError("its content has been changed")
    if kind == "changed" and not (isinstance(entry["address"], str) and all(map(str.isprintable, entry["what"]))):
        raise ValueError("it does not say what changed")
    if kind == "input":
        _check_input(log, entry)
    if kind == "finished":
        _check_effect(log, entry)


def _check_input(log: Log, entry: Json) -> None:
    _check_contents(log, entry)
    if not entry.keys() >= _GIVEN[entry["kind"]]:
        raise ValueError("the run's input is incomplete")
    if type(entry.get("history", 0)) is not int:
        raise ValueError("history is not a number")


def _check_effect(log: Log, entry: Json) -> None:
    _check_contents(log, entry["request"])
    _check_contents(log, entry["result"])
    needed = {"ask": {"message", "finish", "usage"}, "call": {"message"}, "record": {"value"}}[entry["kind"]]
    if entry["kind"] == "call" and "value" in (entry["result"] or ()):  # A skill's recorded step.
        needed = {"value"}
    if entry["kind"] == "ask" and "add" not in entry["request"]:
        raise ValueError("its request is incomplete")
    if not isinstance(entry["address"], str) or entry["address"] in log.effects or not entry["name"]:
        raise ValueError("its address is wrong or used twice")
    if entry["result"] is not None and not entry["result"].keys() >= needed:
        raise ValueError("its result is incomplete")


def _check_contents(log: Log, part: Any) -> None:
    for name in content_ids(part):
        if name not in log.contents:
            raise ValueError(f"the line with the content {name} is missing before it")


def _check_links(path: str | Path, log: Log, requests: list[tuple[int, StoredRequest]]) -> None:
    """Raise unless each request that continues another can be followed back to a first one."""
    sound: set[str] = set()
    for number, request in requests:
        chain: set[str] = set()
        while request.get("keep") and (after := Address(request.get("after"))) not in sound:
            if after in chain or after not in log.effects or log.effects[after].kind != "ask":
                raise _damaged(path, number, "the request that it continues is missing")
            chain.add(after)
            request = log.effects[after].request
        sound |= chain


def _reason(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return "it is not JSON"
    return str(error) if type(error) is ValueError else f"{error} is missing or wrong"


def _damaged(path: str | Path, number: int, reason: str) -> JournalError:
    return JournalError(f"{path} is damaged at line {number}: {reason}. Export the run again.")
