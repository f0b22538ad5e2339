"""Follows the manual of an earlier release on today's code: `python dev.py old-docs [COMMIT] [PAGE ...]`.

The pages come from the repository's history. One may fail only where CHANGELOG.md names the change, which is for the
reader of this report to judge.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tests.support import ROOT, pages, warm
from tests.support.provider import KEY, Call, Provider

LAST_RELEASE = "0997e65"


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")


def refunding(request):
    """The hosted model that the README's example asks for."""
    if request.results:
        return request.results[0]
    return Call("refund", {"order": 7, "email": request.task.split()[-1], "amount": 30})


def problem_with(text, env):
    """Follow a page in an empty folder. Gives the end of what it printed as it failed, or None."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "page.md").write_text(text, encoding="utf-8")
        done = warm.python(pages.__file__, "page.md", cwd=folder, env=env | {"SUREFOOT_DB": str(folder / "journal.db")})
    return f"Exit code {done.returncode}:\n{done.stderr[-1500:]}" if done.returncode else None


@click.command(help=__doc__)
@click.argument("commit", default=LAST_RELEASE)
@click.argument("paths", nargs=-1)
def main(commit, paths):
    for name in list(os.environ):
        if name.startswith("SUREFOOT_") or name.endswith(("_API_KEY", "_BASE_URL", "_AUTH_TOKEN")):
            del os.environ[name]

    has_failed = False
    with Provider(refunding) as provider:
        as_openai = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": KEY}
        for path in paths or git("ls-tree", "--name-only", commit, "README.md", "docs/").split():
            text = git("show", f"{commit}:{path}") if path.endswith(".md") else ""
            if pages.blocks(text):
                problem = problem_with(text, as_openai if path == "README.md" else {})
                print(f"{path}: {problem or 'runs'}", flush=True)
                has_failed |= bool(problem)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
