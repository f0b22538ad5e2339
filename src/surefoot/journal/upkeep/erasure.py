"""Finding and removing all that the journal holds of one customer or one conversation.

Every step can be repeated, and what was not reached can still be found, so an erasure that was cut off is finished by
calling it again.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from surefoot.errors import RunBusyError
from surefoot.journal import conversations, signals
from surefoot.journal.db.connection import Connection
from surefoot.journal.store import Journal
from surefoot.journal.upkeep.audit_erasure import Customer, erase_records

_BATCH = 200  # Conversations in one commit, so that other runs are not held up.
_HAS_LABEL = "id IN (SELECT run_id FROM labels WHERE name = ? AND value = ?)"
_IS_SOMEONE_ELSES = "EXISTS (SELECT 1 FROM labels WHERE run_id = runs.id AND name = ? AND value != ?)"
_BELONGS_TO = "(conversation_id = ? OR forked_conversation = ?)"
_TOOK_PART_IN = f"({_BELONGS_TO} OR id IN (SELECT run_id FROM conversation_runs WHERE conversation = ?))"


@dataclass(frozen=True, slots=True)
class Erasure:
    """An order to erase all that has some labels, or belongs to a conversation, or both."""

    journal: Journal
    labels: Mapping[str, str]
    conversation: str | None

    async def carry_out(self) -> int:
        """Erase it, and give the number of runs that went. Deleting a run's row also shuts its owner out.

        Raises `RunBusyError` if a run that also works for others has not ended. All the rest is erased by then.
        """
        total = 0
        while gone := await self._erase_once():  # A run may have been forked meanwhile.
            total += gone
        if self.labels and self.conversation is None:
            await self.journal.db.erase(partial(signals.erase, self.journal, self.labels))
        await self.journal.db.compact()
        if self.labels and (unfinished := await self.journal.rows(*self._with_labelled_part(), 10)):
            raise RunBusyError(
                f"All is erased but these runs: {', '.join(row.id for row in unfinished)}. Only a part of each has "
                "those labels, and the rest has not ended. Finish or cancel each, then erase again."
            )
        return total

    async def _erase_once(self) -> int:
        names = await self.journal.db.read(self._conversations)
        total = 0
        # A conversation's other runs have read it, so they go too, unless their labels say that they are another's.
        others = " AND ".join([_BELONGS_TO, *[f"NOT {_IS_SOMEONE_ELSES}"] * len(self.labels)])
        conditions = [(others, [name, name, *self._label_values()]) for name in names]
        conditions.append(self._condition())
        if self.labels:  # Such a run also works for others. Deleted halfway, it would start again and repeat that work.
            where, values = self._with_labelled_part()
            conditions.append((f"{where} AND status IN ('done', 'failed', 'cancelled')", values))
        starts = {row.id: row.started for condition in conditions for row in await self.journal.rows(*condition)}
        await erase_records(self.journal, Customer(self.labels, self.conversation, set(names), starts))
        for condition in conditions:
            total += await self.journal.delete_where(*condition)
        for start in range(0, len(names), _BATCH):
            await self.journal.db.erase(partial(self._erase_conversations, names[start : start + _BATCH]))
        return total

    def _condition(self) -> tuple[str, list[str]]:
        """The runs that have the labels and took part in the conversation, as SQL and its values."""
        parts = [_HAS_LABEL] * len(self.labels)
        values = self._label_values()
        if self.conversation is not None:
            parts.append(_TOOK_PART_IN)
            values += [self.conversation] * 3
        return " AND ".join(parts), values

    def _with_labelled_part(self) -> tuple[str, list[str]]:
        """The runs in which a sub-agent or an inner skill was given the labels."""
        condition, values = conversations.has_hashed(self.journal.key, self.labels)
        where = f"id IN (SELECT run_id FROM inner_labels WHERE {condition})"
        if self.conversation is None:
            return where, values
        return f"{where} AND {_TOOK_PART_IN}", [*values, *[self.conversation] * 3]

    def _label_values(self) -> list[str]:
        return [part for label in self.labels.items() for part in label]

    def _conversations(self, db: Connection) -> list[str]:
        """The ids of the conversations that are to go."""
        if self.conversation is not None and not self.labels:
            return [self.conversation]
        where, values = self._condition()
        own = f"SELECT conversation_id FROM runs WHERE conversation_id IS NOT NULL AND {where}"
        joined = f"SELECT conversation FROM conversation_runs WHERE run_id IN (SELECT id FROM runs WHERE {where})"
        names = {name for (name,) in db.execute(f"{own} UNION {joined}", values * 2)}
        names.update(conversations.once_labelled(db, self.journal.key, self.labels))
        return sorted(name for name in names if self.conversation in (None, name))

    def _erase_conversations(self, names: list[str], db: Connection) -> None:
        for name in names:
            conversations.erase(db, self.journal.values, name)
            self.journal.recent.forget(name)
