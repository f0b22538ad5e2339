"""An evaluation hides what its agent hides, and does not bring an erased customer back."""

import json
import re

from surefoot import Agent, configure, evals, runs, tool
from surefoot.evals import Case
from surefoot.guardrails import PIIGuard
from surefoot.testing import TestModel
from tests.journal.helpers import everything_stored, posix
from tests.support.scripts import calls, in_turn, script

pytestmark = posix


def staff(text):
    return [(*match.span(), "staff") for match in re.finditer(r"E-\d{5}", text)]


def clerk():
    customer = tool(lambda: {"first_name": "Ingrid"}, name="customer", readonly=True)
    guard = PIIGuard(fields=["first_name"], detectors=[staff])
    return Agent("clerk", llm=script(calls("customer")), tools=[customer], guardrails=[guard])


async def test_what_the_agent_masks_reaches_no_judge_and_is_stored_only_encrypted():
    configure(encryption_key="a key that is long enough")
    model = script(calls("transfer_to_clerk"), calls("customer"))
    triage = Agent("triage", llm=model, handoffs=[clerk().clone(llm=model)])
    mine = Case("Ask E-11111.", "E-22222 knows.", data={"first_name": "Gudrun"})
    for agent, case in ((clerk(), mine), (triage, Case("Go"))):
        grader = in_turn('{"reason": "No.", "meets_rubric": false}')
        report = await evals.evaluate(agent, [case], [evals.judge("It helps.", grader)], name=agent.name)
        assert "Ingrid" in report.results[0].outcome.calls[-1].result and report.counts["failed"] == 1
        assert not re.search(r"Ingrid|E-\d{5}", json.dumps(grader.seen))
    assert not re.search(rb"Ingrid|Gudrun|E-\d{5}", everything_stored())
    assert (await evals.report("clerk")).results[0].case.task.startswith("Ask [STAFF_")


async def test_an_evaluation_under_way_does_not_bring_an_erased_customer_back(either, postgres):
    agent = Agent("desk", llm=TestModel("Hello."), memory=False)
    for name in ("yorick", "zelda", "zelda"):
        await agent.run(f"I am {name}", labels={"customer": name})

    async def erases(case, outcome):
        await runs.erase(labels={"customer": "zelda"})
        return True

    report = await evals.evaluate(agent, await evals.from_runs(), [erases], concurrency=1, name="n")
    assert [trial.status for trial in report.results] == ["passed", "error", "passed"]
    assert "erased" in (await evals.report("n")).results[1].reason
    assert b"zelda" not in (stored := everything_stored(postgres)) and b"yorick" in stored
