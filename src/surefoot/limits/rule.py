"""What a Budget and a Limit share: a ceiling on a count that is kept for each key and period."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache

from surefoot.callbacks import accepts, resolved
from surefoot.config import check_id
from surefoot.errors import UsageError
from surefoot.journal.codec import digest, encode
from surefoot.journal.money.counters import Counter, Kind, key_hash
from surefoot.limits.periods import Period, PeriodName, check_period, check_zone, current_period
from surefoot.limits.values import as_amount, key_text

Labels = Mapping[str, str]
Identity = tuple[str | bool | None, ...]  # What, besides keys and period, makes two counts one.
Number = int | float | Decimal
Ceiling = Number | Callable[[Labels], Number | Awaitable[Number]]


def scope_in_words(per: Sequence[str], period: str | None) -> str:
    """Such as " a day for each tenant". Stored counters are found by these words."""
    words = ""
    if period:
        words += " an hour" if period == "hour" else f" a {period}"
    if per:
        words += f" for each {' and '.join(per)}"
    return words


class Rule:
    """The checked settings of a Budget or a Limit."""

    def __init__(
        self, kind: Kind, most: Ceiling, per: str | Sequence[str], period: PeriodName | None, timezone: str
    ) -> None:
        self.kind = kind
        self._option = "A Budget's dollars" if kind == "budget" else "A Limit's most"
        self._most = most if callable(most) else self._checked(most, self._option)
        if callable(most) and not accepts(most, 1):
            raise UsageError(f"{self._option} may be a function of the labels, such as lambda labels: ...")
        names = (per,) if isinstance(per, str) else per
        if names is None:
            names = ()
        if not isinstance(names, list | tuple | set | frozenset):
            raise UsageError(f"per must be a name or a list of names, such as 'tenant', not {per!r:.80}.")
        self.per = tuple(sorted({check_id(name, "Each name in per") for name in names}))
        self.period = check_period(period)
        self.zone = check_zone(timezone)

    @cached_property
    def scope(self) -> str:
        """Such as " a day for each tenant"."""
        return scope_in_words(self.per, self.period)

    async def most(self, labels: Labels) -> Decimal:
        if not callable(self._most):
            return self._most
        try:
            most = await resolved(self._most(dict(labels)))
        except KeyError as error:
            raise UsageError(
                f"{self._option} is a function that looked for {error} and did not find it. "
                f"The run's labels are: {', '.join(labels) or 'none'}. Give the label, or a default in the function."
            ) from error
        except Exception as error:
            raise UsageError(f"{self._option} is a function that raised {type(error).__name__}: {error}") from error
        return self._checked(most, f"{self._option}, as its function gave it,")

    def counter(
        self, secret: bytes, identities: tuple[Identity, ...], name: str, counted: str, keys: Mapping[str, object]
    ) -> Counter:
        """This period's counter. The first of `identities` is counted in, and any others are added to it."""
        texts = tuple((key, key_text(keys[key])) for key in self.per)
        period = current_period(self.period, self.zone)
        return _counter(secret, self.kind, identities, name, counted + self.scope, texts, period)

    def check_keys(self, keys: Mapping[str, object], method: str) -> None:
        if keys.keys() != set(self.per):
            wanted = ", ".join(f"{name}=..." for name in self.per)
            raise UsageError(f"Call it as {method}({wanted}), with a value for each name in per and for no other.")

    def check_labels(self, labels: Labels, who: str, arguments: Sequence[str] = ()) -> None:
        if missing := [name for name in self.per if name not in labels and name not in arguments]:
            example = ", ".join(f"{name!r}: ..." for name in missing)
            raise UsageError(
                f"{who} is counted for each {' and '.join(missing)}, and this run has no such label. "
                f"Start it with labels={{{example}}}."
            )

    @staticmethod
    def _checked(value: object, what: str) -> Decimal:
        amount = None if isinstance(value, str) else as_amount(value)
        if amount is None and isinstance(value, float | Decimal) and str(value) in ("inf", "Infinity"):
            return Decimal(math.inf)
        if amount is None:
            raise UsageError(f"{what} must be a number, zero or more (math.inf only counts), not {value!r:.80}.")
        return amount


@lru_cache(maxsize=1024)  # A run asks for the same counter before each request.
def _counter(
    secret: bytes,
    kind: Kind,
    identities: tuple[Identity, ...],
    name: str,
    rule: str,
    keys: tuple[tuple[str, str], ...],
    period: Period,
) -> Counter:
    hashes = {key: key_hash(secret, key, text) for key, text in keys}
    own, *merged = (digest(encode([kind, each, hashes, period.name]), 16) for each in identities)
    return Counter(own, kind, name, rule, encode(hashes).decode(), period.ends, tuple(merged))
