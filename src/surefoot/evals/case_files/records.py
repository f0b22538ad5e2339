"""From one record of a file, a row or a JSON object, to a Case. Other tools' names for the columns are understood."""

import math
from collections.abc import Collection

from surefoot.evals.cases import AnyOf, Case, is_chat, split_chat
from surefoot.types import Json

TASK_NAMES = ("task", "input", "question", "prompt", "messages")
# Under these a list holds alternatives, as in OpenAI's evals and in Inspect. Under `expected`, all of it is wanted.
_NAMES_OF_ALTERNATIVES = ("any_of", "ideal", "target")
_EXPECTED_NAMES = (*_NAMES_OF_ALTERNATIVES, "expected_output", "expected_answer")
_VAGUE_EXPECTED_NAMES = ("answer", "reference", "output")  # Beside `task` they may hold what some model once said.


class Unreadable(Exception):
    """What is wrong with a file, without its name."""


def column_name(written: str) -> str:
    """A header's cell or an object's key, in the form in which it is compared with the known names."""
    return "_".join(written.lower().split())


def task_column(names: Collection[str], where: str) -> str | None:
    """Which of these names holds the task. Raises Unreadable if several could."""
    return "task" if "task" in names else _only_one(TASK_NAMES, names, "task", where)


def expected_column(names: Collection[str], where: str) -> str | None:
    """Which of these names holds the expected value. Raises Unreadable if several could."""
    if "expected" in names:
        return "expected"
    found = _only_one(_EXPECTED_NAMES, names, "expected", where)
    if found or "task" in names:
        return found
    return _only_one(_VAGUE_EXPECTED_NAMES, names, "expected", where)


def _only_one(known: tuple[str, ...], names: Collection[str], own_name: str, where: str) -> str | None:
    found = [name for name in known if name in names]
    if len(found) > 1:
        raise Unreadable(f"{where} has both {found[0]!r} and {found[1]!r}. Rename the one that you mean to {own_name}.")
    return found[0] if found else None


def case_of(record: Json, where: str) -> Case:
    """The case with a record's task and expected value, and all its other keys as `data`."""
    keys = {column_name(key): key for key in record}
    task_name = task_column(keys, where)
    if task_name is None:
        raise Unreadable(f'{where} has no "task" or "input". It has: {", ".join(map(repr, record)):.200}.')
    others = dict(record)
    case = Case(others.pop(keys[task_name]), data=others)

    if expected_name := expected_column(keys, where):
        key = keys[expected_name]
        case.expected = _expected(record[key], expected_name)
        # A scorer that was written for a file with `task` may look for such a column in `data`.
        if task_name != "task" or expected_name in ("expected", "any_of"):
            del others[key]

    # Under `task`, a list of messages may be a skill's entry. It is taken apart only once it is given to an agent.
    if task_name == "task" or not is_chat(case.task):
        return case
    try:
        return split_chat(case)
    except ValueError as error:
        raise Unreadable(f"{where}: {error}") from None


def _expected(value: object, name: str) -> object:
    if isinstance(value, float) and math.isnan(value):  # What pandas has in an empty cell.
        return None
    if name in _NAMES_OF_ALTERNATIVES and isinstance(value, list):
        return value[0] if len(value) == 1 else AnyOf(value)
    return value
