"""Storing a submitted run's events for its followers."""

import asyncio
from dataclasses import fields
from typing import Any

from pydantic_core import to_jsonable_python

from surefoot.events import Event, RetryEvent, TextEvent
from surefoot.guardrails.masking import MaskingFilter
from surefoot.guardrails.pipeline import GuardrailPipeline, scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal import events
from surefoot.journal.events import StoredEvent
from surefoot.journal.writer import Writer
from surefoot.types import Json

COALESCE = 0.05  # Streamed text is stored at most this often, in seconds.
_NOT_STORED = ("paused", "result", "partial")


class Recorder:
    def __init__(self, writer: Writer, vault: Vault, guards: GuardrailPipeline, earlier: list[StoredEvent]) -> None:
        self._writer, self._vault, self._guards = writer, vault, guards
        self._count = 0
        self._text: dict[str, list[str]] = {}
        self._filters: dict[str, MaskingFilter] = {}
        self._timer: asyncio.TimerHandle | None = None
        unfinished: dict[str, bool] = {}
        for event in earlier:
            if event.data["type"] in ("text", "model_call", "retry"):
                unfinished[event.data["scope"]] = event.data["type"] == "text"
        for scope in filter(unfinished.get, unfinished):
            self(RetryEvent(writer.row.id, scope, "The worker stopped in the middle of a reply."))

    def __call__(self, event: Event) -> None:
        if isinstance(event, TextEvent):
            self._text.setdefault(event.scope, []).append(event.text)
            self._timer = self._timer or asyncio.get_running_loop().call_later(COALESCE, self._store_waiting_text)
        elif event.type not in _NOT_STORED:
            self._store_text(event.scope, whole=True)
            given = {f.name: getattr(event, f.name) for f in fields(event) if f.name not in ("run_id", "id")}
            data: Any = to_jsonable_python(given, fallback=str, inf_nan_mode="null", bytes_mode="base64")
            self._store({"type": event.type} | scrub(self._guards, self._vault, data))

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for scope in {*self._text, *self._filters}:
            self._store_text(scope, whole=True)

    def _store_waiting_text(self) -> None:
        self._timer = None
        for scope in list(self._text):
            self._store_text(scope, whole=False)

    def _store_text(self, scope: str, *, whole: bool) -> None:
        masking = self._filters.pop(scope, None) or MaskingFilter(self._guards, self._vault)
        text = masking.feed("".join(self._text.pop(scope, ())))
        if whole:
            text += masking.flush()
        else:
            self._filters[scope] = masking
        if text:
            self._store({"type": "text", "scope": scope, "text": text})

    def _store(self, data: Json) -> None:
        self._writer.keep_values(self._vault.fresh[:])
        self._vault.fresh.clear()
        self._count += 1
        events.append(self._writer, self._count, data)
