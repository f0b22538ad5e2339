import asyncio
import collections
import dataclasses
import datetime
import email
import enum
import io
import itertools
import json
import sqlite3
import subprocess
import sys
import threading
import time
import types
import uuid
import zipfile
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace
from xml.etree import ElementTree

import attrs
import numpy
import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_serializer

from surefoot import Agent, File, ToolAccessPolicy, tool
from surefoot.errors import RunPaused
from tests.support.scripts import calls, results, script

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
PDF = b"%PDF-1.4\n1 0 obj << /Type /Page >> endobj"


async def run(fn, guardrails=False, policy=None, listen=False, **options):
    made = tool(fn, name="get", **options)
    agent = Agent("a", llm=script(calls("get"), "Done."), tools=[made], guardrails=guardrails, tool_policy=policy)
    if listen:
        agent.on("tool_return")(lambda event: None)
    return await agent.run("Go")


async def content_of(value, **options):
    result = await run(lambda: value, **options)
    assert not result.tool_calls_failed
    return results(result.messages)[0]


async def test_an_email_keeps_its_body_and_an_object_its_page_token():
    mail = email.message_from_bytes(b"Subject: Hi\nContent-Type: text/plain; charset=latin-1\n\nCaf\xe9")
    assert json.loads(await content_of(mail))["body"] == "Café"
    assert json.loads(await content_of(ElementTree.ElementTree(ElementTree.Element("a")))) == {"tag": "a"}
    page = types.SimpleNamespace(next_page_token="p2", secretary="Ann", authorization_code="A1", access_token="t")
    assert list(json.loads(await content_of(page)).values()) == ["p2", "Ann", "A1", "[left out: a credential]"]


class Colour(enum.Enum):
    RED = "red"


@attrs.define
class Parcel:
    weight: Decimal
    tags: set


@dataclasses.dataclass
class Reading:
    values: numpy.ndarray


class Invoice(BaseModel):
    total: int = Field(serialization_alias="totalCents")
    key: SecretStr

    @field_serializer("total", when_used="json")
    def in_words(self, total):
        return f"{total} cents"


