"""Made-up values for placeholders whose real values are gone, as in a replay."""

import re
from collections.abc import Mapping

from surefoot.errors import UsageError
from surefoot.guardrails.detectors.numbers import iban_remainder, luhn
from surefoot.guardrails.placeholders import ANY, BUILT_IN_KINDS, PATTERN_KINDS, kind_of, spellings, well_written
from surefoot.guardrails.text import regex
from surefoot.guardrails.vault import Vault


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
    """The vault of a replay, where the key and the values are gone and made-up values take their place.

    A placeholder from a field or a detector stands for itself, since nothing says what its values look like.
    """

    __slots__ = ("_made_up", "_names", "_paired", "_recorded", "_text")

    def __init__(self, recorded_text: str, real: Mapping[str, str] | None = None) -> None:
        """`real` has values that the user supplies, by placeholder."""
        real = real or {}
        found = (m["name"] or m["url"] or m["bare"] for m in spellings(BUILT_IN_KINDS).sure.finditer(recorded_text))
        self._recorded = set(regex(ANY).findall(recorded_text))
        longer = {name.rpartition("_")[2] for name in self._recorded if kind_of(name) not in BUILT_IN_KINDS}
        # [HOME_PHONE_3fa9c2] ends like a placeholder of a built-in kind, and is none.
        names = [
            name
            for name in dict.fromkeys(map(well_written, found))
            if name in self._recorded or name.rpartition("_")[2] not in longer
        ]
        super().__init__(b"replay", {name: _stand_in(kind_of(name), n) for n, name in enumerate(names, 1)})
        if unknown := real.keys() - self._recorded - set(names):
            raise UsageError(f"values names {min(unknown)!r:.80}, which is no placeholder of this run.")
        self._made_up = self.values.keys() - real.keys()
        self.values |= real
        self._recorded.update(names)
        self._text = recorded_text
        self._names = {(kind_of(name), value): name for name, value in self.values.items()}
        self._paired: dict[str, str] = {}  # A new placeholder -> the recorded one that it turned out to be.

    def is_made_up(self, placeholder: str) -> bool:
        """Whether its value is a stand-in, and not one that the user has supplied."""
        return placeholder in self._made_up

    def placeholder(self, kind: str, value: str) -> str:
        """The recorded placeholder for a value, or else a new one."""
        return self._names.get((kind.upper(), value)) or super().placeholder(kind, value)

    def equivalent(self, recorded: str, live: str) -> bool:
        """Whether the texts differ only in how they mask the same values. If so, keep the pairs of placeholders."""
        # A detector may find a name this time that it let pass in the recording.
        live = regex(ANY).sub(lambda new: self._as_recorded(new[0], recorded), live)
        first, *rest = re.split(f"({ANY})", recorded)
        if not live.startswith(first):
            return False
        paired = dict(self._paired)
        place = len(first)
        for old, after in zip(rest[::2], rest[1::2], strict=True):
            match = regex(ANY).match(live, place)
            if match:
                new = match[0]
            else:  # The live text has the value itself, which reaches to the text that follows it.
                end = live.find(after, place + 1) if after else len(live)
                new = live[place : max(place, end)]
            place += len(new) + len(after)
            if not live.startswith(after, place - len(after)):
                return False
            if new == old or (not match and self._was_said_openly(old, new)):
                continue
            alike = kind_of(old) == kind_of(new) or BUILT_IN_KINDS.isdisjoint((kind_of(old), kind_of(new)))
            if not self._is_new(new) or not alike or paired.setdefault(new, old) != old:
                return False
        if place != len(live) or len(set(paired.values())) < len(paired):
            return False
        self._paired = paired
        for new, old in paired.items():
            self.values[old] = self.values[new]
            self._names[kind_of(new), self.values[new]] = old
        return True

    def _is_new(self, name: str) -> bool:
        return name in self.values and name not in self._recorded

    def _as_recorded(self, name: str, recorded: str) -> str:
        is_open = self._is_new(name) and kind_of(name) not in PATTERN_KINDS and self.values[name] in recorded
        return self.values[name] if is_open else name

    def _was_said_openly(self, placeholder: str, text: str) -> bool:
        """Whether the recording can have masked this text once it knew it, having let it pass before."""
        if kind_of(placeholder) in BUILT_IN_KINDS and not regex(r"[\d ()./+-]{4,}").fullmatch(text):
            return False
        return 1 < len(text) <= 200 and '"' not in text and text in self._text
