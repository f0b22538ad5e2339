from tests.support import ROOT, warm


def test_accounts_payable_pays_once_after_two_approvals_and_a_hold(tmp_path):
    done = warm.python(ROOT / "examples/accounts_payable.py", cwd=tmp_path)
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert "needs 2 people" in lines[0] and lines[1].startswith("Rita is refused") and "A hold is on" in lines[2]
    assert lines[3:5] == ["The bank pays $25,000 to NW-4471, approved by ann and bob.", "The agent says: Paid INV-7."]
    audited = [line.split(maxsplit=2)[2] for line in lines[5:-1]]
    assert audited == ["approved ann", "hold olga", "approved bob", "release olga", "call done"]
