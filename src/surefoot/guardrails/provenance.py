"""Where a run has seen a value, and whether anything that an outsider cannot write vouches for it."""

import hmac
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from html import unescape
from typing import Literal

from pydantic_core import from_json

from surefoot.guardrails.detectors.links import find_links
from surefoot.guardrails.text import UNSPACED, plain_view, regex
from surefoot.types import Json

# trusted: the user or the developer wrote it. result: a trusted tool gave it. stored: a model gave it to a tool that
# may keep it. unvouched: an outsider or a model wrote it.
Trust = Literal["trusted", "result", "stored", "unvouched"]

_WORD = rf"[{UNSPACED}]|[^\W_{UNSPACED}]+"
# A value is whole if it is no part of a longer address, path, number or name.
_APART = r"\s\"<>()\[\]{}|,;`“”«»。、，：；！？（）「」"
_BEFORE = rf"(?:\A|[{_APART}]|(?<![^{_APART}])[a-z_]{{1,24}}[:=](?!/))['‘*_#$€£~]{{0,3}}\Z"
_AFTER = rf"(?:['’]s)?[.:!?'’*_…]{{0,4}}(?:\Z|[{_APART}])"
_THOUSANDS = r"(?<=\d)(?<!\d{4}),\d{3}(?![\w@])"  # This comma is inside a number.
_SPARE_ZEROS = r"(?a)(?<![\w./@-])(\d++)(?:\.00?|(\.\d)0)(?![\w@/-]|\.\w)"
# `lower` turns these signs into ordinary letters, which would let a look-alike pass for the real thing.
_SIGNS = {ord(sign): 0xF0000 + n for n, sign in enumerate("\u212a\u212b\u2126\u0130\u1e9e\u03f4")}


def _fold(text: str) -> str:
    """One spelling for any letter case, and for 20.50 and 20.5, which models and tools write either way."""
    lower = (text if text.isascii() else text.translate(_SIGNS)).lower()
    return regex(_SPARE_ZEROS).sub(r"\1\2", lower)


def _squeezed(text: str) -> str:
    """Only the letters and digits, which stay the same when a tool tidies what it is given."""
    return "".join(regex(r"[^\W_]+").findall(plain_view(text)[0].casefold()))


def leaves(data: object, structure: Collection[str] = ()) -> Iterator[str]:
    """Every text and number in JSON data. Keys count too, except those named in `structure`."""
    if isinstance(data, dict):
        for key, item in data.items():
            if key not in structure:
                yield str(key)
            yield from leaves(item, structure)
    elif isinstance(data, list | tuple):
        for item in data:
            yield from leaves(item, structure)
    elif data is not None:
        yield str(data)


def parsed(text: str, *, partly: bool = False) -> object:
    """JSON text as data, so that escapes hide nothing. Other text stays as it is."""
    try:
        return from_json(text, allow_partial=partly) if text.lstrip().startswith(("{", "[")) else text
    except ValueError:
        return text


def under(data: object, keys: Collection[str]) -> Iterator[object]:
    """The values under these keys, at any depth. JSON inside a string is an outsider's text, and is not entered."""
    if isinstance(data, dict):
        for key, item in data.items():
            yield from [item] if key in keys else under(item, keys)
    elif isinstance(data, list):
        for item in data:
            yield from under(item, keys)


def hashed_words(key: bytes, data: object) -> str:
    """Enough to tell later whether a value was in this data, with nothing that gives the data away."""
    words = set(regex(_WORD).findall(_fold("\n".join(leaves(data)))))
    return " ".join(sorted(hmac.digest(key, word.encode(errors="replace"), "sha256")[:4].hex() for word in words))


@dataclass(slots=True)
class _SeenText:
    """One text that a run has seen, and how far it can be trusted."""

    trust: Trust
    where: str  # It completes "seen in ...".
    text: str  # In lower case.
    asked: str  # For a tool's result, the arguments of its call.


