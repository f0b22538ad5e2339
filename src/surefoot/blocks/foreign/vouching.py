"""What a framework's messages mean for the rule on outsiders' text.

The user's messages and the instructions vouch for what they name. But a framework's caller builds them as plain text,
and may have pasted an outsider's words in, or a reply of a model that has read some.
"""

import re
from collections.abc import Sequence

from surefoot.blocks.foreign.request import ForeignRequest
from surefoot.blocks.reading import note_read
from surefoot.guardrails.outsiders import halves, mark_of
from surefoot.kernel import Scope
from surefoot.types import Message, text_of

_WORD = re.compile(r"\\[nrt]|[\w@+-]+(?:\.[\w@+-]+)*")  # An address is one word, and so is an escaped line break.
_GAP = " | "  # Keeps what stood on both sides of a removed word from being read as one.


def vouch(scope: Scope, messages: Sequence[Message], *, is_nested: bool) -> None:
    """Let the user's new messages vouch, without what an outsider may have put into them.

    An agent that `is_nested` in a tool or a step may have its task from a model. There only the instructions vouch,
    and the entry that the run's skill was started with.
    """
    outsiders = _outsiders_texts(scope)
    if outsiders is None:
        return
    entry = scope.unmask(scope.run.log.input.get("entry"))
    for message in messages:
        text = text_of(message)
        if is_nested and message["role"] == "user":
            text = entry if isinstance(entry, str) and entry in text else ""
        if text:
            note_read(scope, _without(text, outsiders), trusted=True)


def note_earlier_outsiders(scope: Scope, prompt: ForeignRequest) -> None:
    """A history from before this run may hold the result of a tool that is `untrusted`."""
    if scope.run.provenance.outsider or not prompt.untrusted:
        return
    names: dict[str, str] = {}
    for message in prompt.messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        if message["role"] == "tool" and names.get(message["tool_call_id"]) in prompt.untrusted:
            note_read(scope, text_of(message), trusted=False)


def _outsiders_texts(scope: Scope) -> list[str] | None:
    """All that outsiders have written in the run. None if a model has replied too, and so may have reworded it."""
    run = scope.run
    if not run.provenance.outsider:
        return []
    texts = []
    for body in run.log.contents.values():
        if not (isinstance(body, dict) and "role" in body):
            continue
        if body["role"] == "assistant":
            return None
        author = mark_of(body).get("by")
        if author == "outsider":
            texts.append(text_of(body))
        elif author == "user and outsider":
            texts.append(halves(body)[1])
    return scope.unmask(texts)


def _without(text: str, outsiders: Sequence[str]) -> str:
    """A text without the outsiders' texts. Of one that it does not quote whole, each word is taken out."""
    words: set[str] = set()
    for theirs in filter(None, map(str.strip, outsiders)):
        if theirs in text:
            text = text.replace(theirs, _GAP)
        else:
            words.update(_WORD.findall(theirs.casefold()))
    if not words:
        return text
    return _WORD.sub(lambda word: _GAP if word[0].casefold() in words else word[0], text)
