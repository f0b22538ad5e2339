"""Arguments that several commands take."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import click

from surefoot.bridge.threads import block_on
from surefoot.config import RANDOM_ID, check_budget, check_id
from surefoot.errors import UsageError
from surefoot.journal import open_journal
from surefoot.journal.reading.view import RunView

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment(_: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    """Read a time ago or an ISO date."""
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            return (datetime.now().astimezone() - timedelta(**{_UNITS[ago[2]]: float(ago[1])})).astimezone()
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        forms = "a time ago such as 90m, 12h or 30d, or a date such as 2026-01-31"
        raise UsageError(f"{option.opts[0]} must be {forms}, not {text!r}.") from None


def dollars(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    """Check the value of `--budget`."""
    return None if value is None else check_budget(value, "--budget")


def _labels(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in given:
        name, _equals, value = text.partition("=")
        if not name or not value:
            raise UsageError(f"--label must be NAME=VALUE, such as tenant=acme, not {text!r}.")
        if labels.setdefault(check_id(name, "A label's name"), check_id(value, "A label's value")) != value:
            raise UsageError(f"--label gives {name} two values, and a run has only one.")
    return labels


def label(purpose: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The option `--label`, which the command gets as the dict `labels`."""
    text = f"{purpose} May be repeated."
    return click.option("--label", "labels", metavar="NAME=VALUE", multiple=True, callback=_labels, help=text)


async def whole_id(prefix: str, *, changing: bool = False) -> str:
    """The id of the run that an id, or its start, names. A command that is `changing` the run is more wary.

    Raises UsageError if it could mean several.
    """
    found = await (await open_journal()).ids_starting(check_id(prefix, "A run id"), 6)
    if not found or found[0] == prefix:
        return prefix  # Loading it says that there is none.
    if len(found) > 1:
        listed = ", ".join(found[:5]) + (" and more" if found[5:] else "")
        raise UsageError(f"More than one run starts with {prefix}: {listed}. Give more of the id.")
    splits_number = found[0][len(prefix) - 1 : len(prefix) + 1].isdigit()
    if changing and splits_number and not is_generated(found[0]):  # Deleting order-1 twice must spare order-12.
        raise UsageError(f"There is no run {prefix}. If you mean {found[0]}, give its whole id.")
    return found[0]


def load_run(prefix: str, *, changing: bool = False) -> RunView:
    """Load the run that an id, or its start, names."""
    run_id = block_on(whole_id(prefix, changing=changing))
    return RunView(block_on(block_on(open_journal()).load(run_id)))


def is_generated(run_id: str) -> bool:
    """Whether an id looks like a random one, which no user chose."""
    return bool(re.fullmatch(f"[0-9a-f]{{{RANDOM_ID}}}", run_id))


run_id = click.argument("run_id", metavar="ID")
json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model = click.option("--model", metavar="ID", help="Use this model in place of the agent's own.")
deps = click.option("--deps", metavar="MODULE:FACTORY", help="A function, sync or async, that returns the deps.")
budget = click.option("--budget", type=float, metavar="DOLLARS", callback=dollars, help="The ceiling of the whole run.")
since = click.option("--since", metavar="WHEN", callback=moment, help="A time ago (90m, 12h, 7d) or a date.")
by = click.option("--by", metavar="NAME", help="Your name, for the audit record. It defaults to the system's user.")
role = click.option("--role", "roles", metavar="ROLE", multiple=True, help="A role that you have. May be repeated.")