@dataclass(slots=True)
class Evidence:
    """All that a run has seen, in order. Words are indexed, so a question reads only the texts that may answer it."""

    key: bytes = b""  # That of `hashed_words`.
    _sources: list[_SeenText] = field(default_factory=list)
    _by_word: dict[str, list[int]] = field(default_factory=dict)
    _stored_by_hash: dict[str, set[int]] = field(default_factory=dict)
    _vouched: set[str] = field(default_factory=set)

    def add(self, trust: Trust, where: str, data: object, arguments: object = None) -> None:
        """`where` completes "seen in ...". `arguments` are those of the call that gave a result."""
        text = _fold("\n".join(leaves(data)))
        for word in set(regex(_WORD).findall(text)):
            self._by_word.setdefault(word, []).append(len(self._sources))
        self._sources.append(_SeenText(trust, where, text, _fold("\n".join(_without_keys(arguments)))))

    def add_stored(self, hashes: str) -> None:
        """A model gave these `hashed_words` to a tool that may keep them."""
        for word in hashes.split():
            self._stored_by_hash.setdefault(word, set()).add(len(self._sources))
        self._sources.append(_SeenText("stored", "", "", ""))

    def _first_stored(self, value: str) -> int:
        hashes = hashed_words(self.key, value).split() if self._stored_by_hash else []
        fewest, *others = sorted((self._stored_by_hash.get(word, set()) for word in hashes), key=len) or [set()]
        return min(fewest.intersection(*others), default=len(self._sources))

    def objection(self, value: str) -> str | None:
        """Why nothing vouches for this value, as the end of a sentence. None if something does."""
        wanted = _fold(value.strip(" "))
        if wanted in self._vouched:
            return None
        # Only the texts that have the value's rarest word can hold it.
        holders = min((self._by_word.get(word, []) for word in regex(_WORD).findall(wanted)), key=len, default=[])
        seen = None
        stored_at = self._first_stored(wanted)
        for index in holders:
            source = self._sources[index]
            if wanted not in source.text:
                continue
            if source.trust == "stored":
                stored_at = min(stored_at, index)
            elif source.trust == "unvouched":
                seen = seen or source.where
            elif not _stands_whole(wanted, source.text):
                continue
            elif source.trust == "result" and (stored_at < index or _is_echo(wanted, source.asked)):
                seen = seen or f"{source.where}, which repeats what a model gave to a tool"
            else:
                self._vouched.add(wanted)
                return None
        if seen:
            return f"was seen in {seen}, and nothing trusted names it"
        odd = "" if value.isascii() else ". It has letters outside ASCII, so it may only look like another"
        return f"stands whole in nothing that the run has read{odd}"

    def objections(self, arguments: Json, targets: Collection[str], structure: Collection[str]) -> list[str]:
        """A sentence for each target, and each link in the other arguments, that nothing vouches for."""
        aimed = [(name, value) for name in targets for value in leaves(arguments.get(name), structure) if value.strip()]
        if not aimed:
            return [f"It was given no {' or '.join(targets)}."]
        rest = ((name, data) for name, data in arguments.items() if name not in targets)
        links = [(name, link) for name, data in rest for text in leaves(data) for link in find_links(text)]
        named = [(f"The target {value} in `{name}`", value) for name, value in aimed]
        named += [(f"The link {link} in `{name}`", link) for name, link in links]
        return [f"{what} {why}." for what, value in dict.fromkeys(named) if (why := self.objection(value))]


def _without_keys(data: object) -> Iterator[str]:
    """A call's values side by side, as a tool might join them, and then any keys."""
    if isinstance(data, dict):
        for item in data.values():
            yield from _without_keys(item)
        yield from map(str, data)
    elif isinstance(data, list):
        for item in data:
            yield from _without_keys(item)
    elif data is not None:
        yield str(data)


def _stands_whole(value: str, text: str) -> bool:
    """Whether the value stands in the text other than as a part of a longer address, path, number or name."""
    place = -1
    while (place := text.find(value, place + 1)) >= 0:
        end = place + len(value)
        opens = _meets_unspaced(text, place - 1) or regex(_BEFORE).search(text, max(0, place - 32), place)
        closes = _meets_unspaced(text, end) or regex(_AFTER).match(text, end)
        if opens and closes and not any(regex(_THOUSANDS).match(text, max(0, at)) for at in (place - 1, end)):
            return True
    return False


def _meets_unspaced(text: str, place: int) -> bool:
    """Chinese and Japanese put no space before or after an address."""
    return place >= 0 and bool(regex(f"[{UNSPACED}]").match(text, place))


def _is_echo(value: str, asked: str) -> bool:
    """Whether a tool could have made the value by tidying its arguments, or by putting them together in any order."""
    letters = _squeezed(value)
    asked = f"{asked}\n{unescape(asked).lower()}"
    if _bare_words(value) <= _bare_words(asked):
        return True
    if len(letters) >= 6:
        return letters in _squeezed(asked)
    # A short value is inside many a longer one by chance, so it must be all of an argument.
    return any(letters == _squeezed(line) for line in asked.splitlines())


def _bare_words(text: str) -> set[str]:
    """Without leading zeros, which a tool that takes a number drops."""
    return {word.lstrip("0") for word in regex(_WORD).findall(plain_view(text)[0])}
