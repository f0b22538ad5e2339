"""Placeholders, and the real values that they stand for."""

import hmac
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from surefoot.guardrails.detectors.known import KnownValues
from surefoot.guardrails.detectors.pii import find_pii
from surefoot.guardrails.placeholders import (
    ANY,
    BUILT_IN_KINDS,
    INT_CARD,
    NUMBER,
    PATTERN_KINDS,
    PIECE,
    Spellings,
    kind_of,
    spellings,
    well_written,
)
from surefoot.guardrails.text import Span, TextFilter, plain_view, regex, walk
from surefoot.types import Json, Message, copied

_LIKE_A_PLACEHOLDER = r"[\[\]<{【_](?:(?<!_)|[0-9a-fA-F]{6})"  # A bracket, or an underscore and six hex digits.


@dataclass(frozen=True, slots=True)
class Mended:
    """Data in which the placeholders that a model got wrong have been resolved."""

    value: Any  # With the real value wherever it is clear which was meant.
    unclear: list[str]  # What looks like a placeholder and could be several values, or none.


class Vault:
    """The real values of one run, by placeholder.

    A placeholder is a hash of its value under `key`, so one value always gets the same one. `fresh` lists those that
    have yet to be stored in the journal.
    """

    __slots__ = ("_indexed", "_kinds", "_known", "_noticed", "detected", "fresh", "key", "latest_search", "values")

    def __init__(self, key: bytes, known: dict[str, str] | None = None) -> None:
        self.key = key
        self.values: dict[str, str] = dict(known) if known else {}
        self.fresh: list[tuple[str, str]] = []
        self.detected: dict[tuple[int, str], list[Span]] = {}  # By a detector's id and the text that it read.
        self.latest_search: tuple[str, frozenset[str], list[Span]] | None = None  # A text, kinds, and where they stand.
        self._known = KnownValues()
        self._kinds = BUILT_IN_KINDS
        self._indexed: set[str] = set()
        self._noticed: set[str] = set()

    def placeholder(self, kind: str, value: str) -> str:
        """The placeholder for a value, which is kept from now on."""
        digest = hmac.digest(self.key, value.encode(errors="surrogatepass"), "sha256").hex()
        for length in range(6, 65, 2):
            name = f"[{kind.upper()}_{digest[:length]}]"
            if name not in self.values:
                self.values[name] = value
                self.fresh.append((name, value))
            if self.values[name] == value:
                break
        return name

    def known(self) -> KnownValues:
        """The values that no pattern would find again: those that a field, a detector or a label gave away."""
        if not self.values:
            return self._known
        new = []
        for name in reversed(self.values):  # Values may be added from outside, and a dict keeps them at its end.
            if name in self._indexed:
                break
            new.append(name)
        for name in reversed(new):
            self._indexed.add(name)
            if regex(ANY).fullmatch(name):
                if (kind := kind_of(name)) not in self._kinds:
                    self._kinds |= {kind}
                self.notice(kind, self.values[name])
        return self._known

    def followed_in(self, text: str) -> dict[str, str]:
        """The placeholders in a text whose values only this vault would recognise again, with those values."""
        known = self.known()
        return {name: value for name in regex(ANY).findall(text) if (value := self.values.get(name, "")) in known}

    def follow(self, values: Mapping[str, str]) -> None:
        """Look for the values of another vault, without making its placeholders resolve here."""
        for name, value in values.items():
            self.notice(kind_of(name), value)

    def notice(self, kind: str, value: str) -> None:
        """Look for this value from here on, unless its pattern finds it without help."""
        if kind != PIECE and value not in self._noticed:
            self._noticed.add(value)
            kind = {INT_CARD: "CARD", NUMBER: "DIGITS"}.get(kind, kind.upper())  # In a text, it is text.
            if kind not in PATTERN_KINDS or not find_pii(plain_view(value)[0], (kind.lower(),)):
                self._known.add(kind, value)

    def unmask(self, value: Any) -> Any:
        """Text or nested data with this vault's placeholders resolved. Text stays text."""
        if not self.values:
            return value
        return self._unmask_text(value) if isinstance(value, str) else walk(value, self._unmask_leaf)

    def unmasker(self) -> TextFilter:
        """A filter that resolves the placeholders in a stream, also those that are split between pieces."""
        return _Unmasker(self)

    def mend(self, value: Any, is_quoted: Callable[[str], bool] = lambda text: False) -> Mended:
        """Resolve the placeholders that a model got wrong, in data that is otherwise unmasked.

        `is_quoted` tells whether somebody else wrote such a text, as in a template. Then it is meant as it stands.
        """
        unclear: list[str] = []

        def resolve(match: re.Match[str]) -> str:
            kind = regex(r"[^A-Z0-9]").sub("", (match["kind"] or match["bare_kind"]).upper())
            digest = (match["digest"] or match["bare_digest"] or "").lower()
            meant = self._meant(kind, digest)
            if (len(digest) < 6 or not meant) and (not _looks_meant(match, digest, meant) or is_quoted(match[0])):
                return match[0]
            if len(meant) == 1:
                return meant.pop()
            unclear.append(match[0])
            return match[0]

        def mend_leaf(leaf: Any, key: Any) -> Any:
            if not isinstance(leaf, str) or not regex(_LIKE_A_PLACEHOLDER).search(leaf):
                return leaf
            # A placeholder in other brackets has been unmasked inside them. A list as JSON text is no such case.
            inner = leaf.strip("[]{}【】 ")
            if inner != leaf and not inner.isdecimal() and inner in self.values.values() and not is_quoted(leaf):
                return inner
            return leaf if (new := self._spellings().loose.sub(resolve, leaf)) == leaf else new

        mended = walk(value, mend_leaf)
        return Mended(mended, list(dict.fromkeys(unclear)))

    def _meant(self, kind: str, digest: str) -> set[str]:
        """The values that a kind and the start of a digest could stand for. A whole digest needs no kind."""
        if 0 < len(digest) < 4:  # The model has numbered them itself, as in [EMAIL_1].
            return set()
        return {
            value
            for name, value in self.values.items()
            if name.rpartition("_")[2].startswith(digest)
            and (len(digest) >= 6 or kind_of(name).replace(INT_CARD, "CARD").replace("_", "") == kind)
        }

    def _spellings(self) -> Spellings:
        self.known()
        return spellings(self._kinds)

    def _unmask_text(self, text: str) -> str:
        return self._spellings().sure.sub(self._resolve, text) if "_" in text else text

    def _resolve(self, match: re.Match[str]) -> str:
        value = self.values.get(well_written(match["name"] or match["url"] or match["bare"]))
        if value is None:
            return match[0]
        return quote(value, safe="") if match["url"] else value

    def _unmask_leaf(self, leaf: Any, key: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        if leaf.startswith((INT_CARD, NUMBER), 1) and leaf in self.values and kind_of(leaf) in (INT_CARD, NUMBER):
            return json.loads(self.values[leaf])
        return self._unmask_text(leaf)


def unmasked(vault: Vault, sealed: Json) -> Message:
    """A masked message with its real values. What a provider signed stays as the provider wrote it."""
    message: Any = {**sealed}
    if len(message) > 2 or type(message.get("content")) is not str:  # Most hold only a role and a text.
        for key, value in sealed.items():
            if type(value) is not str:
                message[key] = copied(value)
    if vault.values:
        message |= vault.unmask({k: v for k, v in message.items() if k != "provider_data"})
    return message  # type: ignore[no-any-return]


def may_hold_placeholder(arguments: Mapping[str, object]) -> bool:
    """False if it is plain at a glance that `mend` has nothing to do."""
    texts = [*arguments]
    for value in arguments.values():
        if type(value) is str:
            texts.append(value)
        elif type(value) not in (int, float, bool):
            return True
    return regex(_LIKE_A_PLACEHOLDER).search(" ".join(texts)) is not None


def _looks_meant(match: re.Match[str], digest: str, candidates: set[str]) -> bool:
    """Whether it is a try at a placeholder, where `row[email]`, `<phone>` and `card_123456` are ordinary text."""
    if match["bare_kind"]:
        return match["bare_kind"].isupper() and match[0] == match.string.strip() and not digest.isdecimal()
    if match[0] == match.string.strip():
        return True
    in_brackets = match[0].endswith("]") and not match.string.startswith("(", match.end())
    return in_brackets and ((len(digest) >= 6 and "_" in match[0]) or (match["kind"].isupper() and bool(candidates)))


class _Unmasker:
    """The filter that `Vault.unmasker` gives."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._held = ""

    def feed(self, text: str) -> str:
        if not self._vault.values:
            return text
        text = self._held + text
        unfinished = self._vault._spellings().unfinished.search(text, max(0, len(text) - 128))
        end = unfinished.start() if unfinished else len(text)
        self._held = text[end:]
        return self._vault._unmask_text(text[:end])

    def flush(self) -> str:
        text = self._held
        self._held = ""
        return self._vault._unmask_text(text)
