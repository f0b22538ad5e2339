"""PresidioNames on a real spaCy model."""

import json
import re

import pytest

from benchmarks.guards import spacy_model
from surefoot import Agent, runs
from surefoot.errors import UsageError
from surefoot.guardrails import PIIGuard, PresidioNames
from surefoot.testing import replay
from tests.support import need
from tests.support.provider import Call, Provider

pytestmark = pytest.mark.xdist_group("spacy")  # One process loads it.


@pytest.fixture(scope="module")
def names():
    need(spacy_model(), "spaCy's en_core_web_sm is not installed")
    return PresidioNames(spacy_model())


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Hi, I'm Maria Gonzalez and my husband John Smith's order is late.", ["Maria Gonzalez", "John Smith"]),
        ("Ask [NAME_ab12cd] or [EMAIL_ab12cd] about Peter O'Neill.", ["Peter O'Neill"]),
        (json.dumps({"note": "Called by José Álvarez\nthen Tom Baker"}), ["Jos\\u00e9 \\u00c1lvarez", "Tom Baker"]),
        ("Refund order 5521 please", []),
        ("1234 " * 5000 + ". Please call Sarah Connor.", ["Sarah Connor"]),
    ],
    ids=["prose", "placeholders", "json", "no name", "long"],
)
def test_names_are_found(names, text, found):
    assert [text[start:end] for start, end, _ in names(text)] == found


async def test_names_in_free_text_stay_home_and_reach_tools(names, tmp_path):
    told = []

    def notes() -> str:
        return "The parcel was signed for by David Lee on Monday."

    def tell(who: str) -> str:
        told.append(who)
        return "done"

    def brain(request):
        if len(request.results) == 1:
            return Call("tell", {"who": re.search(r"\[NAME_\w+\]", request.results[0])[0]})
        return request.task if request.results else Call("notes")

    task = "My name is Maria Gonzalez. Who has my parcel?"
    with Provider(brain) as provider:
        guards = [PIIGuard(detectors=[names])]
        agent = Agent("desk", "Help.", llm=provider.model("chat"), tools=[notes, tell], guardrails=guards, memory=False)
        result = await agent.run(task)
    await runs.export(result.trace_id, tmp_path / "run.jsonl")
    left = json.dumps([request.body for request in provider.requests]) + (tmp_path / "run.jsonl").read_text("utf-8")
    assert (result.content, told) == (task, ["David Lee"])
    assert re.findall("Maria|Gonzalez|David", left) == []
    assert (await replay(agent, tmp_path / "run.jsonl")).content.startswith("My name is [NAME_")


def test_a_missing_model_is_named_and_not_fetched():
    with pytest.raises(UsageError, match="spacy download"):
        PresidioNames("xx_no_such_model")
