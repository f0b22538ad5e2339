"""Bringing the value that a `Wait` is for."""

import json
from collections.abc import Mapping
from functools import partial

from surefoot.config import check_id, check_labels
from surefoot.errors import UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal, signals
from surefoot.journal.codec import encode, plain
from surefoot.journal.log.entries import Decision
from surefoot.journal.privacy.values import of_answers, of_run
from surefoot.runs.decisions import open_item, outvoted, signed

LARGEST_VALUE = 1_000_000  # Bytes of JSON.


async def answer(run_id: str, pending_id: str, value: object, by: str | None = None) -> None:
    """Answer a question that a run has asked with `Wait`.

    Args:
        run_id: The run's id.
        pending_id: The `id` of the pending item.
        value: The answer. If it does not fit the wait's type, the run asks again.
        by: Who answers. By default, the system's user.

    Raises:
        UsageError: If the value is not JSON data of up to 1 MB, there is no such item, or it was answered otherwise.
    """
    journal = await open_journal()
    text, identity = _as_json(value)
    stored, item = await open_item(journal, run_id, pending_id, "input")
    vault = Vault(journal.key, stored.values)
    decision: Decision = {**signed("answered", by, vault), "value_key": journal.fingerprint(identity)}
    stands = await journal.decide(
        stored, item, decision, {of_answers(run_id): [(item.id, text)], of_run(run_id): vault.fresh}
    )
    if stands is None or stands.get("value_key") != decision["value_key"]:
        raise outvoted(run_id, pending_id, vault.unmask(stands))


async def signal(key: str, value: object = None, labels: Mapping[str, str] | None = None) -> signals.Receipt:
    """Give a value to the oldest `Wait` for `key`. With `labels`, only runs that have all of them are reached.

    Returns:
        "delivered" if a wait has taken it. "kept" if none has begun: it is kept for seven days. "repeat" if the same
        key and value have already been sent there in that time. "late" if the wait has timed out: it is not stored.

    Raises:
        UsageError: The value is not JSON data of up to 1 MB, or no `labels` say which of several runs it is for.
    """
    journal = await open_journal()
    text, identity = _as_json(value)
    made = signals.Signal(
        key=signals.key_of(journal, check_id(key, "key")),
        value=text,
        value_key=journal.fingerprint(identity),
        labels={} if labels is None else check_labels(labels),
    )
    return await journal.db.write(partial(signals.send, journal, made))


def _as_json(value: object) -> tuple[str, bytes]:
    """The value as JSON, and in a form that does not depend on the order of its keys."""
    try:
        data = plain(value)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The value cannot be stored as JSON: {error}") from None
    if len(text := encode(data)) > LARGEST_VALUE:
        raise UsageError(
            f"The value has {len(text):,} bytes, and the limit is {LARGEST_VALUE:,}. Send a reference to it."
        )
    return text.decode(), json.dumps(data, sort_keys=True).encode()
