"""The guard of personal data."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from inspect import iscoroutinefunction
from math import isfinite
from operator import index
from typing import Any

from surefoot.errors import GuardrailBlockedError, UsageError
from surefoot.guardrails.context import active, masking_into
from surefoot.guardrails.detectors.fields import Fields
from surefoot.guardrails.detectors.known import KnownValues, pieces
from surefoot.guardrails.detectors.pii import KINDS, find_pii, unfinished_length
from surefoot.guardrails.pattern import (
    KEY_OUTSIDE_RUNS,
    PatternGuard,
    Swap,
    checked_choice,
    find_fragments,
    is_media,
    said_in,
)
from surefoot.guardrails.placeholders import INT_CARD, NUMBER, kind_named
from surefoot.guardrails.text import IS_KEY, Span, blank, merged, regex, splice, unescape, walk
from surefoot.guardrails.vault import Vault
from surefoot.types import Message, Reply

Detector = Callable[[str], Iterable[Span]]


class PIIGuard(PatternGuard):
    """A guard of personal data, in what a model is sent and in what it answers.

    What a field or a detector gives away is also found from then on, wherever it stands as whole words.

    Args:
        action: mask, which tools and the caller see undone; redact; block; or warn.
        kinds: Any of email, phone, card, iban, ssn and ip. The default is all but ip.
        fields: The keys whose values are personal, such as "first_name".
        detectors: Functions from a text to `(start, end, kind)` spans. They run in a thread.

    Raises:
        UsageError: If one of these is unknown or of the wrong type.
    """

    name = "pii"

    def __init__(
        self,
        action: str = "mask",
        kinds: Iterable[str] | None = None,
        *,
        fields: Iterable[str] = (),
        detectors: Iterable[Detector] = (),
    ) -> None:
        self.action = checked_choice(action, "PIIGuard action", ("mask", "redact", "block", "warn"))
        kinds = KINDS[:-1] if kinds is None else _several(kinds)
        self.kinds = frozenset(checked_choice(str(kind).lower(), "kind of personal data", KINDS) for kind in kinds)
        self.fields: tuple[str, ...] = _several(fields)
        self.detectors: tuple[Detector, ...] = _several(detectors)
        self._only_patterns = not (self.fields or self.detectors)
        if not self.kinds and self._only_patterns:
            raise UsageError(f"PIIGuard needs at least one kind. Choose from: {', '.join(KINDS)}.")
        if not all(
            isinstance(name, str) and len(name) <= 100 and regex(r"[^\W_]").search(name) for name in self.fields
        ):
            raise UsageError("PIIGuard's fields are the names of keys, as in fields=['first_name', 'address1'].")
        for detector in self.detectors:
            if isinstance(detector, type):
                raise UsageError(f"Pass an instance of the detector, not its class: {detector.__name__}().")
            if not callable(detector) or iscoroutinefunction(detector):
                raise UsageError("A detector is a function, not async, from a text to (start, end, kind) spans.")
        self._fields = Fields(self.fields) if self.fields else None

    async def check_input(self, messages: list[Message]) -> list[Message] | None:
        """The messages with what was found replaced, or None if nothing changed."""
        if self._only_patterns:
            return await super().check_input(messages)
        with _some_vault():
            await self._learn([said_in(message) for message in messages])
            return await super().check_input(messages)

    async def check_output(self, response: Reply) -> Reply | None:
        """The reply with what was found replaced, or None if nothing changed."""
        if self._only_patterns:
            return await self._check_reply(response)
        with _some_vault():
            await self._learn([response.text, *(call.arguments for call in response.tool_calls)])
            return await self._check_reply(response)

    # Values are learnt before any is hidden, so that one is also found where it stands ahead of what gives it away.
    async def _learn(self, value: Any) -> None:
        self._learn_fields(value)
        if unread := self._unread(value):
            _keep(unread, await asyncio.to_thread(_detect, unread))

    def _learn_now(self, value: Any) -> None:
        self._learn_fields(value)
        unread = self._unread(value)
        _keep(unread, _detect(unread))

    def _learn_fields(self, value: Any) -> None:
        def learn(leaf: Any, key: Any) -> Any:
            if isinstance(leaf, str) and not is_media(leaf, key):
                self._find_in_whole_text(leaf)
            return leaf

        if self._fields:
            walk(value, learn)

    def _hide_fields(self, data: Any) -> Any:
        """For the user's own data. In ours, and in a call's arguments, a key such as `name` means something else."""
        if not (fields := self._fields):
            return data

        def hide(leaf: Any, key: Any) -> Any:
            if not (kind := fields.kind_of(key)):
                return leaf
            if _is_number(leaf):
                _vault().notice(NUMBER, repr(leaf))
                return self._hide(NUMBER, repr(leaf))
            spans = _known(leaf, pieces(leaf, 0, len(leaf), kind)) if isinstance(leaf, str) else None
            return splice(leaf, spans, self._hide) if spans else leaf

        return walk(data, hide, covers=fields.kind_of)

    def _unread(self, value: Any) -> list[tuple[Detector, str]]:
        """Each text in the value, with each detector that has not yet read it in this run."""
        texts: dict[str, None] = {}

        def note(leaf: Any, key: Any) -> Any:
            if isinstance(leaf, str) and leaf.strip() and not is_media(leaf, key):
                texts[leaf] = None
            return leaf

        if self.detectors:
            walk(value, note)
        done = _vault().detected
        return [(detector, text) for text in texts for detector in self.detectors if (id(detector), text) not in done]

    def _find_in_whole_text(self, text: str) -> list[Span]:
        if self._only_patterns:
            return []
        spans = _known(text, self._fields.find(text)) if self._fields else []
        for detector in self.detectors:
            spans += _vault().detected.get((id(detector), text), ())
        return merged(spans)

    def _find(self, text: str) -> list[Span]:
        context = active.get()
        spans = _find_by_pattern(text, self.kinds, context.vault) if context else find_pii(text, self.kinds)
        if context:
            for start, end, kind in spans:
                if kind != "email":
                    context.vault.notice(kind, text[start:end])
            if known := context.vault.known():
                spans = self._with_known(text, spans, known)
        return merged(spans + fragments) if (fragments := find_fragments(text)) else spans

    def _with_known(self, text: str, spans: list[Span], known: KnownValues) -> list[Span]:
        """The spans, together with those of the values that the run has learnt."""
        new = spans = merged(spans + known.find(text))
        for _ in range(4):  # What touches a match may be a whole word, or a whole number, once that is hidden.
            if not new:
                break
            rest = blank(text, spans)
            new = find_pii(rest, self.kinds) + known.find(rest)
            spans = merged(spans + new)
        return spans

    def _unfinished_length(self, text: str) -> int:
        context = active.get()
        return max(unfinished_length(text), context.vault.known().unfinished_length(text) if context else 0)

    def _refusal(self, kind: str) -> str:
        return f"Blocked: the text holds personal data ({kind.lower()}). Remove it, or use PIIGuard(action='mask')."

    def _leaf(self, leaf: Any, key: Any, swap: Swap) -> Any:
        if key is IS_KEY and regex(r"[a-z_]+").fullmatch(leaf):
            return leaf  # A customer who is called Type must not change the shape of what is stored.
        if type(leaf) is not int or not 10**4 <= leaf < 10**19:
            return super()._leaf(leaf, key, swap)
        if (kind := super()._leaf(str(leaf), key, lambda kind, value: kind)) == str(leaf):
            return leaf
        new = swap(INT_CARD if kind.upper() == "CARD" else NUMBER, repr(leaf))
        return leaf if new == repr(leaf) else new


def _find_by_pattern(text: str, kinds: frozenset[str], vault: Vault) -> list[Span]:
    """`find_pii` in a run. A task or an answer is read several times in a row: to be judged, stored and listed."""
    latest = vault.latest_search
    if latest is None or latest[:2] != (text, kinds):
        latest = (text, kinds, find_pii(text, kinds))
        vault.latest_search = latest
    return list(latest[2])


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and isfinite(value))


def _vault() -> Vault:
    context = active.get()
    assert context
    return context.vault


def _some_vault() -> AbstractContextManager[None]:
    """Outside a run, what is learnt lasts for one check."""
    return nullcontext() if active.get() else masking_into(Vault(KEY_OUTSIDE_RUNS))


def _known(text: str, spans: Iterable[Span]) -> list[Span]:
    """Learn these values. Each keeps the kind that it was first given, and so one placeholder."""
    known = _vault().known()
    return [(start, end, known.add(kind, unescape(text[start:end]))) for start, end, kind in spans]


def _detect(unread: list[tuple[Detector, str]]) -> list[list[Span]]:
    return [[piece for span in _checked(detector, text) for piece in pieces(text, *span)] for detector, text in unread]


def _keep(unread: list[tuple[Detector, str]], found: list[list[Span]]) -> None:
    for (detector, text), spans in zip(unread, found, strict=True):
        _vault().detected[id(detector), text] = _known(text, spans)


def _checked(detector: Detector, text: str) -> Iterator[Span]:
    """A detector's spans. One that does not lie within the text blocks the run."""
    placeholders = regex(r"\[[A-Z][A-Z0-9_]{0,31}_(?:[0-9a-f]{6,64}|[A-Z]{2,32})\]")
    for span in detector(text) or ():
        try:
            start = index(span[0])
            end = index(span[1])
            kind = span[2]
            fits = len(span) == 3 and 0 <= start <= end <= len(text) and isinstance(kind, str)
        except (TypeError, LookupError):
            fits = False
        if not fits:
            name = getattr(detector, "__name__", type(detector).__name__)
            raise GuardrailBlockedError(
                f"Blocked: the detector {name} must give (start, end, kind) spans that lie within the text.", "pii"
            )
        # A span that reaches into a placeholder takes in all of it, so that `pieces` leaves it whole.
        for held in placeholders.finditer(text, max(0, start - 100), end + 100):
            if held.start() < end and held.end() > start:
                start = min(start, held.start())
                end = max(end, held.end())
        yield start, end, kind_named(kind)
