"""The command as a person at a terminal sees it."""

import json
import random
import re
import subprocess
import sys

from click.testing import CliRunner

from surefoot import runs
from surefoot.cli import main
from surefoot.cli.terminal import as_json, line, prose
from tests.cli.conftest import is_inert, ledger, wait_for
from tests.cli.shop import HOSTILE


def without_our_colours(text):
    return re.sub(r"\x1b\[(0|1|2|3[1-6])m", "", text)


async def test_approving_and_denying(terminal):
    session = terminal("run", "shop:clerk", "Go")
    session.expect('Needs approval: refund(to="kim@example.org", amount=40)')
    for answer in ("\n", "yes, but only half\n", "y\n"):
        session.expect("Approve?")
        assert not any(run.decisions for run in [await runs.get(run.id) for run in await runs.list()])
        session.type(answer)
    session.expect(f"Needs approval: erase(what={json.dumps(HOSTILE + 'x' * 300)})")
    session.expect("Approve?")
    session.type("n we need it\n")
    assert session.finish() == 0
    assert session.text.count("Results: refunded; Error: A person denied this call. we need it") == 1
    assert ledger() == ["refund 40 kim@example.org"]
    assert "\x1b[" in session.text and is_inert(without_our_colours(session.text))


async def test_leaving_the_question_leaves_the_run_paused(terminal):
    for keys in ("later\n", "\x03", "\x04"):
        session = terminal("run", "shop:refunder", "Go", "--run-id", "r1")
        session.expect("Approve?")
        session.type(keys)
        assert session.finish() == 3
        assert "surefoot runs approve r1 " in session.text and "Traceback" not in session.text
    assert (await runs.get("r1")).status == "paused" and not ledger()


async def test_ctrl_c_cancels_and_resume_asks_about_the_cut_call(terminal, folder):
    (folder / "hold").touch()
    session = terminal("run", "shop:shipper", "Go", "--run-id", "r1")
    wait_for(ledger)
    session.type("\x03")
    assert session.finish() == 130
    assert "Run r1 cancelled" in session.text and "Traceback" not in session.text
    assert (await runs.get("r1")).status == "cancelled"

    session = terminal("runs", "resume", "r1")
    session.expect("Did it happen?")
    session.type("n\n")  # It must not be taken as leave to ship again.
    session.expect("Did it happen?")
    session.type("y parcel 9\n")
    session.expect("Results: parcel 9")
    assert session.finish() == 0 and ledger() == ["ship"]


def test_text_streams_and_a_retry_voids_it(terminal, provider, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    provider.brain, provider.faults = lambda request: f"Start {HOSTILE * 3} finish", ["cut"]
    session = terminal("run", "shop:tracker", "Go")
    assert session.finish() == 0
    void, answer = session.text.split("The text above is void.")
    assert void.startswith("Start") and "finish" not in void
    assert answer.count("Start") == 1 and answer.count("[bold red]markup[/]") == 3
    assert is_inert(session.text)


def test_a_sub_agents_calls_show_under_its_name(terminal, provider):
    session = terminal("run", "shop:boss", "Go")
    assert session.finish() == 0
    shown = without_our_colours(session.text).splitlines()
    assert '[tracker] > track(order="A7")' in shown
    assert [text for text in shown if text.startswith("Well")] == ["Well, Well, A7 is in Leeds.."]


def test_any_text_is_made_inert_wherever_it_is_split():
    rng = random.Random(7)
    alphabet = [*map(chr, range(0xA0)), *"\u202a\u202e\u2066\u2069\u2028\ud800é漢🙂", "\x1b[2J", "\r\n"]
    for _ in range(500):
        text = "".join(rng.choices(alphabet, k=20))
        cut = rng.randrange(len(text))
        assert is_inert(prose(text)) and prose(text[:cut]) + prose(text[cut:]) == prose(text)
        assert line(text + "\u200b\U000e0041").isprintable()
        assert json.loads(line(as_json([text]))) == json.loads(prose(as_json([text]))) == [text]
    assert prose("שלום\u200f 👩\u200d💻\tok\n") == "שלום\u200f 👩\u200d💻\tok\n"


def test_each_command_in_the_help_can_be_loaded():
    commands = [[name] for name in main.commands] + [["runs", name] for name in main.commands["runs"].commands]
    for words in commands:
        result = CliRunner().invoke(main, [*words, "--help"], prog_name="surefoot")
        assert result.output.startswith(f"Usage: surefoot {' '.join(words)} ")


def test_reading_the_journal_imports_no_agent_and_the_help_no_journal():
    code = """if True:
        import sys, surefoot.cli
        assert "surefoot.journal" not in sys.modules
        import surefoot.cli.stored, surefoot.cli.controls, surefoot.cli.deciding
        assert "surefoot.kernel" not in sys.modules
        assert all(getattr(surefoot, name) for name in surefoot.__all__) and surefoot.errors.RunPaused
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_threads_may_import_different_names_at_once():
    code = """if True:
        import threading, surefoot
        from concurrent.futures import ThreadPoolExecutor

        importers = set()
        most_at_once = 0
        import_module = surefoot.import_module

        def watched(name):
            global most_at_once
            importers.add(threading.get_ident())
            most_at_once = max(most_at_once, len(importers))
            try:
                return import_module(name)
            finally:
                importers.discard(threading.get_ident())

        surefoot.import_module = watched
        names = ["Agent", "ConversationMemory", "Limit", "runs", "testing", "tool"]
        assert all(ThreadPoolExecutor(len(names)).map(lambda name: getattr(surefoot, name), names))
        assert most_at_once == 1
    """
    subprocess.run([sys.executable, "-c", code], check=True)
