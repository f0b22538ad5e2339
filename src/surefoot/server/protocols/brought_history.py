"""What the server adds to a history that a client brings, beyond what every run recalls (agent/own_history.py).

A client may have rewritten an answer, or have only the start of it. The server knows all the answers that it has sent,
so it can be wary of one that it does not know.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.conversation.setup import may_read_untrusted
from surefoot.guardrails.outsiders import marked
from surefoot.guardrails.vault import Vault
from surefoot.journal import answers, open_journal, requests
from surefoot.journal.db.connection import Connection
from surefoot.server import ids
from surefoot.server.access import Access
from surefoot.types import Json, text_of

_LATEST_RUNS = 200  # Of the caller's. What they masked is looked for in all of the text.
_UNKNOWN_ANSWER = "an earlier answer that this server does not recognise"


@dataclass(frozen=True, slots=True)
class Recalled:
    """A client's history, with what the server knows of it."""

    history: list[Json]  # An answer that may have come after an outsider's text is marked so.
    known_values: dict[str, str]  # The values to go on masking, by placeholder.


async def recall(access: Access, history: Sequence[Json], task: str) -> Recalled:
    """Look a history up among the caller's earlier requests. `task` is the message that follows it."""
    journal = await open_journal()
    places = [place for place, message in enumerate(history) if message["role"] == "assistant"]
    fingerprints = {
        place: answers.fingerprint(journal.key, access.caller.labels, text_of(history[place]))
        for place in places[-answers.MOST_LOOKED_UP :]
    }

    def read(db: Connection) -> tuple[set[str], dict[str, str]]:
        known = set(answers.sources(db, set(fingerprints.values())))
        latest = requests.latest_runs(db, ids.caller_key(access.caller), _LATEST_RUNS)
        return known, answers.values_of(db, journal.values, latest)

    known, values = await journal.db.read(read)
    with_marks = list(history)
    unknown = [place for place, fingerprint in fingerprints.items() if fingerprint not in known]
    if unknown and may_read_untrusted(access.setups()):
        with_marks[unknown[-1]] = dict(marked(history[unknown[-1]], {"since": _UNKNOWN_ANSWER}))
    text = " ".join([*map(text_of, history), task]).casefold() if values else ""
    quoted = {name: value for name, value in values.items() if value.casefold() in text}
    return Recalled(with_marks, Vault(b"", quoted).followed_in(" ".join(quoted)))
