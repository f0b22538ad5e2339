"""Process-wide settings: `configure` wins over `SUREFOOT_*` variables, which win over the defaults."""

import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

from surefoot.errors import UsageError

MOST_LABELS = 16
RANDOM_ID = 24  # The length of a run's id that no user chose, in hex digits.

_configured: dict[str, object] = {}


def check_budget(value: object, name: str = "cost_budget") -> float:
    """Give a budget as a float. Raises UsageError, which names it `name`, unless it is a number of zero or more."""
    if isinstance(value, bool) or not isinstance(value, Real | Decimal) or not float(value) >= 0:
        raise UsageError(f"{name} must be a number of dollars, zero or more (math.inf lifts it), not {value!r}.")
    return float(value)


class SharedBudget:
    """The base class of `Budget`. It is here because this module may not import `Budget`, which needs the journal."""


def check_budgets(value: object, name: str = "budgets") -> tuple[Any, ...]:
    """Give None, one Budget or a list of them as a tuple. Raises UsageError for anything else."""
    if value is None:
        return ()
    if isinstance(value, SharedBudget):
        return (value,)
    if not isinstance(value, list | tuple) or not all(isinstance(budget, SharedBudget) for budget in value):
        raise UsageError(f"{name} must be a list of Budget, such as [Budget(200, per='tenant')], not {value!r:.80}.")
    return tuple(value)


def check_count(value: object, name: str, least: int = 1) -> int:
    """Give `value` back. Raises UsageError unless it is a whole number of at least `least`."""
    if type(value) is not int or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value


def check_flag(value: object, name: str) -> bool:
    """Give `value` back. Raises UsageError unless it is True or False: the text "false" would count as true."""
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {value!r:.80}.")
    return value


_JOINERS_AND_SPACES = dict.fromkeys(map(ord, "\u200c\u200d\u00a0\u202f\u3000"))


def check_id(value: object, name: str) -> str:
    """Give `value` back. Raises UsageError unless it is text of 1 to 200 printable characters."""
    if not isinstance(value, str) or not 0 < len(value) <= 200 or not is_printable(value):
        raise UsageError(f"{name} must be a string of 1 to 200 printable characters, not {value!r:.80}.")
    return value


def is_printable(text: str) -> bool:
    """Like `str.isprintable`, but it allows the joiners and spaces that some scripts and emoji are written with."""
    return text.isprintable() or text.translate(_JOINERS_AND_SPACES).isprintable()


def new_run_id() -> str:
    """A random id for a run."""
    return os.urandom(RANDOM_ID // 2).hex()


def check_labels(labels: object) -> dict[str, str]:
    """Give a run's labels as a dict. Raises UsageError if there are too many, or one is not fit to be an id."""
    if not isinstance(labels, Mapping):
        raise UsageError(f"labels must be a dict such as {{'tenant': 'acme'}}, not {labels!r:.80}.")
    if len(labels) > MOST_LABELS:
        raise UsageError(f"A run may have {MOST_LABELS} labels, not {len(labels)}.")
    return {check_id(name, "A label's name"): check_id(value, f"The label {name}") for name, value in labels.items()}


def _check_db(value: object, name: str) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise UsageError(f"{name} must be a path, ':memory:' or a postgresql:// URL, not {value!r}.")
    return str(os.fspath(value))


def _check_keys(value: Any, name: str) -> tuple[str, ...]:
    """Give encryption keys as a tuple. Text is split at commas, as in a variable. The error shows nothing of a key."""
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


def _guard_names(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    return [] if names in (["false"], ["off"], ["none"], ["0"]) else names


def _unchecked(value: object, name: str) -> object:
    return value  # The layer that uses it knows what is valid.


class _Setting(NamedTuple):
    """How one setting is read and checked."""

    read: Callable[[str], object]  # Turns a variable's text into a value.
    check: Callable[[object, str], object]  # Takes the value and its name for an error, and gives the value to use.


_SETTINGS = {
    "model": _Setting(str, _unchecked),
    "cost_budget": _Setting(float, check_budget),
    "budgets": _Setting(str, check_budgets),
    "max_turns": _Setting(int, check_count),
    "guardrails": _Setting(_guard_names, _unchecked),
    "db": _Setting(str, _check_db),
    "encryption_key": _Setting(str, _check_keys),
}
_VARIABLES = {name: f"SUREFOOT_{name.upper()}" for name in _SETTINGS}


def configure(**settings: Any) -> None:
    """Change settings for the whole process. Each wins over its `SUREFOOT_*` variable, and None unsets it.

    Keyword Args:
        model: The model of agents that name none: an id or a `Model`.
        cost_budget: The ceiling of a run that is given none, in dollars.
        budgets: `Budget`s that bind every agent and skill, on top of their own.
        max_turns: The most turns of an agent that is given no limit.
        guardrails: The guards of agents that name none, and of skills.
        db: The journal: a path, ":memory:" or a postgresql:// URL.
        encryption_key: A secret of at least 16 characters that encrypts the journal, or a list of such secrets.

    Raises:
        UsageError: If a setting is unknown or its value is wrong. Nothing is changed then.
    """
    if unknown := settings.keys() - _SETTINGS.keys():
        raise UsageError(f"Unknown setting {', '.join(sorted(unknown))}. Choose from: {', '.join(_SETTINGS)}.")
    checked = {name: None if value is None else _SETTINGS[name].check(value, name) for name, value in settings.items()}
    _configured.update(checked)


def setting(name: str, default: Any = None) -> Any:
    """What the user chose for a setting, or else `default`. Raises UsageError if its variable has a wrong value."""
    if (value := _configured.get(name)) is not None:
        return value
    variable = _VARIABLES[name]
    if not (text := os.environ.get(variable, "").strip()):
        return default
    read, check = _SETTINGS[name]
    try:
        value = read(text)
    except ValueError:
        value = text  # The check refuses it, and says what is wanted.
    return check(value, variable)
