"""Placeholders, and the real values that they stand for."""

import hmac
import re
from collections.abc import Iterator
from typing import Any

from surefoot.guardrails.pii import find_pii, iban_remainder, luhn
from surefoot.guardrails.text import Span, TextFilter, regex, walk

INT_CARD = "CARDNUMBER"  # The kind of a card number that nested data held as an int.
_KINDS = ("EMAIL", "PHONE", INT_CARD, "CARD", "IBAN", "SSN", "IP")
_NAME = f"(?:{'|'.join(_KINDS)})_[0-9a-f]{{6,64}}"
_PLACEHOLDER = rf"\[{_NAME}\]|{_NAME}(?![0-9a-z])"
_BEGINNINGS = "|".join(kind[:length] for kind in _KINDS for length in range(1, len(kind) + 1))
_UNFINISHED = rf"(?:\[?(?:(?:{'|'.join(_KINDS)})_[0-9a-f]{{0,64}}|{_BEGINNINGS})|\[)\Z"


def _bracketed(name: str) -> str:
    return name if name[0] == "[" else f"[{name}]"


def _kind(placeholder: str) -> str:
    return placeholder[1:].partition("_")[0]


class Vault:
    """The placeholders of one run. `fresh` lists those that the engine has yet to store."""

    __slots__ = ("_loose", "_met", "fresh", "key", "values")

    def __init__(self, key: bytes, known: dict[str, str] | None = None) -> None:
        self.key = key
        self.values: dict[str, str] = dict(known) if known else {}
        self.fresh: list[tuple[str, str]] = []
        self._met: set[str] = set()
        self._loose: dict[int, dict[str, str]] = {}  # Numbers that only a label gave away: kinds by value, by length.

    def placeholder(self, kind: str, value: str) -> str:
        digest = hmac.digest(self.key, value.encode(errors="surrogatepass"), "sha256").hex()
        for length in range(6, 65, 2):
            name = f"[{kind.upper()}_{digest[:length]}]"
            if name not in self.values:
                self.values[name] = value
                self.fresh.append((name, value))
            if self.values[name] == value:
                break
        self._meet(name)
        return name

    def loose_spans(self, text: str, found: list[Span]) -> Iterator[Span]:
        """Where numbers that a label once gave away stand in a text. `found` is what the detectors see in it."""
        for start, end, what in found:
            self._watch(what, text[start:end])
        for start in (
            (match.start() for match in regex(r"(?<![0-9A-Za-z])[(0-9]").finditer(text)) if self._loose else ()
        ):
            for length, kinds in self._loose.items():
                if (kind := kinds.get(text[start : start + length])) and not text[
                    start + length : start + length + 1
                ].isalnum():
                    yield start, start + length, kind

    def _meet(self, name: str) -> str:
        """A value counts from when this execution first handles it, so that a resumed run masks as the first did."""
        value = self.values[name]
        if name not in self._met:
            self._met.add(name)
            self._watch(_kind(name).lower(), value)
        return value

    def _watch(self, kind: str, value: str) -> None:
        if kind in ("phone", "ssn") and not find_pii(value, (kind,)):
            self._loose.setdefault(len(value), {})[value] = kind

    def unmask(self, value: Any) -> Any:
        """Text or nested data with this vault's placeholders resolved. Text stays text."""
        if not self.values:
            return value
        return self._unmask_text(value) if isinstance(value, str) else walk(value, self._unmask_leaf)

    def unmasker(self) -> TextFilter:
        return _Unmasker(self)

    def _unmask_text(self, text: str) -> str:
        if "_" not in text:
            return text
        return regex(_PLACEHOLDER).sub(self._resolve, text)

    def _resolve(self, match: re.Match[str]) -> str:
        return self._meet(name) if (name := _bracketed(match[0])) in self.values else match[0]

    def _unmask_leaf(self, leaf: Any, key: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        if leaf.startswith(INT_CARD, 1) and leaf in self.values:
            return int(self.values[leaf])
        return self._unmask_text(leaf)


class _Unmasker:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._held = ""

    def feed(self, text: str) -> str:
        if not self._vault.values:
            return text
        text = self._held + text
        unfinished = regex(_UNFINISHED).search(text, max(0, len(text) - 80))
        end = unfinished.start() if unfinished else len(text)
        self._held = text[end:]
        return self._vault._unmask_text(text[:end])

    def flush(self) -> str:
        text, self._held = self._held, ""
        return self._vault._unmask_text(text)


def _stand_in(kind: str, n: int) -> str:
    """The nth made-up value of a kind. Each is valid, so that the detectors and the user's validators accept it."""
    match kind:
        case "EMAIL":
            return f"stand-in-{n}@example.com"
        case "PHONE":
            return f"+1{201 + n // 9000}555{1000 + n % 9000}"
        case "IBAN":
            account = f"{n:018}"
            return f"DE{98 - iban_remainder(f'DE00{account}'):02}{account}"
        case "SSN":
            return f"899-{1 + n // 9999:02}-{1 + n % 9999:04}"
        case "IP":
            return f"198.{18 + n // 65536}.{n // 256 % 256}.{n % 256}"
    return next(card for digit in range(10) if luhn(card := f"400099{n:09}{digit}"))


class StandInVault(Vault):
    """The vault of a replay, where the key and the values are gone and made-up values take their place."""

    __slots__ = ("_names", "_paired", "_recorded")

    def __init__(self, recorded_text: str) -> None:
        names = dict.fromkeys(map(_bracketed, regex(_PLACEHOLDER).findall(recorded_text)))
        super().__init__(b"replay", {name: _stand_in(_kind(name), n) for n, name in enumerate(names, 1)})
        self._recorded = set(names)
        self._names = {(_kind(name), value): name for name, value in self.values.items()}
        self._paired: dict[str, str] = {}  # A new placeholder -> the recorded one that it turned out to be.

    def placeholder(self, kind: str, value: str) -> str:
        return self._names.get((kind.upper(), value)) or super().placeholder(kind, value)

    def equivalent(self, recorded: str, live: str) -> bool:
        """Whether the texts differ only by new placeholders in place of recorded ones. If so, keep those pairs."""
        olds, news = (re.split(rf"(\[{_NAME}\])", text) for text in (recorded, live))
        if olds[::2] != news[::2]:
            return False
        paired = dict(self._paired)
        for old, new in zip(olds[1::2], news[1::2], strict=True):
            if old == new:
                continue
            minted = new in self.values and new not in self._recorded
            if not minted or _kind(old) != _kind(new) or paired.setdefault(new, old) != old:
                return False
        if len(set(paired.values())) < len(paired):
            return False
        self._paired = paired
        for new, old in paired.items():
            self.values[old] = self.values[new]
            self._names[_kind(old), self.values[new]] = old
        return True
