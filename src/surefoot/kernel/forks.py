"""Starting a run from a part of another's past."""

from surefoot.errors import UsageError
from surefoot.journal import conversations
from surefoot.journal.log.entries import Entry, Input
from surefoot.journal.log.folding import RecordedEffect, content_ids, whole_entry
from surefoot.journal.store import StoredRun
from surefoot.kernel.run import Run


def check_point(original: StoredRun, at: object) -> None:
    """Raise UsageError unless a run can be forked at this index."""
    count = len(original.log.effects)
    if type(at) is not int or not 0 <= at <= count:
        raise UsageError(f"at must be from 0 to {count}, an index into the effects of run {original.row.id}.")


def inherit(fork: Run, original: StoredRun, at: int) -> None:
    """Give a new run the input of the original, and those of its effects before index `at` that have finished."""
    log = original.log
    writer = fork.recorder.writer
    writer.row.task = original.row.task
    writer.index()
    if original.row.requested_by:
        writer.note_requester(original.row.requested_by)
    writer.note_original(original.row.id)
    writer.execute(conversations.JOIN_FORK, (fork.id, original.row.id))
    fork.vault.values |= original.values
    fork.vault.fresh += original.values.items()

    kept = _finished_before(list(log.effects.values()), at)
    given: Input = {**log.input, "forked_from": (original.row.id, at), "conversation_id": None, "memory": False}
    given.pop("submission", None)  # No worker knows of a fork.
    given.pop("submitted_to", None)
    for part in (given, *(effect.request for effect in kept), *(effect.result for effect in kept)):
        for name in content_ids(part):
            if name not in fork.log.contents:
                body = log.contents[name]
                fork.recorder.store(name, body, getattr(body, "origin", None) or log.origins.get(name))

    entries: list[Entry] = [given]
    for effect in kept:
        entry = whole_entry(effect)
        entry["inherited"] = True
        entries.append(entry)
    for each in entries:
        fork.recorder.write(each)
        fork.log.add(each)
    fork.replay.reread()


def _finished_before(effects: list[RecordedEffect], at: int) -> list[RecordedEffect]:
    """An effect that has others beneath it past the fork point is left out, since it has to be entered again."""
    entered = {outer for effect in effects[at:] for outer in effect.address.parent.lineage()}
    return [effect for effect in effects[:at] if effect.stands and effect.address not in entered]
