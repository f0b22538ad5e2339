"""Choosing runs by what they are, without writing SQL."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from surefoot.config import check_labels
from surefoot.journal.db.connection import marks
from surefoot.journal.reading import attention
from surefoot.journal.store import Journal, RunRow

_MOST_ROWS = 2**31  # A larger limit would overflow.


@dataclass(slots=True)
class Where:
    """A condition on runs, which each method narrows and gives back. It leaves out evaluations' trials.

    For example: `await Where().of_agent("desk").with_status("paused").rows(journal)`.
    """

    parts: list[str] = field(default_factory=lambda: ["trial IS NULL"])
    values: list[object] = field(default_factory=list)

    @classmethod
    def with_trials(cls) -> Self:
        """A condition that trials can meet too."""
        return cls(["1 = 1"])

    def add(self, sql: str, *values: object) -> Self:
        """Add any condition on the table `runs`. This is for the journal's own modules."""
        self.parts.append(sql)
        self.values += values
        return self

    def labelled(self, labels: Mapping[str, str] | None) -> Self:
        """With all of these labels. Raises `UsageError` if they are not labels."""
        for label in check_labels({} if labels is None else labels).items():
            self.add("id IN (SELECT run_id FROM labels WHERE name = ? AND value = ?)", *label)
        return self

    def of_agent(self, *names: str) -> Self:
        """`names` are those that one agent or skill has or had."""
        return self.add(f"agent IN ({marks(names)})", *names)

    def in_conversation(self, conversation_id: str) -> Self:
        return self.add("conversation_id = ?", conversation_id)

    def with_status(self, *statuses: str) -> Self:
        """By the stored status, in which a run whose owner has died is as a rule still `running`."""
        return self.add(f"status IN ({marks(statuses)})", *statuses)

    def unfinished(self) -> Self:
        return self.add("status != 'done'")

    def started_since(self, moment: float) -> Self:
        return self.add("started >= ?", moment)

    def listed_after(self, started: float, run_id: str) -> Self:
        """Those that come after that run in a list, which has the newest first."""
        return self.add("(started, id) < (?, ?)", started, run_id)

    def with_undecided_items(self) -> Self:
        return self.add("id IN (SELECT run_id FROM pending WHERE decision IS NULL AND void = 0)")

    def ready_to_go_on(self) -> Self:
        """Those that have paused, and whose items have all been decided since."""
        items = "SELECT 1 FROM pending WHERE run_id = runs.id"
        undecided = f"{items} AND decision IS NULL AND void = 0"
        return self.with_status("paused", "queued").add(f"EXISTS ({items}) AND NOT EXISTS ({undecided})")

    async def needing_attention(self, journal: Journal) -> Self:
        """Those that someone should look at. Only a look at its owner tells that a run has crashed."""
        crashed = [row.id for row in await journal.rows("status = 'running'") if row.state() == "crashed"]
        sql, values = attention.condition(crashed)
        return self.add(sql, *values)

    async def rows(self, journal: Journal, limit: int | None = None) -> list[RunRow]:
        """The runs that meet the condition, newest first."""
        most = None if limit is None else min(limit, _MOST_ROWS)
        return await journal.rows(" AND ".join(self.parts), self.values, most)