class Scores(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    values: numpy.ndarray


class Order:
    def __init__(self):
        self.id, self._status, self._cache, self.api_key = 7, "paid", "private", "k"

    @property
    def status(self):
        return self._status

    @property
    def invoice(self):
        raise AssertionError("A property that does work must not be read.")

    def __repr__(self):
        return "<Order 7>"


class Money:
    __slots__ = ("cents", "unset")

    def __init__(self):
        self.cents = 150

    def __str__(self):
        return "1.50 EUR"


class Page:
    def __init__(self):
        self.total, self._rows = 40, [1, 2]

    def __iter__(self):
        return iter(self._rows)


CASES = [
    (numpy.int64(7), 7),
    ({numpy.int64(1): numpy.float32(0.5), "ok": numpy.bool_(True)}, {"1": 0.5, "ok": True}),
    (numpy.arange(2000).reshape(2, -1), [list(range(1000)), list(range(1000, 2000))]),
    (numpy.array(["2026-01-02"], dtype="datetime64[ns]"), ["2026-01-02T00:00:00.000000000"]),
    (numpy.array([(1, "a")], dtype=[("n", "i4"), ("s", "U1")]), [{"n": 1, "s": "a"}]),
    (collections.UserString("ab"), "ab"),
    ({"b", "a", "c"}, ["a", "b", "c"]),
    ([Decimal("0.10"), Fraction(1, 3), 10**30, float("inf")], ["0.10", "1/3", 10**30, "Infinity"]),
    ([datetime.date(2026, 1, 2), uuid.UUID(int=0), PurePosixPath("a/b")], ["2026-01-02", str(uuid.UUID(int=0)), "a/b"]),
    ({Colour.RED: Colour.RED, (1, 2): None}, {"red": "red", "1,2": None}),
    ({1: "a", "1": "b"}, {"1": "a", "1 (2)": "b"}),
    (collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
    ([collections.deque([1]), range(2), {"a": 1}.values(), MappingProxyType({"a": 1})], [[1], [0, 1], [1], {"a": 1}]),
    (Parcel(Decimal("1.5"), {"x"}), {"weight": "1.5", "tags": ["x"]}),
    (Reading(numpy.ones(2)), {"values": [1.0, 1.0]}),
    (Invoice(total=5, key="hidden"), {"totalCents": "5 cents", "key": "**********"}),
    (Scores(values=numpy.arange(2)), {"values": [0, 1]}),
    (Order(), {"id": 7, "status": "paid", "api_key": "[left out: a credential]"}),
    (Money(), {"__str__": "1.50 EUR", "cents": 150}),
    (Page(), {"total": 40, "items": [1, 2]}),
    (SimpleNamespace(rows=[SimpleNamespace(n=1)]), {"rows": [{"n": 1}]}),
    (
        ElementTree.fromstring('<a x="1"><b>t</b></a>'),
        {"tag": "a", "attributes": {"x": "1"}, "children": [{"tag": "b", "text": "t"}]},
    ),
    ([1, KeyError("sku")], [1, "KeyError: 'sku'"]),
    ({"lock": threading.Lock(), "n": 1}, {"lock": "[left out: lock; it is not data]", "n": 1}),
    ({"half": "a\ud83d"}, {"half": "a?"}),
]


@pytest.mark.parametrize(("value", "data"), CASES, ids=[type(value).__name__ for value, _ in CASES])
async def test_a_result_keeps_its_data(value, data):
    assert json.loads(await content_of(value)) == data


async def test_a_table_keeps_its_rows():
    import pandas  # Here, or every test process would import them.
    import polars

    days = pandas.to_datetime(["2026-01-02", None])
    for value, data in [
        (pandas.DataFrame({"n": range(100), "s": "x" * 80}), [{"n": n, "s": "x" * 80} for n in range(100)]),
        (
            pandas.DataFrame({"at": days, "n": [1.5, None]}),
            [{"at": "2026-01-02T00:00:00", "n": 1.5}, {"at": None, "n": None}],
        ),
        (pandas.DataFrame({"k": ["a", "a"], "n": [1, 2]}).groupby("k").sum(), [{"k": "a", "n": 3}]),
        (pandas.DataFrame([[1, 2, 3]], columns=["a", "b", "c"]).set_index(["a", "b"]), [{"a": 1, "b": 2, "c": 3}]),
        (pandas.DataFrame([[1, 2]], columns=["n", "n"]), [{"n": 1, "n (2)": 2}]),
        (pandas.Series([1, None], dtype="Int64"), [1, None]),
        (pandas.Series({"a": 1, "b": 2}), {"a": 1, "b": 2}),
        (pandas.Index(["a", "b"]), ["a", "b"]),
        (polars.DataFrame({"n": range(100)}), [{"n": n} for n in range(100)]),
        (polars.Series(range(100)), list(range(100))),
        (polars.LazyFrame({"n": [1]}), [{"n": 1}]),
        (pandas.DataFrame({"n": [1]}).dtypes, {"n": "int64"}),
    ]:
        assert json.loads(await content_of(value)) == data


async def test_rows_of_a_database():
    import sqlalchemy
    from sqlalchemy import orm

    class Base(orm.DeclarativeBase): ...

    class User(Base):
        __tablename__ = "users"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        name: orm.Mapped[str]

    def through_an_orm():
        Base.metadata.create_all(
            engine := sqlalchemy.create_engine("sqlite://", connect_args={"check_same_thread": False})
        )
        session = orm.Session(engine)
        session.add(user := User(name="Kim"))
        session.commit()  # This expires the row's attributes.
        return [
            user,
            session.connection().execute(sqlalchemy.select(User.name)),
            session.scalars(sqlalchemy.select(User)),
        ]

    def a_cursor():
        connection = sqlite3.connect(":memory:")
        connection.row_factory = sqlite3.Row
        return connection.execute("select 1 as n union select 2")

    kim = {"id": 1, "name": "Kim"}
    assert json.loads(results((await run(through_an_orm)).messages)[0]) == [kim, [{"name": "Kim"}], [kim]]
    assert results((await run(a_cursor)).messages) == ['[{"n":1},{"n":2}]']


async def test_cycles_and_depth_are_marked():
    loop, deep = {"n": 1}, []
    loop["self"] = loop
    for _ in range(5000):
        deep = [deep]
    assert json.loads(await content_of(loop))["self"].startswith("[left out: dict")
    assert "nested too deeply" in await content_of(deep)


async def test_an_object_with_no_data_is_no_result_and_is_not_tried_again(caplog):
    ran = []
    result = await run(lambda: ran.append(1) or object(), idempotent=True, retries=2)
    assert (result.tool_calls_failed, ran) == (["get"], [1])
    assert "ran to its end" in results(result.messages)[0] and "no data to show" in caplog.text


def test_no_library_is_imported_to_recognise_it():
    code = (
        "import sys; from surefoot import *; from surefoot.testing import TestModel\n"
        "Agent('a', llm=TestModel(), tools=[tool(lambda: [{1}, object()], name='t')]).run_sync('Go')\n"
        "assert not {'numpy', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def numbers(source, then=None):
    yield from source
    if then:
        raise then


async def async_numbers(source, then=None):
    for number in numbers(source, then):
        yield number


@pytest.mark.parametrize("listen", [False, True])
@pytest.mark.parametrize("make", [numbers, async_numbers])
async def test_generators_are_read_under_the_size_cap(make, listen):
    async def from_async_tool():
        return make([1, 2])

    assert results((await run(from_async_tool, listen=listen)).messages) == ["[1,2]"]
    assert await content_of({"rows": make([1, 2])}, listen=listen) == '{"rows":[1,2]}'

    failed = await run(lambda: make([1], OSError("disk")), listen=listen)
    assert (failed.tool_calls_failed, results(failed.messages)) == (["get"], ["Error: OSError: disk"])

    policy, endless = ToolAccessPolicy(), itertools.count()
    policy.cap_output("get", 50)
    text = await content_of(make(endless), policy=policy, listen=listen)
    assert text.startswith("[0,1,2,") and text.endswith("[cut: the result had more than 50 characters]")
    assert next(endless) < 60


async def test_a_slow_generator_times_out_and_is_closed():
    closed = threading.Event()

    def drip():
        try:
            while True:
                yield time.sleep(0.01)
        finally:
            closed.set()

    async def stall():
        yield 1
        await asyncio.Event().wait()

    for source in (drip, stall, lambda: [stall()]):
        result = await run(lambda source=source: source(), timeout=0.3, readonly=True)
        assert "timed out" in results(result.messages)[0]
    assert await asyncio.to_thread(closed.wait, 60)
    with pytest.raises(RunPaused):
        await run(lambda: stall(), timeout=0.05)


async def test_a_huge_array_is_cut_without_being_copied(monkeypatch):
    monkeypatch.setattr("surefoot.tools.conversion.MOST_VALUES", 10_000)  # A million take seconds.
    monkeypatch.setattr("surefoot.tools.results.MOST_VALUES", 10_000)
    text = await content_of(numpy.broadcast_to(numpy.int8(1), (10**6, 10**6)))
    assert text.startswith("[[1,1,") and text.endswith("]]\n[cut: the result had more than 10,000 values]")


def kinds(content):
    return [part.get("text") or part["type"] for part in content]


@pytest.mark.parametrize("listen", [False, True])
async def test_images_and_pdfs_become_parts(tmp_path, listen):
    (path := tmp_path / "chart.png").write_bytes(PNG)
    for value in (PNG, File(PNG), File(path), File(str(path)), io.BytesIO(PNG), iter([PNG])):
        (part,) = await content_of(value, listen=listen)
        assert part["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    mixed = await content_of(["Before", File(PNG), {"n": 1}, File(PDF)], listen=listen)
    assert kinds(mixed) == ["Before", "image_url", '{"n":1}', "file"]
    assert kinds(await content_of({"chart": PNG}, listen=listen)) == ['{"chart":"[attachment 1]"}', "image_url"]


async def test_other_bytes_are_text_or_a_type_and_a_size():
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packing:
        packing.writestr("a.pdf", PDF)
    size = len(archive.getvalue())
    assert await content_of(archive.getvalue()) == f"[left out: binary data, application/zip, {size} bytes]"
    assert await content_of(bytes(2000)) == "[left out: binary data, application/octet-stream, 2,000 bytes]"
    assert await content_of("\ufeffnaïve\n".encode()) == "naïve\n"


async def test_files_past_the_limits_are_named_and_a_missing_one_is_the_tools_error(tmp_path):
    assert "at most 20 files and 20 MB" in await content_of(PNG + bytes(21 * 2**20))
    assert kinds(await content_of([PNG] * 25)).count("image_url") == 20
    result = await run(lambda: File(tmp_path / "none.png"))
    assert results(result.messages)[0].startswith("Error: FileNotFoundError")


async def test_text_beside_an_image_passes_the_guards():
    result = await run(lambda: ["Key: sk-proj-" + "a1B2c3D4e5" * 5, File(PNG)], guardrails=["secrets"])
    text, image = results(result.messages)[0]
    assert "a1B2c3" not in text["text"] and [image] == await content_of(PNG)
