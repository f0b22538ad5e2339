"""`surefoot check`: what would go wrong in a run, found without a request."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import TypeVar, cast

import click

from surefoot import runs
from surefoot.bridge.threads import block_on
from surefoot.cli import options, terminal
from surefoot.cli.running import refuse_for_skill
from surefoot.cli.target import EitherAgent, Target, load, load_factory
from surefoot.cli.terminal import counted
from surefoot.conversation.setup import AgentSetup, may_read_untrusted
from surefoot.errors import SurefootError, missing_extra
from surefoot.guardrails import ModelGuard
from surefoot.journal import open_journal
from surefoot.journal.opening import without_upgrading
from surefoot.journal.queue.unclaimed import unclaimed_runs
from surefoot.kernel import cannot_be_vouched_for, runnable_behind, runnable_of
from surefoot.models import Model, client_of, resolve_model, schema_problems
from surefoot.runs.checking import check_with
from surefoot.runs.deps import DepsMaker
from surefoot.skills import Skill, check_skill
from surefoot.tools import Tool

T = TypeVar("T")

# The modules that a provider needs, by the name of both the provider and its extra.
_EXTRAS = {"local": ("xllamacpp", "gguf", "huggingface_hub"), "anyllm": ("any_llm",)}


@dataclass(frozen=True, slots=True)
class _Remark:
    """Something to say about one agent or skill."""

    where: str
    message: str


@click.command()
@click.argument("target")
@options.model
@click.option("--runs", "with_runs", is_flag=True, help="Also try its unfinished runs against this code.")
@options.deps
@options.json
def check(target: str, model: str | None, with_runs: bool, deps: str | None, as_json: bool) -> None:
    """Look for problems, without making a request.

    It finds missing keys and extras, unpriced models, tool schemas that the provider would refuse, rules that name no
    tool and mistakes in skills. Fallbacks and sub-agents are included. It warns of a tool that will always need
    approval because the agent reads untrusted text.

    With --runs it says whether each unfinished run would go on under this code, and fails if one is blocked.
    """
    with redirect_stdout(sys.stderr):
        found = load(target)
    survey = _Survey()
    if isinstance(found, Skill):
        refuse_for_skill(model=model)
    with found.override(model=model) if model and not isinstance(found, Skill) else nullcontext():
        survey.visit(found)
        warnings = survey.warnings()
        tried: list[runs.RunCheck] = []
        if with_runs:
            with redirect_stdout(sys.stderr):
                tried = block_on(check_with(found, DepsMaker(load_factory(deps)) if deps else None))
                warnings += block_on(_runs_of_others(found))
    is_ok = not survey.problems and all(run.verdict != "blocked" for run in tried)
    if as_json:
        report = {"ok": is_ok, "checked": survey.checked, "problems": survey.problems, "skipped": survey.skipped}
        if with_runs:
            report["runs"] = tried
        if warnings:
            report["warnings"] = warnings
        terminal.print_json(report)
    else:
        for remark in (*survey.problems, *warnings, *survey.skipped):
            click.echo(terminal.squeezed(f"{remark.where}: {remark.message}"))
        count = counted(len(survey.problems), "problem") if survey.problems else "No problems"
        click.echo(terminal.line(f"{count} in {', '.join(survey.checked)}."))
        if with_runs:
            _print_runs(runnable_of(found).name, tried)
    sys.exit(terminal.DONE if is_ok else terminal.FAILED)


async def _runs_of_others(target: Target) -> list[_Remark]:
    """A warning if there are unfinished runs of other names. They may be this agent's, from before it was renamed."""
    runnable = runnable_of(target)
    async with without_upgrading():
        journal = await open_journal()
        unclaimed = await journal.db.read(partial(unclaimed_runs, names=[runnable.name, *runnable.formerly]))
    if not unclaimed:
        return []
    message = (
        f"Runs of {', '.join(map(str, unclaimed))} are unfinished, and were not tried. Unless other code serves them, "
        f"they and their conversations are stuck. If {runnable.name} had such a name, give it formerly=."
    )
    return [_Remark(runnable.name, message)]


def _print_runs(name: str, tried: list[runs.RunCheck]) -> None:
    for run in tried:
        which = f"Run {run.run_id}" if run.run_id else "Any new run"
        click.echo(terminal.line(f"{which}: {run.verdict}. {run.reason}"))
    counts = Counter(run.verdict for run in tried if run.run_id)
    listed = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    click.echo(f"Unfinished runs: {listed or f'none of {name}'}.")


