"""Skills that need no run."""

import asyncio
import random
import re
import subprocess
import sys
import threading
from functools import partial

import pytest

from surefoot.errors import UsageError
from surefoot.skills import (
    ROOT,
    Skill,
    SkillResult,
    StepResult,
    aiter_skill,
    arun_skill,
    iter_skill,
    lm,
    parallel,
    retry,
    run_skill,
    strip_fences,
)
from tests.skills.steps import chain, gives, user
from tests.support import SHARED, need


@pytest.mark.filterwarnings("ignore:The source of the step")
def test_the_founding_documents_examples_work_with_only_the_import_changed():
    found = list(SHARED.glob("seeds/002_*.txt"))
    need(found, "The founding documents are not here.")
    blocks = re.findall(r"```python\n(.*?)```", found[0].read_text(encoding="utf-8"), re.DOTALL)
    verdicts = iter([False, True])
    names = {"CACHE": {"k": "cached"}, "compute": lambda entry: "computed"}
    names |= {name: gives(name).fn for name in ("normalize", "count_words", "tag_length", "extract_date_llm")}
    names["verify_date"] = lambda ctx: StepResult("date", {"valid": next(verdicts)})
    entries = {"s": {"key": "k"}, "analyzer": "text", "retry": "text"}
    results = []
    for block in blocks:
        exec(block.replace("tk.llmbda", "surefoot.skills"), names)
        if "check_skill" not in block:
            results.append(names.pop("result", None) or run_skill(names["skill"], entries[names["skill"].name]))
    assert [(result.resolved_by, result.value) for result in results] == [
        (("greet",), "hello, λ"),
        (("extract",), "2025-01-15"),
        (("b",), 20),
        (("cache",), "cached"),
        (("tag_length",), "tag_length"),
        (("retry", "ψ::verify"), "date"),
    ]
    assert results[-1].metadata == {"attempts": 2} and names["issues"] == []


def random_skill(rng, names, depth=0):
    """A skill, and a plain description of it: (name, kind, resolves, children)."""
    name, kind, resolves = next(names), rng.choice(["step", "async"]), rng.random() < 0.15
    if depth < 4 and rng.random() < 0.9 - depth * 0.2:
        kind = rng.choice(["sequence", "sequence", "orchestrator"])
    count = rng.randint(kind == "orchestrator", 3) if kind in ("sequence", "orchestrator") else 0
    children = [random_skill(rng, names, depth + 1) for _ in range(count)]

    def step(ctx):
        return StepResult((list(ctx.trace), ctx.prev is ROOT), resolved=resolves)

    async def async_step(ctx):
        await asyncio.sleep(0)
        return step(ctx)

    def orchestrator(ctx, steps):
        inner = run_skill(chain(*steps), ctx.entry)
        return StepResult(inner.value, resolved=resolves, resolved_by=inner.resolved_by)

    fn = {"step": step, "async": async_step, "orchestrator": orchestrator}.get(kind)
    return Skill(name, fn, [skill for skill, _ in children]), (name, kind, resolves, [told for _, told in children])


def expected(todo):
    """The names in the trace, the value and `resolved_by`."""
    seen, value, by = [], None, ()
    while todo:
        (name, kind, resolves, children), *todo = todo
        if kind == "sequence":
            todo = children + todo
            continue
        _, value, inner = expected(children) if children else (None, (list(seen), not seen), ())
        seen, by = [*seen, name], (name, *inner)
        if resolves:
            break
    return seen, value, by


async def test_all_four_runners_walk_random_trees_alike():
    for seed in range(200):
        skill, told = random_skill(random.Random(seed), map(str, range(10**6)))
        result = run_skill(skill, None)
        assert (list(result.trace), result.value, result.resolved_by) == expected([told]), seed
        assert await arun_skill(skill, None) == result
        steps = list(result.trace.items())
        assert list(iter_skill(skill, None)) == steps == [item async for item in aiter_skill(skill, None)]


def test_an_empty_skill_gives_nothing(run):
    assert run(Skill("empty"), 1) == SkillResult("empty", (), None, {}, {}, 0.0, None)


def test_iter_skill_runs_a_step_only_when_asked():
    steps = iter_skill(chain(gives("a"), Skill("b", lambda ctx: 1 / 0)), None)
    assert next(steps) == ("a", StepResult("a"))
    steps.close()


def test_a_trace_miss_names_the_key_and_then_those_available(run):
    miss = Skill("miss", lambda ctx: ctx.trace.get("x") or ctx.trace["typo"])
    for before, available in [([gives("b"), gives("a")], "b, a"), ([], "(none)")]:
        with pytest.raises(KeyError) as caught:
            run(chain(*before, miss), None)
        assert caught.value.args == (f"'typo' not in trace (available: {available})",)


def test_duplicate_names_are_refused_before_any_step_runs(run):
    never = Skill("never", lambda ctx: 1 / 0)
    for twice in (chain(gives("a"), chain(gives("a"))), retry("r", [gives("a"), gives("a")], until=bool)):
        with pytest.raises(ValueError, match=r"duplicates: \['a'\]"):
            run(chain(never, twice), None)
    assert run(chain(gives("a"), retry("r", [gives("a")], until=bool)), None).resolved_by == ("r", "a")


def test_a_steps_exception_propagates_as_itself_with_its_path(run):
    error = ZeroDivisionError("boom")

    def fail(ctx):
        raise error

    with pytest.raises(ZeroDivisionError) as caught:
        run(chain(Skill("group", steps=[retry("again", [Skill("fail", fail)], until=bool)])), None)
    assert caught.value is error
    assert error.__notes__ == ["In the skill step chain > group > again > attempt 1 > fail"]


