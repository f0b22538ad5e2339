"""`surefoot run` and `surefoot runs resume`."""

import asyncio
import os
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import aclosing, contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any, TextIO

import click

from surefoot import runs
from surefoot.agent.runnable import AgentRunnable
from surefoot.bridge.threads import block_on
from surefoot.cli import approvals, options, terminal
from surefoot.cli.progress import EventPrinter
from surefoot.cli.target import Target, load, load_factory
from surefoot.cli.task import as_entry, read_task
from surefoot.cli.terminal import complain, line, say
from surefoot.config import check_id, new_run_id, setting
from surefoot.errors import BudgetExceededError, RunBusyError, RunCancelledError, RunPaused, SurefootError, UsageError
from surefoot.journal import open_journal
from surefoot.kernel import Invocation, Resume, launch, readers, run_to_end, runnable_of
from surefoot.runs.commands import command
from surefoot.runs.deps import DepsMaker
from surefoot.runs.following import output_of
from surefoot.skills import ROOT, Skill, StepResult, aiter_skill
from surefoot.types import Json

Beginning = Callable[[], Coroutine[None, None, object]]  # Starts or resumes a run, and gives its result.


@click.command()
@click.argument("target")
@click.argument("task", nargs=-1)
@options.model
@options.budget
@options.deps
@click.option("--file", "files", multiple=True, metavar="PATH", help="Attach an image or a PDF. May be repeated.")
@click.option("--conversation", metavar="ID", help="Keep a history under this id.")
@options.label("Give the run a label.")
@click.option("--by", metavar="NAME", help="Who requests it, and so may not approve it.")
@click.option("--run-id", metavar="ID", help="Name the run. If it exists, it is resumed or its answer is printed.")
@options.json
def run(
    target: str,
    task: tuple[str, ...],
    model: str | None,
    budget: float | None,
    deps: str | None,
    files: tuple[str, ...],
    conversation: str | None,
    labels: dict[str, str] | None,
    by: str | None,
    run_id: str | None,
    as_json: bool,
) -> None:
    """Run an agent or a skill.

    TARGET is module:name or path/to/file.py:name. With no TASK, it is read from stdin; a - among its words adds stdin
    there. A skill's TASK may be a JSON object or array.
    """
    run_id = new_run_id() if run_id is None else run_id
    labels = labels or None  # With none given, a run that exists keeps its own.
    launched = {"target": target, "folder": os.getcwd(), "model": model, "deps": deps}
    launched["budget"] = None if budget is None else str(budget)  # JSON has no infinity.
    with _output_kept_apart() as stdout:
        found = load(target)
        if isinstance(found, Skill):
            refuse_for_skill(model=model, deps=deps, file=files, conversation=conversation)
        elif not deps and getattr(found, "deps_type", NoneType) not in (NoneType, None, Any, object):
            raise UsageError(f"{target} needs deps. Name a function that returns them: --deps module:factory.")
        text = read_task(task)
        made_deps = block_on(_make_deps(deps, run_id, labels))

        async def begin() -> object:
            if isinstance(found, Skill):
                return await _run_skill(found, text, run_id, budget, labels, by)
            attached = [name if "://" in name else Path(name) for name in files]
            return await found.run(
                text,
                run_id=run_id,
                deps=made_deps,
                files=attached,
                conversation_id=conversation,
                labels=labels,
                requested_by=by,
            )

        _TerminalRun(found, run_id, made_deps, launched, stdout, as_json).run_and_exit(begin)


