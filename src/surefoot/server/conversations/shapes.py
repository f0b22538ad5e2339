"""The JSON of a conversation."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, JsonValue

from surefoot.cards import Card
from surefoot.server.conversations.markdown import Element
from surefoot.server.shapes import FileInfo, Omittable, Problem
from surefoot.types import Json, StopReason

TurnStatus = Literal["queued", "running", "paused", "done", "cancelled", "failed"]
CallState = Literal["running", "waiting", "done", "failed", "declined", "withdrawn", "in_doubt", "stopped"]


class TextPart(BaseModel):
    """One reply of the model, or as much of it as was shown."""

    type: Literal["text"] = "text"
    id: int = Field(description="That of its first event.")
    text: str
    is_json: Omittable[bool] = Field(default=None, description="True for a typed answer.")
    elements: Omittable[list[Element | str]] = Field(default=None, description="Its Markdown. Only in the stream.")


class CallPart(BaseModel):
    """A tool call, with whatever was asked about it."""

    type: Literal["call"] = "call"
    id: int = Field(description="That of its first event.")
    call_id: str
    tool: str
    scope: str = ""
    state: CallState = "running"
    cards: list[Card] = []
    arguments: Omittable[Json] = None
    result: Omittable[JsonValue] = None
    result_id: Omittable[int] = Field(default=None, description="That of its `tool_return` event.")


class Turn(BaseModel):
    """A user's message, and all that came of it."""

    run_id: str
    agent: Omittable[str] = None
    message_id: str = Field(description="What a chat client calls the user's message.")
    text: str
    files: list[FileInfo] = []
    parts: list[TextPart | CallPart] = []
    status: TurnStatus = "done"
    is_delayed: bool = Field(default=False, description="Its model, or a service that it needs, is out of reach.")
    stop_reason: Omittable[StopReason] = None
    error: Omittable[Problem] = None


class Changes(BaseModel):
    """An event in a conversation's stream."""

    order: list[str] = Field(description="The run ids of all its turns, oldest first.")
    turns: list[Turn] = Field(description="Those that have changed.")


class ChatMessage(BaseModel):
    """A text that the user or the assistant said."""

    role: Literal["user", "assistant"]
    content: str
    run_id: str


class UnfinishedTurn(BaseModel):
    """A turn that has not ended."""

    run_id: str
    status: str
    task: str


class ConversationSummary(BaseModel):
    """One line in the list of a caller's conversations."""

    id: str
    title: str = Field(description="The start of its first message.")
    agent: Omittable[str] = None
    updated_at: Omittable[datetime] = None
    is_under_way: bool
    needs_you: int = Field(description="How many questions and approvals wait for this caller.")
    waiting: int = Field(description="How many wait for someone or something else.")
