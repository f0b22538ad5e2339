"""What an agent's run came to, whether it has just ended or ended long ago."""

from dataclasses import dataclass
from typing import Any

from surefoot.conversation.output import Output
from surefoot.errors import UsageError
from surefoot.guardrails.vault import Vault, unmasked
from surefoot.journal.log.entries import Answer
from surefoot.journal.log.folding import Log, Spend
from surefoot.types import AgentResult, AgentRunResult, Json, Message


@dataclass(slots=True)
class FinishedRun:
    """An agent's answer, with all that its caller is told beside it. Either kind of result is made from this."""

    run_id: str
    answer: Answer  # What the journal keeps of it.
    text: str
    output: Any
    messages: list[Message]
    spend: Spend

    @classmethod
    def stored(cls, run_id: str, log: Log, vault: Vault, output: Output) -> "FinishedRun":
        """That of a run which is done, from its log. Raises UsageError if its answer does not fit `output`."""
        answer = log.end["result"]
        assert answer
        text = vault.unmask(answer["text"])
        try:
            value = output.restore(vault.unmask(answer), text)
        except ValueError as error:
            raise UsageError(f"The stored answer of run {run_id} does not fit this output type: {error}") from None
        messages = [unmasked(vault, log.contents[name]) for name in answer["add"]]
        return cls(run_id, answer, text, value, messages, log.spend())

    def classic(self) -> AgentResult:
        """The result as the classic Agent gives it."""
        return AgentResult(
            content=self.text,
            total_cost=self.spend.dollars,
            total_tokens=self.spend.total_tokens,
            turns=self.answer["turns"],
            duration_ms=self.answer["duration_ms"],
            **self._common(),
        )

    def typed(self) -> AgentRunResult[Any]:
        """The result as the typed Agent gives it."""
        return AgentRunResult(
            output=self.output,
            usage=self.spend.usage(),
            cost=self.spend.dollars,
            retry_count=self.answer["retry_count"],
            **self._common(),
        )

    def _common(self) -> Json:
        return {
            "trace_id": self.run_id,
            "agent_name": self.answer["agent"],
            "tool_calls_made": [tool for tool, _ in self.answer["calls"]],
            "tool_calls_failed": [tool for tool, status in self.answer["calls"] if status == "failed"],
            "messages": self.messages,
            "stop_reason": self.answer["stop_reason"],
            "cost_is_exact": not self.spend.estimates,
        }
