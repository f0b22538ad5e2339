"""What a client's own history has lost: which of its answers came after an outsider's text, and what was masked.

A client keeps only the text of each answer. So the earlier runs are found again by that text, and asked.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.conversation.setup import AgentSetup
from surefoot.guardrails.outsiders import marked
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal, requests
from surefoot.journal.codec import encode
from surefoot.journal.db.connection import Connection
from surefoot.server import ids
from surefoot.server.access import Access
from surefoot.types import Json, text_of

_MOST_ANSWERS = 100  # Of a history's last answers. Each run passes on what it was told of those before it.
_LATEST_RUNS = 200  # Of the caller's, whose masked values are looked for even in text that no answer matches.
_UNKNOWN_ANSWER = "an earlier answer that this server does not recognise"


@dataclass(frozen=True, slots=True)
class Recalled:
    """A client's history, with what the journal knows of it."""

    history: list[Json]  # An answer that came after an outsider's text is marked so.
    known_values: dict[str, str]  # The values to go on masking, by placeholder.


def answer_fingerprint(journal: Journal, access: Access, text: str) -> str:
    """What an answer is found by when the caller brings it back. White space makes no difference."""
    return journal.fingerprint(encode([ids.caller_key(access.caller), "".join(text.split())]))


async def recall(access: Access, history: Sequence[Json], task: str) -> Recalled:
    """Find out what the runs behind a history had read and masked. `task` is the message that follows it."""
    journal = await open_journal()
    places = [place for place, message in enumerate(history) if message["role"] == "assistant"][-_MOST_ANSWERS:]
    fingerprints = {place: answer_fingerprint(journal, access, text_of(history[place])) for place in places}

    def read(db: Connection) -> tuple[dict[int, list[requests.Answered]], dict[str, str], dict[str, str]]:
        found = {place: requests.with_answer(db, fingerprint) for place, fingerprint in fingerprints.items()}
        quoted = {run.run_id for runs in found.values() for run in runs}
        latest = requests.latest_runs(db, ids.caller_key(access.caller), _LATEST_RUNS)
        return found, requests.values_of(db, journal.values, quoted), requests.values_of(db, journal.values, latest)

    found, of_quoted_runs, of_latest_runs = await journal.db.read(read)
    with_marks = list(history)
    if_unknown = _UNKNOWN_ANSWER if not all(found.values()) and _may_read_outsiders(access) else None
    for place, runs in found.items():
        if outsider := runs[0].outsider if runs else if_unknown:
            with_marks[place] = dict(marked(history[place], {"since": outsider}))
    values = of_quoted_runs
    if of_latest_runs:
        text = " ".join([*map(text_of, history), task]).casefold()
        values |= {name: value for name, value in of_latest_runs.items() if value.casefold() in text}
    return Recalled(with_marks, Vault(b"", values).followed_in(" ".join(values)))


def _may_read_outsiders(access: Access) -> bool:
    """Whether any agent that is served has a tool which returns an outsider's text."""
    setups = access.setups()
    has_tool = any(tool.untrusted for setup in setups for tool in setup.tools.values())
    sources = [source for setup in setups if isinstance(setup, AgentSetup) for source in setup.sources]
    return has_tool or any(source.reads_untrusted for source in sources)