@click.command()
@options.run_id
@click.argument("target", required=False)
@options.budget
@options.deps
@click.option("--take-over", is_flag=True, help="Replace an owner that still seems to be running.")
@options.json
def resume(
    run_id: str, target: str | None, budget: float | None, deps: str | None, take_over: bool, as_json: bool
) -> None:
    """Go on with a run that paused, failed, crashed or was cancelled.

    TARGET is needed only if `surefoot run` did not start it, or the code has moved.
    """
    with _output_kept_apart() as stdout:
        found = load(target) if target else None  # First, since it may choose the journal.
        view = options.load_run(run_id, changing=True)
        stored = view.stored
        run_id = stored.row.id
        if view.awaits_worker:
            raise UsageError(f"Run {run_id} was submitted and has not started. Start `surefoot worker`.")
        if stored.log.input.get("kind") == "block":
            raise UsageError(f"Run {run_id} has no agent or skill to resume. {approvals.BLOCK_GOES_ON}")
        launched = view.launch
        folder = launched.get("folder", "")
        if found is None:
            if not launched.get("target") or not os.path.isdir(folder):
                example = command("resume", run_id, "module:name")
                raise UsageError(f"Say where the code of {stored.row.agent} is: {example}")
            os.chdir(folder)  # Its tools may use relative paths. The journal is open, and stays the same one.
            found = load(launched["target"])
        deps = deps or launched.get("deps")
        if stored.log.input.get("deps") and not deps and stored.row.status != "done":
            raise UsageError(f"Run {run_id} needs its deps. Name a function that returns them: --deps module:factory.")
        terminal_run = _TerminalRun(found, run_id, block_on(_make_deps(deps, run_id)), launched, stdout, as_json)
        terminal_run.run_and_exit(lambda: terminal_run.resume(budget, take_over))


async def _make_deps(factory: str | None, run_id: str, labels: dict[str, str] | None = None) -> object:
    """Call the function that --deps names, if any. With no `labels`, it gets those of the stored run."""
    if not factory:
        return None
    maker = DepsMaker(load_factory(factory))
    if labels is None:
        found = await (await open_journal()).rows_of([check_id(run_id, "run_id")])
        labels = found[0].labels if found else {}
    return await maker.make(run_id, labels)


def refuse_for_skill(**given: object) -> None:
    """Raise UsageError if any of these options, which only an agent takes, was given."""
    if flag := next((name for name, value in given.items() if value), None):
        reason = "each of its steps names its own, in @lm(...)" if flag == "model" else "it takes only its TASK"
        raise UsageError(f"--{flag} does not apply to a skill: {reason}.")


@contextmanager
def _output_kept_apart() -> Iterator[TextIO]:
    """Yields the real stdout. What the user's code prints goes to stderr, and so cannot spoil a script's input."""
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):
        yield stdout


async def _run_skill(
    skill: Skill, text: str, run_id: str, budget: float | None, labels: dict[str, str] | None, by: str | None
) -> StepResult:
    """Run a skill, printing a line for each step. Gives the last step's result."""
    entry = as_entry(text)
    result = ROOT
    walk = aiter_skill(skill, entry, run_id=run_id, cost_budget=budget, labels=labels, requested_by=by)
    async with aclosing(walk) as steps:
        async for name, result in steps:
            plain = isinstance(result.value, str | int | float)  # Showing a generator or a file would use it up.
            say(f"Step {line(name)}: {terminal.excerpt(result.value) if plain else 'done'}", "dim")
    return result


