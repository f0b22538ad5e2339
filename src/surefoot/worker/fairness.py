"""Choosing which due runs get an embedded worker's free slots."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, zip_longest
from typing import NamedTuple

from surefoot.journal.db.database import Database
from surefoot.journal.queue import due


class _Candidate(NamedTuple):
    """A due run, and whose turn it would use."""

    run: due.DueRun
    agent: str
    share: str


class Rota:
    """Gives slots in turn to the agents that have runs due, and within one agent to the values of `label`."""

    def __init__(self, agents: Sequence[str], label: str | None) -> None:
        self._agents = list(agents)  # Whoever was served longest ago is first.
        self._label = label
        self._last_shares: dict[str, str] = {}  # By agent, the share that was served last.

    async def next_runs(self, db: Database, count: int, passed_over: Collection[str]) -> list[due.DueRun]:
        """Up to `count` due runs, other than those whose ids are `passed_over`."""
        limit = count + len(passed_over)
        backlogs = await db.read(partial(due.backlogs, agents=list(self._agents), limit=limit))
        unsorted = [agent for agent, backlog in backlogs.items() if backlog.unsorted]
        if self._label is not None and unsorted:
            await db.write(partial(due.sort_into_shares, agents=unsorted, label=self._label), durable=False)
            backlogs |= dict.fromkeys(unsorted, due.Backlog([], has_shares=True))
        lines = []
        for agent, backlog in backlogs.items():
            shares = {due.UNSORTED: backlog.unsorted}
            if backlog.has_shares:
                after = self._last_shares.get(agent, due.UNSORTED)
                shares = await db.read(partial(due.in_shares, agent=agent, after=after, limit=limit)) | shares
            by_share = [
                [_Candidate(run, agent, share) for run in runs if run.run_id not in passed_over]
                for share, runs in shares.items()
            ]
            lines.append(_in_turn(by_share))
        chosen = list(islice(_in_turn(lines), count))
        for candidate in chosen:
            self._agents.remove(candidate.agent)
            self._agents.append(candidate.agent)
            self._last_shares[candidate.agent] = candidate.share
        return [candidate.run for candidate in chosen]


def _in_turn(lines: Iterable[Iterable[_Candidate]]) -> Iterator[_Candidate]:
    """The first of each line, then the second of each, and so on."""
    return (candidate for row in zip_longest(*lines) for candidate in row if candidate)
