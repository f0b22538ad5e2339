import runpy

import pytest

from surefoot import runs
from tests.support import ROOT


@pytest.mark.xdist_group("local")
async def test_the_support_desk_answers_each_ticket_at_the_cheapest_level(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "support_desk.py"))
    await example["main"]()
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("By:")] == ["rules,", "classify,", "clerk,"]
    assert [line for line in lines if line.startswith("Approved:")] == ["Approved: refund({'order_id': 'A-1042'})"]
    assert example["refunded"] == ["A-1042"]
    assert [run.status for run in await runs.list()] == ["done", "done"]  # The rule needed no run.