class _Survey:
    """A search for problems in an agent or a skill, and in all those that it uses."""

    def __init__(self) -> None:
        self.checked: list[str] = []
        self.problems: list[_Remark] = []
        self.skipped: list[_Remark] = []
        self._seen: set[int] = set()
        self._agents: dict[str, AgentSetup] = {}

    def visit(self, target: object) -> None:
        """Check an agent or a skill, and then those that it uses."""
        if target is None or id(target) in self._seen:
            return
        self._seen.add(id(target))
        runnable = runnable_of(target)
        where = f"{runnable.kind} {runnable.name}"
        self.checked.append(where)
        used = (
            self._skill(target, where) if isinstance(target, Skill) else self._agent(cast(EitherAgent, target), where)
        )
        for inner in used:
            self.visit(inner)

    def warnings(self) -> list[_Remark]:
        """A warning for each tool that will always be stopped, once any agent of the run has read untrusted text."""
        if not may_read_untrusted(self._agents.values()):
            return []
        found = []
        for where, setup in self._agents.items():
            fate = "is denied" if setup.on_untrusted == "deny" else "needs approval"
            for tool in setup.tools.values():
                if cannot_be_vouched_for(tool) and tool.requires_approval is not True and not setup.forbids(tool.name):
                    message = (
                        f"Warning: once a run has read untrusted text, every call of {tool.name} {fate}. Name the "
                        "arguments that aim it with targets=[...], or declare it readonly=True if it changes nothing."
                    )
                    found.append(_Remark(where, message))
        return found

    def _agent(self, agent: EitherAgent, where: str) -> Iterator[object]:
        """Check an agent. Yields the agents and skills that it uses."""
        setup = self._attempt(where, runnable_of(agent).setup)
        if isinstance(setup, AgentSetup):
            self._agents[where] = setup
            self._model(where, setup.model, [tool for name, tool in setup.tools.items() if not setup.forbids(name)])
            for guard in setup.guards.guards:
                if isinstance(guard, ModelGuard) and guard.llm:
                    self._model(where, guard.llm)
            if setup.sources:
                message = "The tools of its MCP servers, and its rules about tools, are checked only when it runs."
                self.skipped.append(_Remark(where, message))
            else:
                self._attempt(where, setup.check)
        yield agent.fallback
        yield from agent.handoffs
        yield from (runnable_behind(tool.fn) for tool in (setup.tools.values() if setup else ()))

    def _skill(self, skill: Skill, where: str) -> Iterator[object]:
        """Check a skill. Yields the agents and skills that its steps run."""
        if (findings := self._attempt(where, lambda: check_skill(skill))) is None:
            return
        self._note(where, *findings)
        for step in _steps(skill, set()):
            if isinstance(model := getattr(step.fn, "lm_model", None), str | Model):
                self._model(where, model)
            yield runnable_behind(step.fn)

    def _model(self, where: str, given: str | Model, tools: Sequence[Tool] = ()) -> None:
        if (model := self._attempt(where, lambda: resolve_model(given))) is None:
            return
        self._attempt(where, client_of(model).check)
        if self._attempt(where, lambda: client_of(model).pricing() is None):
            remedy = f"Model({model.id!r}, price=Price(input=..., output=...))"
            self._note(where, f"No price is known for {model.id}, so no budget can be kept. Give it one: {remedy}.")
        extra = model.id.partition("/")[0]
        if not all(map(find_spec, _EXTRAS.get(extra, ()))):
            self._note(where, str(missing_extra(extra, model.id)))
        self._note(where, *schema_problems(model, tools))

    def _attempt(self, where: str, work: Callable[[], T]) -> T | None:
        """What `work` gives, or None if it raises one of Surefoot's errors. That is noted as a problem."""
        try:
            return work()
        except SurefootError as error:
            self._note(where, str(error))
            return None

    def _note(self, where: str, *messages: str) -> None:
        for message in messages:
            if (problem := _Remark(where, message)) not in self.problems:
                self.problems.append(problem)


def _steps(skill: Skill, seen: set[int]) -> Iterator[Skill]:
    """A skill and all its steps, each once. It may be malformed, since its problems have only been noted."""
    if id(skill) not in seen and isinstance(getattr(skill, "steps", None), list | tuple):
        seen.add(id(skill))
        yield skill
        for child in skill.steps:
            yield from _steps(child, seen)
