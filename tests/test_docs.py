"""Each page of the manual is followed in an empty folder. tests/support/pages.py says how."""

import re
import shutil

import click
import pytest

from tests.support import ROOT, SHARED, need, pages, warm
from tests.support.provider import KEY, Call, Provider

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
WITH_EXAMPLES = [page for page in PAGES[1:] if page != TUTORIAL and pages.blocks(page.read_text(encoding="utf-8"))]


def python(arguments, folder, env):
    done = warm.python(*arguments, cwd=folder, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(code, folder, **env):
    (folder / "program.py").write_text(code, encoding="utf-8")
    return python(["program.py"], folder, env)


def follow(page, folder, **env):
    return python([pages.__file__, page], folder, env)


def as_openai(provider):
    return {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": KEY}


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    shutil.copy(ROOT / "examples/mock_stripe.py", tmp_path)  # As paying-safely.md says to.
    follow(page, tmp_path)


@pytest.mark.xdist_group("local")
def test_the_tutorial_works_on_the_real_local_model(tmp_path, same_placeholders):
    """Its evaluations get only their first case: their figures may differ between builds, and each trial is slow."""
    text, cuts = re.subn(r"(```csv\n.*\n.*\n)[^`]+", r"\1", TUTORIAL.read_text(encoding="utf-8"))
    (tmp_path / "tutorial.md").write_text(text, encoding="utf-8")
    follow(tmp_path / "tutorial.md", tmp_path)
    assert cuts == 1 and (tmp_path / "payments.txt").read_text() == "3150 250\n2077 40\n"


@pytest.mark.parametrize(
    "block",
    ["console\n$ echo one\ntwo", "console\n$ exit 1", "sh\nsurefoot runs list --no-such-option"],
    ids=["other output", "failure", "unknown option"],
)
def test_a_wrong_command_on_a_page_is_noticed(block):
    with pytest.raises((AssertionError, click.UsageError)):
        pages.follow(f"```{block}\n```")


def test_the_readmes_example_runs(tmp_path):
    def brain(request):
        return (
            request.results[0]
            if request.results
            else Call("refund", {"order": request.task.split()[1], "email": request.task.split()[-1], "amount": 30})
        )

    with Provider(brain) as provider:
        said = follow(PAGES[0], tmp_path, **as_openai(provider))
    assert "to kim@example.org" in said and "to lee@example.org" in said
    assert "kim@" not in str([request.body for request in provider.requests])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.name})" not in index] == ["index.md"]


def test_the_reference_lists_exactly_the_public_names():
    import importlib

    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    sections = re.findall(r"^## `(surefoot[\w.]*)`\n(.*?)(?=^## |\Z)", text, re.DOTALL | re.MULTILINE)
    assert len(sections) > 10
    for module, section in sections:
        cells = re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE)
        listed = {name for cell in cells for name in re.findall(r"`(?:await |@)?(\w+)(?:[(\[][^`]*)?`", cell)}
        assert listed == set(importlib.import_module(module).__all__), module


def test_the_architecture_page_shows_the_real_loop():
    source = (ROOT / "src/surefoot/strategies/react.py").read_text(encoding="utf-8")
    (shown,) = re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs/architecture.md").read_text("utf-8"), re.DOTALL | re.M)
    assert " ".join(shown.split()) in " ".join(source.split())


def founding(number):
    found = sorted((SHARED / "seeds").glob(f"{number}_*.txt"))
    need(found, "../shared/seeds is missing")
    return found[0].read_text(encoding="utf-8")


def test_programs_written_for_largestack_need_only_a_new_import(tmp_path):
    pattern = r"^import asyncio\n.*?^asyncio\.run\(main\(\)\)$"
    pattern += r"|^from largestack import Agent\n.*?^(?:\)|result = [^\n]*)$"
    programs = re.findall(pattern, founding("000"), re.DOTALL | re.MULTILINE)
    with Provider() as provider:
        said = [run(code.replace("largestack", "surefoot"), tmp_path, **as_openai(provider)) for code in programs]
    assert (len(programs), len(provider.requests)) == (5, 2)
    assert said[1].startswith("Hello.\n$0.0000") and said[4].startswith("hello u1\n{'input_tokens'")


def test_a_strategy_written_for_amrita_needs_only_a_new_import(tmp_path):
    code = re.search(r'^from amrita_core.*?return "agent"$', founding("001"), re.DOTALL | re.MULTILINE)[0]
    code += "\nfrom surefoot import Agent, testing"
    code += "\nprint(Agent('a', llm=testing.TestModel(), strategy=MyStrategy).run_sync('Go').content)"
    assert run(code.replace("amrita_core.agent.strategy", "surefoot.strategies"), tmp_path) == "Test response\n"


def test_every_file_that_the_architecture_page_names_exists():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    named = set(re.findall(r"`((?!tests/)\w+/[\w/]*(?:\.py)?)`", page)) - {"src/surefoot/"}
    assert len(named) > 30 and [path for path in named if not (ROOT / "src/surefoot" / path).exists()] == []
