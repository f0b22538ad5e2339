"""What a run starts from and leaves behind: a conversation in the journal, or an agent's own memory."""

from contextvars import ContextVar
from typing import Any

from surefoot.engine import transcript
from surefoot.engine.run import Run
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal
from surefoot.journal.codec import encode
from surefoot.memory import ConversationMemory, remember
from surefoot.types import Message, Sealed

captures: ContextVar[tuple[list[Message], ...]] = ContextVar("surefoot_captures", default=())
_BLANK = {"role": "system", "content": ""}


async def load_conversation(name: str) -> list[Any]:
    """Its messages, with the stored summary, if there is one, in place of those that it covers."""
    journal = await open_journal()
    stored, values = await journal.conversation(name)
    messages = [message for message in stored if not _covers(message)]
    if summary := next(filter(_covers, stored), None):
        start = min(_covers(summary), len(messages))
        while 0 < start < len(messages) and messages[start]["role"] == "tool":  # A resume has rewritten an exchange.
            start -= 1
        messages = [summary | {"provider_data": {"summary_of": start}}, *messages[start:]]
    vault = Vault(journal.key, values)
    return [transcript.unmasked(vault, message) for message in messages]


def keep_history(
    run: Run, history: list[Message], conversation: str | None, memory: ConversationMemory | None, *, complete: bool
) -> list[Sealed]:
    """Save the exchange, however it ended. Returns the transcript as guarded, without the instructions."""
    if run.task is None or not (complete or transcript.known(run, run.task)):
        return []
    earlier = {id(message) for message in history}
    whole: list[Sealed] = []
    exchange: list[Sealed] = []
    for index, message in enumerate(run.messages):
        sealed = transcript.known(run, message)
        # What a guard never passed must not come back as history.
        if (index or message["role"] != "system") and (sealed or complete or message["role"] != "user"):
            whole.append(sealed or transcript.conceal(run, message))
            if id(message) not in earlier and message["role"] != "system":
                exchange.append(whole[-1])
    if len(exchange) < 2:
        pass  # Nothing came of the task. It may be the reason, and would then fail every later run too.
    elif conversation:
        _save(run, conversation, f"{run.tape.run_id} {run.path}", exchange)
        _save_summary(run, conversation, history)
    elif memory is not None:
        remember(memory, run.tape.run_id, [transcript.reveal(run, message) for message in exchange])
    for captured in () if run.path else captures.get():
        captured += [transcript.reveal(run, m) for m in (*(run.opening or ())[1:], *whole) if m != _BLANK]
    return whole


def _save(run: Run, conversation: str, exchange: str, messages: list[Any]) -> None:
    if writer := run.tape.writer:
        text = encode(messages).decode()
        values = [(name, value) for name, value in run.tape.vault.values.items() if name[1:-1] in text]
        writer.keep_values(f"conversation {conversation}", values)
        writer.save_exchange(conversation, exchange, text)


def _save_summary(run: Run, conversation: str, history: list[Message]) -> None:
    """If this run had to summarise the history, later ones start from that summary."""
    replaced, replacement = transcript.thread_of(run).summary
    count = min(len(replaced), len(history))
    if count and replaced[:count] == [transcript.known(run, message) for message in history[:count]]:
        covers = count + max(0, _covers(history[0]) - 1)
        _save(run, conversation, "summary", [replacement[0] | {"provider_data": {"summary_of": covers}}])


def _covers(message: Any) -> int:
    """How many of a conversation's first messages this one stands for: none, unless it is the summary."""
    return int(message["role"] == "user" and message.get("provider_data", {}).get("summary_of", 0))
