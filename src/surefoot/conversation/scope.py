"""A scope in which a conversation with a model takes place."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Literal, Self

from surefoot.conversation.setup import AgentSetup
from surefoot.conversation.transcript import Transcript
from surefoot.events import Event
from surefoot.journal.log.address import Address
from surefoot.kernel import Ceiling, Scope, current
from surefoot.types import Message, ModelSettings


@dataclass(slots=True)
class ListedCall:
    """A tool call as an agent's result lists it."""

    tool: str
    status: Literal["unfinished", "done", "failed"] = "unfinished"


@dataclass(slots=True)
class Progress:
    """What one invocation of an agent keeps across its plan steps, fallbacks and handoffs."""

    settings: ModelSettings | None = None  # Those given to `run`, which bind a fallback too.
    conversation: str | None = None  # The id of the one that it is a turn of.
    turns: int = 0
    held: AsyncExitStack | None = None  # The tool sources in use.
    specialists: dict[str, Ceiling] = field(default_factory=dict)  # The own ceilings of agents that were handed to.


@dataclass(slots=True, eq=False)
class ChatScope(Scope):
    """The kernel's scope, with a transcript and the counts that limit a conversation."""

    setup: AgentSetup
    transcript: Transcript = field(init=False)
    progress: Progress = field(init=False)
    failures: int = field(default=0, init=False)  # Model calls that have used up one of the agent's `retries`.
    # These start afresh in each scope:
    calls: list[ListedCall] = field(default_factory=list, init=False)
    turns: int = field(default=0, init=False)
    turns_before_handoff: int = field(default=0, init=False)
    quiet: bool = field(default=False, init=False)  # What the model says now is not for the reader.

    @classmethod
    def of(cls, scope: Scope, setup: AgentSetup | None = None) -> "ChatScope":
        """A new conversation at a scope that has taken no address yet. `setup` replaces the scope's own."""
        chosen = setup or scope.setup
        assert isinstance(chosen, AgentSetup)
        chat = cls(
            scope.run,
            scope.address,
            chosen,
            scope.ceiling,
            scope.shared,
            scope.handlers,
            scope.readers,
            scope.pass_number,
            scope.path,
        )
        chat.transcript = Transcript(scope.run, chosen.guards)
        chat.progress = Progress()
        return chat

    @property
    def messages(self) -> Sequence[Message]:
        """The transcript, with real values."""
        return self.transcript.messages

    def at(self, address: Address) -> Self:
        """A scope at another address, in the same conversation."""
        scope = Scope.at(self, address)
        scope.transcript = self.transcript
        scope.progress = self.progress
        scope.failures = self.failures
        return scope

    async def emit_in_record(self, event: Event) -> None:
        """`emit` inside a `record`. That may run again after a crash, so the event is named after it."""
        record = current.get()
        assert isinstance(record, Scope)
        await self.emit(event, record.address)

    def hears(self, kind: str) -> bool:
        """Whether anybody would get an event of this type. Nobody gets text while the scope is `quiet`."""
        return Scope.hears(self, kind) and not (self.quiet and kind == "text")
