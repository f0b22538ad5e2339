"""Process-wide settings: `configure` wins over `SUREFOOT_*` variables, which win over the defaults."""

import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

from surefoot.errors import UsageError

MOST_LABELS = 16
RANDOM_ID = 24  # The length of a run's id that no user chose, in hex digits.

_configured: dict[str, Any] = {}


def check_budget(value: Any, name: str = "cost_budget") -> float:
    if isinstance(value, bool) or not isinstance(value, Real | Decimal) or not float(value) >= 0:
        raise UsageError(f"{name} must be a number of dollars, zero or more (math.inf lifts it), not {value!r}.")
    return float(value)


class SharedBudget:
    """The base of `Budget`, by which the settings know one. They lie below the journal, which a Budget needs."""


def check_budgets(value: Any, name: str = "budgets") -> tuple[Any, ...]:
    listed = () if value is None else (value,) if isinstance(value, SharedBudget) else value
    if not isinstance(listed, list | tuple) or not all(isinstance(budget, SharedBudget) for budget in listed):
        raise UsageError(f"{name} must be a list of Budget, such as [Budget(200, per='tenant')], not {value!r:.80}.")
    return tuple(listed)


def check_count(value: Any, name: str, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value


_JOINERS_AND_SPACES = dict.fromkeys(map(ord, "\u200c\u200d\u00a0\u202f\u3000"))


def check_id(value: object, name: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 200 or not is_printable(value):
        raise UsageError(f"{name} must be a string of 1 to 200 printable characters, not {value!r:.80}.")
    return value


def is_printable(text: str) -> bool:
    """Like `str.isprintable`, but it allows the joiners and spaces that some scripts and emoji are written with."""
    return text.isprintable() or text.translate(_JOINERS_AND_SPACES).isprintable()


def new_run_id() -> str:
    return os.urandom(RANDOM_ID // 2).hex()


def check_labels(labels: object) -> dict[str, str]:
    if not isinstance(labels, Mapping):
        raise UsageError(f"labels must be a dict such as {{'tenant': 'acme'}}, not {labels!r:.80}.")
    if len(labels) > MOST_LABELS:
        raise UsageError(f"A run may have {MOST_LABELS} labels, not {len(labels)}.")
    return {check_id(name, "A label's name"): check_id(value, f"The label {name}") for name, value in labels.items()}


def _check_db(value: Any, name: str) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise UsageError(f"{name} must be a path, ':memory:' or a postgresql:// URL, not {value!r}.")
    return str(os.fspath(value))


def _check_keys(value: Any, name: str) -> tuple[str, ...]:
    """Text is split at commas, so that a variable and `configure` read it alike. The error shows nothing of it."""
    given = value if isinstance(value, list | tuple) else [value]
    texts = [item.decode("latin-1") if isinstance(item, bytes) else item for item in given]
    joined = ",".join(texts) if all(isinstance(text, str) for text in texts) else ""
    keys = tuple(key.strip("\ufeff \t\r\n") for key in joined.split(","))
    if min(map(len, keys)) < 16:
        raise UsageError(
            f"{name} must be a secret text of at least 16 characters, or several, in a list or between commas. "
            'This makes one: python -c "import secrets; print(secrets.token_urlsafe())"'
        )
    return keys


def _names(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    return [] if names in (["false"], ["off"], ["none"], ["0"]) else names


def _unchecked(value: Any, name: str) -> Any:
    return value  # The layer that uses it knows what is valid.


# name: (how to read the variable's text, how to check the value)
_SETTINGS: dict[str, tuple[Callable[[str], Any], Callable[[Any, str], Any]]] = {
    "model": (str, _unchecked),
    "cost_budget": (float, check_budget),
    "budgets": (str, check_budgets),
    "max_turns": (int, check_count),
    "guardrails": (_names, _unchecked),
    "db": (str, _check_db),
    "encryption_key": (str, _check_keys),
}


def configure(**settings: Any) -> None:
    """Set `model`, `cost_budget`, `budgets`, `max_turns`, `guardrails`, `db` or `encryption_key`. `None` unsets."""
    if unknown := settings.keys() - _SETTINGS.keys():
        raise UsageError(f"Unknown setting {', '.join(sorted(unknown))}. Choose from: {', '.join(_SETTINGS)}.")
    _configured.update({k: None if v is None else _SETTINGS[k][1](v, k) for k, v in settings.items()})


def setting(name: str, default: Any = None) -> Any:
    """What the user chose for a setting, or else `default`."""
    if (value := _configured.get(name)) is not None:
        return value
    variable = f"SUREFOOT_{name.upper()}"
    if not (text := os.environ.get(variable, "").strip()):
        return default
    read, check = _SETTINGS[name]
    try:
        value = read(text)
    except ValueError:
        value = text
    return check(value, variable)
