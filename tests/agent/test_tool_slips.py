"""What a model means by null, what it reads of a callable object, and what it never reads of a result."""

import collections
import dataclasses
import json
import sqlite3
from contextlib import closing
from types import MappingProxyType
from typing import Any, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, computed_field
from pydantic.alias_generators import to_camel

from surefoot import Agent, tool
from tests.agent.test_tool_results import content_of
from tests.support.scripts import calls, script

SECRET = "hunter2"


class Filter(BaseModel):
    size: int = 10
    colour: str | None = "red"


def search(word: str, page: int = 1, order: Literal["up", "down"] = "up", tag: Any = "t", also: list[Filter] = ()):
    return [word, page, order, tag, [each.model_dump() for each in also]]


@pytest.mark.parametrize(
    ("given", "gets"),
    [
        ({"page": None, "order": None, "also": None}, ["a", 1, "up", "t", []]),
        ({"tag": None}, ["a", 1, "up", None, []]),
        ({"also": [{"size": None, "colour": None}]}, ["a", 1, "up", "t", [{"size": 10, "colour": None}]]),
        ({"also": '[{"size": null}]'}, ["a", 1, "up", "t", [{"size": 10, "colour": "red"}]]),
    ],
)
async def test_null_means_the_default_unless_it_is_a_value(given, gets):
    agent = Agent("a", llm=script(calls(("search", {"word": "a", **given}))), tools=[search])
    assert json.loads((await agent.run("Go")).content) == gets


async def test_null_for_a_required_parameter_is_an_error():
    result = await Agent("a", llm=script(calls(("search", {"word": None}))), tools=[search]).run("Go")
    assert result.tool_calls_failed == ["search"] and "valid string" in result.content


class Finder:
    def __call__(self, order: int) -> str:
        """Find an order.

        Args:
            order: Its number.
        """


@dataclasses.dataclass
class Inherits(Finder):
    shop: str = "a"


class Both(Finder):
    """The shop's records."""


class OnlyTheClass:
    """The shop's records."""

    def __call__(self, order: int) -> str: ...


def test_a_callable_object_is_described_by_its_call():
    assert tool(Finder()).description == tool(Inherits()).description == "Find an order."
    assert tool(Finder()).spec["parameters"]["properties"]["order"]["description"] == "Its number."
    assert tool(Both()).description == "The shop's records.\n\nFind an order."
    assert tool(OnlyTheClass()).description == "The shop's records."


@dataclasses.dataclass
class Login:
    name: str = "kim"
    password: str = SECRET


class Session(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    name: str = "kim"
    access_token: str = SECRET
    password: str = Field(SECRET, serialization_alias="pw")

    @computed_field
    def client_secret(self) -> str:
        return SECRET


class Account(BaseModel):
    sessions: list[Session] = [Session()]
    login: Login = Login()
    headers: dict[str, str] = {"X-Api-Key": SECRET}


class Exports:
    def to_dict(self):
        return {"name": "kim", "password": SECRET}


class Prints:
    def __init__(self):
        self.name, self.password = "kim", SECRET

    def __str__(self):
        return f"{self.name}:{self.password}"


class PrintsAnother:
    def __init__(self):
        self.buyers = [Login()]

    def __str__(self):
        return f"An order of {self.buyers}"


def row():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("SELECT 'kim' AS name, ? AS password_hash", [SECRET]).fetchone()


@pytest.mark.parametrize(
    "make",
    [
        Login,
        Session,
        Account,
        Exports,
        Prints,
        PrintsAnother,
        lambda: collections.namedtuple("Card", "name pwd cardPin cvv signing_key")("kim", *[SECRET] * 4),
        row,
        lambda: {"found": [Login()]},
        lambda: (Login() for _ in range(2)),
        lambda: collections.namedtuple("User", "name passwd")("kim", SECRET),
        lambda: MappingProxyType({"name": "kim", "DB_PASSWORD": SECRET}),
    ],
)
async def test_no_object_gives_the_model_a_credential(make):
    content = await content_of(make())
    assert SECRET not in content and "kim" in content and "[left out: a credential]" in content


async def test_what_only_sounds_like_a_credential_is_shown():
    @dataclasses.dataclass
    class Report:
        has_password: bool
        nextPageToken: str
        topics: dict

    shown = [{"has_password": True, "nextPageToken": "p2", "topics": {"password reset": 12}}, {"password": "chosen"}]
    assert json.loads(await content_of([Report(**shown[0]), shown[1]])) == shown