def test_a_step_that_returns_something_else_is_named(run):
    async def wrong(ctx):
        return "text"

    for fn, kind in [(lambda ctx: None, "NoneType"), (wrong, "str")]:
        with pytest.raises(TypeError, match=f"'odd' returned {kind}"):
            run(chain(Skill("odd", fn)), None)


def test_an_async_step_that_exits_leaves_later_skills_working():
    async def leave(ctx):
        sys.exit(3)

    with pytest.raises(SystemExit):
        run_skill(Skill("leave", leave), None)
    assert run_skill(parallel("p", [gives("a")]), None).value == {"a": "a"}


def test_plain_skills_open_no_database_thread_or_loop(db):
    code = """
import asyncio, sys, threading
from surefoot.skills import *
from surefoot.testing import TestModel
step = Skill("a", lambda ctx: StepResult(0))
rule = Skill("rule", lambda ctx: StepResult(1, resolved=True))
unused = Skill("model", lm(TestModel())(lambda ctx, call: 1 / 0))
skill = Skill("s", steps=[step, retry("r", [step], until=lambda r: False), rule, unused])
loop = asyncio.new_event_loop()
threading.Thread.start = asyncio.BaseEventLoop.__init__ = None
assert run_skill(skill, 0, cost_budget=1).run_id is None and len(list(iter_skill(skill, 0))) == 3
assert loop.run_until_complete(arun_skill(skill, 0)).value == 1
loop.close()
"""
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)
    assert not db.exists()


def test_lm_passes_a_plain_callable_its_arguments_and_can_be_rebound(run):
    def model(**given):
        return given

    async def async_model(**given):
        return given

    @lm(model, system_prompt="Be brief.")
    def step(ctx, steps, call):
        """Asks."""
        return StepResult(call(messages=user(steps[0].name), anything=1))

    skill = Skill("s", step, [gives("child")])
    assert (step.lm_model, step.lm_system_prompt, skill.description) == (model, "Be brief.", "Asks.")
    assert run(skill, None).value["messages"] == [{"role": "system", "content": "Be brief."}, *user("child")]
    skill.fn = lm(async_model)(step.__wrapped__)
    assert run(skill, None).value == {"messages": user("child"), "anything": 1}


def test_an_async_step_awaits_call_even_if_the_callable_is_sync(run):
    @lm(lambda messages: "fine")
    async def step(ctx, call):
        return StepResult(await call(messages=[]))

    assert run(Skill("s", step), None).value == "fine"


@pytest.mark.parametrize(("wanted", "attempts", "accepted"), [(1, 1, True), (3, 3, True), (9, 3, False)])
def test_retry_stops_when_accepted_or_out_of_attempts(run, wanted, attempts, accepted):
    numbers = iter(range(1, 10))
    count = Skill("count", lambda ctx: StepResult(next(numbers), {"kept": ctx.entry}))
    result = run(retry("r", [count], until=lambda result: result.value == wanted), "entry")
    assert (result.value, result.resolved_by) == (attempts, ("r", "count"))
    assert result.metadata == {"kept": "entry", "attempts": attempts, "accepted": accepted}


def test_parallel_runs_sync_and_async_steps_at_once(run):
    barrier = threading.Barrier(3, timeout=60)

    def meet(ctx):
        barrier.wait()
        return StepResult(list(ctx.trace))

    async def async_meet(ctx):
        return await asyncio.to_thread(meet, ctx)

    steps = [Skill("a", meet), Skill("b", async_meet), Skill("c", steps=[gives("a"), Skill("b", meet)])]
    assert run(chain(gives("before"), parallel("p", steps)), None).value == {"a": [], "b": [], "c": ["a"]}


def test_a_description_comes_from_the_function_under_a_partial():
    def step(limit, ctx):
        """Does it."""

    assert Skill("s", partial(step, 1)).description == "Does it."
    assert Skill("s", step, description="Mine.").description == "Mine."


def circular():
    skill = Skill("loop")
    skill.steps.append(skill)
    return skill


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Skill(print), "name must be text"),
        (lambda: Skill("s", [gives("a")]), "Children go in steps"),
        (lambda: Skill("s", steps=gives("a")), "must be a list"),
        (lambda: Skill("s", steps=[gives("a")], record=True), "no fn to record"),
        (lambda: run_skill(chain(print), None), "is not a Skill"),
        (lambda: run_skill(circular(), None), "contain itself"),
        (lambda: run_skill(gives("a"), None, cost_budget=-1), "cost_budget"),
        (lambda: run_skill(gives("a"), None, run_id=""), "run_id"),
        (lambda: retry("r", [], until=bool), "at least one step"),
        (lambda: retry("r", [gives("a")], until=bool, attempts=0), "attempts"),
        (lambda: retry("r", [gives("a")], until=True), "until must be a function"),
        (lambda: parallel("p", [chain(), chain()]), "different names"),
        (lambda: lm(None), "A model is"),
    ],
)
def test_bad_arguments_say_what_to_do(mistake, advice):
    with pytest.raises(UsageError, match=advice):
        mistake()


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        (" plain ", "plain"),
        (' ```json\r\n {"a":\n1} \n``` \n', '{"a":\n1}'),
        ("```one line```", "one line"),
        ("```\n```", ""),
        ("```json\nunclosed", "```json\nunclosed"),
        ("See:\n```\ncode\n```", "See:\n```\ncode\n```"),
    ],
)
def test_strip_fences(text, bare):
    assert strip_fences(text) == bare


def test_strip_fences_leaves_the_json_inside_whole():
    assert strip_fences('```json\n{"a": "b\u2028c"}\n```') == '{"a": "b\u2028c"}'
    assert strip_fences('```json\r\n{"a": 1}```') == '{"a": 1}'
