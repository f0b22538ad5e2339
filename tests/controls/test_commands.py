"""The controls on the command line."""

import csv
import io
import json
import shlex

from surefoot import Approval
from tests.cli.conftest import surefoot
from tests.controls.office import Office, paused, sql


async def test_the_command_line_is_no_way_round_a_policy():
    office = Office(requires_approval=Approval(count=2, role="finance", editable=True))
    agent = office.agent(25_000)
    await paused(agent.run("Pay.", run_id="r", requested_by="rita"))
    refusals = {
        "": "must name who",
        "--by rita --role finance": "Whoever requested",
        "--by ann --role sales": "role finance",
    }
    for flags, refusal in refusals.items():
        assert refusal in surefoot("runs", "approve", "r", *flags.split(), code=2).stderr

    told = surefoot("runs", "approve", "r", "--by", "ann", "--role", "finance").stderr
    assert "Approved by ann. It needs 1 more person with the role finance." in told
    printed = next(line for line in told.splitlines() if "runs approve" in line)
    edit = '{"invoice": "INV-1", "amount": 99000}'
    surefoot("runs", "approve", "r", "--by", "bob", "--role", "finance", "--arguments", edit)
    assert "has changed since" in surefoot(*shlex.split(printed.replace("NAME", "cy"))[1:], code=2).stderr
    await paused(agent.resume("r"))
    assert "amount=99000" in surefoot("runs", "approve", "r", "--by", "cy", "--role", "finance").stdout
    await agent.resume("r")
    assert office.approved_by == [["bob", "cy"]] and "approved by bob and cy" in surefoot("runs", "show", "r").stdout


async def test_holding_releasing_and_auditing(db):
    agent = Office().agent(5)
    assert "No hold" in surefoot("holds").stderr and "No audit" in surefoot("audit").stderr
    hold = surefoot(
        "hold", "--tool", "pay", "--label", "tenant=acme", "--reason", "Fraud\x1b[2J", "--by", "olga"
    ).stdout
    hold = hold.strip()
    assert "calls of pay in runs with tenant=acme" in surefoot("holds").stdout
    await paused(agent.run("Pay.", run_id="r", labels={"tenant": "acme"}))
    assert f"surefoot release {hold}" in surefoot("runs", "show", "r").stdout
    assert "Held: pay(" in surefoot("runs", "pending", "--kind", "held").stdout
    assert json.loads(surefoot("runs", "list", "--needs-attention", "--json").stdout)[0]["run_id"] == "r"
    assert hold in surefoot("release", "nope", code=2).stderr
    head = surefoot("audit", "--verify").stdout.strip()
    surefoot("release", hold, "--by", "=olga")
    await agent.resume("r")

    assert 'pay(invoice="INV-1", amount=5): done' in surefoot("audit", "--since", "1h").stdout
    rows = csv.DictReader(io.StringIO(surefoot("audit", "--csv", "--label", "tenant=acme").stdout))
    assert [(row["kind"], row["by"]) for row in rows] == [("hold", "olga"), ("release", "'=olga"), ("call", "")]
    assert surefoot("audit", "--verify", head).stdout.startswith("3-")
    assert ["misspelt" in surefoot("hold", "--tool", name).stderr for name in ("pay", "pya")] == [False, True]
    sql(str(db), "UPDATE audit SET facts = replace(facts, 'olga', 'eve')")
    assert "record 0-1 was changed" in surefoot("audit", "--verify", code=1).stderr
