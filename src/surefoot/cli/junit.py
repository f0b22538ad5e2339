"""An evaluation as JUnit XML, which CI systems show as test results."""

from pathlib import Path
from xml.etree import ElementTree

from surefoot.cli.terminal import prose, squeezed
from surefoot.evals import Report
from surefoot.evals.scorers import shown
from surefoot.runs.upkeep import write_file

LONGEST_TEXT = 4000


def write(report: Report, path: Path) -> None:
    """Write a report, with a test for each trial.

    A trial that failed or diverged is a failure. One that erred or was cut off is an error.
    """
    name = squeezed(report.name or report.agent)
    counts = report.counts
    failures = counts["failed"] + counts["diverged"]
    totals = {
        "name": name,
        "tests": str(len(report.results)),
        "failures": str(failures),
        "errors": str(len(report.results) - counts["passed"] - failures),
        "time": f"{sum(trial.seconds for trial in report.results):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped="0")
    for position, trial in enumerate(report.results):
        title = f"{position // report.repeats + 1}. {squeezed(shown(trial.case.task), 100)}"
        title += f" (trial {trial.repeat + 1})" if report.repeats > 1 else ""
        test = ElementTree.SubElement(suite, "testcase", classname=name, name=title, time=f"{trial.seconds:.3f}")
        if not trial.passed:
            kind = "failure" if trial.status in ("failed", "diverged") else "error"
            problem = ElementTree.SubElement(test, kind, type=trial.status, message=squeezed(trial.reason, 500))
            facts = {"Expected": trial.case.expected, "Output": trial.outcome.output, "Run": trial.outcome.run_id}
            lines = (f"{label}: {shown(value)[:LONGEST_TEXT]}" for label, value in facts.items() if value is not None)
            problem.text = prose("\n".join(lines)).translate({0xFFFE: None, 0xFFFF: None})  # XML 1.0 has neither.
    ElementTree.indent(root)
    write_file(path, ElementTree.tostring(root, "utf-8", xml_declaration=True))


def make_room(path: Path) -> None:
    """Write an empty report. That shows early if the file cannot be written, and leaves no old one to mislead CI."""
    write_file(path, b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites/>\n')
