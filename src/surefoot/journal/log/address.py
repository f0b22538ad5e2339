"""Where an effect stands in its run. No other module knows how an address is spelled."""

from collections.abc import Iterator
from hashlib import blake2b
from urllib.parse import quote, unquote

_KEYED = "="
_HOOK = "hook-"
_ATTEMPT = "try"
_VALIDATORS = "check-"


class Address(str):
    """A path such as `3/@clerk/1`. The run's own is empty.

    A number is an effect, or a group of effects such as a plan. `@name` is a plan step, a sub-agent or a skill step.
    `=` and a hash is an effect that its caller gave a key.
    A bare word is a later attempt of a tool, or an aside: work that a guard, a validator or a hook does for an effect.
    """

    __slots__ = ()

    def numbered(self, number: int) -> "Address":
        """The address of this scope's effect with that number."""
        return Address(f"{self}/{number}" if self else number)

    def named(self, name: str, occurrence: int = 1) -> "Address":
        """The address of a sub-agent or a step in this scope. `occurrence` counts those of the same name."""
        suffix = f"#{occurrence}" if occurrence > 1 else ""
        return self._child(f"@{quote(name, safe=' :', errors='replace')}{suffix}")

    def keyed(self, key: str) -> "Address":
        """The address of the effect with this key. The key may be personal, so only its hash is kept."""
        return self._child(_KEYED + blake2b(key.encode(errors="surrogatepass"), digest_size=10).hexdigest())

    def aside(self, word: str) -> "Address":
        """Where a guard, a validator or a hook does its work for this effect. `word` begins with a letter."""
        return self._child(word)

    def hook(self, unique: str) -> "Address":
        """An aside for one call of a handler or a rule. It is `unique`, since a resume never serves such work."""
        return self._child(_HOOK + unique)

    def validators_of(self, reply: str) -> "Address":
        """The aside in which validators judge a reply."""
        return self._child(_VALIDATORS + reply)

    def retried(self, attempt: int) -> "Address":
        """Where the work of a tool's second or later try stands."""
        return self._child(f"{_ATTEMPT}{attempt}")

    def _child(self, part: str) -> "Address":
        return Address(f"{self}/{part}" if self else part)

    @property
    def _last(self) -> str:
        return self.rpartition("/")[2]

    @property
    def parent(self) -> "Address":
        return Address(self.rpartition("/")[0])

    @property
    def number(self) -> int | None:
        last = self._last
        return int(last) if last.isdecimal() else None

    @property
    def name(self) -> str | None:
        last = self._last
        return unquote(last[1:].partition("#")[0]) if last.startswith("@") else None

    @property
    def is_keyed(self) -> bool:
        return self._last.startswith(_KEYED)

    @property
    def keyed_part(self) -> "Address | None":
        """The innermost effect with a key that this is, or lies beneath."""
        return next((address for address in self.lineage() if address.is_keyed), None) if _KEYED in self else None

    @property
    def attempt(self) -> int | None:
        """The number of the try, if this is an address that `retried` gave."""
        last = self._last
        digits = last.removeprefix(_ATTEMPT)
        return int(digits) if digits != last and digits.isdecimal() else None

    @property
    def word(self) -> str | None:
        """What kind of aside it is, if it is one."""
        last = self._last
        return last if last[:1].isalpha() and self.attempt is None else None

    @property
    def in_aside(self) -> bool:
        return any(address.word for address in self.lineage())

    @property
    def validation(self) -> "Address | None":
        """The aside of a reply's validators that this lies in, if it lies in no other aside."""
        asides = [address for address in self.lineage() if address.word]
        return asides[0] if len(asides) == 1 and asides[0]._last.startswith(_VALIDATORS) else None

    @property
    def in_hook(self) -> bool:
        return any(part.startswith(_HOOK) for part in self.split("/"))

    @property
    def order(self) -> list[str]:
        """A sort key under which 2 comes before 10."""
        return [part.zfill(12) if part.isdecimal() else part for part in self.split("/")]

    def lineage(self) -> Iterator["Address"]:
        """This address and all that it lies beneath, innermost first, without the run's own."""
        address = self
        while address:
            yield address
            address = address.parent

    def is_beneath(self, other: "Address") -> bool:
        return self.startswith(f"{other}/") if other else bool(self)

    def is_in_scope_beneath(self, other: "Address") -> bool:
        """Whether it belongs to an agent or a skill that was started directly beneath `other`."""
        return self.startswith(f"{other}/@")


ROOT = Address()
