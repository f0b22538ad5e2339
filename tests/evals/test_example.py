import runpy

import pytest

from surefoot import evals
from tests.support import ROOT


@pytest.mark.xdist_group("local")
async def test_two_prompts_are_compared_on_the_real_local_model(capsys):
    await runpy.run_path(str(ROOT / "examples/compare_prompts.py"))["main"]()
    before, after = [await evals.report(name) for name in ("friendly", "brief")]
    assert {trial.status for trial in before.results + after.results} == {"passed", "failed"}
    assert after.pass_rate > before.pass_rate  # Wording differs between builds, so the figures are not fixed.
    assert capsys.readouterr().out.splitlines()[-1] == str(after.compare(before))
