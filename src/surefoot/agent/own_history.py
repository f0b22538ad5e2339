"""What an application's own history has lost if it keeps only text: who had read an outsider, and what was masked.

A run that has read an outsider's text, or masked a value that no pattern would find, notes its answer in the journal.
A later run looks the answers in its `message_history` up there. Other runs write nothing.
"""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from surefoot.guardrails.outsiders import marked
from surefoot.guardrails.vault import Vault
from surefoot.journal import answers, open_journal
from surefoot.journal.db.connection import Connection
from surefoot.kernel import Run
from surefoot.types import Message, text_of, well_formed


def note_answer(run: Run, answer: str, messages: Sequence[Message]) -> None:
    """Let later runs recognise this one's answer, if there is anything that they would have to know.

    `messages` is the run's transcript, with real values.
    """
    outsider = run.provenance.outsider
    if not (outsider or run.vault.known()):
        return
    since_task = takewhile(lambda message: message["role"] != "user", reversed(messages))
    replies = [text_of(message) for message in since_task if message["role"] == "assistant"]
    as_streamed = "".join(reversed(replies))
    fingerprints = {_fingerprint(run, text) for text in (answer, as_streamed) if text.strip()}
    add = partial(answers.add, run_id=run.id, fingerprints=fingerprints, outsider=outsider)
    run.recorder.also(lambda writer: writer.queue(add))


async def recall_answers(run: Run, messages: Sequence[Message]) -> list[Message]:
    """The messages, with a mark on each answer that came after an outsider's text.

    From here on, the run also masks the values that the runs behind those answers masked.
    """
    recalled = list(messages)
    places = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    if not places:
        return recalled
    fingerprints = {place: _fingerprint(run, text_of(messages[place])) for place in places[-answers.MOST_LOOKED_UP :]}
    journal = await open_journal()

    def read(db: Connection) -> tuple[dict[str, list[answers.Source]], dict[str, str]]:
        found = answers.sources(db, set(fingerprints.values()))
        run_ids = {source.run_id for sources in found.values() for source in sources}
        return found, answers.values_of(db, journal.values, run_ids)

    found, values = await journal.db.read(read)
    run.vault.follow(Vault(b"", values).followed_in(" ".join(values)))
    for place, fingerprint in fingerprints.items():
        if fingerprint in found and (outsider := found[fingerprint][0].outsider):
            recalled[place] = marked(messages[place], {"since": outsider})
    return recalled


def _fingerprint(run: Run, text: str) -> str:
    return answers.fingerprint(run.vault.key, run.labels, well_formed(text))