@dataclass
class _TerminalRun:
    """One run, from this command's start to its exit code."""

    target: Target
    run_id: str
    deps: object
    launch: Json  # What it was started with, which also holds when it is resumed.
    stdout: TextIO
    as_json: bool

    def resume(self, budget: float | None = None, take_over: bool = False) -> Coroutine[None, None, object]:
        invocation = Invocation(run_id=self.run_id, deps=self.deps, cost_budget=budget)
        return run_to_end(runnable_of(self.target), invocation, Resume(take_over))

    def run_and_exit(self, begin: Beginning) -> None:
        """Run it, ask at the terminal for what it waits for, print how it ended, and exit."""
        agent = None if isinstance(self.target, Skill) else self.target
        if agent and self.launch.get("budget"):
            agent.cost_budget = float(self.launch["budget"])
        runnable = runnable_of(self.target)
        is_text = isinstance(runnable, AgentRunnable) and runnable.output.spec is None
        streams = self.stdout.isatty() and not self.as_json and is_text
        progress = EventPrinter(self.stdout if streams else None)
        launch.set(self.launch)
        readers.set((progress,))
        at_terminal = not self.as_json and sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        with agent.override(model=self.launch.get("model")) if agent else nullcontext():
            outcome = _attempt(begin, progress)
            while isinstance(outcome, RunPaused) and at_terminal and approvals.ask(self.run_id, outcome.pending):
                outcome = _attempt(self.resume, progress)
        stored = block_on(self._stored())
        if isinstance(outcome, BaseException):
            self._report_stop(outcome, stored)
            sys.exit(terminal.exit_code(outcome))
        self._report_answer(outcome, stored, progress)
        sys.exit(terminal.DONE)

    async def _stored(self) -> runs.RunDetail | None:
        with suppress(SurefootError):  # It never began, or the journal is the trouble.
            return await runs.get(self.run_id)
        return None

    def _report_answer(self, result: object, stored: runs.RunDetail | None, progress: EventPrinter) -> None:
        output = output_of(result)
        reason = getattr(result, "stop_reason", "answer")
        if self.as_json:
            self._print_json("done", stored, output=output, stop_reason=reason)
        else:
            progress.print_answer(output, self.stdout)
        if reason not in ("answer", "interrupted"):
            complain(f"The answer may be incomplete. The run stopped for: {reason}.", "Warning")
        self._footer("done", stored)

    def _report_stop(self, error: BaseException, stored: runs.RunDetail | None) -> None:
        paused = isinstance(error, RunPaused)
        if paused:
            status = "paused"
        elif isinstance(error, KeyboardInterrupt | RunCancelledError):
            status = "cancelled"
        else:
            status = "failed"
        if self.as_json:
            self._print_json(status, stored, error=None if paused else f"{type(error).__name__}: {error}")
        if not paused and not isinstance(error, KeyboardInterrupt):
            terminal.report(error)
        if stored and _is_worth_resuming(error, stored):
            self._footer(status, stored)
            flags = "--budget DOLLARS" if isinstance(error, BudgetExceededError) else ""
            steps = approvals.instructions(
                self.run_id, stored.pending if paused else [], self.launch, resume_flags=flags
            )
            say("\n".join(steps))
            if setting("db") != (os.environ.get("SUREFOOT_DB", "").strip() or None):
                say("The code chooses its own journal. Set SUREFOOT_DB to the same one for these commands.")

    def _print_json(self, status: str, stored: runs.RunDetail | None, **facts: object) -> None:
        spent = {"cost": 0.0, "cost_is_exact": True, "total_tokens": 0, "pending": []}
        if stored:
            spent = {name: getattr(stored, name) for name in spent}
        head = {"run_id": stored and self.run_id, "status": status, "output": None, "stop_reason": None, "error": None}
        terminal.print_json(head | facts | spent, self.stdout)

    def _footer(self, status: str, stored: runs.RunDetail | None) -> None:
        if stored:
            cost = terminal.dollars(stored.cost, stored.cost_is_exact)
            say(f"Run {line(self.run_id)} {status}: {cost}, {stored.total_tokens:,} tokens", "dim")


def _is_worth_resuming(error: BaseException, stored: runs.RunDetail) -> bool:
    """Whether to suggest a resume: not if the run could not start, or failed before it had done or spent anything."""
    if isinstance(error, RunPaused | RunCancelledError | BudgetExceededError) or not isinstance(error, SurefootError):
        return True
    done = any(effect.kind != "record" and effect.status == "finished" for effect in stored.effects)
    return bool(error.run_id and not isinstance(error, RunBusyError) and (done or stored.cost))


def _attempt(begin: Beginning, progress: EventPrinter) -> object:
    """The result, or else what stopped the run."""
    try:
        return block_on(begin())
    except (Exception, KeyboardInterrupt) as error:
        return error
    except asyncio.CancelledError:
        return RunCancelledError("The run's own code cancelled it.")
    finally:
        progress.end_reply()
