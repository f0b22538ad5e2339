"""A framework's model call as an effect of a run: guarded, within the budget, and served on a resume."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from surefoot.blocks.foreign.client import ForeignClient, Send, Tariff
from surefoot.blocks.foreign.messages import SeenMessages, cannot_rewrite
from surefoot.blocks.foreign.placing import Placer
from surefoot.blocks.foreign.renaming import check_that_its_tools_remain, with_todays_names
from surefoot.blocks.foreign.request import ForeignRequest, checksum
from surefoot.blocks.same_task import check_same_task
from surefoot.events import ModelCallEvent
from surefoot.guardrails.scrubbing import scrub_unread
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import usage_of
from surefoot.kernel import Question, Scope, SentRequest, ask_model, stay_paused
from surefoot.models import ModelWithClient
from surefoot.types import Json, ModelSettings, Reply, copied, text_of

# How the names of fields end that hold ids, counts and the like, or the arguments of a call.
_NOT_PROSE = (
    *("id", "type", "kind", "role", "name", "status", "state", "finish_reason", "signature", "encrypted_content"),
    *("usage", "usage_metadata", "timestamp", "duration", "provider", "provider_url", "system", "args", "arguments"),
)


class Asker:
    """Makes the model calls of one block."""

    def __init__(self, block: Scope) -> None:
        self._block = block
        self.messages = SeenMessages(block)
        self._placer = Placer()
        self._last: dict[Address, SentRequest] = {}  # For each scope, the request that the next one probably extends.

    async def ask(self, scope: Scope, tariff: Tariff, prompt: ForeignRequest, send: Send, key: str | None) -> Json:
        """The framework's own form of the reply, with real values. It raises what the kernel's `ask_model` does."""
        run = scope.run
        address = scope.place("ask", key=key) if key else self._placer.place(scope, prompt)
        stay_paused(run, address)
        await check_same_task(scope, address, prompt.messages)
        is_live = not (run.replay.standing(address) or run.mode.ends_with_recording)
        if is_live:
            await run.go_live(address, "harmless")  # Do this before running the guards, which may ask a model.
        if scope is not self._block:
            run.provenance.note_delegation(scope.address)
        messages = await self.messages.take_in(scope, address, prompt, is_live=is_live)

        async def send_and_mask(cap: int) -> Reply:
            return await _masked(scope, await send(cap))

        client = ForeignClient(tariff, prompt, send_and_mask, budget_is_chosen=has_chosen_budget(scope))
        follows = self._last.get(scope.address) or SentRequest()
        if not prompt.is_measurable:
            follows = replace(follows, tokens=0)
        elif prompt.masked_bytes:
            follows = replace(follows, uncounted=follows.uncounted + prompt.masked_bytes)
        settings = ModelSettings(max_tokens=prompt.max_tokens)
        question = Question(ModelWithClient(client), messages, settings, prompt.tools, prompt.output, follows)
        answer = await ask_model(scope, question, address)
        self._last[scope.address] = answer.request
        if not answer.recorded and scope.hears("model_call"):
            event = ModelCallEvent(run.id, scope.path, client.id, usage_of(answer.result), answer.cost)
            await scope.emit(event, address)

        self.messages.note_reply(scope, answer.message)
        stored = answer.message["provider_data"]
        if not run.mode.is_replay and stored["text"] != _checksum(scope.unmask(text_of(answer.message))):
            raise cannot_rewrite("reply")
        native: Json = scope.unmask(copied(stored["native"]))
        if key:  # Its caller keeps replies of its own, and so has to know former names when it makes their calls.
            return native
        if answer.recorded and run.mode.resumes:
            check_that_its_tools_remain(run.log, answer.recorded, answer.message, prompt)
        if prompt.renamed:
            native = with_todays_names(native, prompt.renamed)
        return native


def has_chosen_budget(scope: Scope) -> bool:
    """Whether the user has set a budget that holds here. The default one only warns of what it cannot keep."""
    return scope.ceiling.is_chosen or bool(scope.budgets)


async def _masked(scope: Scope, reply: Reply) -> Reply:
    """The reply, with its framework's form masked. The guards leave `provider_data` alone."""
    guards = scope.setup.guards
    vault = scope.run.vault
    arguments = [call.arguments for call in reply.tool_calls]
    native = reply.provider_data
    said: list[Any] = [reply.text, arguments, *(set(_texts_in(native)) - {reply.text})]
    masked = await scrub_unread(guards, vault, said)
    if masked != said:  # Most replies have nothing to mask, and reading all their bookkeeping would be slow.
        native = scope.scrub(native)
        # The provider has seen real values, so it may repeat a key. No output guard looks for those.
        reply.text = scope.unmask(masked[0])
        for call, masked_arguments in zip(reply.tool_calls, masked[1], strict=True):
            call.arguments = scope.unmask(masked_arguments)
    reply.provider_data = {"native": native, "text": _checksum(reply.text)}
    return reply


def _texts_in(data: object) -> Iterator[str]:
    """The texts in a framework's form of a reply that a model may have written, but for its calls' arguments."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, list):
        for item in data:
            yield from _texts_in(item)
    elif isinstance(data, dict):
        for name, item in data.items():
            if item and not name.endswith(_NOT_PROSE):
                yield from _texts_in(item)


def _checksum(text: str) -> str:
    return checksum(text.encode(errors="replace"))
