import runpy

from surefoot import runs
from surefoot.testing import FunctionModel, replay
from tests.support import ROOT, warm


def test_the_refund_waits_survives_a_kill_and_is_paid_once(tmp_path):
    def run(*arguments):
        return warm.python(ROOT / "examples/refund.py", *arguments, cwd=tmp_path)

    assert run().stdout.startswith("Waiting for approval: refund")
    assert not (tmp_path / "payments.txt").exists()
    assert abs(run("approve").returncode) == 9
    assert run().stdout == "Refunded $250.00 for order 1042. Payments made: 1.\n"


async def test_the_rag_strategy_finds_the_right_passage(tmp_path):
    (notes := tmp_path / "notes").mkdir()
    (notes / "bees.txt").write_text("Bees dance to give directions.\n\nA queen lives for five years.")
    (notes / "owls.txt").write_text("Owls hunt at night.")
    librarian = runpy.run_path(str(ROOT / "examples/folder_rag.py"))["librarian"]
    agent = librarian(notes, FunctionModel(lambda messages, info: messages[1]["content"]))
    result = await agent.run('How long do "queens" live?')
    assert result.content == "Passages:\n\n[bees.txt]\nA queen lives for five years."
    assert "nothing" in (await agent.run("Zebras?")).content
    (notes / "bees.txt").unlink()
    await runs.export(result.trace_id, tmp_path / "run.jsonl")
    assert (await replay(agent, tmp_path / "run.jsonl")).content == result.content
