"""Findings, and outcomes as text."""

from collections import Counter
from dataclasses import dataclass

MOST_FINDINGS = 3  # That are shown, for one seed.
MOST_LINES = 40


@dataclass(frozen=True)
class Finding:
    rule: str
    text: str
    order: str | None = None  # The order whose history explains it.


def counts(outcomes):
    faults = sum(outcome.faults.total() for outcome in outcomes)
    payments = sum(outcome.payments for outcome in outcomes)
    model_calls = sum(outcome.model_calls for outcome in outcomes)
    findings = sum(len(outcome.findings) for outcome in outcomes)
    return f"{faults} faults, {payments} payments, {model_calls} model calls, {findings} findings"


def totals(outcomes):
    faults = sum((outcome.faults for outcome in outcomes), Counter())
    endings = sum((outcome.endings for outcome in outcomes), Counter())
    findings = Counter(finding.rule for outcome in outcomes for finding in outcome.findings)
    return f"{counts(outcomes)}.\nFaults: {_listed(faults)}\nRuns: {_listed(endings)}\nFindings: {_listed(findings)}"


def failure(outcome, seed, database, left_out=(), without=None):
    """The findings, each with what happened to its order and to the whole shop, and how to run the seed again."""
    parts = []
    for finding in outcome.findings[:MOST_FINDINGS]:
        relevant = [line for line in outcome.history if line[1].partition("-")[0] in ("", finding.order)]
        parts += [f"FINDING, {finding.rule}: {finding.text}", lines(relevant[-MOST_LINES:])]
    command = ["python dev.py simulate --seed", str(seed), "--db", database]
    if without:
        command += ["--without", without]
    if left_out:
        command += ["--leave-out", *left_out]
    return "\n".join([*parts, f"To run it again: {' '.join(command)}"])


def lines(history):
    return "\n".join(f"  {seconds:6.2f}  {about or 'shop':6} {what}" for seconds, about, what in history)


def _listed(counter):
    return ", ".join(f"{count} {name}" for name, count in counter.most_common()) or "none"
